"""The change in each partial correlation between two groups of rows."""

from dataclasses import dataclass, replace

import numpy as np

from desparse.estimation.covariance import Variance, compute_reported_df
from desparse.estimation.edges import regress_pairs
from desparse.estimation.estimates import Estimates
from desparse.estimation.gram import GramMatrix
from desparse.estimation.node_scores import NodeScores
from desparse.estimation.nodes import Nodes, find_nodes
from desparse.estimation.precision import fit_precision
from desparse.estimation.problem import Mode, Problem
from desparse.estimation.projection import ExactProjection, compute_projection
from desparse.estimation.response_fit import ResponseFit, fit_responses
from desparse.exceptions import InputError
from desparse.protocol import Aggregate, Scope
from desparse.protocol.rounds import Rounds, apply_scope, request_aggregates, run_concurrently
from desparse.queries.moments import CountQuery, MappedProductQuery
from desparse.utils.correlations import compute_correlation_difference_se
from desparse.utils.student import combine_df

MIN_GROUP_DF = 10
_ROWS_PER_NODE = 2
"""With fewer, the inverse of a covariance is too noisy to show a change."""
_SCALE_UPDATES = 3
_NEWTON_STEPS = 8


@dataclass
class GroupComparison:
    """The second group's partial correlations less the first's, and the rows of each group."""

    difference: Estimates
    row_counts: list[int]
    converged: bool


def compare_groups(problem: Problem) -> Rounds[GroupComparison]:
    """Each group has separate means, scales and, if its rows allow, slopes, so none can mimic a change."""
    problem = replace(problem, targets=np.arange(0), tests=(), mode=Mode(), nodewise_alpha=None)
    scopes, grams = zip(*(yield from run_concurrently(_measure_group(problem, value) for value in (0, 1))))
    slopes = None if all(gram.is_exact for gram in grams) else (yield from _fit_common_slopes(problem))
    stages = (apply_scope(_fit_group(gram, slopes), **vars(scope)) for scope, gram in zip(scopes, grams))
    fits, (first, second) = zip(*(yield from run_concurrently(stages)))
    included, reasons = first.included & second.included, first.reasons | second.reasons
    for nodes in (first, second):
        nodes.included = included
        nodes.correlation = np.where(np.outer(included, included), nodes.correlation, np.eye(len(included)))

    exact = min(first.min_df, second.min_df) >= _ROWS_PER_NODE * included.sum()
    if exact:  # a group's separate U has the correlation -r
        scores = [regress_pairs(nodes, np.empty(0)).scores for nodes in (first, second)]
        gain, converged = -1.0, True
    else:
        scores, gain, converged = _score_jointly([first, second])
    no_directions = np.empty((0, len(first.gram.scale)))
    queries = [fit.build_score_query(no_directions, each.request) for fit, each in zip(fits, scores)]
    totals = yield [replace(query, row_fraction=1.0, scope=scope) for query, scope in zip(queries, scopes)]
    difference = _subtract_correlations(scores, totals, gain, exact).mask_entries(reasons, reasons)
    converged &= all(fit.sparse.converged for fit in fits)
    return GroupComparison(difference, [round(gram.row_count) for gram in grams], converged)


def _measure_group(problem: Problem, value: int) -> Rounds[tuple[Scope, GramMatrix]]:
    assert problem.group_column is not None
    scope = Scope(group=(problem.group_column, value), zeroed_columns=(problem.group_column,))
    counts = yield from request_aggregates(CountQuery(scope=scope))
    row_count = counts.get("rows", 0)
    intercept_count = counts.get("sites", 0) if problem.fit_intercept is True else 1
    if row_count - intercept_count < MIN_GROUP_DF:
        raise InputError(
            f"One of the `groups` has {row_count:.0f} rows and {intercept_count:.0f} intercept(s) at the "
            f"sites where all nodes vary. At least {MIN_GROUP_DF} more rows than intercepts are required."
        )
    if problem.fit_intercept == "common":
        scope = replace(scope, center=counts["sums"] / row_count)
    return scope, (yield from apply_scope(GramMatrix.request(problem), **vars(scope)))


def _fit_common_slopes(problem: Problem) -> Rounds[np.ndarray]:
    """Of both groups, in the user's units. Separate selections would leave different confounding in each."""
    gram = yield from GramMatrix.request(problem)
    responses = yield from fit_responses(gram, (yield from compute_projection(gram)))
    return responses.regressions.coef * gram.slope_units


