"""The lasso with Huber's loss, from rows: proximal Newton steps on a growing working set of columns."""

import math
from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from desparse.exceptions import InputError, ParameterError
from desparse.solvers.active_set import ROUNDING_ERROR
from desparse.solvers.checks import resolve_limits, validate_non_negative
from desparse.solvers.lassos import lasso
from desparse.solvers.locations import solve_huber_locations
from desparse.utils.compilation import as_readonly_array, compile_kernel


@dataclass(frozen=True)
class HuberResult:
    """A solution of the Huber lasso. Every field is finite, whether or not it converged."""

    coef: ndarray
    intercept: float
    converged: bool
    iterations: int
    violation: float
    """The largest KKT violation for unit-norm columns, relative to the root mean square of the clipped y."""


def huber_lasso(
    X: ArrayLike,
    y: ArrayLike,
    tau: float,
    alpha: ArrayLike,
    *,
    fit_intercept: bool = True,
    linear: ArrayLike | None = None,
    ridge: float = 0.0,
    start: ArrayLike | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
) -> HuberResult:
    """Minimise mean huber(y - a - Xb) - linear'b + sum_j alpha_j |b_j| + ridge |b - start|^2 / 2.

    The loss is r^2 / 2 for |r| <= tau, and linear beyond.

    Args:
        X: The covariates, of shape (n, q). Copied unless float64 in Fortran order.
        y: The response, of shape (n,).
        tau: The positive threshold of the loss. Infinity gives least squares.
        alpha: The penalty: a scalar or shape (q,). Zero and infinity are valid.
        fit_intercept: Whether to fit the unpenalised intercept a.
        linear: The linear term of a surrogate loss, of shape (q,). It can make the objective unbounded, and
            `converged` is then False.
        ridge: The scalar weight of the proximal term around `start`.
        start: The initial coefficients, of shape (q,) (default zero).
        max_iter: The maximum number of Newton steps (default 500).
        tol: The KKT violation at which to stop (default 1e-9).

    Returns:
        The solution, with `coef` of shape (q,).

    >>> x = np.arange(9.0)
    >>> huber_lasso(x[:, None], np.where(x == 4, 500, 2 * x), tau=1.0, alpha=0.0).coef.round(6)
    array([2.])
    """
    X, y = np.asarray(X), as_readonly_array(y)
    if X.ndim != 2 or y.shape != X.shape[:1] or not len(y):
        raise InputError(f"`X` and `y` need shapes (n, q) and (n,) with n >= 1, not {X.shape} and {y.shape}.")
    if not (tau > 0 and 0 <= ridge < math.inf):
        raise ParameterError(f"`tau` must be > 0 and `ridge` finite and >= 0, not {tau} and {ridge}.")
    q = X.shape[1]
    penalty = validate_non_negative(alpha, "alpha")
    if penalty.shape not in ((1,), (q,)):
        raise ParameterError(f"`alpha` must be a scalar or have shape ({q},), not {penalty.shape}.")
    if not np.isfinite(y).all():
        raise InputError("`y` contains NaN or infinity. Drop or impute the missing values first.")
    max_iter, tol = resolve_limits(max_iter, tol, (500, 1e-9))
    linear, start = _validate_vector(linear, "linear", q), _validate_vector(start, "start", q)
    solver = _HuberSolver(X, y, float(tau), penalty + np.zeros(q), linear, float(ridge), start, fit_intercept)
    return solver.solve(max_iter, tol)


def _validate_vector(values: ArrayLike | None, name: str, length: int) -> ndarray:
    array = np.zeros(length) if values is None else np.array(values, dtype=np.float64)
    if array.shape != (length,) or not np.isfinite(array).all():
        raise ParameterError(f"`{name}` must be finite and have shape ({length},).")
    return array


