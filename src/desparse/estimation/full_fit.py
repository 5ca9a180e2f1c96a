"""The M-estimate of any loss on all covariates, where the rows allow it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from desparse.estimation.collinearity import find_basis
from desparse.estimation.gram import GramMatrix
from desparse.estimation.moments import ColumnMoments
from desparse.estimation.projection import ExactProjection
from desparse.estimation.proximal_newton import MAX_ROUNDS, SolverState
from desparse.protocol import Aggregate
from desparse.protocol.rounds import Rounds, request_aggregates
from desparse.queries.derivatives import FullGradientQuery
from desparse.utils.division import divide


@dataclass(frozen=True)
class FullFits:
    """The final state of each response. The other fields are as in `FullScoreQuery`."""

    states: list[SolverState]
    whitening: np.ndarray
    weightings: tuple[str, ...]
    factors: np.ndarray


class _FullSolver:
    """One response's steps, over the intercept and an orthonormal basis, which no collinearity can slow.

    Each minimizes a majorant. The one with unit weights needs no curvature from the sites, but is looser,
    so its steps get Nesterov's momentum, which restarts when it points uphill.
    """

    def __init__(self, state: SolverState, whitening: np.ndarray) -> None:
        self.state, self._whitening = replace(state, refitted_size=len(whitening)), whitening
        self._coordinates, self._velocity = np.zeros((2, len(whitening) + 1))
        self._momentum_steps, self.previous_sums = 0, Aggregate()

    def choose_weighting(self, final: bool = False) -> str | None:
        state, previous = self.state, None if final else self.previous_sums
        row_count, column_count = state.moments.row_count, len(self._coordinates)
        return state.loss.choose_weighting(state.sums, row_count, column_count, previous)

    def take_step(self, sums: Aggregate, round_index: int) -> bool:
        """Returns whether the fit has finished."""
        state, moments = self.state, self.state.moments
        self.previous_sums, state.sums = state.sums, sums
        if state.detect_exact_fit(float(np.linalg.norm(self._coordinates[1:]) / np.sqrt(moments.row_count))):
            state.is_exact_fit = True
            return True
        gradient = np.r_[sums["score_sum"], sums["gradient"]]
        if "curvature" in sums:
            factor = _factor_inverse(moments, sums.pop("curvature"))
            step, self._momentum_steps = factor @ gradient @ factor, 0
        else:
            intercept_step = gradient[0] / moments.row_count * (moments.problem.fit_intercept == "common")
            step = np.r_[intercept_step, gradient[1:]]
            self._momentum_steps = self._momentum_steps + 1 if gradient @ self._velocity > 0 else 0
        loss = state.tune_loss(round_index)
        finished = loss == state.loss and gradient @ step < (state.tolerance * state.score_scale) ** 2
        momentum = 0 if finished else self._momentum_steps / (self._momentum_steps + 3)
        self._velocity = step + momentum * self._velocity
        self._coordinates += step + momentum * self._velocity
        state.coef, state.loss = self._coordinates[1:] @ self._whitening[:, : len(state.coef)], loss
        state.intercept = None if state.intercept is None else float(self._coordinates[0])
        return bool(finished)


def fit_all_covariates(
    gram: GramMatrix, projection: ExactProjection, states: Sequence[SolverState]
) -> Rounds[FullFits]:
    """Descend from the initial `states`, and then request the curvature that each loss allows."""
    whitening = gram.build_map(projection.whitening) / np.sqrt(gram.row_count)

    def build_query(batch: list[_FullSolver], weightings: Sequence[str]) -> FullGradientQuery:
        return FullGradientQuery(tuple(each.state.iterate for each in batch), whitening, tuple(weightings))

    pending = solvers = [_FullSolver(state, whitening) for state in states]
    for round_index in range(gram.problem.max_iter or MAX_ROUNDS):
        batches: dict[str | None, list[_FullSolver]] = defaultdict(list)
        for solver in pending:
            batches[solver.choose_weighting()].append(solver)
        aggregates = yield [
            build_query(batch, [weighting] * len(batch) if weighting else [])
            for weighting, batch in batches.items()
        ]
        pending = [
            solver
            for batch, sums in zip(batches.values(), aggregates)
            for index, solver in enumerate(batch)
            if not solver.take_step(sums.select_row(index), round_index)
        ]
        if not pending:
            break
    for solver in pending:
        solver.state.converged = False

    weightings = tuple(solver.choose_weighting(final=True) or "hessian" for solver in solvers)
    sums = yield from request_aggregates(build_query(solvers, weightings))
    factors = np.array([_factor_inverse(gram, curvature) for curvature in sums["curvature"]])
    return FullFits([solver.state for solver in solvers], whitening, weightings, factors)


def _factor_inverse(moments: ColumnMoments, curvature: np.ndarray) -> np.ndarray:
    """A square F with F'F the inverse of a curvature matrix. Only a common intercept is part of it."""
    scale = np.sqrt(divide(1, np.diag(curvature), 0.0))
    scale[0] *= moments.problem.fit_intercept == "common"
    whitening = find_basis(curvature * np.outer(scale, scale)).whitening * scale
    return np.pad(whitening, ((0, len(curvature) - len(whitening)), (0, 0)))
