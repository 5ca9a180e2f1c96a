"""The lasso of any loss across sites. The loss and the penalty are tuned during the rounds."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from desparse import solvers
from desparse.estimation.moments import ColumnMoments
from desparse.estimation.penalty import UNIVERSAL, compute_penalty
from desparse.losses.base import FitSize, Loss
from desparse.protocol import Aggregate
from desparse.protocol.rounds import Rounds, request_aggregates
from desparse.queries.derivatives import GradientQuery, Iterate

MAX_ROUNDS = 200
_MAX_PENALTY_ROUNDS = 30
_STATISTICAL_TOLERANCE = 0.1
_NUMERICAL_TOLERANCE = 1e-7
_NEARLY_ACTIVE = 0.8
_EXACT_FIT_TOLERANCE = 1e-6
_MAX_RESCALING = 0.1


@dataclass
class SolverState[L: Loss = Any]:
    """The mutable state of one response's fit. Slopes are in the user's units."""

    moments: ColumnMoments
    response: int
    loss: L
    coef: np.ndarray
    intercept: float | None
    alpha: float = 0.0
    refitted_size: int = 0
    converged: bool = True
    is_exact_fit: bool = False
    sums: Aggregate = field(default_factory=Aggregate)
    """At the last iterate that was evaluated."""

    @property
    def iterate(self) -> Iterate:
        support = np.flatnonzero(self.coef)
        return Iterate(self.response, support, self.coef[support], self.intercept, self.loss)

    @property
    def scale(self) -> np.ndarray:
        return self.moments.scale[: len(self.coef)]

    @property
    def gradient(self) -> np.ndarray:
        """The mean of x psi, for standardized covariates."""
        return self.sums["gradient"] * self.moments.inverse_scale[: len(self.coef)] / self.moments.row_count

    @property
    def residual_df(self) -> float:
        return max(self.moments.df - self.refitted_size, 1.0)

    @property
    def score_scale(self) -> float:
        """s, the root mean square of psi."""
        return float(np.sqrt(self.sums["score_squares"] / self.residual_df))

    @property
    def tolerance(self) -> float:
        """In standard errors. With nothing to tune, the minimum is well defined, and is found precisely."""
        problem = self.moments.problem
        if problem.tol is not None:
            return min(problem.tol, _STATISTICAL_TOLERANCE)
        return _STATISTICAL_TOLERANCE if problem.alpha is None or self.loss.is_tuned else _NUMERICAL_TOLERANCE

    @property
    def allows_refit(self) -> bool:
        return self.moments.problem.mode.refit_supports and not self.is_exact_fit

    def build_query(self, working_set: np.ndarray = np.arange(0)) -> GradientQuery:  # noqa: B008
        return GradientQuery(self.iterate, len(self.coef), working_set)

    def compute_alpha(self) -> float:
        """s sqrt(log p / n), or sqrt(2) times that before a refit, which false selections would bias."""
        moments, problem = self.moments, self.moments.problem
        if problem.alpha is not None:
            return float(problem.alpha)
        row_count = moments.count_effective_rows(np.array([self.response]))[0]
        multiple = UNIVERSAL if problem.mode.refit_supports and problem.total_row_count is None else 1
        return self.score_scale * float(compute_penalty(moments.candidate_count, row_count, multiple))

    def tune_loss(self, round_index: int) -> L:
        size = FitSize(self.moments.row_count, self.residual_df, self.moments.candidate_count)
        return self.loss.tune(self.sums, size, round_index)

    def detect_exact_fit(self, signal: float | None = None) -> bool:
        """Whether the scores are negligible beside the fitted signal, or beside the response's rounding."""
        signal = float(np.linalg.norm(self.coef * self.scale)) if signal is None else signal
        rounding = 1e-14 * self.moments.scale[self.response]
        return bool(self.score_scale <= max(_EXACT_FIT_TOLERANCE * signal, rounding))


def fit_lasso(state: SolverState) -> Rounds[SolverState]:
    """Minimize the penalized loss, on a working set that grows with the violations of optimality."""
    working_set = np.union1d(np.flatnonzero(state.coef), state.moments.problem.adjustments)
    return (yield from _minimize_loss(replace(state, refitted_size=0), working_set, penalized=True))


def refit_support(state: SolverState, support: np.ndarray) -> Rounds[SolverState]:
    """Minimize the loss on a support, unless the mode has no refits or the support is too large."""
    if not state.allows_refit or not 0 < len(support) <= state.moments.df / 2:
        return state
    return (yield from _minimize_loss(replace(state), support, penalized=False))


