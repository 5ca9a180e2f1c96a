"""The check that a strategy which rests on single sites' directions has a sparse response to work on.

It leaves the bias sum_k c_jk b_k in target j, where b is the slopes that its fit missed and c the
correlations that a site's directions missed. Neither averages out, but many missed slopes show as large z.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from desparse.estimation.estimates import Estimates, RawFit
from desparse.estimation.problem import Problem
from desparse.estimation.reasons import ColumnError
from desparse.estimation.sites import SiteSizes
from desparse.protocol.rounds import Rounds
from desparse.utils.division import divide

_MIN_CHECKED = 100
"""With fewer targets, so many covariates are debiased for the sake of the check."""
_MAX_SQUARE = 9
_MAX_EXCESS = 3.5


def fit_with_sparsity_check(
    problem: Problem, sites: SiteSizes, run: Callable[[Problem, SiteSizes], Rounds[RawFit]], method: str
) -> Rounds[RawFit]:
    """Exact projections need no check, except in "shared", whose fit is sparse whatever the rows."""
    if not problem.mode.check_bias or len(sites) == 1:
        return (yield from run(problem, sites))
    extended = replace(problem, targets=np.r_[problem.targets, _select_probes(problem)])
    fit = yield from run(extended, sites)
    if method == "shared" or fit.coefficients.projection != "exact":
        dense = _measure_excess(fit.coefficients, extended) > _MAX_EXCESS + np.log(len(problem.responses)) / 2
        if dense.any():
            raise ColumnError(
                "{columns} depends on many covariates that the sparse fit did not select, so "
                f"`method={method!r}` would give biased intervals. Use `method='pooled'`.",
                problem.responses[dense],
            )
    return replace(fit, coefficients=fit.coefficients.select_first_columns(len(problem.targets)))


def _select_probes(problem: Problem) -> np.ndarray:
    """Evenly spaced other covariates, but not so many that a wide fit would form the whole Gram matrix."""
    others = np.setdiff1d(np.arange(problem.covariate_count), problem.targets)
    count = min(len(others), max(_MIN_CHECKED - len(problem.targets), 0))
    is_wide = problem.is_wide
    while count and replace(problem, targets=np.r_[problem.targets, others[:count]]).is_wide != is_wide:
        count //= 2
    return others[np.arange(count) * len(others) // max(count, 1)]


def _measure_excess(estimates: Estimates, problem: Problem) -> np.ndarray:
    """For each response, the standardized excess of z^2 over 1, outside its significant, selected slopes."""
    squares = divide(estimates.estimate**2, estimates.variance)
    significant = squares > special.chdtri(1, 0.05 / squares.shape[1])
    explained = significant & (estimates.sparse[:, problem.targets] != 0)
    counted = np.isfinite(squares) & ~explained & ~np.isin(problem.targets, problem.adjustments)
    excess = np.sum(np.minimum(squares, _MAX_SQUARE) - 1, axis=1, where=counted)
    return divide(excess, np.sqrt(2 * counted.sum(axis=1)), 0.0)