class _HuberSolver:
    """The state of one fit. The intercept is an extra, last column, and the others are centred."""

    def __init__(
        self,
        X: ndarray,
        y: ndarray,
        tau: float,
        penalty: ndarray,
        linear: ndarray,
        ridge: float,
        start: ndarray,
        fit_intercept: bool,
    ) -> None:
        n, q = X.shape
        self.columns, self.centered = as_readonly_array(X.T), bool(fit_intercept)
        self.tau, self.ridge = tau, ridge
        self.penalty = np.append(penalty, 0.0 if fit_intercept else math.inf)
        self.linear, self.anchor = np.append(linear, 0.0), np.append(start, 0.0)
        self.ridges = np.append(np.full(q, ridge), 0.0)
        self.coef = np.where(self.penalty < math.inf, self.anchor, 0.0)
        self.means, self.mean_squares = np.zeros(q + 1), np.ones(q + 1)
        self.offset = solve_huber_locations(y, np.zeros(n, np.intp), 1, tau)[0] if fit_intercept else 0.0
        self.residual = y - self.offset
        self.iterations, self.damping = 0, 1e-3

    def solve(self, max_iter: int, tol: float) -> HuberResult:
        """Alternate passes over all the columns with Newton steps on the working set."""
        gradient = self._compute_gradient()
        if not np.isfinite(self.mean_squares).all():
            raise InputError("`X` contains NaN or infinity. Drop or impute the missing values first.")
        self.inv_norm = 1 / np.sqrt(np.where(self.mean_squares > 0, self.mean_squares, 1.0))
        clipped = self.residual.clip(-self.tau, self.tau)
        clipped_rms = math.sqrt(clipped @ clipped / len(clipped))
        scale = clipped_rms or float(np.abs(gradient * self.inv_norm).max()) or 1.0
        if (nonzero := np.flatnonzero(self.coef)).size:
            self.residual -= self.coef[nonzero] @ self._build_design(nonzero)
            gradient = self._compute_gradient()
        bounded = True
        while True:
            excess = _compute_violations(gradient, self.coef, self.penalty, self.inv_norm)
            violation = excess.max()
            tolerance = tol * scale + 2 * ROUNDING_ERROR * (np.abs(self.coef) @ np.sqrt(self.mean_squares))
            if violation <= tolerance or self.iterations >= max_iter or not bounded:
                break
            working_set = (self.coef != 0) | (self.penalty == 0)
            candidates = np.flatnonzero(~working_set & (excess > tolerance))
            max_count = max(30, int(np.count_nonzero(working_set)))
            truncated = len(candidates) > max_count
            if truncated:
                candidates = candidates[np.argpartition(-excess[candidates], max_count)[:max_count]]
            working_set[candidates] = True
            # While the working set still grows quickly, an exact solution on it would be wasted.
            target = max(tolerance / 2, 0.01 * violation if truncated or len(candidates) > 5 else 0.0)
            bounded = self._run_newton(np.flatnonzero(working_set), target, max_iter)
            gradient = self._compute_gradient()
        intercept = float(self.offset + self.coef[-1] - self.means @ self.coef)
        converged = bool(violation <= tolerance)
        return HuberResult(self.coef[:-1], intercept, converged, self.iterations, float(violation / scale))

    def _compute_gradient(self) -> ndarray:
        """Return the negative gradient of the smooth part. The same pass sets `means` and `mean_squares`."""
        scores = np.empty(len(self.coef))
        clipped = self.residual.clip(-self.tau, self.tau)
        _scan_columns(self.columns, clipped, self.centered, self.means, self.mean_squares, scores)
        return scores + self.linear - self.ridges * (self.coef - self.anchor)

    def _build_design(self, indices: ndarray) -> ndarray:
        design = np.empty((len(indices), len(self.residual)))
        _gather_columns(self.columns, self.means, indices, design)
        return design

    def _run_newton(self, indices: ndarray, target: float, max_iter: int) -> bool:
        """Minimise over the columns `indices`, to a violation of `target`. Return False if unbounded.

        A clipped row has no curvature. To keep steps finite, it gets `damping` times the curvature that
        majorises its loss. `damping` increases whenever a step overshoots.
        """
        design, residual, tau = self._build_design(indices), self.residual, self.tau
        coef, penalty, inv_norm = self.coef[indices], self.penalty[indices], self.inv_norm[indices]
        linear, ridges, anchor = self.linear[indices], self.ridges[indices], self.anchor[indices]
        n = len(residual)
        weights, hessian = np.zeros(n), None
        previous, length, bounded = math.inf, 1.0, True
        while self.iterations < max_iter and bounded:
            gradient = design @ residual.clip(-tau, tau) / n + linear - ridges * (coef - anchor)
            violation = _compute_violations(gradient, coef, penalty, inv_norm).max()
            if previous < math.inf and violation <= target + ROUNDING_ERROR * (np.abs(coef) @ (1 / inv_norm)):
                break
            if violation > previous / 4:
                self.damping = min(max(self.damping * (0.1 if length == 1 else 0.5 / length), 1e-9), 1.0)
                hessian = None
            previous = violation
            if hessian is None:
                weights = _compute_curvatures(residual, tau, self.damping)
                scaled = design * np.sqrt(weights / n)
                hessian = scaled @ scaled.T + np.diag(ridges)
            elif (crossed := np.flatnonzero((np.abs(residual) <= tau) != (weights == 1))).size:
                updated, block = _compute_curvatures(residual[crossed], tau, self.damping), design[:, crossed]
                hessian += (block * ((updated - weights[crossed]) / n)) @ block.T
                weights[crossed] = updated

            model = lasso(hessian, gradient + hessian @ coef, penalty, start=coef, tol=0.0)
            step = model.coef - coef
            shift = step @ design
            length = _line_search(residual, shift, weights, tau, ridges @ step**2)
            coef = model.coef if length == 1 else coef + length * step
            self.iterations += 1
            if self.ridge == 0 and linear.any():
                # Unbounded if the linear term outweighs the loss's asymptotic slope, tau * mean |shift|.
                gain = linear @ step - penalty @ np.abs(step)
                bounded = model.converged and not (gain > 0 and gain / tau > 1.000001 * np.abs(shift).mean())
        self.coef[indices] = coef
        return bounded


