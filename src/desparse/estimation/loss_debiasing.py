"""The inputs of the debiasing stage for a loss that is not quadratic, from one round of scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from desparse.estimation.collinearity import EXACT_TOLERANCE
from desparse.estimation.covariance import (
    compute_model_variance,
    compute_sandwich_df,
    compute_sandwich_variance,
)
from desparse.estimation.debiasing import debias
from desparse.estimation.directions import (
    Directions,
    LocalDirectionScoreQuery,
    build_score_query,
    combine_directions,
)
from desparse.estimation.estimates import Estimates, RawFit
from desparse.estimation.full_fit import FullFits
from desparse.estimation.problem import Problem
from desparse.estimation.proximal_newton import SolverState
from desparse.estimation.reasons import Reason, Reasons
from desparse.protocol import Aggregate
from desparse.protocol.query import add_prefix
from desparse.protocol.rounds import Rounds, request_aggregates
from desparse.queries.derivatives import LossValueQuery
from desparse.queries.loss_scores import FullScoreQuery
from desparse.utils.division import divide

_TARGET_SUMS = "intercept_sum", "squares", "high_leverage_squares", "high_leverage_count"
_RESPONSE_SUMS = "active_count", "curvature_sum", "score_squares"


def debias_sparse_fits(
    states: Sequence[SolverState], directions: Directions | None, mean_curvatures: Any = None
) -> Rounds[RawFit]:
    """Along `directions` or, with None, along each site's. `mean_curvatures` replaces the paper's mean(I)."""
    moments, problem = states[0].moments, states[0].moments.problem
    query = build_score_query(states, directions)
    request = LocalDirectionScoreQuery(problem, query) if directions is None else query
    sums = yield from request_aggregates(request)
    coef = np.array([state.coef for state in states])
    if mean_curvatures is not None and directions is not None:
        derivative = moments.row_count * np.outer(mean_curvatures, directions.target_products)
    elif problem.mode.paper_formulas and directions is not None:  # as if the errors did not depend on x
        derivative = np.outer(sums["curvature_sum"] / moments.row_count, sums["target_products"])
    else:
        derivative = _compute_score_derivative(states, sums)
    informative = sums["squares"] > EXACT_TOLERANCE * moments.row_count * moments.scale[problem.targets] ** 2
    inverse = divide(1, derivative * informative)

    # Residuals about many sites' intercepts are smaller than the errors. A robust sandwich allows for that.
    inflated = problem.mode.correct_df or moments.intercept_count > 1
    model_bread = inverse * np.sqrt(moments.row_count / max(moments.df, 1) if inflated else 1)
    robust_bread = inverse * np.sqrt(moments.compute_cluster_inflation(coef))[:, None]
    fitted_count = moments.intercept_count + np.count_nonzero(coef, axis=1) + moments.count_selected(coef)
    model = compute_model_variance(
        problem.tests,
        sums["score_squares"] / moments.row_count,
        sums.get("score_products", 0) / moments.row_count,
        sums["squares"],
        [sums[f"directions{index}"] for index in range(len(problem.tests))],
        np.maximum(sums["active_count"] - fitted_count, 1)[:, None] if problem.mode.correct_df else np.inf,
    ).scale_estimates(model_bread, problem.tests)
    bread = model_bread if problem.variance == "printed" else robust_bread
    sandwich_df = _compute_score_df(sums, moments.row_count, exact=False)
    sandwich = compute_sandwich_variance(problem.tests, sums, bread, sandwich_df)
    directions = directions or combine_directions(sums)
    fields = {"sparse": coef, "projection": directions.projection, "score_derivative": derivative}
    correction = sums["score"] * inverse
    estimates = debias(moments, coef, correction, model, sandwich, _get_direction_moments(sums), **fields)
    return _build_raw_fit(estimates, sums, states, states, directions)


def _compute_score_derivative(states: Sequence[SolverState], sums: Aggregate) -> np.ndarray:
    """D, with the curvature weighted by z^2. Weights z x would add the noise of collinear covariates."""
    # Each fitted slope takes one active row from the score. Intercepts take none, as z is centered.
    active_df = np.maximum(sums["active_count"] - states[0].moments.intercept_count, 1)
    fitted_count = np.array([state.refitted_size or np.count_nonzero(state.coef) for state in states])
    derivative = sums["curvature_squares"] * divide(sums["target_products"], sums["squares"], 0.0)
    return derivative * (np.maximum(active_df - fitted_count, 1) / active_df)[:, None]


def debias_full_fits(full: FullFits, sparse: Sequence[SolverState], directions: Directions) -> Rounds[RawFit]:
    """The `sparse` fits give `coef_` and its intercept, and the `directions` only their exclusions."""
    states, moments, problem = full.states, full.states[0].moments, full.states[0].moments.problem
    loadings = np.ascontiguousarray(full.whitening[:, problem.targets].T)
    inverse = np.vecdot(loadings, loadings)  # the diagonal of (X'X)^-1
    sums, losses = yield [
        FullScoreQuery(
            tuple(state.iterate for state in states),
            full.whitening,
            loadings * divide(1, inverse, 0.0)[:, None],  # z in the target's units
            full.weightings,
            full.factors,
            moments.intercept_rows,
            moments.row_count,
            problem.tests,
        ),
        LossValueQuery(tuple(state.iterate for state in sparse)),
    ]
    sums["intercept_sum"] = losses["intercept_sum"]

    # Each fitted coefficient takes one active row.
    residual_df = moments.df - len(full.whitening)
    active_df = np.maximum(sums["active_count"] - (moments.row_count - residual_df), 1)
    gain = np.sqrt(residual_df) / active_df * divide(sums["active_count"], sums["curvature_sum"], 1.0)
    model = compute_model_variance(
        problem.tests,
        sums["score_squares"] * gain**2,
        sums["score_products"] * np.outer(gain, gain) if "score_products" in sums else None,
        inverse,
        [loadings[test.targets] @ loadings[test.targets].T for test in problem.tests],
        active_df[:, None],
    )
    retained = active_df / (active_df + len(full.whitening))  # see `Leverage.jackknife`
    # The ratio, which is 1 for a Hessian, rescales any other curvature to that of each target's rows.
    curvature_ratio = divide(sums["weighted_squares"], sums["curvature_squares"], 1.0)
    bread = np.outer(np.sqrt(retained), inverse) * curvature_ratio
    active_fraction = active_df / residual_df
    df = _compute_score_df(sums, moments.row_count, exact=True, fraction=active_fraction[:, None])
    sandwich = compute_sandwich_variance(problem.tests, sums, bread, df)
    coef, sparse_coef = (np.array([state.coef for state in each]) for each in (states, sparse))
    derivative = np.outer(active_fraction, sums["squares"])
    fields = {"sparse": sparse_coef, "projection": "exact", "score_derivative": derivative}
    estimates = debias(moments, coef, 0.0, model, sandwich, _get_direction_moments(sums), **fields)
    return _build_raw_fit(estimates, sums, states, sparse, directions)


def _compute_score_df(sums: Aggregate, row_count: float, exact: bool, fraction: Any = 1.0) -> np.ndarray:
    """`fraction` of the sandwich's degrees of freedom, and fewer where a target's rows have little curvature.

    If few of its k rows are active, D is a noisy count. The variance, as 1 / D^2, then has the relative
    variance 4 (1 - I) / (k I), for their fraction I. Only the excess over that of all rows is added.
    """
    df = compute_sandwich_df(sums, sums["squares"], exact)
    mean_curvature = sums["curvature_sum"][:, None] / row_count
    ratio = divide(mean_curvature * sums["squares"], sums["curvature_squares"], 1.0)
    return np.maximum(df / (1 / fraction + 2 * np.maximum(ratio - 1, 0)), 1)


def _get_direction_moments(sums: Aggregate) -> list[np.ndarray]:
    return [sums["squares"], sums["fourths"], sums["absolutes"]]


def _find_failures(states: Sequence[SolverState]) -> Reasons:
    """The constant columns, and the responses that leave no noise to measure."""
    failures = {}
    for state in states:
        if state.moments.df - np.count_nonzero(state.coef) < 2:
            failures[state.response] = Reason("no_residual_df")
        elif state.is_exact_fit:
            failures[state.response] = Reason("exact_fit_of_active_rows")
    return failures | states[0].moments.find_constants()


def _build_raw_fit(
    estimates: Estimates,
    scores: Aggregate,
    states: Sequence[SolverState],
    sparse: Sequence[SolverState],
    directions: Directions,
) -> RawFit:
    """`states` are the fits that were scored, and `sparse` those of `coef_`."""
    moments, problem = states[0].moments, states[0].moments.problem
    tunings = [state.loss.summarize_tuning(moments.row_count) for state in states]
    by_response = {name: [tuning[name] for tuning in tunings] for name in tunings[0]}
    by_response["row_count"] = [moments.row_count] * len(states)
    sums = Aggregate({name: scores[name] for name in _TARGET_SUMS})
    sums.add(add_prefix("response", by_response | {name: scores[name] for name in _RESPONSE_SUMS}))
    diagnostics = build_response_diagnostics(problem, estimates, sums)
    return RawFit(
        estimates,
        moments.compute_intercept(estimates.sparse, sums["intercept_sum"]),
        converged=directions.converged and all(state.converged for state in (*states, *sparse)),
        responses=[each | {"alpha": state.alpha} for each, state in zip(diagnostics, sparse)],
        site_notes=scores.notes,
        sums=sums,
        covariate_scale=moments.scale[: problem.covariate_count],
        cluster_df=moments.cluster_df,
    ).apply_exclusions(problem, directions.reasons | _find_failures(states))


def build_response_diagnostics(
    problem: Problem, estimates: Estimates, sums: Aggregate
) -> list[dict[str, Any]]:
    """From `RawFit.sums`, or their total over sites. A quadratic loss has only the support."""
    sizes, by_response = np.count_nonzero(estimates.sparse, axis=1), sums.get_section("response")
    diagnostics: list[dict[str, Any]] = [{"support": int(size)} for size in sizes]
    for row, record in enumerate(diagnostics if by_response else ()):
        values = by_response.select_row(row)
        noise = np.sqrt(values["score_squares"] * values["row_count"]) / max(values["curvature_sum"], 1)
        record |= problem.loss.build_diagnostics(values) | {"noise": float(noise)}
    return diagnostics