def rescale_coefficients(state: SolverState) -> Rounds[SolverState]:
    """Undo some of the lasso's shrinkage with one factor for all penalized slopes, which cannot overfit.

    Shrinkage is the same at every site, so the part of it that debiasing leaves does not average out.
    """
    support = np.flatnonzero(state.coef)
    unpenalized = state.moments.penalty_factor[support] == 0
    if not state.allows_refit or unpenalized.all() or not state.alpha:
        return state
    sums = yield from request_aggregates(state.build_query(support))
    state = replace(state, coef=state.coef.copy())
    basis = np.c_[state.coef[support] * ~unpenalized, np.diag(1 / state.scale[support])[:, unpenalized]]
    curvature = basis.T @ sums["curvature"][1:, 1:] @ basis
    step = np.linalg.lstsq(curvature, basis.T @ sums["gradient"][support])[0]
    # The best factor also fits the noise of false selections, and overshoots by as much as the lasso shrinks.
    state.coef[support] += basis @ step * (min(0.5, _MAX_RESCALING / step[0]) if step[0] > 0 else 0)
    state.sums = yield from request_aggregates(state.build_query())
    return state


def _minimize_loss(state: SolverState, working_set: np.ndarray, penalized: bool) -> Rounds[SolverState]:
    """Each round minimizes a majorant of the loss, so it descends with no line search."""
    factors = state.moments.penalty_factor
    for round_index in range(state.moments.problem.max_iter or MAX_ROUNDS):
        state.sums = yield from request_aggregates(state.build_query(working_set))
        if state.detect_exact_fit():
            return replace(state, is_exact_fit=True)
        loss = state.tune_loss(round_index)
        if penalized and (round_index < _MAX_PENALTY_ROUNDS or loss != state.loss):
            state.alpha = state.compute_alpha()
        step_length, solved = _take_step(state, working_set, penalized)

        kkt_violation = np.abs(state.gradient) - _NEARLY_ACTIVE * state.alpha * factors
        kkt_violation[working_set] = 0
        violated = penalized and (kkt_violation > (1 - _NEARLY_ACTIVE) * state.alpha * factors).any()
        if loss == state.loss and not violated and step_length < state.tolerance * state.score_scale:
            return replace(state, converged=state.converged and solved)
        state.loss = loss
        if penalized:
            largest = np.argsort(-kkt_violation)[: max(10, len(working_set))]
            working_set = np.union1d(working_set, largest[kkt_violation[largest] > 0])
    return replace(state, converged=False)


def _take_step(state: SolverState, working_set: np.ndarray, penalized: bool) -> tuple[float, bool]:
    """Move to the majorant's minimum. Returns the norm of the fit's change, and whether it was solved."""
    moments, problem, row_count = state.moments, state.moments.problem, state.moments.row_count
    inverse_scale = np.r_[1, moments.inverse_scale[working_set]]
    curvature = state.sums["curvature"] * np.outer(inverse_scale, inverse_scale / row_count)
    weight, means, hessian = curvature[0, 0], curvature[0, 1:], curvature[1:, 1:]
    gradient, shift = state.gradient[working_set], 0.0
    if problem.fit_intercept == "common":
        shift = float(state.sums["score_sum"] / row_count / weight)
        hessian, gradient = hessian - np.outer(means, means / weight), gradient - shift * means
    hessian = (hessian + hessian.T) / 2

    start = state.coef[working_set] * state.scale[working_set]
    cross = hessian @ start + gradient
    if penalized:
        factors, options = moments.penalty_factor[working_set], problem.solver_options
        solution = solvers.lasso(hessian, cross, state.alpha, weights=factors, start=start, **options)
        coef, converged = solution.coef, solution.converged
    else:
        refitted = solvers.refit(hessian, cross[None], np.ones((1, len(working_set)), bool))
        coef, converged, state.refitted_size = refitted.coef[0], True, int(refitted.rank[0])

    change = coef - start
    state.coef = state.coef.copy()
    state.coef[working_set] = coef / state.scale[working_set]
    if state.intercept is not None and problem.fit_intercept:
        state.intercept += shift - float(means @ change / weight)
    return float(np.sqrt(row_count * max(change @ hessian @ change + weight * shift**2, 0))), bool(converged)
