"""The lasso's kernel: minimise b'Gb/2 - c'b + sum penalty_j |b_j| by an active-set method.

An iteration admits columns that violate the KKT conditions, by greedy coordinate steps. It then solves the
problem exactly on the active set with fixed signs, and drops each coefficient that would cross zero. The
Cholesky factor is updated throughout, so correlation between columns costs no extra iterations.

In these kernels g is the negative gradient c - Gb, `inv_norm` is 1/sqrt(G_jj), x is a work array, and `size`
is the size of the active set.
"""

import math

import numpy as np
from numba import uintp
from numpy import ndarray

from desparse.utils.compilation import compile_kernel
from desparse.utils.primitives import (
    COLLINEARITY_TOL,
    add_rows,
    append_column,
    remove_column,
    reserve_factor,
    solve_lower,
    solve_upper,
)

ROUNDING_ERROR = 4e-15
"""The gradient's rounding error, relative to the magnitude of its terms."""

COLLINEAR_SLACK = 1e-4
"""The KKT violation tolerated for a column that was excluded as nearly collinear."""


@compile_kernel
def _take_step(
    factor: ndarray, active_set: ndarray, size: int, b: ndarray, penalty: ndarray, x: ndarray, max_step: float
) -> tuple[int, float]:
    """Add up to `max_step` times x to the active coefficients, and drop the first that reaches zero.

    Return the new size and the step length. An infinite step is returned but not applied.
    """
    step, blocking = max_step, -1
    for i in range(size):
        j = uintp(active_set[i])
        if penalty[j] > 0 and (b[j] > 0) != (x[i] > 0) and abs(b[j]) <= step * abs(x[i]):
            step, blocking = abs(b[j] / x[i]), i
    if step == math.inf:
        return size, step
    for i in range(size):
        b[uintp(active_set[i])] += step * x[i]
    if blocking < 0:
        return size, step
    for i in range(size - 1, -1, -1):
        j = uintp(active_set[i])
        if i == blocking or (b[j] == 0 and penalty[j] > 0):
            b[j] = 0.0
            remove_column(factor, active_set, size, i)
            size -= 1
    return size, step


@compile_kernel
def _insert_column(
    factor: ndarray,
    active_set: ndarray,
    size: int,
    gram: ndarray,
    c: ndarray,
    penalty: ndarray,
    inv_norm: ndarray,
    b: ndarray,
    j: int,
    x: ndarray,
) -> tuple[int, bool]:
    """Add column j, with b[j] != 0, to the factor. Return the size, and whether the objective is unbounded.

    If j is collinear with the active set, a step in their null space leaves the fitted values unchanged. Step
    in the direction that lowers the objective, until b[j] or an active coefficient reaches zero.
    """
    unbounded = False
    while b[j] != 0:
        if append_column(factor, active_set, size, gram, j, x):
            return size + 1, False
        solve_upper(factor, size, x)
        sign = math.copysign(1.0, b[j])
        gain = sign * c[j] - penalty[j]
        magnitude = abs(c[j]) + penalty[j]
        for i in range(size):
            k = active_set[i]
            term = sign * x[i] * (c[k] - math.copysign(penalty[k], b[k]))
            gain -= term
            magnitude += abs(term)
        grow = gain > ROUNDING_ERROR * magnitude and not unbounded
        if grow:
            sign = -sign
        for i in range(size):
            negligible = (x[i] * inv_norm[j]) ** 2 < COLLINEARITY_TOL * inv_norm[active_set[i]] ** 2
            x[i] = 0.0 if negligible else sign * x[i]
        size, step = _take_step(factor, active_set, size, b, penalty, x, math.inf if grow else abs(b[j]))
        if step == math.inf:
            unbounded = True
        else:
            b[j] -= sign * step
    return size, unbounded


