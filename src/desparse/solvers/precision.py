"""Sparse precision matrices: the graphical lasso, and the maximum-likelihood refit on a given graph."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike
from scipy.linalg import lapack

from desparse.exceptions import InputError, ParameterError
from desparse.solvers.ascent import BlockAscent, Status, find_components
from desparse.solvers.checks import resolve_limits, validate_square
from desparse.utils.compilation import compile_kernel
from desparse.utils.primitives import COLLINEARITY_TOL
from desparse.utils.threads import map_in_order, serial_blas

_MIN_THREAD_NODES = 50


@dataclass(frozen=True)
class PrecisionResult:
    """A precision matrix: exactly symmetric, and positive definite whether or not it converged."""

    precision: ndarray
    converged: bool
    iterations: int
    violation: float
    """The largest violation of a column in the last sweep, on the scale of partial correlations."""


def graphical_lasso(
    covariance: ArrayLike,
    alpha: float,
    *,
    max_iter: int | None = None,
    tol: float | None = None,
    check: bool = True,
) -> PrecisionResult:
    """Minimise trace(covariance @ T) - log det T + alpha * (the sum of |T| off the diagonal).

    Args:
        covariance: A positive semidefinite matrix with a positive diagonal, of shape (p, p).
        alpha: The scalar penalty, as in scikit-learn. Zero gives the inverse.
        max_iter: The maximum number of sweeps over the columns (default 2000).
        tol: The violation at which to stop (default 1e-9).
        check: Whether to verify that `covariance` is symmetric and semidefinite, in p^3 / 3 operations.

    Returns:
        The solution, with `precision` of shape (p, p).

    >>> graphical_lasso([[1.0, 0.7], [0.7, 1.0]], 0.1).precision
    array([[ 1.5625, -0.9375],
           [-0.9375,  1.5625]])
    """
    covariance, inv_sd = _validate_covariance(covariance)
    max_iter, tol = resolve_limits(max_iter, tol, (2000, 1e-9))
    if np.ndim(alpha) or not alpha >= 0:
        raise ParameterError(f"`alpha` must be a scalar >= 0, not {alpha!r}.")
    if check:
        _check_semidefinite(covariance, inv_sd)
    precision = np.zeros(covariance.shape)

    def solve_component(nodes: ndarray) -> Status:
        correlation, largest = _compute_correlation(covariance, inv_sd, nodes)
        if alpha == 0:
            if not _invert_component(correlation, nodes, inv_sd, precision):
                raise InputError("`covariance` is singular, so it has no inverse. Use a positive `alpha`.")
            return True, 0, 0.0
        ascent = BlockAscent(correlation, alpha / largest, math.sqrt(alpha) * inv_sd[nodes])
        return ascent.run_sweeps(max_iter, tol, nodes, inv_sd, precision)

    return _solve_by_component(solve_component, covariance, alpha, covariance, precision)


def refit_precision(
    covariance: ArrayLike, start: ArrayLike, *, max_iter: int | None = None, tol: float | None = None
) -> PrecisionResult:
    """Return the maximum-likelihood precision among those that are zero wherever `start` is.

    Both have shape (p, p), and `start` is positive definite, such as the graphical lasso's result. If a
    singular `covariance` leaves a component with no maximum, it keeps `start`, and `converged` is False.
    `max_iter` defaults to 2000 sweeps and `tol` to 1e-10.

    >>> refit_precision([[1.0, 0.6], [0.6, 1.0]], [[1.0, -0.1], [-0.1, 1.0]]).precision
    array([[ 1.5625, -0.9375],
           [-0.9375,  1.5625]])
    """
    covariance, inv_sd = _validate_covariance(covariance)
    max_iter, tol = resolve_limits(max_iter, tol, (2000, 1e-10))
    initial = validate_square(start, "start")
    if initial.shape != covariance.shape or not np.isfinite(initial.sum()) or (initial.diagonal() <= 0).any():
        raise InputError(f"`start` must be a finite precision matrix of shape {covariance.shape}.")
    precision = np.zeros(covariance.shape)

    def solve_component(nodes: ndarray) -> Status:
        correlation, _ = _compute_correlation(covariance, inv_sd, nodes)
        ascent = BlockAscent(correlation, shrinkage=1e-6, penalty_scale=np.empty(0))
        _initialize_working_sets(initial, inv_sd, nodes, *ascent.working_sets)
        if ascent.sizes.min() == len(nodes) - 1:
            inverted = _invert_component(correlation, nodes, inv_sd, precision)
            status = inverted, 0, 0.0 if inverted else math.inf
        else:
            status = ascent.run_sweeps(max_iter, tol, nodes, inv_sd, precision)
        if status[2] == math.inf:
            precision[np.ix_(nodes, nodes)] = initial[np.ix_(nodes, nodes)]
        return status

    return _solve_by_component(solve_component, initial, 0.0, covariance, precision)


def _solve_by_component(
    solve: Callable[[ndarray], Status], matrix: ndarray, threshold: float, covariance: ndarray, out: ndarray
) -> PrecisionResult:
    """Solve each connected component of the graph |matrix| > threshold, and the isolated nodes."""
    np.fill_diagonal(out, 1 / covariance.diagonal())
    components = find_components(matrix, threshold)
    large = sorted((nodes for nodes in components if len(nodes) >= _MIN_THREAD_NODES), key=len, reverse=True)
    small = [nodes for nodes in components if len(nodes) < _MIN_THREAD_NODES]
    with serial_blas:
        statuses = [*map_in_order(solve, large), *map(solve, small)]
    converged, sweeps, violations = zip((True, 0, 0.0), *statuses)
    return PrecisionResult(out, all(converged), max(sweeps), max(violations))


def _validate_covariance(covariance: ArrayLike) -> tuple[ndarray, ndarray]:
    """Return the matrix in C order, and the inverse standard deviations."""
    matrix = validate_square(covariance, "covariance")
    with np.errstate(all="ignore"):
        if not math.isfinite(matrix.sum()):
            raise InputError("`covariance` contains NaN or infinity. Drop or impute missing values first.")
    variances = matrix.diagonal()
    if (variances <= 0).any():
        column = int(np.argmax(variances <= 0))
        raise InputError(
            f"`covariance` gives column {column} a variance of {variances[column]}, but every variance must "
            "be positive. Remove constant columns."
        )
    return matrix, 1 / np.sqrt(variances)


def _check_semidefinite(covariance: ndarray, inv_sd: ndarray) -> None:
    correlation, _ = _compute_correlation(covariance, inv_sd, np.arange(len(inv_sd)))
    if _measure_asymmetry(correlation) > 1e-6:
        raise InputError("`covariance` is not symmetric.")
    np.fill_diagonal(correlation, 1 + 1e-8 * len(inv_sd))  # tolerates rounding, even to single precision
    with serial_blas:
        _, failed_at = lapack.dpotrf(correlation.T, lower=True, overwrite_a=True, clean=False)
    if failed_at:
        raise InputError(
            f"`covariance` is indefinite: its leading block of {failed_at} columns has a negative "
            "eigenvalue. Compute every entry from the same rows."
        )


def _invert_component(correlation: ndarray, nodes: ndarray, inv_sd: ndarray, out: ndarray) -> bool:
    """Write the inverse of a component's covariance to `out`, and return whether it exists."""
    factor, failed = lapack.dpotrf(correlation)
    if failed:
        return False
    upper, _ = lapack.dpotri(factor)
    if not upper.diagonal().max() < 1 / COLLINEARITY_TOL:
        return False
    out[np.ix_(nodes, nodes)] = (upper + np.triu(upper, 1).T) * np.outer(inv_sd[nodes], inv_sd[nodes])
    return True


