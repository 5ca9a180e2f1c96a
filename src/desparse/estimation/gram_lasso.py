"""Sparse regressions on the covariates, from the Gram matrix."""

from dataclasses import dataclass, replace

import numpy as np

from desparse.estimation.collinearity import EXACT_TOLERANCE, add_best_candidates, find_exact_fits
from desparse.estimation.gram import GramMatrix, LassoSolution
from desparse.estimation.neighborhoods import add_neighborhoods
from desparse.estimation.penalty import NODEWISE_FRACTION, UNIVERSAL, compute_penalty
from desparse.protocol.rounds import Rounds, run_rounds
from desparse.utils.threads import map_in_order

_SIGMA_TOLERANCE = 0.02
_MAX_SIGMA_ITERATIONS = 12
_BATCH_CELLS = 150_000


@dataclass(frozen=True)
class Regressions:
    """A row for each regressand, on the correlation scale.

    Attributes:
        gradient: The covariance of each covariate with the residuals.
        exact_fits: The rows that covariates give exactly, with those covariates.
    """

    coef: np.ndarray
    gradient: np.ndarray
    unexplained_fraction: np.ndarray
    support_size: np.ndarray
    alpha: np.ndarray
    converged: bool
    exact_fits: dict[int, np.ndarray]


def fit_regressions(
    gram: GramMatrix, columns: np.ndarray, cross: np.ndarray, alpha: np.ndarray | None, nodewise: bool = False
) -> Rounds[Regressions]:
    """Lassos of the `columns`, whose correlations with the covariates are `cross`, and their refits.

    With no `alpha`, each penalty follows its noise level, and a support is completed before its refit.
    """
    batch_size = max(_BATCH_CELLS // max(cross.shape[1], 1), 64)
    if not gram.is_complete or len(cross) <= batch_size:
        return (yield from _fit_batch(gram, columns, cross, alpha, nodewise))

    # With no round to wait for, small batches stay in the cache, and threads can share them.
    def run_batch(start: int) -> Regressions:
        rows = slice(start, start + batch_size)
        penalties = None if alpha is None else alpha[rows]
        rounds = _fit_batch(gram, columns[rows], cross[rows], penalties, nodewise)
        batch = run_rounds(rounds, lambda queries: [])
        return replace(batch, exact_fits={start + row: each for row, each in batch.exact_fits.items()})

    batches = list(map_in_order(run_batch, range(0, len(cross), batch_size)))
    names = "coef", "gradient", "unexplained_fraction", "support_size", "alpha"
    arrays = {name: np.concatenate([getattr(batch, name) for batch in batches]) for name in names}
    exact_fits = {row: each for batch in batches for row, each in batch.exact_fits.items()}
    return Regressions(**arrays, converged=all(batch.converged for batch in batches), exact_fits=exact_fits)


def _fit_batch(
    gram: GramMatrix, columns: np.ndarray, cross: np.ndarray, alpha: np.ndarray | None, nodewise: bool
) -> Rounds[Regressions]:
    exclude, automatic = columns if nodewise else None, alpha is None
    if alpha is None:
        solution, alpha = yield from _solve_scaled_lasso(gram, columns, cross, exclude)
    else:
        solution = yield from gram.solve_lasso(cross, alpha, exclude, None)
    coef, gradient, converged = solution
    support = coef != 0
    size = support.sum(axis=1)
    if gram.problem.mode.refit_supports:
        if automatic and nodewise:
            support = add_neighborhoods(gram, columns, cross, support)
            yield from gram.fetch_columns(np.flatnonzero(support.any(axis=0)))
        if automatic:
            support = yield from gram.complete_supports(columns, cross, support, exclude)
        refitted, size = gram.refit_supports(cross, support)
        coef = np.where((size <= gram.df / 2)[:, None], refitted, coef)
        gradient = cross - gram.multiply_rows(coef)
    unexplained = LassoSolution(coef, gradient, converged).compute_unexplained_fraction(cross)
    exact_fits: dict[int, np.ndarray] = {}
    if gram.basis is None:  # otherwise the basis shows every relation, dense ones too
        extended = add_best_candidates(support, gradient, exclude)
        yield from gram.fetch_columns(np.flatnonzero(extended.any(axis=0)))
        exact_fits = find_exact_fits(*gram.refit_supports(cross, extended), cross, gram.df)
    return Regressions(coef, gradient, unexplained, size, alpha, converged, exact_fits)


def _solve_scaled_lasso(
    gram: GramMatrix, columns: np.ndarray, cross: np.ndarray, exclude: np.ndarray | None
) -> Rounds[tuple[LassoSolution, np.ndarray]]:
    """The penalty is sigma sqrt(2 log q / n), with sigma^2 = RSS / (n - intercepts - support)."""
    rate = compute_penalty(gram.candidate_count, gram.count_effective_rows(columns), UNIVERSAL)
    if exclude is not None and gram.problem.mode.refit_supports:
        rate *= NODEWISE_FRACTION
    alpha = rate * np.sqrt(gram.row_count / max(gram.df, 1))
    coef, gradient = np.zeros_like(cross), np.empty_like(cross)
    pending, converged = np.arange(len(cross)), True
    for iteration in range(_MAX_SIGMA_ITERATIONS):
        pending_cross, excluded = cross[pending], None if exclude is None else exclude[pending]
        solution = yield from gram.solve_lasso(pending_cross, alpha[pending], excluded, coef[pending])
        coef[pending], gradient[pending] = solution.coef, solution.gradient
        converged &= solution.converged
        residual_df = np.maximum(gram.df - np.count_nonzero(solution.coef, axis=1), 1)
        unexplained = np.maximum(solution.compute_unexplained_fraction(pending_cross), EXACT_TOLERANCE)
        proposed = rate[pending] * np.sqrt(unexplained * gram.row_count / residual_df)
        changed = np.abs(proposed - alpha[pending]) > _SIGMA_TOLERANCE * alpha[pending]
        pending = pending[changed]
        if not len(pending) or iteration + 1 == _MAX_SIGMA_ITERATIONS:
            break
        alpha[pending] = proposed[changed]
    return LassoSolution(coef, gradient, converged), alpha