@compile_kernel
def _solve_active_set(
    factor: ndarray, active_set: ndarray, size: int, c: ndarray, penalty: ndarray, b: ndarray, x: ndarray
) -> int:
    """Minimise over the active coefficients, with fixed signs. Return the new size."""
    while True:
        for i in range(size):
            j = uintp(active_set[i])
            x[i] = c[j] - math.copysign(penalty[j], b[j])
        solve_lower(factor, size, x)
        solve_upper(factor, size, x)
        for i in range(size):
            x[i] -= b[uintp(active_set[i])]
        remaining, _ = _take_step(factor, active_set, size, b, penalty, x, 1.0)
        if remaining == size:
            return size
        size = remaining


@compile_kernel
def _admit_violators(
    gram: ndarray,
    penalty: ndarray,
    inv_norm: ndarray,
    b: ndarray,
    g: ndarray,
    queue: ndarray,
    count: int,
    max_count: int,
    x: ndarray,
) -> int:
    """Apply coordinate steps to the largest violators, move them to the front of `queue`, and count them.

    Each step lowers the gradients of correlated columns, and most of them then leave the queue.
    """
    best, max_violation = 0, 0.0
    for i in range(count):
        k = uintp(queue[i])
        x[i] = g[k]
        excess = (abs(g[k]) - penalty[k]) * inv_norm[k]
        if excess > max_violation:
            best, max_violation = i, excess
    admitted_count = 0
    while admitted_count < min(count, max_count):
        j, gradient = queue[best], x[best]
        queue[best], x[best] = queue[admitted_count], x[admitted_count]
        queue[admitted_count] = j
        admitted_count += 1
        step = (gradient - math.copysign(penalty[j], gradient)) / gram[j, j]
        b[j] = step
        queue_end, max_violation = admitted_count, 0.0
        for i in range(uintp(admitted_count), uintp(count)):
            k = uintp(queue[i])
            gradient = x[i] - step * gram[j, k]
            excess = (abs(gradient) - penalty[k]) * inv_norm[k]
            queue[uintp(queue_end)], x[uintp(queue_end)] = k, gradient
            if excess > max_violation:
                best, max_violation = queue_end, excess
            queue_end += excess > 0
        count = queue_end
    return admitted_count


@compile_kernel
def _try_coordinate_descent(
    gram: ndarray, penalty: ndarray, b: ndarray, g: ndarray, x: ndarray, tolerance: float
) -> bool:
    """Finish by coordinate descent if it converges fast. If not, leave b and g unchanged.

    With a large support of weakly correlated columns, this costs less than the factor would.
    """
    q = len(b)
    trial = np.empty(q)
    for j in range(q):
        trial[j], x[j] = b[j], g[j]
    step_norm = math.inf
    while step_norm > tolerance:
        previous, step_norm = step_norm, 0.0
        for j in range(q):
            if trial[j] != 0 or abs(x[j]) > penalty[j] > 0:
                target = x[j] + gram[j, j] * trial[j]
                new = math.copysign(max(abs(target) - penalty[j], 0.0), target) / gram[j, j]
                step, trial[j] = new - trial[j], new
                step_norm += step * step * gram[j, j]
                for k in range(q):
                    x[k] -= step * gram[j, k]
        step_norm = math.sqrt(step_norm)
        if not step_norm < previous / 2:
            return False
    for j in range(q):
        b[j], g[j] = trial[j], x[j]
    return True


