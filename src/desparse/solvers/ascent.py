"""Block coordinate ascent on one connected component, with over-relaxation and group steps."""

import math

import numpy as np
from numpy import ndarray
from scipy.linalg import lapack

from desparse.solvers.column_sweeps import assemble_precision, sweep_columns
from desparse.utils.compilation import as_readonly_array, compile_kernel

Status = tuple[bool, int, float]
"""Whether it converged, the number of sweeps, and the violation, which is infinite after a breakdown."""

_MAX_STALLED_SWEEPS = 150
"""The ascent stops when this many sweeps do not halve the violation."""
_STALL_TOL_FACTOR = 100
"""Nearly collinear columns stall on rounding errors. A stall within this multiple of `tol` is convergence."""
_MAX_REJECTED_SWEEPS = 5
"""The ascent stops after this many sweeps with a step that would have made W singular."""
_RATE_WINDOW = 3


class BlockAscent:
    """The state that `column_sweeps` describes. `covariance` is its W."""

    def __init__(self, correlation: ndarray, shrinkage: float, penalty_scale: ndarray) -> None:
        size = len(correlation)
        self.correlation, self.penalty_scale = correlation, penalty_scale
        self.covariance = correlation * (1 - shrinkage)  # positive definite and dual feasible
        np.fill_diagonal(self.covariance, 1.0)
        self.active_set, self.coefs = np.empty((size, size), np.int32), np.empty((size, size))
        self.sizes, self.diagonal = np.zeros(size, np.intp), np.ones(size)
        self.working_sets = self.active_set, self.coefs, self.sizes, self.diagonal

    def run_sweeps(self, max_iter: int, tol: float, nodes: ndarray, inv_sd: ndarray, out: ndarray) -> Status:
        """Sweep until convergence or a stall, and write the precision to the block `nodes` of `out`."""
        history: list[float] = []
        groups: list[tuple[ndarray, ndarray]] = []
        relaxation, tuned_at, stalled = 1.0, 1, False
        while len(history) < max_iter:
            for group, neighbourhood in groups:
                self._shift_group(group, neighbourhood, relaxation)
            violation, rejected = sweep_columns(
                self.correlation, self.covariance, self.penalty_scale, *self.working_sets, relaxation
            )
            history.append(math.inf if rejected else violation)
            stalled = len(history) > _MAX_STALLED_SWEEPS and violation > history[-1 - _MAX_STALLED_SWEEPS] / 2
            if history[-1] <= tol or stalled or history.count(math.inf) == _MAX_REJECTED_SWEEPS:
                break
            if len(history) == 2 and not self.penalty_scale.size:
                groups = self._find_collinear_groups()
            if len(history) > tuned_at + _RATE_WINDOW:
                rate = (history[-1] / history[-1 - _RATE_WINDOW]) ** (1 / _RATE_WINDOW)
                if (relaxation - 1) ** 0.75 < rate < 1:
                    relaxation, tuned_at = _tune_relaxation(relaxation, rate), len(history)
        assemble_precision(*self.working_sets, nodes, inv_sd[nodes], out)
        if history[-1] * len(nodes) ** 2 > 0.1:  # below this, the result is positive definite because W is
            _make_positive_definite(out, nodes)
        return history[-1] <= (_STALL_TOL_FACTOR * tol if stalled else tol), len(history), history[-1]

    def _find_collinear_groups(self) -> list[tuple[ndarray, ndarray]]:
        """Return each group of nearly collinear nodes, with its closed neighbourhood."""
        groups = {}
        for distance in (0.05, 0.005, 0.0005):
            if self.diagonal.max() < 0.5 / distance:
                break
            for group in find_components(self.correlation, 1 - distance):
                linked = [self.active_set[node, : self.sizes[node]] for node in group]
                neighbourhood = np.unique(np.concatenate([group, *linked]))
                if len(neighbourhood) < len(self.sizes):
                    groups[group.tobytes()] = group, neighbourhood
        return list(groups.values())

    def _shift_group(self, group: ndarray, neighbourhood: ndarray, relaxation: float) -> None:
        """Maximise over a shift of the whole group's covariances with all non-adjacent nodes.

        Nearly collinear columns constrain each other, so single-column steps would take thousands of sweeps.
        """
        loadings = np.zeros(len(self.sizes))
        loadings[group] = self.correlation[group[0], group]
        rows = self.covariance[neighbourhood]
        _, weights, failed = lapack.dposv(rows[:, neighbourhood], loadings[neighbourhood])
        if not failed:
            shift = weights @ rows * (relaxation / (weights @ loadings[neighbourhood]))
            shift[neighbourhood] = 0.0
            self.covariance[group] -= np.outer(loadings[group], shift)
            self.covariance[:, group] = self.covariance[group].T


def _tune_relaxation(relaxation: float, rate: float) -> float:
    """Move gradually towards Young's optimal over-relaxation, estimated from the convergence `rate`."""
    unrelaxed_rate = (rate + relaxation - 1) ** 2 / (rate * relaxation**2)
    return min(2 / (1 + math.sqrt(max(1 - unrelaxed_rate, 0.0))), 1 + relaxation / 2, 1.9)


def _make_positive_definite(precision: ndarray, nodes: ndarray) -> None:
    """Inflate a component's diagonal, which preserves its zeros."""
    block = precision[np.ix_(nodes, nodes)]
    diagonal, inflation = block.diagonal().copy(), 1e-3
    while inflation < 1e100 and lapack.dpotrf(block)[1]:
        np.fill_diagonal(block, diagonal * (1 + inflation))
        precision[nodes, nodes] = diagonal * (1 + 2 * inflation)
        inflation *= 4


def find_components(matrix: ndarray, threshold: float) -> list[ndarray]:
    """Return the connected components, of at least two nodes, of the graph |matrix| > threshold."""
    labels = _label_components(as_readonly_array(matrix), float(threshold))
    counts = np.bincount(labels)
    order, ends = np.argsort(labels, kind="stable"), np.cumsum(counts)
    return [order[ends[label] - counts[label] : ends[label]] for label in np.flatnonzero(counts > 1)]


@compile_kernel
def _label_components(matrix: ndarray, threshold: float) -> ndarray:
    """Label each node with the first node of its component, by a search that scans only unlabelled nodes."""
    p = len(matrix)
    labels, nodes = np.empty(p, np.intp), np.empty(p, np.intp)
    for j in range(p):
        labels[j] = nodes[j] = j
    visited_count = 0
    for i in range(p):
        j = nodes[i]
        visited_count = max(visited_count, i + 1)
        for m in range(visited_count, p):
            k = nodes[m]
            if abs(matrix[j, k]) > threshold:
                labels[k] = labels[j]
                nodes[m], nodes[visited_count] = nodes[visited_count], k
                visited_count += 1
    return labels
