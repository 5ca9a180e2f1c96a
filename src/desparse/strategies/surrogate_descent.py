"""The surrogate of Huber's loss: the lead site's loss, shifted so that its gradient is that of all rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from desparse import solvers
from desparse.data import Rows
from desparse.estimation.penalty import UNIVERSAL, compute_penalty
from desparse.estimation.problem import Problem
from desparse.estimation.proximal_newton import MAX_ROUNDS, SolverState, fit_lasso
from desparse.estimation.sparse_fit import request_initial_states
from desparse.losses.huber import HuberLoss
from desparse.protocol import Aggregate, Scope, SiteQuery
from desparse.protocol.rounds import Rounds, get_local_scope, request_aggregates, run_locally
from desparse.queries.derivatives import Iterate

_MIN_RIDGE_FACTOR = 0.15
_MAX_CELLS = 20_000_000
"""The lead site's rows only shape the steps, so a larger site uses its first so many cells."""

type HuberState = SolverState[HuberLoss]


@dataclass(frozen=True, eq=False)
class SurrogateStartQuery(SiteQuery, tag="surrogate_start"):
    """The lead site's local lasso of one response."""

    description = "one site's sparse fit"

    problem: Problem

    def evaluate_site(self, site: Rows) -> Aggregate:
        scope = get_local_scope(site, self.problem.fit_intercept, self.scope)
        (initial,) = run_locally(site, request_initial_states(self.problem), scope)
        state: HuberState = run_locally(site, fit_lasso(initial), scope)
        tau = state.loss.tau if np.isfinite(state.loss.tau) and not state.is_exact_fit else 0.0
        row_count = state.moments.row_count
        sums = {"coef": state.coef, "tau": tau, "score_scale": state.score_scale, "row_count": row_count}
        return Aggregate(sums | {"inlier_fraction": state.sums["active_count"] / row_count})


