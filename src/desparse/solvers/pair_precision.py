"""The precision matrix of each pair of nodes, given the pair's neighbours and some shared factors."""

from functools import partial

import numpy as np
from numpy import ndarray

from desparse.utils.compilation import as_readonly_array, compile_kernel
from desparse.utils.primitives import append_column, solve_lower
from desparse.utils.products import compress_rows
from desparse.utils.threads import map_ranges


def compute_pair_forms(gram: ndarray, vectors: ndarray, support: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """Quadratic forms in the inverse of `gram`, restricted to the union M of two rows of `support`.

    Returns three square matrices. With v_a = vectors[a, M], entry (a, b) of the first is
    v_a' gram[M, M]^-1 v_b, of the second v_a' gram[M, M]^-1 v_a, and of the third the rank of gram[M, M].

    >>> gram = np.array([[1.0, 0.6], [0.6, 1.0]])
    >>> compute_pair_forms(gram, np.eye(2), np.eye(2, dtype=bool))[0][0]
    array([ 1.    , -0.9375])
    """
    sparse = compress_rows(support)
    starts, indices = as_readonly_array(sparse.indptr, np.intp), as_readonly_array(sparse.indices, np.intp)
    max_size = 2 * int(np.diff(starts).max(initial=0))
    inputs = as_readonly_array(gram), as_readonly_array(vectors), starts, indices, max_size
    outputs = np.empty(gram.shape), np.empty(gram.shape), np.empty(gram.shape)
    map_ranges(partial(_fill_pair_forms, *inputs, *outputs), len(gram), 500 * len(gram))
    return outputs


@compile_kernel
def _fill_pair_forms(
    gram: ndarray,
    vectors: ndarray,
    starts: ndarray,
    indices: ndarray,
    max_size: int,
    cross: ndarray,
    square: ndarray,
    rank: ndarray,
    first: int,
    last: int,
) -> None:
    """Factorise node a's support once, and append the remaining columns of each b's support."""
    factor, active_set = np.empty((max_size, max_size | 1)), np.empty(max_size, np.intp)
    x, y, shared = np.empty(max_size), np.empty(max_size), np.zeros(len(gram), np.bool_)
    for a in range(first, last):
        shared_size = np.intp(0)
        for j in indices[starts[a] : starts[a + 1]]:
            shared[j] = True
            shared_size += append_column(factor, active_set, shared_size, gram, j, x)
        for b in range(a + 1):
            size = shared_size
            for j in indices[starts[b] : starts[b + 1]]:
                if not shared[j]:
                    size += append_column(factor, active_set, size, gram, j, x)
            for i in range(size):
                x[i], y[i] = vectors[a, active_set[i]], vectors[b, active_set[i]]
            solve_lower(factor, size, x)
            solve_lower(factor, size, y)
            xx = xy = yy = 0.0
            for i in range(size):
                xx, xy, yy = xx + x[i] * x[i], xy + x[i] * y[i], yy + y[i] * y[i]
            cross[a, b] = cross[b, a] = xy
            square[a, b], square[b, a] = xx, yy
            rank[a, b] = rank[b, a] = size
        for j in indices[starts[a] : starts[a + 1]]:
            shared[j] = False
