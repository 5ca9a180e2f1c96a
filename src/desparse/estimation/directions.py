"""The nodewise directions for a loss that is not quadratic, from the pooled rows or from single sites."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from desparse.data import Rows
from desparse.estimation.estimates import get_weakest_projection
from desparse.estimation.gram import GramMatrix
from desparse.estimation.nodewise import fit_nodewise
from desparse.estimation.penalty import compute_penalty
from desparse.estimation.problem import Problem
from desparse.estimation.projection import ExactProjection, compute_projection
from desparse.estimation.proximal_newton import SolverState
from desparse.estimation.reasons import Reasons, encode_reasons, intersect_reasons
from desparse.estimation.sites import MIN_LOCAL_ROWS
from desparse.protocol import Aggregate, Scope, SiteQuery
from desparse.protocol.rounds import Rounds, get_local_scope, request_aggregates, run_locally
from desparse.queries.loss_scores import SparseScoreQuery
from desparse.utils.division import divide
from desparse.utils.products import compress_rows


@dataclass(frozen=True)
class Directions:
    """A `NodewiseFit` in the user's units. The arrays are None if the directions stayed at the sites.

    Attributes:
        matrix: Maps all columns to each z.
        unexplained_fraction: Of each target's variance.
    """

    reasons: Reasons
    converged: bool
    projection: str
    matrix: Any = None
    target_products: Any = None
    unexplained_fraction: Any = None

    @property
    def site_notes(self) -> dict[str, Any]:
        reasons = encode_reasons(self.reasons)
        return {"converged": self.converged, "projection": self.projection, "set_aside": reasons}

    def scale_squares(self, target_squares: np.ndarray) -> np.ndarray:
        """The sums of z^2, given those of the targets."""
        return target_squares * np.where(self.target_products > 0, self.unexplained_fraction, 1)


def fit_directions(
    gram: GramMatrix, projection: ExactProjection | None, as_printed: bool
) -> Rounds[Directions]:
    """With no refit the penalty is sqrt(log p / n), or half of that `as_printed`."""
    problem, alpha = gram.problem, None
    if not problem.mode.refit_supports:
        row_counts = gram.count_effective_rows(np.flatnonzero(gram.is_varying[: problem.covariate_count]))
        row_count = row_counts.mean() if len(row_counts) else 1
        alpha = float(compute_penalty(gram.candidate_count, row_count, 0.5 if as_printed else 1))
    fit = yield from fit_nodewise(gram, projection, alpha)
    scale = gram.scale[problem.targets]
    matrix, products = gram.build_sparse_map(fit.directions, scale), fit.target_products * scale**2
    return Directions(fit.reasons, fit.converged, fit.projection, matrix, products, fit.variance)


def fit_local_directions(site: Rows, problem: Problem, as_printed: bool, scope: Scope) -> Directions:
    """From one site's covariates. They involve no response, so the site caches them between rounds."""
    df = int(site.row_counts[0]) - 1
    local = replace(problem.make_local(problem.total_row_count), responses=np.arange(0), df=df)
    settings = local.nodewise_alpha, local.mode, local.standardize, local.fit_intercept, local.max_iter
    columns = local.targets.tobytes(), local.adjustments.tobytes(), scope.zeroed_columns
    key = "directions", columns, settings, as_printed

    def fit_from_rows() -> Rounds[Directions]:
        gram = yield from GramMatrix.request(local)
        return (yield from fit_directions(gram, (yield from compute_projection(gram)), as_printed))

    if key not in site.cache:
        local_scope = get_local_scope(site, local.fit_intercept, scope)
        site.cache[key] = run_locally(site, fit_from_rows(), local_scope)
    return site.cache[key]


def combine_directions(sums: Aggregate, *arrays: Any) -> Directions:
    """What the sites' notes in an aggregate say of their directions, with the optional `arrays`."""
    converged = all(notes["converged"] for notes in sums.notes.values())
    projection = get_weakest_projection(notes["projection"] for notes in sums.notes.values())
    return Directions(intersect_reasons(sums.notes), converged, projection, *arrays)


@dataclass(frozen=True, eq=False)
class DirectionQuery(SiteQuery, tag="directions"):
    """A site's directions, weighted by its rows."""

    description = "the coefficients of each covariate on the others, as fitted at the sites asked"

    problem: Problem
    as_printed: bool

    def evaluate_site(self, site: Rows) -> Aggregate:
        local = fit_local_directions(site, self.problem, self.as_printed, self.scope)
        row_count = float(site.row_counts[0])
        sums = {
            "matrix": (local.matrix * row_count).toarray(),
            "weight": row_count * (local.target_products > 0),
            "target_products": row_count * local.target_products,
            "unexplained_fraction": row_count * local.unexplained_fraction,
        }
        return Aggregate(sums, {site.names[0]: local.site_notes})


def request_directions(problem: Problem, names: tuple[str, ...], as_printed: bool) -> Rounds[Directions]:
    """The mean of some sites' directions."""
    sums = yield from request_aggregates(DirectionQuery(problem, as_printed, scope=Scope(names)))
    inverse = divide(1, sums["weight"], 0.0)
    matrix = compress_rows(sums["matrix"] * inverse[:, None])
    products, unexplained = sums["target_products"] * inverse, sums["unexplained_fraction"] * inverse
    return combine_directions(sums, matrix, products, unexplained)


def build_score_query(states: Sequence[SolverState], directions: Directions | None) -> SparseScoreQuery:
    """With no `directions`, `LocalDirectionScoreQuery` fills in each site's."""
    moments, problem = states[0].moments, states[0].moments.problem
    squares = moments.row_count * moments.scale[problem.targets] ** 2 / moments.row_fraction
    squares = squares if directions is None else directions.scale_squares(squares)
    printed = problem.variance == "printed"  # the paper's sandwich has no leverage
    return SparseScoreQuery(
        tuple(state.iterate for state in states),
        problem.targets,
        csr_array((len(problem.targets), len(moments.scale))) if directions is None else directions.matrix,
        np.full_like(squares, np.inf) if printed else squares,
        moments.row_count / moments.row_fraction,
        0 if printed else moments.intercept_rows,
        problem.tests,
    )


@dataclass(frozen=True, eq=False)
class LocalDirectionScoreQuery(SiteQuery, tag="local_direction_scores"):
    """The scores of a shared fit along each site's directions, which so never leave the site."""

    description = SparseScoreQuery.description

    problem: Problem
    scores: SparseScoreQuery

    def evaluate_site(self, site: Rows) -> Aggregate:
        query = replace(self.scores, scope=self.scope)
        if site.row_counts[0] < MIN_LOCAL_ROWS:
            return query.evaluate(site)
        local = fit_local_directions(site, self.problem, False, self.scope)
        squares = local.scale_squares(query.total_squares)
        query = replace(query, directions=local.matrix, total_squares=squares)
        sums = query.sum_scores(site, get_local_scope(site, self.problem.fit_intercept, self.scope))
        return sums.add(Aggregate(notes={site.names[0]: local.site_notes}))
