"""The graphical lasso's kernel: block ascent on W, the inverse of the precision, a column at a time.

With S the correlation matrix, column j's step minimises b'Wb/2 - S_j'b + sum_k penalty_jk |b_k| with b_j = 0,
and puts Wb in row and column j of W. Then 1 - b'Wb is the node's residual variance. W stays positive definite
exactly when that is positive, and the precision's column is (1, -b) divided by it.

Each column keeps a working set, `active_set[j, :sizes[j]]`, with b in `coefs[j, :sizes[j]]`. The likelihood
refit is the same step with no penalty, on working sets that never change.
"""

import math

import numpy as np
from numba import uintp
from numpy import ndarray

from desparse.utils.compilation import compile_kernel
from desparse.utils.primitives import COLLINEARITY_TOL, add_rows

_ROUNDING_ERROR = 1e-14
_REDUCTION = 0.1
"""A sweep reduces a column's violation to this fraction. The other columns' steps would undo any more."""
_BATCH_SIZE = 16


@compile_kernel
def _solve_column_lasso(
    block: ndarray, size: int, b: ndarray, g: ndarray, work: ndarray, tol: float, reduction: float
) -> float:
    """Reduce the norm of the KKT violations to `tol`, or by the factor `reduction`. Return the target.

    The block has a unit diagonal, g is the gradient, and work[0] holds the penalties. A pass of coordinate
    descent finds the signs. Conjugate gradients, which correlation slows far less, then run until a sign
    would change.
    """
    penalty, free, direction, image = work[0], work[1], work[2], work[3]
    for _ in range(20 + 2 * size):
        active_norm = inactive_norm = 0.0
        for i in range(size):
            if b[i] != 0 or penalty[i] == 0:
                active_norm += (g[i] - math.copysign(penalty[i], b[i])) ** 2
            else:
                inactive_norm += max(abs(g[i]) - penalty[i], 0.0) ** 2
        tol, reduction = max(tol, reduction * math.sqrt(active_norm + inactive_norm)), 0.0
        if not active_norm + inactive_norm > tol * tol:
            break
        for i in range(size):
            target = b[i] + g[i]
            new = math.copysign(max(abs(target) - penalty[i], 0.0), target)
            step = new - b[i]
            if step != 0:
                b[i] = new
                for k in range(size):
                    g[k] -= step * block[i, k]
        for i in range(size):
            free[i] = 1.0 if b[i] != 0 or penalty[i] == 0 else 0.0
            direction[i] = 0.0
        previous = 1.0
        for _ in range(5 + 2 * size):
            norm = 0.0
            for i in range(size):
                image[i] = free[i] * (g[i] - math.copysign(penalty[i], b[i]))
                norm += image[i] * image[i]
            if not norm > 0.5 * tol * tol:
                break
            for i in range(size):
                direction[i] = image[i] + norm / previous * direction[i]
            previous, curvature = norm, 0.0
            for i in range(size):
                total = 0.0
                for k in range(size):
                    total += block[i, k] * direction[k]
                image[i] = total
                curvature += total * direction[i]
            if not curvature > COLLINEARITY_TOL * norm:
                return tol
            step, blocking = norm / curvature, -1
            for i in range(size):
                if b[i] * (b[i] + step * direction[i]) < 0 and penalty[i] > 0:
                    step, blocking = -b[i] / direction[i], i
            for i in range(size):
                b[i] += step * direction[i]
                g[i] -= step * image[i]
            if blocking >= 0:
                b[blocking] = 0.0
                break
    return tol


@compile_kernel
def _admit_violators(excess: ndarray, active_set: ndarray, b: ndarray, size: int, threshold: float) -> int:
    """Add the largest violators to a working set, at most doubling it, and return its new size."""
    for i in range(size):
        excess[active_set[i]] = 0.0
    count, largest = size, threshold
    for k in range(len(excess)):
        if excess[k] > threshold:
            active_set[count], b[count] = k, 0.0
            largest = max(largest, excess[k])
            count += 1
    while count - size > max(32, size) and threshold < 0.9 * largest:
        threshold += (largest - threshold) / 8
        kept_count = size
        for i in range(size, count):
            active_set[kept_count] = active_set[i]
            kept_count += excess[active_set[i]] > threshold
        count = kept_count
    return count


