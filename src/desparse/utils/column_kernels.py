"""Kernels that copy, summarise and centre blocks of data. A block is a C-ordered (columns, rows) array."""

import numpy as np

from desparse.utils.compilation import compile_kernel

# A summary is a (sites, statistics, columns) array. TOTAL sums the finite values minus SHIFT, which is one
# of them, so that a large offset loses no precision. VARIED is 1 if they take more than two values.
COUNT, SHIFT, TOTAL, LOW, HIGH, VARIED = range(6)
STATISTIC_COUNT = 6


@compile_kernel
def gather_block(
    source: np.ndarray, rows: np.ndarray, columns: np.ndarray, targets: np.ndarray, block: np.ndarray
) -> None:
    """Set block[targets[j], i] to source[rows[i], columns[j]]."""
    n = len(rows)
    # Row-major sources are transposed in tiles whose cache lines are fully read before they are evicted.
    tile = 128 if abs(source.strides[1]) < abs(source.strides[0]) else max(n, 1)
    for first in range(0, n, tile):
        tile_rows = rows[first : first + tile]
        for j in range(len(columns)):
            column = source[:, columns[j]]
            out = block[targets[j], first : first + tile]
            for i in range(len(tile_rows)):
                out[i] = column[np.uintp(tile_rows[i])]


@compile_kernel
def summarize_block(block: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Summarise the finite values in each range of rows, from offsets[r] to offsets[r + 1]."""
    summary = np.zeros((len(offsets) - 1, STATISTIC_COUNT, len(block)))
    for j in range(len(block)):
        for r in range(len(offsets) - 1):
            values = block[j, offsets[r] : offsets[r + 1]]
            count, shift, total, low, high = 0, 0.0, 0.0, np.inf, -np.inf
            for i in range(len(values)):
                if abs(values[i]) < np.inf:
                    shift = values[i]
                    break
            for i in range(len(values)):
                x = values[i]
                if abs(x) < np.inf:
                    count += 1
                    total += x - shift
                    low = x if x < low else low
                    high = x if x > high else high
            for i in range(len(values)):
                if low < values[i] < high:
                    summary[r, VARIED, j] = 1.0
                    break
            summary[r, COUNT, j], summary[r, SHIFT, j], summary[r, TOTAL, j] = count, shift, total
            summary[r, LOW, j], summary[r, HIGH, j] = low, high
    return summary


@compile_kernel
def merge_summaries(summary: np.ndarray, sites: np.ndarray, parts: np.ndarray) -> None:
    """Add the summary parts[r] to summary[sites[r]]. A summary of no rows is all zeros."""
    for r in range(len(sites)):
        a, b = summary[sites[r]], parts[r]
        for j in range(a.shape[1]):
            if a[COUNT, j] == 0:
                for s in range(STATISTIC_COUNT):
                    a[s, j] = b[s, j]
            elif b[COUNT, j] > 0:
                low, high = min(a[LOW, j], b[LOW, j]), max(a[HIGH, j], b[HIGH, j])
                for x in (a[LOW, j], a[HIGH, j], b[LOW, j], b[HIGH, j]):
                    if b[VARIED, j] or low < x < high:
                        a[VARIED, j] = 1.0
                a[COUNT, j] += b[COUNT, j]
                a[TOTAL, j] += b[TOTAL, j] + b[COUNT, j] * (b[SHIFT, j] - a[SHIFT, j])
                a[LOW, j], a[HIGH, j] = low, high


@compile_kernel
def _mix_bits(x: np.uint64) -> np.uint64:
    """A bijective hash of a 64-bit word."""
    x = (x ^ (x >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return x ^ (x >> np.uint64(29))


@compile_kernel
def hash_rows(block: np.ndarray, keys: np.ndarray, seeds: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Sum a hash of each row over each range. A row's hash starts at its seed; keys identify the columns."""
    hashes = seeds.copy()
    for j in range(len(block)):
        key = _mix_bits(_mix_bits(keys[j]))
        values = block[j]
        for i in range(len(values)):
            x = values[i] + 0.0 if abs(values[i]) < np.inf else np.inf  # normalise -0.0 and non-finite values
            hashes[i] += _mix_bits(np.float64(x).view(np.uint64) ^ key)
    sums = np.zeros(len(offsets) - 1, np.uint64)
    for r in range(len(sums)):
        for i in range(offsets[r], offsets[r + 1]):
            sums[r] += _mix_bits(_mix_bits(hashes[i]))
    return sums


@compile_kernel
def subtract_centers(block: np.ndarray, sites: np.ndarray, centers: np.ndarray, zero: np.ndarray) -> None:
    """Subtract centers[sites[i], j] from block[j, i], or set it to 0 where zero[sites[i], j]."""
    single_site = True
    for i in range(len(sites)):
        single_site &= sites[i] == sites[0]
    for j in range(len(block)):
        values = block[j]
        if single_site:
            center, is_zeroed = centers[sites[0], j], zero[sites[0], j]
            for i in range(len(values)):
                values[i] = 0.0 if is_zeroed else values[i] - center
        else:
            for i in range(len(values)):
                site = np.uintp(sites[i])
                values[i] = 0.0 if zero[site, j] else values[i] - centers[site, j]
