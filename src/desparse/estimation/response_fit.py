"""The regressions of the responses for a quadratic loss, and their residuals."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from desparse.estimation.collinearity import EXACT_TOLERANCE
from desparse.estimation.gram import GramMatrix
from desparse.estimation.gram_lasso import Regressions, fit_regressions
from desparse.estimation.penalty import resolve_penalty
from desparse.estimation.projection import ExactProjection
from desparse.estimation.reasons import Reason, Reasons
from desparse.protocol.query import LinearMap
from desparse.protocol.rounds import Rounds
from desparse.queries.edge_scores import EdgeScores
from desparse.queries.scores import ScoreQuery
from desparse.utils.division import divide
from desparse.utils.products import compress_rows, multiply_sparse


@dataclass
class ResponseFit:
    """On the correlation scale. The residuals are the exact projection's, or else the sparse fit's."""

    gram: GramMatrix
    sparse: Regressions
    projection: ExactProjection | None

    @cached_property
    def regressions(self) -> Regressions:
        """Those that the residuals come from."""
        if (exact := self.projection) is None:
            return self.sparse
        return replace(
            self.sparse,
            coef=exact.coef,
            gradient=np.zeros_like(exact.coef),
            unexplained_fraction=np.maximum(np.diag(exact.covariance), 0),
            support_size=np.full(len(exact.coef), exact.rank),
        )

    @cached_property
    def full_covariance(self) -> np.ndarray | None:
        """The mean products of the residuals on all covariates, if there are more rows than those."""
        gram, basis = self.gram, self.gram.basis
        if self.projection is not None:
            return self.projection.covariance
        return None if basis is None else basis.compute_regressions(gram.cross, gram.response_correlations)[1]

    @cached_property
    def failures(self) -> Reasons:
        """The responses that leave no noise to measure, by row."""
        gram, fits, full = self.gram, self.regressions, self.full_covariance
        constants, failures = gram.find_constants(), {}
        for row, column in enumerate(gram.problem.responses.tolist()):
            if column in constants:
                failures[row] = constants[column]
            elif row in fits.exact_fits or (full is not None and full[row, row] < EXACT_TOLERANCE):
                failures[row] = Reason("exact_fit")
            elif gram.df - fits.support_size[row] < 2 or fits.unexplained_fraction[row] < EXACT_TOLERANCE:
                failures[row] = Reason("no_residual_df")
        return failures

    @cached_property
    def df(self) -> np.ndarray:
        """Each response's residual degrees of freedom."""
        gram, sizes = self.gram, self.regressions.support_size
        # As printed, the formulas divide by n; only the intercepts beyond the first are taken from it.
        printed_df = np.full(len(sizes), min(gram.df + 1, gram.row_count))
        df = gram.df - sizes if gram.problem.mode.correct_df else printed_df
        df[list(self.failures)] = gram.row_count
        return df

    @cached_property
    def variance(self) -> np.ndarray:
        """Each response's residual variance, which is zero for the failures."""
        variance = self.regressions.unexplained_fraction * self.gram.row_count / self.df
        variance[list(self.failures)] = 0
        return variance

    def compute_covariance(self) -> np.ndarray:
        """R'R over sqrt(f_a f_b)."""
        gram, fits = self.gram, self.sparse
        if self.projection is None:
            # R'R/n = Y'Y/n - B (cross + gradient)', once made symmetric.
            explained = multiply_sparse(fits.coef, (gram.cross + fits.gradient).T)
            products = gram.response_correlations - (explained + explained.T) / 2
        else:
            products = self.projection.covariance
        inflation = np.sqrt(gram.row_count / self.df)
        return products * np.outer(inflation, inflation)

    @property
    def leverage_df(self) -> float:
        """The rows, less the regressors whose leverage the sites allow for."""
        return self.gram.df - (0 if self.projection is None else self.projection.rank)

    def build_residual_map(self, factor: np.ndarray) -> LinearMap:
        """From the raw columns to each response's residuals, times its factor."""
        matrix = self.gram.build_residual_map(self.regressions.coef) * factor[:, None]
        return compress_rows(matrix) if self.projection is None else matrix

    def build_score_query(self, directions: LinearMap, edges: EdgeScores | None) -> ScoreQuery:
        """Its residuals' squares add to `leverage_df`, as those of noise with unit variance would."""
        gram, exact = self.gram, self.projection
        return ScoreQuery(
            self.build_residual_map(np.sqrt(divide(self.leverage_df / self.df, self.variance, 0.0))),
            directions,
            None if exact is None else gram.build_map(exact.whitening) / np.sqrt(gram.row_count),
            gram.row_fraction,
            gram.problem.tests,
            gram.intercept_rows,
            edges,
        )


def fit_responses(gram: GramMatrix, projection: ExactProjection | None) -> Rounds[ResponseFit]:
    """The penalties in the result are in the user's units."""
    problem, responses = gram.problem, gram.problem.responses
    units = np.ones(len(responses)) if problem.standardize else gram.scale[responses]
    alpha = resolve_penalty(gram, problem.alpha, max(problem.covariate_count, 1) * len(responses))
    sparse = yield from fit_regressions(gram, responses, gram.cross, None if alpha is None else alpha / units)
    return ResponseFit(gram, replace(sparse, alpha=sparse.alpha * units), projection)