@compile_kernel
def _scan_columns(
    columns: ndarray, psi: ndarray, centered: bool, means: ndarray, mean_squares: ndarray, scores: ndarray
) -> None:
    """Compute each column's mean, mean square and mean product with psi, about its mean if `centered`."""
    q, n = columns.shape
    average = 0.0
    for i in range(n):
        average += psi[i] / n
    for j in range(q):
        origin = columns[j, 0] if centered else 0.0
        total = square = score = 0.0
        for i in range(n):
            value = columns[j, i] - origin
            total += value
            square += value * value
            score += value * psi[i]
        mean = total / n if centered else 0.0
        means[j], mean_squares[j] = origin + mean, square / n - mean * mean
        scores[j] = score / n - mean * average
    scores[q] = average


@compile_kernel
def _gather_columns(columns: ndarray, means: ndarray, indices: ndarray, design: ndarray) -> None:
    for row in range(len(indices)):
        j = indices[row]
        for i in range(design.shape[1]):
            design[row, i] = columns[j, i] - means[j] if j < len(columns) else 1.0


@compile_kernel
def _compute_violations(gradient: ndarray, coef: ndarray, penalty: ndarray, inv_norm: ndarray) -> ndarray:
    out = np.empty(len(coef))
    for j in range(len(coef)):
        if coef[j] == 0:
            out[j] = max(abs(gradient[j]) - penalty[j], 0.0) * inv_norm[j]
        else:
            out[j] = abs(gradient[j] - math.copysign(penalty[j], coef[j])) * inv_norm[j]
    return out


@compile_kernel
def _compute_curvatures(residual: ndarray, tau: float, damping: float) -> ndarray:
    out = np.empty(len(residual))
    for i in range(len(residual)):
        out[i] = 1.0 if abs(residual[i]) <= tau else damping * tau / abs(residual[i])
    return out


@compile_kernel
def _line_search(residual: ndarray, shift: ndarray, weights: ndarray, tau: float, ridge: float) -> float:
    """Halve a step until the objective decreases, apply it to `residual`, and return its length.

    The objective's slope along the step is at most minus the model's curvature. That is compared with the
    loss's increase above its tangent: a sum of non-negative terms, so outliers cause no cancellation.
    """
    n = len(residual)
    curvature = ridge
    for i in range(n):
        curvature += weights[i] * shift[i] * shift[i] / n
    length = 1.0
    for _ in range(60):
        increase = 0.0
        for i in range(n):
            moved = residual[i] - length * shift[i]
            before, after = min(max(residual[i], -tau), tau), min(max(moved, -tau), tau)
            increase += (after - before) * ((after - before) / 2 + (moved - after))
        if increase / n + ridge * length * length / 2 <= 0.9 * length * curvature:
            break
        length /= 2
    for i in range(n):
        residual[i] -= length * shift[i]
    return length
