"""Least squares on subsets of columns, from one Gram matrix."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from desparse.exceptions import InputError
from desparse.solvers.checks import validate_gram
from desparse.utils.compilation import as_readonly_array, compile_kernel
from desparse.utils.primitives import append_column, solve_lower, solve_upper
from desparse.utils.threads import map_ranges


@dataclass(frozen=True)
class RefitResult:
    """Least-squares coefficients in the shape of `cross`, and the rank of each support."""

    coef: ndarray
    rank: ndarray


def refit(gram: ArrayLike, cross: ArrayLike, support: ArrayLike) -> RefitResult:
    """Regress each response on the columns of its support, a boolean array in the shape of `cross`.

    `gram` is X'X/n and `cross` is Y'X/n. A column that is collinear with earlier ones of the support
    (1 - R^2 < 1e-12) gets a coefficient of zero, and does not count towards the rank.

    >>> refit(4 * np.eye(2), [[2.0, 1.0]], [[True, False]]).coef
    array([[0.5, 0. ]])
    """
    shape = np.shape(cross)
    gram, rows = validate_gram(gram, cross)
    if np.shape(support) != shape:
        raise InputError(f"`support` must have the shape of `cross`, {shape}, not {np.shape(support)}.")
    mask = as_readonly_array(support, np.bool_).reshape(rows.shape)
    coef, rank = np.zeros(rows.shape), np.empty(len(rows), np.intp)
    if not all(map_ranges(partial(_refit_supports, gram, rows, mask, coef, rank), len(rows), 20 * len(gram))):
        raise InputError("`gram` and `cross` must be finite.")
    return RefitResult(coef.reshape(shape), rank.reshape(shape[:-1]))


@compile_kernel
def _refit_supports(
    gram: ndarray, cross: ndarray, support: ndarray, coef: ndarray, rank: ndarray, first: int, last: int
) -> bool:
    """Solve the rows in range(first, last), and return whether every value used was finite."""
    q = len(gram)
    max_size = 0
    for row in range(first, last):
        support_size = 0
        for j in range(q):
            support_size += support[row, j]
        max_size = max(max_size, support_size)
    factor, x = np.empty((max_size, max_size | 1)), np.empty(max_size)
    active_set = np.empty(max_size, np.intp)
    size, finite = np.intp(0), True
    for row in range(first, last):
        # Reuse the factor up to the first column where this support differs from the previous one.
        prefix = 0
        while row > first and prefix < q and support[row, prefix] == support[row - 1, prefix]:
            prefix += 1
        while size and active_set[size - 1] >= prefix:
            size -= 1
        for j in range(prefix, q):
            if support[row, j]:
                if append_column(factor, active_set, size, gram, j, x):
                    size += 1
                else:
                    finite &= abs(gram[j, j]) < np.inf and (size == 0 or abs(x[size - 1]) < np.inf)
        for i in range(size):
            x[i] = cross[row, active_set[i]]
        solve_lower(factor, size, x)
        solve_upper(factor, size, x)
        for i in range(size):
            coef[row, active_set[i]] = x[i]
            finite &= abs(x[i]) < np.inf
        rank[row] = size
    return finite