@compile_kernel
def _compute_correlation(covariance: ndarray, inv_sd: ndarray, nodes: ndarray) -> tuple[ndarray, float]:
    """Return the correlations of `nodes`, and their largest absolute off-diagonal covariance."""
    size = len(nodes)
    out, largest = np.empty((size, size)), 0.0
    for j in range(size):
        row = nodes[j]
        for k in range(size):
            value = covariance[row, nodes[k]]
            out[j, k] = value * inv_sd[row] * inv_sd[nodes[k]]
            if abs(value) > largest and k != j:
                largest = abs(value)
        out[j, j] = 1.0
    return out, largest


@compile_kernel
def _measure_asymmetry(matrix: ndarray) -> float:
    largest = 0.0
    for first in range(0, len(matrix), 8):
        for k in range(first, len(matrix)):
            for j in range(first, min(first + 8, len(matrix))):
                largest = max(largest, abs(matrix[j, k] - matrix[k, j]))
    return largest


@compile_kernel
def _initialize_working_sets(
    precision: ndarray,
    inv_sd: ndarray,
    nodes: ndarray,
    active_set: ndarray,
    coefs: ndarray,
    sizes: ndarray,
    diagonal: ndarray,
) -> None:
    """Fill the working sets, coefficients and diagonal from a precision matrix."""
    for j in range(len(nodes)):
        row, size = nodes[j], 0
        for k in range(len(nodes)):
            value = precision[row, nodes[k]]
            if value != 0 and k != j:
                active_set[j, size] = k
                coefs[j, size] = -value / precision[row, row] * inv_sd[row] / inv_sd[nodes[k]]
                size += 1
        sizes[j], diagonal[j] = size, precision[row, row] / inv_sd[row] ** 2
