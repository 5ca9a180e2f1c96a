"""The regression of each target on the other covariates."""

from dataclasses import dataclass

import numpy as np

from desparse.estimation.collinearity import EXACT_TOLERANCE, explain_relations
from desparse.estimation.gram import GramMatrix
from desparse.estimation.gram_lasso import fit_regressions
from desparse.estimation.penalty import resolve_penalty
from desparse.estimation.projection import ExactProjection
from desparse.estimation.reasons import Reason, Reasons, index_reasons
from desparse.protocol.query import LinearMap
from desparse.protocol.rounds import Rounds
from desparse.utils.division import divide


@dataclass(frozen=True)
class NodewiseFit:
    """For each target j, the direction rho_j whose residual z_j = X rho_j is nearly free of the others.

    Attributes:
        directions: On the correlation scale, with 1 at j. A target that cannot be estimated has zeros.
        target_products, variance: The means of z_j x_j and of z_j^2.
        reasons: By column, for every covariate that cannot be estimated.
        projection: As in `Inference.projection`.
    """

    directions: np.ndarray
    target_products: np.ndarray
    variance: np.ndarray
    reasons: Reasons
    alpha: float
    converged: bool
    projection: str

    def build_map(self, gram: GramMatrix, factors: np.ndarray) -> LinearMap:
        """From the raw columns to each z, times its factor."""
        if self.projection == "exact":
            return gram.build_map(self.directions * factors[:, None])
        return gram.build_sparse_map(self.directions, factors)


def fit_nodewise(
    gram: GramMatrix, projection: ExactProjection | None, alpha: float | None = None
) -> Rounds[NodewiseFit]:
    """`alpha` is the penalty where the problem gives none. None is automatic."""
    problem, targets = gram.problem, gram.problem.targets
    diagonal = np.arange(len(targets)), targets
    if projection is not None:
        inverse = projection.compute_inverse_rows(targets)
        products = variance = divide(1, inverse[diagonal], 0.0)
        directions, median_alpha, converged, kind = inverse * variance[:, None], 0.0, True, "exact"
        reasons = explain_relations(map(np.flatnonzero, projection.relations), "collinear_covariates")
    else:
        units = np.ones(len(targets)) if problem.standardize else gram.scale[targets]
        if problem.nodewise_alpha is not None:
            alpha = resolve_penalty(gram, problem.nodewise_alpha, max(problem.covariate_count, 1))
        penalties = None if alpha is None else alpha / units
        fit = yield from fit_regressions(gram, targets, gram.get_rows(targets), penalties, nodewise=True)
        directions, products = np.negative(fit.coef, out=fit.coef), fit.gradient[diagonal]
        variance, converged = fit.unexplained_fraction, fit.converged
        median_alpha = float(np.median(fit.alpha * units)) if len(targets) else 0.0
        kind = "selected" if alpha is None and problem.mode.refit_supports else "lasso"
        relations = [np.r_[targets[row], partners] for row, partners in fit.exact_fits.items()]
        if gram.basis is not None:
            relations = list(map(np.flatnonzero, gram.basis.find_relations()))
        reasons = dict.fromkeys(targets[variance < EXACT_TOLERANCE].tolist(), Reason("no_residual_df"))
        reasons |= explain_relations(relations, "collinear_covariates")

    reasons |= index_reasons(gram.find_constants(), np.arange(problem.covariate_count))
    estimable = ~np.isin(targets, list(reasons))
    directions[diagonal] = 1
    directions[~estimable] = 0
    products, variance = products * estimable, variance * estimable
    return NodewiseFit(directions, products, variance, reasons, median_alpha, converged, kind)