@dataclass(frozen=True, eq=False)
class SurrogateStepQuery(SiteQuery, tag="surrogate_step"):
    """The minimum of the lead site's surrogate, for standardized covariates."""

    description = "one site's update of the sparse fit"

    problem: Problem
    iterate: Iterate
    gradient: np.ndarray
    scale: np.ndarray
    alpha: float
    ridge: float

    def evaluate_site(self, site: Rows) -> Aggregate:
        problem, support, loss = self.problem, self.iterate.support, self.iterate.loss
        assert isinstance(loss, HuberLoss)
        columns = self._read_columns(site)
        covariates, response = columns[: problem.covariate_count], columns[self.iterate.response]
        start = np.zeros(problem.covariate_count)
        start[support] = self.iterate.coef * self.scale[support]
        predictor = start[support] @ covariates[support]
        if problem.fit_intercept:
            predictor += loss.solve_intercepts(response, predictor, np.zeros(len(response), np.intp), 1)
        local_gradient = covariates @ loss.compute_derivatives(response, predictor).score / len(response)

        penalty_factor = np.ones(problem.covariate_count) if problem.standardize else 1 / self.scale
        penalty_factor[problem.adjustments] = 0
        solution = solvers.huber_lasso(
            covariates.T,
            response,
            loss.tau,
            self.alpha * penalty_factor,
            fit_intercept=bool(problem.fit_intercept),
            linear=self.gradient - local_gradient,
            ridge=self.ridge,
            start=start,
        )
        # An unbounded surrogate proposes no step, which the safeguard counts as a failure.
        coef = solution.coef if solution.converged else start
        return Aggregate({"coef": coef, "solved": solution.converged})

    def _read_columns(self, site: Rows) -> np.ndarray:
        key = "surrogate", self.scale.tobytes(), bool(self.problem.fit_intercept), self.scope.zeroed_columns
        if key not in site.cache:
            max_rows = max(100, _MAX_CELLS // site.means.shape[1])
            scope = get_local_scope(site, self.problem.fit_intercept, self.scope)
            blocks = (each for each in scope.map_blocks(lambda block: block, site) if each.start < max_rows)
            columns = np.hstack([block.columns[:, : max_rows - block.start] for block in blocks])
            columns[: len(self.scale)] /= self.scale[:, None]
            site.cache[key] = columns
        return site.cache[key]


class SurrogateResult(NamedTuple):
    state: HuberState
    inlier_fraction: float
    """Of the lead site's rows, in its local fit."""


def minimize_surrogate_loss(
    state: HuberState, lead_site: str, step_count: int | None
) -> Rounds[SurrogateResult]:
    """Take `step_count` steps at the paper's tuning or, with None, continue to the pooled lasso.

    A step is accepted only if it lowers the penalized loss of all rows. Otherwise a ridge about the last
    iterate is doubled, which shortens the next step, so the descent cannot diverge.
    """
    moments, scope, as_printed = state.moments, Scope((lead_site,)), step_count is not None
    responses = np.array([state.response])
    local = replace(moments.problem.make_local(None), responses=responses, loss=state.loss, tests=())
    start = yield from request_aggregates(SurrogateStartQuery(local, scope=scope))
    lead_rows, inlier_fraction = float(start["row_count"]), float(start["inlier_fraction"])
    lead_loss = replace(state.loss, tau=float(start["tau"])) if start["tau"] > 0 else state.loss
    state = replace(state, coef=start["coef"], refitted_size=0, loss=lead_loss)
    if lead_loss.is_adaptive:
        logs = np.log(np.array([lead_rows, moments.row_count]) * moments.candidate_count)
        growth = float(np.sqrt(moments.row_count / lead_rows * logs[0] / logs[1]))
        state.loss = replace(lead_loss, tau=lead_loss.tau * growth)
    state.sums = yield from request_aggregates(state.build_query())

    min_ridge = min(_MIN_RIDGE_FACTOR * moments.candidate_count / lead_rows, 1.0)
    ridge, accepted_count = 0.0 if as_printed else min_ridge, 0
    for round_index in range(moments.problem.max_iter or MAX_ROUNDS):
        if state.detect_exact_fit():
            return SurrogateResult(replace(state, is_exact_fit=True), inlier_fraction)
        # The penalty halves from the lead site's down to that of all rows.
        halved = np.sqrt(moments.row_count / lead_rows) / 2 ** (accepted_count + 1)
        excess = max(1.0, halved) if local.alpha is None else 1.0
        if as_printed and local.alpha is None:
            rate = compute_penalty(moments.candidate_count, moments.row_count, UNIVERSAL)
            state.alpha = float(excess * start["score_scale"] * rate)
        else:
            state.alpha = excess * state.compute_alpha()
        iterate = replace(state.iterate, loss=lead_loss if as_printed else state.loss)
        query = SurrogateStepQuery(local, iterate, state.gradient, state.scale, state.alpha, ridge)
        step = yield from request_aggregates(replace(query, scope=scope))

        loss = state.loss if as_printed else state.tune_loss(round_index)
        converged = loss == state.loss and excess == 1 and bool(step["solved"])
        state, proposal = yield from _evaluate_proposal(state, step["coef"] / state.scale, loss)
        length = float(np.linalg.norm((proposal.coef - state.coef) * state.scale))
        converged &= np.sqrt(moments.row_count) * length * (1 + ridge) < state.tolerance * state.score_scale
        max_objective = _compute_objective(state) * (1 + 1e-13) - ridge * length**2 / 4
        if step["solved"] and _compute_objective(proposal) <= max_objective:
            state, accepted_count = proposal, accepted_count + 1
        else:
            ridge = max(2 * ridge, min_ridge)
        if converged or accepted_count == step_count:
            return SurrogateResult(state, inlier_fraction)
    return SurrogateResult(replace(state, converged=False), inlier_fraction)


def _evaluate_proposal(
    state: HuberState, coef: np.ndarray, loss: HuberLoss
) -> Rounds[tuple[HuberState, HuberState]]:
    """The last and the proposed iterate, both at the new loss and intercept, so that their values compare."""
    intercept = state.intercept
    if intercept is not None and state.moments.problem.fit_intercept:
        intercept += float(state.sums["score_sum"] / state.sums["curvature"][0, 0])
    changed = loss != state.loss or intercept != state.intercept
    state = replace(state, loss=loss, intercept=intercept)
    proposal = replace(state, coef=coef)
    proposal.sums, *updated = yield [each.build_query() for each in (proposal, state)[: 1 + changed]]
    state.sums = updated[0] if changed else state.sums
    return state, proposal


def _compute_objective(state: HuberState) -> float:
    penalty = state.alpha * state.moments.penalty_factor @ np.abs(state.coef * state.scale)
    return float(state.sums["loss"] / state.moments.row_count + penalty)
