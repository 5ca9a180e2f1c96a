"""Forward selection by partial correlation, from rows of a correlation matrix."""

import math
from functools import partial

import numpy as np
from numpy import ndarray

from desparse.utils.compilation import as_readonly_array, compile_kernel
from desparse.utils.primitives import COLLINEARITY_TOL, add_rows
from desparse.utils.threads import map_ranges

_TIE_TOLERANCE = 1e-9
"""A later column must exceed an earlier one's gain by this fraction, so that rounding cannot break ties."""


def select_forward(
    gram_rows: ndarray,
    row_indices: ndarray,
    cross: ndarray,
    support: ndarray,
    excluded: ndarray,
    thresholds: ndarray,
    df: float,
    max_size: int,
) -> tuple[ndarray, ndarray]:
    """Extend each support by the column with the largest squared t statistic, while that passes a threshold.

    Args:
        gram_rows: Rows of the correlation matrix of q columns. They include those of every support.
        row_indices: For each column, its row in `gram_rows`, or -1.
        cross: The correlations of each regressand with the columns, of shape (regressands, q).
        support: Boolean, in the shape of `cross`.
        excluded: For each regressand, a column that must not enter, or -1.
        thresholds: For each regressand, the squared t statistic that a column must exceed.
        df: The residual degrees of freedom of an empty support.
        max_size: The size at which a support stops growing.

    Returns:
        The extended supports, and an array in the same shape. Where a selection stopped because its next
        column has no row in `gram_rows`, that array has each such column's statistic over the threshold.
        It is zero elsewhere.

    >>> gram = np.array([[1.0, 0.99], [0.99, 1.0]])
    >>> cross, start = np.array([[0.5, 0.45]]), np.array([[True, False]])
    >>> select_forward(gram, np.arange(2), cross, start, np.array([-1]), np.array([4.0]), 100, 2)[0]
    array([[ True,  True]])
    """
    extended, pending = np.array(support, np.bool_, order="C"), np.zeros(cross.shape)
    gram_rows, cross, thresholds = map(as_readonly_array, (gram_rows, cross, thresholds))
    row_indices, excluded = as_readonly_array(row_indices, np.intp), as_readonly_array(excluded, np.intp)
    inputs = gram_rows, row_indices, cross, excluded, thresholds, float(df), int(max_size)
    map_ranges(partial(_extend_supports, *inputs, extended, pending), len(cross), 200 * cross.shape[1])
    return extended, pending


@compile_kernel
def _extend_supports(
    gram_rows: ndarray,
    row_indices: ndarray,
    cross: ndarray,
    excluded: ndarray,
    thresholds: ndarray,
    df: float,
    max_size: int,
    support: ndarray,
    pending: ndarray,
    first: int,
    last: int,
) -> None:
    """Given the support, column k has variance v[k] and covariance g[k] with the residual, of variance rss.

    Row i of `basis` has each column's covariance with the i-th orthonormal vector of the support's span.
    """
    q = cross.shape[1]
    basis = np.empty((max_size, q))
    g, v, weights, order = np.empty(q), np.empty(q), np.empty(max_size), np.arange(max_size)
    for row in range(first, last):
        for k in range(q):
            g[k], v[k] = cross[row, k], 1.0
        if excluded[row] >= 0:
            v[excluded[row]] = 0.0
        rss, size, cursor = 1.0, np.intp(0), 0
        while size < max_size and rss > COLLINEARITY_TOL:
            while cursor < q and not (support[row, cursor] and v[cursor] > COLLINEARITY_TOL):
                cursor += 1
            j = cursor
            if cursor == q:
                gain = 0.0
                for k in range(q):
                    if v[k] > COLLINEARITY_TOL and g[k] * g[k] > gain * v[k] * (1 + _TIE_TOLERANCE):
                        j, gain = k, g[k] * g[k] / v[k]
                min_gain = thresholds[row] * rss / (df - size)
                if gain <= max(min_gain, COLLINEARITY_TOL):
                    break
                if row_indices[j] < 0:
                    for k in range(q):
                        if row_indices[k] < 0 and v[k] > COLLINEARITY_TOL:
                            pending[row, k] = g[k] * g[k] / (v[k] * min_gain)
                    break
                support[row, j] = True
            vector, norm = basis[size], math.sqrt(v[j])
            for k in range(q):
                vector[k] = gram_rows[row_indices[j], k]
            for i in range(size):
                weights[i] = -basis[i, j]
            add_rows(vector, basis, order, weights, np.intp(0), size)
            projection = g[j] / norm
            for k in range(q):
                vector[k] /= norm
                g[k] -= projection * vector[k]
                v[k] -= vector[k] * vector[k]
            v[j] = 0.0
            rss -= projection * projection
            size += 1
