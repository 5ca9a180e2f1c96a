"""The Huber paper's hard threshold, C0 sqrt(log p / N), with C0 given or chosen by cross-validation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from desparse.estimation.estimates import RawFit
from desparse.estimation.penalty import compute_penalty
from desparse.estimation.problem import Problem
from desparse.estimation.sites import SiteSizes
from desparse.exceptions import ParameterError
from desparse.losses.huber import HuberLoss
from desparse.protocol.query import FOLD_COUNT, Scope
from desparse.protocol.rounds import Rounds, apply_scope, run_concurrently
from desparse.queries.derivatives import Iterate, LossValueQuery

_GRID = np.arange(1, 25) / 4


def fit_with_threshold(
    problem: Problem,
    sites: SiteSizes,
    run: Callable[[Problem, SiteSizes], Rounds[RawFit]],
    threshold: float | str,
) -> Rounds[RawFit]:
    """Run a strategy, and threshold its estimates. Cross-validation reruns all of it on each fold."""
    row_count = sites.total_row_count
    if isinstance(threshold, str):
        if max((sites.cluster_counts or sites.row_counts).values()) < 2:
            raise ParameterError(
                "`threshold='cv'` requires two rows or clusters at some site. Use `threshold='holm'`."
            )
        on_folds = [apply_scope(run(problem, sites), fold=fold) for fold in range(FOLD_COUNT)]
        fit, *folds = yield from run_concurrently([run(problem, sites), *on_folds])
        constants = yield from _select_constants(problem, fit, folds, row_count * (1 - 1 / FOLD_COUNT))
    else:
        fit, constants = (yield from run(problem, sites)), [threshold] * len(problem.responses)
    thresholded = [_apply_threshold(problem, fit, row, each, row_count) for row, each in enumerate(constants)]
    responses = [each | {"threshold": float(constant)} for each, constant in zip(fit.responses, constants)]
    return replace(fit, thresholded=np.array(thresholded), responses=responses)


def _apply_threshold(
    problem: Problem, fit: RawFit, row: int, constant: float, row_count: float
) -> np.ndarray:
    """With `standardize`, a slope is measured as |b| sd(x) mean(I) / s, which has no units."""
    estimate, coef = fit.coefficients.estimate[row], fit.coefficients.sparse[row].copy()
    size = np.abs(estimate)
    if problem.standardize:
        size = size * fit.covariate_scale[problem.targets] / (fit.responses[row]["noise"] or np.inf)
    kept = size >= compute_penalty(problem.covariate_count, row_count, constant)
    kept |= np.isin(problem.targets, problem.adjustments)
    coef[problem.targets] = zero_rejected(kept, estimate, coef[problem.targets])
    return coef


def _select_constants(
    problem: Problem, fit: RawFit, folds: list[RawFit], row_count: float
) -> Rounds[list[float]]:
    """By the held-out loss, at the whole fit's tau. Among ties, the middle one."""

    def build_iterate(fold: RawFit, row: int, constant: float) -> Iterate:
        coef = _apply_threshold(problem, fold, row, constant, row_count)
        support, intercept = np.flatnonzero(coef), None if problem.fit_intercept else 0.0
        loss = HuberLoss("given", fit.responses[row]["tau"] or np.inf)
        return Iterate(int(problem.responses[row]), support, coef[support], intercept, loss)

    aggregates = yield [
        LossValueQuery(
            tuple(build_iterate(fold, row, each) for each in _GRID), scope=Scope(fold=index, held_out=True)
        )
        for row in range(len(problem.responses))
        for index, fold in enumerate(folds)
    ]
    losses = np.array([each.get("loss", np.zeros(len(_GRID))) for each in aggregates])
    by_response = losses.reshape(-1, FOLD_COUNT, len(_GRID)).sum(axis=1)
    best = [_GRID[loss <= loss.min() * (1 + 1e-12)] for loss in by_response]
    return [float(tied[len(tied) // 2]) for tied in best]


def zero_rejected(kept: np.ndarray, debiased: np.ndarray, sparse: np.ndarray) -> np.ndarray:
    """The debiased estimates that are `kept`, and zero for the rest. Where there is none, the sparse one."""
    return np.where(np.isnan(debiased), sparse, debiased * kept)
