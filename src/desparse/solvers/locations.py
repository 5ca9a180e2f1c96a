"""Huber's estimate of location, for many groups at once."""

import math

import numpy as np
from numba import uintp
from numpy import ndarray
from numpy.typing import ArrayLike

from desparse.exceptions import InputError, ParameterError
from desparse.utils.compilation import as_readonly_array, compile_kernel


def solve_huber_locations(values: ArrayLike, groups: ArrayLike, group_count: int, tau: float) -> ndarray:
    """Return, for each group, the root m of sum clip(value - m, -tau, tau) = 0.

    `values` and `groups` have shape (n,), with codes in range(group_count) in any order. An interval of roots
    gives its midpoint. An empty group gives 0, and an infinite tau gives the means.

    >>> solve_huber_locations([1.0, 2.0, 3.0, 1e12, 7.0], [0, 0, 0, 0, 1], 2, tau=2.0).round(3)
    array([2.667, 7.   ])
    """
    values, groups = as_readonly_array(values), as_readonly_array(groups, np.intp)
    if values.ndim != 1 or values.shape != groups.shape:
        raise InputError(f"`values` and `groups` need one shape (n,), not {values.shape} and {groups.shape}.")
    if not tau >= 0:
        raise ParameterError(f"`tau` must be >= 0, not {tau}.")
    locations = np.zeros(group_count)
    if not _solve_groups(values, groups, float(tau), np.zeros(group_count + 1, np.intp), locations):
        raise InputError(f"`values` must be finite, and `groups` codes from 0 to {group_count - 1}.")
    return locations


@compile_kernel
def _solve_groups(values: ndarray, groups: ndarray, tau: float, ends: ndarray, locations: ndarray) -> bool:
    """Group the values by a counting sort, and solve each group. Return whether the input was valid."""
    for i in range(len(values)):
        if not (0 <= groups[i] < len(locations) and abs(values[i]) < math.inf):
            return False
        ends[uintp(groups[i] + 1)] += 1
    for group in range(len(locations)):
        ends[group + 1] += ends[group]
    ordered = np.empty(len(values))
    for i in range(len(values)):
        group = uintp(groups[i])
        ordered[uintp(ends[group])] = values[i]
        ends[group] += 1
    first = 0
    for group in range(len(locations)):
        if ends[group] > first:
            locations[group] = _solve_location(ordered[first : ends[group]], tau)
        first = ends[group]
    return True


@compile_kernel
def _select_medians(v: ndarray) -> tuple[float, float]:
    """Return the lower and upper median, by Hoare's selection, which reorders v."""
    middle, left, right = len(v) // 2, 0, len(v) - 1
    state = 1
    while left < right:
        state = state * 48271 % 2147483647  # pseudorandom pivots avoid quadratic time on patterned input
        pivot, i, j = v[left + state % (right - left + 1)], left, right
        while i <= j:
            while v[uintp(i)] < pivot:
                i += 1
            while v[uintp(j)] > pivot:
                j -= 1
            if i <= j:
                v[i], v[j] = v[j], v[i]
                i, j = i + 1, j - 1
        if j < middle:
            left = i
        if middle < i:
            right = j
    if len(v) % 2:
        return v[middle], v[middle]
    lower = v[0]
    for i in range(middle):
        lower = max(lower, v[i])
    return lower, v[middle]


@compile_kernel
def _solve_location(v: ndarray, tau: float) -> float:
    """Newton's method from the median, which is within tau of the root, with bisection as a safeguard.

    The sum is linear between the points where a value becomes clipped, so a step that clips the same values
    as before has reached the root.
    """
    lower, upper = _select_medians(v)
    median = lower + (upper - lower) / 2
    if upper - lower >= 2 * tau:
        return median
    for i in range(len(v)):
        v[i] -= median
    shift, low, high = 0.0, -tau, tau
    previous_above = previous_below = -1
    for _ in range(200):
        total, above, below = 0.0, 0, 0
        for i in range(len(v)):
            over, under = v[i] > shift + tau, v[i] < shift - tau
            above += over
            below += under
            total += 0.0 if over | under else v[i]
        if above == previous_above and below == previous_below:
            break
        if above != below:
            total += tau * (above - below)
        root = total / (len(v) - above - below)
        if root == shift:
            break
        if root > shift:
            low = shift
        else:
            high = shift
        if low < root < high:
            shift, previous_above, previous_below = root, above, below
        else:
            shift, previous_above = (low + high) / 2, -1
    return median + shift
