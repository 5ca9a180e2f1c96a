from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from desparse.exceptions import InputError
from desparse.utils.products import multiply_sparse, sum_cluster_score_squares


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("density", [0, 0.03, 0.9])
@pytest.mark.parametrize("shape", [(70, 600, 333), (5, 40, 1), (0, 4, 3), (3, 0, 2), (9, 90, 0)])
def test_multiply_sparse(shape, density, order):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=shape[:2]) * (rng.random(shape[:2]) < density)
    dense = np.asarray(rng.normal(size=shape[1:]), order=order)
    product = multiply_sparse(csr_array(matrix), dense)
    assert product.flags.c_contiguous
    assert_allclose(product, matrix @ dense, atol=1e-11)


@pytest.mark.parametrize("sizes", [[1] * 9, [3, 0, 1, 200, 2, 17, 1, 5] * 20, [400], []])
@pytest.mark.parametrize(("a", "b"), [(40, 150), (1, 1), (0, 3), (3, 0)])
def test_cluster_score_squares(sizes, a, b):
    rng = np.random.default_rng(1)
    starts = np.cumsum([0, *sizes])
    left, right = rng.normal(size=(a, starts[-1])), rng.normal(size=(b, starts[-1]))
    expected = sum(((left[:, i:j] @ right[:, i:j].T) ** 2 for i, j in pairwise(starts)), np.zeros((a, b)))
    assert_allclose(sum_cluster_score_squares(left, right, starts), expected, atol=1e-10)


def test_shape_mismatch():
    with pytest.raises(InputError, match=r"\(2, 3\).*\(4, 2\)"):
        multiply_sparse(csr_array((2, 3)), np.ones((4, 2)))
    with pytest.raises(InputError, match="`starts`"):
        sum_cluster_score_squares(np.ones((2, 3)), np.ones((2, 3)), np.array([0, 5]))
