"""Loops that several kernels share: weighted sums of rows, and updates of a Cholesky factor.

A factor is an upper triangle R in factor[:size, :size], with R'R = gram[active_set][:, active_set].
Loops that do not start at zero count in unsigned integers: Numba checks a signed index for being negative,
and then cannot vectorise.
"""

import math

import numpy as np
from numba import uintp
from numpy import ndarray

from desparse.utils.compilation import compile_kernel

COLLINEARITY_TOL = 1e-12
"""A column is collinear with others if its 1 - R^2 on them is below this value."""


@compile_kernel
def add_rows(out: ndarray, matrix: ndarray, rows: ndarray, weights: ndarray, first: int, last: int) -> None:
    """Add weights[i] * matrix[rows[i], :len(out)] to out, for i in range(first, last)."""
    i = first
    while i + 4 <= last:  # four rows per pass, to load and store `out` less often
        a, b, c, d = uintp(rows[i]), uintp(rows[i + 1]), uintp(rows[i + 2]), uintp(rows[i + 3])
        wa, wb, wc, wd = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        for k in range(len(out)):
            out[k] += wa * matrix[a, k] + wb * matrix[b, k] + wc * matrix[c, k] + wd * matrix[d, k]
        i += 4
    while i < last:
        a, wa = uintp(rows[i]), weights[i]
        for k in range(len(out)):
            out[k] += wa * matrix[a, k]
        i += 1


@compile_kernel
def solve_lower(factor: ndarray, size: int, x: ndarray) -> None:
    """Overwrite x with the solution of R'z = x."""
    for i in range(0, size - 3, 4):
        a = x[i] / factor[i, i]
        b = (x[i + 1] - a * factor[i, i + 1]) / factor[i + 1, i + 1]
        c = (x[i + 2] - a * factor[i, i + 2] - b * factor[i + 1, i + 2]) / factor[i + 2, i + 2]
        d = x[i + 3] - a * factor[i, i + 3] - b * factor[i + 1, i + 3] - c * factor[i + 2, i + 3]
        d /= factor[i + 3, i + 3]
        x[i], x[i + 1], x[i + 2], x[i + 3] = a, b, c, d
        for k in range(uintp(i + 4), uintp(size)):
            x[k] -= a * factor[i, k] + b * factor[i + 1, k] + c * factor[i + 2, k] + d * factor[i + 3, k]
    for i in range(size - size % 4, size):
        z = x[i] / factor[i, i]
        x[i] = z
        for k in range(uintp(i + 1), uintp(size)):
            x[k] -= z * factor[i, k]


@compile_kernel
def solve_upper(factor: ndarray, size: int, x: ndarray) -> None:
    """Overwrite x with the solution of Rz = x."""
    for offset in range(size):
        i = uintp(size - 1 - offset)
        total = 0.0
        for k in range(uintp(size - offset), uintp(size)):
            total += factor[i, k] * x[k]
        x[i] = (x[i] - total) / factor[i, i]


@compile_kernel
def reserve_factor(factor: ndarray, size: int, min_size: int) -> ndarray:
    """Return the factor in an array of at least `min_size` rows and columns."""
    if min_size <= len(factor):
        return factor
    capacity = (min_size + min_size // 4) | 7  # odd, so that rows map to different cache sets
    resized = np.empty((capacity, capacity))
    for i in range(size):
        for k in range(size):
            resized[i, k] = factor[i, k]
    return resized


@compile_kernel
def append_column(factor: ndarray, active_set: ndarray, size: int, gram: ndarray, j: int, x: ndarray) -> bool:
    """Append column j unless it is collinear. In both cases, x solves R'x = gram[active_set, j] on return."""
    for i in range(size):
        x[i] = gram[j, uintp(active_set[i])]
    solve_lower(factor, size, x)
    pivot = gram[j, j]
    for i in range(size):
        pivot -= x[i] * x[i]
    if not pivot > COLLINEARITY_TOL * gram[j, j]:
        return False
    for i in range(size):
        factor[i, size] = x[i]
    factor[size, size] = math.sqrt(pivot)
    active_set[size] = j
    return True


@compile_kernel
def remove_column(factor: ndarray, active_set: ndarray, size: int, index: int) -> None:
    """Remove active_set[index], and restore the triangular form by Givens rotations."""
    one = uintp(1)
    for i in range(index):
        for k in range(uintp(index), uintp(size - 1)):
            factor[i, k] = factor[i, k + one]
    for i in range(uintp(index), uintp(size - 1)):
        below = i + one
        active_set[i] = active_set[below]
        a, b = factor[i, below], factor[below, below]
        length = math.sqrt(a * a + b * b)
        cos, sin = a / length, b / length
        for k in range(below, uintp(size)):
            a, b = factor[i, k], factor[below, k]
            factor[i, k] = cos * a + sin * b
            factor[below, k] = cos * b - sin * a
        for k in range(i, uintp(size - 1)):
            factor[i, k] = factor[i, k + one]
