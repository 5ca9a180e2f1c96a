"""The sparse fits of a loss that is not quadratic: initial states, selection, completion and refits."""

from collections.abc import Callable

import numpy as np

from desparse.estimation.gram import GramMatrix
from desparse.estimation.moments import ColumnMoments
from desparse.estimation.problem import Problem
from desparse.estimation.proximal_newton import SolverState, fit_lasso, refit_support
from desparse.protocol import Aggregate, Query
from desparse.protocol.rounds import Rounds, request_aggregates, run_concurrently
from desparse.queries.moments import TieCountQuery
from desparse.utils.division import divide

_MAX_COMPLETIONS = 3

type Selector = Callable[[SolverState], Rounds[SolverState]]


def build_initial_queries(problem: Problem, moments_class: type[ColumnMoments]) -> list[Query]:
    """The first round, for `moments_class` and `initialize_states`."""
    ties = [TieCountQuery(problem.responses)] if problem.loss.requires_tie_counts else []
    return [*moments_class.build_queries(problem), *ties]


def initialize_states(moments: ColumnMoments, sums: Aggregate) -> list[SolverState]:
    """A state with zero slopes for each response."""
    problem = moments.problem
    differing = sums.get("differing", np.zeros(len(problem.responses)))
    fractions = divide(differing, moments.row_count - moments.site_count)
    intercept, states = None if problem.fit_intercept is True else 0.0, []
    for response, fraction in zip(problem.responses.tolist(), fractions):
        loss = problem.loss.initialize(float(moments.scale[response]), fraction)
        states.append(SolverState(moments, response, loss, np.zeros(problem.covariate_count), intercept))
    return states


def request_initial_states(problem: Problem) -> Rounds[list[SolverState]]:
    """The first round of a fit that needs no Gram matrix."""
    sums = yield from request_aggregates(*build_initial_queries(problem, ColumnMoments))
    return initialize_states(ColumnMoments(problem, sums), sums)


def fit_sparse(
    states: list[SolverState], gram: GramMatrix | None, select: Selector = fit_lasso
) -> Rounds[list[SolverState]]:
    """Select each support, complete it if there is a Gram matrix and no given penalty, and refit."""
    states = yield from run_concurrently(map(select, states))
    if gram is None or gram.problem.alpha is not None or not gram.problem.mode.refit_supports:
        supports = [np.flatnonzero(state.coef) for state in states]
        return (yield from run_concurrently(map(refit_support, states, supports)))
    # The working response is linear only near the fit, so each refit may show more covariates.
    for completion in range(_MAX_COMPLETIONS):
        masks = yield from _complete_supports(gram, states)
        if completion:  # a support that did not grow is emptied, and so is not refitted
            masks &= (masks & [state.coef == 0 for state in states]).any(axis=1, keepdims=True)
        states = yield from run_concurrently(map(refit_support, states, map(np.flatnonzero, masks)))
    return states


def _complete_supports(gram: GramMatrix, states: list[SolverState]) -> Rounds[np.ndarray]:
    """Forward selection on the working response X b + psi / mean(curvature), whose fit is a Newton step."""
    coef = np.array([state.coef * state.scale for state in states])
    yield from gram.fetch_columns(np.flatnonzero(coef.any(axis=0)))
    gain = np.array([gram.row_count / max(state.sums["curvature_sum"], 1) for state in states])
    gradient = np.array([state.gradient for state in states]) * gain[:, None]
    fitted = gram.multiply_rows(coef)
    residual_variance = np.array([state.sums["score_squares"] for state in states]) * gain**2 / gram.row_count
    variance = np.vecdot(coef, fitted + 2 * gradient) + residual_variance
    cross = (fitted + gradient) * np.sqrt(divide(1, variance, 0.0))[:, None]
    return (yield from gram.complete_supports(gram.problem.responses, cross, coef != 0, None))
