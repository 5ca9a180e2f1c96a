"""Grouping by code, and statistics of the (sites, statistics, columns) summaries of the column kernels."""

import numpy as np

from desparse.utils.column_kernels import COUNT, HIGH, LOW, SHIFT, TOTAL

_TOLERANCE = 4 * np.finfo(np.float64).eps


def find_run_offsets(codes: np.ndarray) -> np.ndarray:
    """Return the start of each run of equal codes, followed by `len(codes)`."""
    is_boundary = np.ones(len(codes) + 1, bool)
    np.not_equal(codes[1:], codes[:-1], out=is_boundary[1:-1])
    return is_boundary.nonzero()[0]


def group_by_code(codes: np.ndarray) -> list[np.ndarray]:
    """Return the indices at which each distinct code occurs."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, find_run_offsets(codes[order])[1:-1])


def compute_means(summary: np.ndarray) -> np.ndarray:
    return summary[:, SHIFT] + summary[:, TOTAL] / np.maximum(summary[:, COUNT], 1)


def find_constant_columns(summary: np.ndarray) -> np.ndarray:
    """Return a (sites, columns) mask of the columns whose range is within rounding error."""
    low, high, max_float = summary[:, LOW], summary[:, HIGH], np.finfo(np.float64).max
    return (summary[:, COUNT] == 0) | (high <= low + _TOLERANCE * np.minimum(abs(high), max_float))