@compile_kernel
def sweep_columns(
    S: ndarray,
    W: ndarray,
    penalty_scale: ndarray,
    active_set: ndarray,
    coefs: ndarray,
    sizes: ndarray,
    diagonal: ndarray,
    relaxation: float,
) -> tuple[float, bool]:
    """Update every column once. Return the largest violation, and whether a step would have made W singular.

    penalty_jk is penalty_scale[j] * penalty_scale[k]; an empty `penalty_scale` selects the refit. A column's
    violation is the norm of its change and of its lasso's remaining violations, each entry multiplied by
    sqrt(diagonal_j diagonal_k) of the precision. The change is multiplied by `relaxation`.
    """
    p, penalised = len(S), len(penalty_scale) > 0
    w, excess, g, work = np.empty(p), np.empty(p), np.empty(p), np.empty((4, p))
    buffer = np.empty(0)
    max_violation, rejected = 0.0, False
    for j in range(p):
        # Writing one column touches a cache line in every row, so columns are written a batch at a time.
        batch = j - j % _BATCH_SIZE
        end = min(batch + _BATCH_SIZE, p)
        indices, b, size = active_set[j], coefs[j], sizes[j]
        tol, reduction = 0.0, _REDUCTION
        rounding = explained = unsolved = 0.0
        for attempt in range(100):
            if len(buffer) < size * size:
                buffer = np.empty(min(2 * size, p) ** 2)
            block = buffer[: size * size].reshape((size, size))
            rounding = 1.0
            for i in range(size):
                k = uintp(indices[i])
                for m in range(uintp(batch), uintp(j)):
                    W[k, m] = W[m, k]
                total = 0.0
                for m in range(size):
                    block[i, m] = W[k, uintp(indices[m])]
                for m in range(size):
                    total += block[i, m] * b[m]
                g[i] = S[j, k] - total
                work[0, i] = penalty_scale[j] * penalty_scale[k] if penalised else 0.0
                rounding += abs(b[i])
            rounding *= _ROUNDING_ERROR
            tol = _solve_column_lasso(block, size, b, g, work, max(tol, rounding / 8), reduction)

            kept_count, explained, unsolved = 0, 0.0, 0.0
            for i in range(size):
                if b[i] != 0 or not penalised:
                    explained += b[i] * (S[j, indices[i]] - g[i])
                    violation = abs(g[i] - math.copysign(work[0, i], b[i]))
                    unsolved += max(violation - rounding, 0.0) ** 2 * diagonal[indices[i]]
                    indices[kept_count], b[kept_count] = indices[i], b[i]
                    kept_count += 1
            size = kept_count
            if tol > max(0.1 * (1 - explained), rounding) and attempt < 90:  # too loose for this variance
                tol, reduction = max(0.03 * (1 - explained), 0.01 * tol), 0.0
                continue
            for k in range(p):
                w[k] = 0.0
            add_rows(w, W, indices, b, np.intp(0), size)
            if not penalised:
                break
            threshold, violator_count = max(tol, rounding), 0
            w[j] = S[j, j]
            for k in range(p):
                excess[k] = abs(S[j, k] - w[k]) - penalty_scale[j] * penalty_scale[k]
                violator_count += excess[k] > threshold
            if violator_count:
                size = _admit_violators(excess, indices, b, size, threshold)
            if size == kept_count:
                break
        sizes[j] = size

        stride = relaxation
        if 1 - explained > COLLINEARITY_TOL:
            diagonal[j] = 1 / (1 - explained)
        else:
            rejected, stride = True, 0.0
        w[j] = 1.0
        for k in range(p):
            step = w[k] - W[j, k]
            unsolved += (step * step if abs(step) > rounding else 0.0) * diagonal[k]
            W[j, k] += stride * step
        max_violation = max(max_violation, math.sqrt(unsolved * diagonal[j]))
        for m in range(batch, end):
            W[m, j] = W[j, m]
        if j + 1 == end:
            for k in range(p):
                for m in range(uintp(batch), uintp(end)):
                    W[k, m] = W[m, k]
    return max_violation, rejected


@compile_kernel
def assemble_precision(
    active_set: ndarray,
    coefs: ndarray,
    sizes: ndarray,
    diagonal: ndarray,
    nodes: ndarray,
    inv_sd: ndarray,
    out: ndarray,
) -> None:
    """Write the precision, times inv_sd[j] * inv_sd[k], to the rows and columns `nodes` of a zero matrix.

    Entries (j, k) and (k, j) are averaged, or set to zero if either is zero.
    """
    for j in range(len(nodes)):
        row = nodes[j]
        out[row, row] = inv_sd[j] * inv_sd[j] * diagonal[j]
        for i in range(sizes[j]):
            k = active_set[j, i]
            out[row, nodes[k]] = -coefs[j, i] * diagonal[j] * inv_sd[j] * inv_sd[k]
    for j in range(len(nodes)):
        for i in range(sizes[j]):
            row, column = nodes[j], nodes[active_set[j, i]]
            upper, lower = out[row, column], out[column, row]
            out[row, column] = out[column, row] = (upper + lower) / 2 if upper != 0 and lower != 0 else 0.0
