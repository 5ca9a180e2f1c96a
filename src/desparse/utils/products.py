"""Matrix products that BLAS and SciPy have no fast routine for."""

import numpy as np
from numpy import ndarray
from scipy.sparse import csr_array

from desparse.exceptions import InputError
from desparse.utils.compilation import as_readonly_array, compile_kernel
from desparse.utils.primitives import add_rows

_BLAS_DENSITY = 0.2
_CACHE_ELEMENTS = 64_000  # half a megabyte, which fits a core's private cache


def compress_rows(matrix: ndarray) -> csr_array:
    """`csr_array(matrix)`, several times as fast.

    >>> compress_rows(np.array([[0.0, 2.0]])).indices.tolist()
    [1]
    """
    matrix = as_readonly_array(matrix)
    indices = np.flatnonzero(matrix != 0)
    column_count = matrix.shape[1]
    starts = np.searchsorted(indices, np.arange(len(matrix) + 1) * column_count)
    return csr_array((matrix.ravel()[indices], indices % max(column_count, 1), starts), matrix.shape)


def multiply_sparse(matrix: csr_array | ndarray, dense: ndarray) -> ndarray:
    """matrix @ dense, C-ordered, for an (r, k) matrix of mostly zeros and a (k, n) array.

    >>> multiply_sparse(csr_array([[0.0, 2.0]]), np.array([[1.0, 1.0], [3.0, 4.0]]))
    array([[6., 8.]])
    """
    row_count, inner_size = matrix.shape
    if dense.ndim != 2 or len(dense) != inner_size:
        raise InputError(f"A matrix of shape {matrix.shape} cannot multiply one of shape {dense.shape}.")
    sparse = compress_rows(matrix) if isinstance(matrix, ndarray) else matrix.tocsr()
    if len(sparse.data) > _BLAS_DENSITY * row_count * inner_size:
        return np.ascontiguousarray(sparse.toarray() @ dense, dtype=np.float64)
    out = np.zeros((row_count, dense.shape[1]))
    starts, columns = as_readonly_array(sparse.indptr, np.intp), as_readonly_array(sparse.indices, np.intp)
    _multiply_csr(starts, columns, as_readonly_array(sparse.data), as_readonly_array(dense), out)
    return out


@compile_kernel
def _multiply_csr(starts: ndarray, columns: ndarray, values: ndarray, dense: ndarray, out: ndarray) -> None:
    for row in range(len(out)):
        add_rows(out[row], dense, columns, values, starts[row], starts[row + 1])


def sum_cluster_score_squares(left: ndarray, right: ndarray, starts: ndarray) -> ndarray:
    """Entry (j, k) is the sum over clusters of (the cluster's sum of left[j, i] * right[k, i]) squared.

    `left` is (a, n) and `right` is (b, n). `starts` holds the offsets of consecutive clusters, then n.

    >>> sum_cluster_score_squares(np.array([[1.0, 2.0, 3.0]]), np.ones((1, 3)), np.array([0, 2, 3]))
    array([[18.]])
    """
    left, right = as_readonly_array(left), as_readonly_array(right)
    starts = as_readonly_array(starts, np.intp)
    sizes = np.diff(starts)
    if not (starts[0] == 0 and starts[-1] == left.shape[1] == right.shape[1]) or (sizes < 0).any():
        raise InputError("`starts` must increase from 0 to the column count of both `left` and `right`.")
    single = starts[:-1][sizes == 1]
    out = np.square(left[:, single]) @ np.square(right[:, single]).T
    large = sizes >= max(16, 100_000 // (out.size + 1))
    for first, size in zip(starts[:-1][large], sizes[large]):
        sums = left[:, first : first + size] @ right[:, first : first + size].T
        out += np.square(sums, out=sums)
    small = (sizes > 1) & ~large
    if small.any():
        _add_small_clusters(left, right, starts[:-1][small], sizes[small], out)
    return out


@compile_kernel
def _add_small_clusters(left: ndarray, right: ndarray, starts: ndarray, sizes: ndarray, out: ndarray) -> None:
    """Process clusters in batches whose columns of `right`, transposed, stay in the cache."""
    b = len(right)
    capacity = max(1, _CACHE_ELEMENTS // (2 * b + 1))
    for size in sizes:
        capacity = max(capacity, size)
    tile, sums, weights = np.empty((capacity, b)), np.empty(b), np.empty(capacity)
    slots, source = np.empty(capacity, np.intp), np.empty(capacity, np.intp)
    end = 0
    while end < len(sizes):
        begin, count = end, 0
        while end < len(sizes) and count + sizes[end] <= capacity:
            for i in range(starts[end], starts[end] + sizes[end]):
                slots[count], source[count] = count, i
                count += 1
            end += 1
        for k in range(b):
            sums[k] = 0.0
            for i in range(count):
                tile[i, k] = right[k, source[i]]
        for j in range(len(left)):
            for i in range(count):
                weights[i] = left[j, source[i]]
            first = np.intp(0)
            for cluster in range(begin, end):
                add_rows(sums, tile, slots, weights, first, first + sizes[cluster])
                first += sizes[cluster]
                for k in range(b):
                    out[j, k] += sums[k] * sums[k]
                    sums[k] = 0.0