def _fit_group(gram: GramMatrix, slopes: np.ndarray | None) -> Rounds[tuple[ResponseFit, Nodes]]:
    """With the group's exact slopes, unless some are given."""
    if slopes is None:
        projection = yield from compute_projection(gram)
    else:
        coef = slopes * gram.scale[: slopes.shape[1]] * gram.inverse_scale[gram.problem.responses, None]
        sums = yield from request_aggregates(MappedProductQuery(gram.build_residual_map(coef)))
        projection = ExactProjection(coef[:0], coef[:0], coef, sums["products"] / gram.row_count)
    responses = yield from fit_responses(gram, projection)
    return responses, (yield from find_nodes(responses))


def _score_jointly(nodes: list[Nodes]) -> tuple[list[NodeScores], float, bool]:
    """With one T for both groups, U = R T has the same distribution in each unless something changed.

    T's bias is then the same in both. To first order, corr(U_a, U_b) changes as the partial correlation does.
    Returns each group's U, the factor from a change in its correlations to the edges', and convergence.
    """
    dfs, count = np.array([each.min_df for each in nodes]), int(nodes[0].included.sum())
    invertible = dfs.sum() >= _ROWS_PER_NODE * count
    scales, converged = np.ones((2, len(nodes[0].scale))), True
    for _ in range(_SCALE_UPDATES):
        rescaled = [each.correlation * np.outer(factor, factor) for each, factor in zip(nodes, scales)]
        covariance = np.average(rescaled, axis=0, weights=dfs)
        root = np.sqrt(np.diag(covariance))
        pooled = replace(nodes[dfs.argmax()], correlation=covariance / np.outer(root, root))
        if invertible:
            precision = np.linalg.inv(pooled.correlation)
        else:
            sparse = fit_precision(pooled, sum(each.effective_row_count for each in nodes))
            precision, converged = sparse.matrix + np.diag(~pooled.included), sparse.converged
        products = (precision * each.correlation for each in nodes)
        scales = np.array(list(map(_match_scales, products, scales / root)))
    maps = [precision * factor * each.included for each, factor in zip(nodes, scales)]
    scores = [
        NodeScores.from_nodewise(each, factor, factor @ each.correlation @ factor.T)
        for each, factor in zip(nodes, maps)
    ]
    # The inverse fits part of a change, and of the noise, as a regression on all nodes would.
    return scores, dfs.sum() / (dfs.sum() - count * invertible), converged


def _match_scales(products: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The factors d that make a group's nodes most likely under T: they minimize d'(T * C)d / 2 - sum(log d).

    The group's standard deviations would do that too, but their noise would swamp collinear nodes' residuals.
    """
    for _ in range(_NEWTON_STEPS):
        gradient = products @ scales - 1 / scales
        step = np.linalg.solve(products + np.diag(scales**-2), gradient)
        scales = scales - step / (1 + np.abs(step / scales).max())
    return scales


def _subtract_correlations(
    scores: list[NodeScores], totals: list[Aggregate], gain: float, exact: bool
) -> Estimates:
    """Each group's variance is at least the normal one, and that of both groups' scores together."""
    ratios = np.array([each.compute_fisher_ratio(total) for each, total in zip(scores, totals)])
    regressor_count = exact * scores[0].nodes.included.sum()
    dfs = np.array([min(each.shared_df, each.nodes.min_df - regressor_count) - 1 for each in scores])
    floor = np.ones_like(ratios[0]) if exact else np.maximum(np.average(ratios, axis=0, weights=dfs), 1)
    correlations = np.array([each.correlation for each in scores])
    variances = np.maximum(ratios, floor) / dfs[:, None, None]
    group_dfs = []
    for each, total, ratio, df in zip(scores, totals, ratios, dfs):
        kinds = {"model": Variance(floor, df), "sandwich": Variance(ratio, each.compute_df(total))}
        group_dfs.append(compute_reported_df(kinds, each.nodes.gram.cluster_df))
    error = compute_correlation_difference_se(correlations, np.sqrt(variances) * (1 - correlations**2))
    change = (correlations[1] - correlations[0]) * gain
    np.fill_diagonal(change, np.nan)
    variance = Variance((error * gain) ** 2, combine_df(variances, np.array(group_dfs)))
    return Estimates(change, np.empty(0), {"model": variance}, "exact" if exact else "lasso")