@compile_kernel
def solve_lassos(
    gram: ndarray,
    cross: ndarray,
    alpha: ndarray,
    penalty_factor: ndarray,
    exclude: ndarray,
    coef: ndarray,
    gradient: ndarray,
    first: int,
    last: int,
    max_iter: int,
    tol: float,
) -> tuple[bool, int, float]:
    """Solve the problems in range(first, last), starting from `coef`, which is overwritten.

    `alpha` has shape (1 or problems, 1 or q). `penalty_factor` and `exclude` may be empty.
    Return whether all converged, the maximum iteration count, and the maximum violation (NaN for bad input).
    """
    q = len(gram)
    inv_norm, penalty, x, entry_threshold = np.empty(q), np.empty(q), np.empty(q), np.empty(q)
    active_set, queue = np.empty(q, np.intp), np.empty(q, np.intp)
    factor, size = np.empty((0, 0)), np.intp(0)
    for j in range(q):
        if not 0 <= gram[j, j] < math.inf:
            return False, 0, math.nan
        inv_norm[j] = 1 / math.sqrt(gram[j, j]) if gram[j, j] > 0 else 0.0
    all_converged, max_iterations, max_violation = True, 0, 0.0

    for row in range(first, last):
        c, b, g = cross[row], coef[row], gradient[row]
        alphas = alpha[row if len(alpha) > 1 else 0]
        excluded_column = exclude[row] if len(exclude) else -1
        scale, initial_count = 0.0, 0
        for j in range(q):
            level = alphas[j] if len(alphas) > 1 else alphas[0]
            weight = penalty_factor[j] if len(penalty_factor) else 1.0
            is_excluded = j == excluded_column or inv_norm[j] == 0 or level == math.inf or weight == math.inf
            penalty[j] = math.inf if is_excluded else level * weight
            entry_threshold[j] = penalty[j]
            if is_excluded:
                b[j] = 0.0
            elif abs(c[j]) * inv_norm[j] > scale:
                scale = abs(c[j]) * inv_norm[j]
            initial_count += (b[j] != 0) | (penalty[j] == 0)

        # Unpenalised columns come first in the factor, and stay in it between problems.
        for i in range(size - 1, -1, -1):
            if penalty[active_set[i]] > 0:
                remove_column(factor, active_set, size, i)
                size -= 1
            else:
                entry_threshold[active_set[i]] = math.inf
        count = np.intp(0)
        if initial_count:
            factor = reserve_factor(factor, size, initial_count)
            for j in range(q):
                if entry_threshold[j] == 0:
                    entry_threshold[j] = math.inf
                    if append_column(factor, active_set, size, gram, j, x):
                        size += 1
                    else:
                        b[j] = 0.0
                elif penalty[j] > 0 and b[j] != 0:
                    queue[count] = j
                    count += 1

        iterations, tolerance, tried_descent = 0, 0.0, False
        while True:
            factor = reserve_factor(factor, size, size + count)
            for i in range(count):
                size, unbounded = _insert_column(
                    factor, active_set, size, gram, c, penalty, inv_norm, b, queue[i], x
                )
                if unbounded:
                    entry_threshold[queue[i]] = math.inf
            size = _solve_active_set(factor, active_set, size, c, penalty, b, x)

            terms = scale
            for i in range(size):
                x[i] = -b[active_set[i]]
                terms += abs(x[i]) / inv_norm[active_set[i]]
            for j in range(q):
                g[j] = c[j]
            add_rows(g, gram, active_set, x, np.intp(0), size)
            tolerance = tol * scale + ROUNDING_ERROR * terms
            for j in range(q):
                x[j] = (abs(g[j]) - entry_threshold[j]) * inv_norm[j] if b[j] == 0 else 0.0
            count = np.intp(0)
            for j in range(q):
                if x[j] > tolerance:
                    queue[uintp(count)] = j
                    count += 1
            if count == 0 or iterations == max_iter:
                break
            iterations += 1
            if not tried_descent and size >= 64 and count > size and (size + count) ** 2 > 50 * q:
                tried_descent = True
                if _try_coordinate_descent(gram, penalty, b, g, x, tolerance):
                    count = np.intp(0)
                    break
            count = _admit_violators(gram, penalty, inv_norm, b, g, queue, count, max(16, size // 2), x)

        violation, non_finite_count = 0.0, 0
        for j in range(q):
            non_finite_count += not abs(g[j]) < math.inf
            excess = abs(g[j]) - penalty[j] if b[j] == 0 else abs(g[j] - math.copysign(penalty[j], b[j]))
            if excess * inv_norm[j] > violation:
                violation = excess * inv_norm[j]
        if non_finite_count:
            return False, iterations, math.nan
        all_converged &= count == 0 and violation <= tolerance + COLLINEAR_SLACK * scale
        max_iterations = max(max_iterations, iterations)
        max_violation = max(max_violation, violation / scale if scale > 0 else violation)
    return all_converged, max_iterations, max_violation
