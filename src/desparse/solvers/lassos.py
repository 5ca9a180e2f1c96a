"""The lasso for many responses that share one Gram matrix."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from desparse.exceptions import InputError, ParameterError
from desparse.solvers.active_set import solve_lassos
from desparse.solvers.checks import resolve_limits, validate_gram, validate_non_negative
from desparse.utils.compilation import as_readonly_array
from desparse.utils.threads import map_ranges

_NO_WEIGHTS = as_readonly_array([])
_NO_EXCLUSIONS = as_readonly_array([], np.intp)


@dataclass(frozen=True)
class LassoResult:
    """Solutions of the lasso. The last three fields are the worst case over the responses."""

    coef: np.ndarray
    gradient: np.ndarray
    """cross - coef @ gram: the cross-products of the residuals with the columns."""
    converged: bool
    iterations: int
    violation: float
    """The largest KKT violation for unit-norm columns, relative to the largest cross-product."""


def lasso(
    gram: ArrayLike,
    cross: ArrayLike,
    alpha: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    exclude: ArrayLike | None = None,
    start: ArrayLike | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
) -> LassoResult:
    """Minimise |y - Xb|^2 / 2n + sum_j alpha_j weights_j |b_j| for each response y.

    Args:
        gram: X'X/n, of shape (q, q). It may be singular.
        cross: Y'X/n, of shape (responses, q) or (q,).
        alpha: The penalty: a scalar or shape (responses, 1), (q,) or (responses, q). Zero leaves a column
            unpenalised, and infinity excludes it, whatever its weight.
        weights: A factor of each column's penalty, of shape (q,).
        exclude: For each response, the index of a column to fix at zero, or -1. Of shape (responses,).
        start: The initial coefficients, in the shape of `cross`.
        max_iter: The maximum number of active-set iterations (default 1000).
        tol: The KKT violation at which a column enters the active set (default 1e-12).

    Returns:
        The solutions, with `coef` and `gradient` in the shape of `cross`. An unpenalised column that is
        collinear with other unpenalised columns gets a coefficient of zero.

    >>> lasso(np.eye(3), [2.0, -1.0, 0.2], 0.5).coef
    array([ 1.5, -0.5,  0. ])
    """
    shape = np.shape(cross)
    gram, cross = validate_gram(gram, cross)
    m, q = cross.shape
    max_iter, tol = resolve_limits(max_iter, tol, (1000, 1e-12))
    alphas = np.atleast_2d(validate_non_negative(alpha, "alpha"))
    if alphas.ndim > 2 or alphas.shape[0] not in (1, m) or alphas.shape[1] not in (1, q):
        raise ParameterError(
            f"`alpha` must be a scalar or have shape ({m}, 1), ({q},) or ({m}, {q}), not {np.shape(alpha)}."
        )
    factors = _NO_WEIGHTS if weights is None else validate_non_negative(weights, "weights")
    if weights is not None and factors.shape != (q,):
        raise ParameterError(f"`weights` must have shape ({q},), not {factors.shape}.")
    excluded = _NO_EXCLUSIONS if exclude is None else as_readonly_array(exclude, np.intp)
    if exclude is not None and (excluded.shape != (m,) or ((excluded < -1) | (excluded >= q)).any()):
        raise ParameterError(f"`exclude` must have shape ({m},), and contain column indices below {q} or -1.")
    coef = np.zeros(shape) if start is None else np.array(start, dtype=np.float64, order="C")
    if coef.shape != shape or (start is not None and not np.isfinite(coef).all()):
        raise ParameterError(f"`start` must be finite and have the shape of `cross`, {shape}.")
    gradient = np.empty(shape)

    arrays = gram, cross, alphas, factors, excluded, coef.reshape(m, q), gradient.reshape(m, q)
    statuses = map_ranges(lambda first, last: solve_lassos(*arrays, first, last, max_iter, tol), m, 100 * q)
    converged, iterations, violations = zip(*statuses)
    if math.isnan(sum(violations)):
        raise InputError("`gram` and `cross` must be finite, and the diagonal of `gram` non-negative.")
    return LassoResult(coef, gradient, all(converged), max(iterations), max(violations))
