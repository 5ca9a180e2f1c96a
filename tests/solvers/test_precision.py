import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag, toeplitz
from sklearn import covariance as sklearn_covariance

from desparse.exceptions import InputError
from desparse.solvers import graphical_lasso, refit_precision
from desparse.utils.threads import limit_threads


def make_factor_correlation(rows, columns, noise, seed=0):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, columns))
    return np.corrcoef((data + noise * rng.normal(size=data.shape)).T)


def assert_positive_definite(precision):
    assert_array_equal(precision, precision.T)
    assert np.linalg.eigvalsh(precision)[0] > 0


def assert_optimal(covariance, alpha, result, tol=1e-7):
    assert result.converged
    assert_positive_definite(result.precision)
    difference = np.linalg.inv(result.precision) - covariance
    signs = np.sign(result.precision) - np.eye(len(difference))
    active = result.precision != 0
    assert_allclose(difference[active], alpha * signs[active], atol=tol)
    assert np.abs(difference).max() <= alpha + tol


def test_matches_glassofast(reference):
    errors = reference("E")
    result = graphical_lasso(errors.T @ errors / 80, np.sqrt(np.log(20) / 80))
    expected = reference("glassofast_precision")
    assert_allclose(result.precision, expected, atol=1e-6)
    assert_array_equal(result.precision != 0, expected != 0)


def test_matches_scikit_learn():
    units = np.linspace(0.5, 3, 20)
    covariance = make_factor_correlation(200, 20, 2.0) * np.outer(units, units)
    _, expected = sklearn_covariance.graphical_lasso(covariance, 0.2, tol=1e-10, enet_tol=1e-12)
    assert_allclose(graphical_lasso(covariance, 0.2).precision, expected, atol=1e-7)


@pytest.mark.parametrize("alpha", [0.5, 0.05, 0.005])
@pytest.mark.parametrize(("rows", "noise"), [(30, 0.05), (30, 1.0), (4, 1.0), (500, 0.3)])
def test_kkt_ill_conditioned(rows, noise, alpha):
    covariance = make_factor_correlation(rows, 60, noise)
    assert_optimal(covariance, alpha, graphical_lasso(covariance, alpha))


def test_duplicate_columns():
    covariance = make_factor_correlation(50, 10, 1.0)[np.ix_(*[[*range(10), 0, 0, 3]] * 2)]
    assert_optimal(covariance, 0.05, graphical_lasso(covariance, 0.05))


def test_scale_and_permutation_invariance():
    covariance = make_factor_correlation(100, 70, 1.0)
    order = np.random.default_rng(1).permutation(70)
    expected = graphical_lasso(covariance, 0.1).precision[np.ix_(order, order)]
    actual = graphical_lasso(1e-16 * covariance[np.ix_(order, order)], 1e-17).precision * 1e-16
    assert_array_equal(actual != 0, expected != 0)
    assert_allclose(actual, expected, atol=1e-8)


def test_connected_components():
    blocks = [make_factor_correlation(80, size, 1.0, seed=size) for size in (60, 2, 55, 7)]
    order = np.random.default_rng(2).permutation(125)
    covariance = block_diag(*blocks, 4.0)[np.ix_(order, order)]
    with limit_threads(1):
        serial = graphical_lasso(covariance, 0.1)
    with limit_threads(3):
        assert_array_equal(graphical_lasso(covariance, 0.1).precision, serial.precision)
    assert_optimal(covariance, 0.1, serial)


@pytest.mark.parametrize("max_iter", [1, 2, 3])
def test_max_iter(max_iter):
    covariance = make_factor_correlation(30, 60, 0.05)
    start = graphical_lasso(covariance, 0.3).precision
    for result in (
        graphical_lasso(covariance, 0.05, max_iter=max_iter),
        refit_precision(covariance, start, max_iter=max_iter),
    ):
        assert (result.converged, result.iterations) == (False, max_iter)
        assert_positive_definite(result.precision)


def test_minimal_shapes():
    assert graphical_lasso(np.empty((0, 0)), 0.1).precision.shape == (0, 0)
    assert refit_precision(np.empty((0, 0)), np.empty((0, 0))).converged
    assert graphical_lasso([[4.0]], 0.1).precision == 0.25
    assert_allclose(
        graphical_lasso([[4, -1], [-1, 1]], 0.25).precision, np.linalg.inv([[4, -0.75], [-0.75, 1]])
    )
    assert_array_equal(graphical_lasso([[4, -1], [-1, 1]], np.inf).precision, np.diag([0.25, 1]))


def test_zero_penalty():
    covariance = 3 * make_factor_correlation(100, 20, 1.0)
    result = graphical_lasso(covariance, 0)
    assert_positive_definite(result.precision)
    assert_allclose(result.precision, np.linalg.inv(covariance), atol=1e-10)


@pytest.mark.parametrize(
    ("covariance", "alpha", "keyword"),
    [
        ([[1, np.nan], [np.nan, 1]], 0.1, "NaN"),
        ([[1, np.inf], [-np.inf, 1]], 0.1, "infinity"),
        ([[1, 0.5], [0.1, 1]], 0.1, "symmetric"),
        (toeplitz([1, 0.9, -0.9]), 0.1, "indefinite"),
        ([[1, 0], [0, 0]], 0.1, "column 1"),
        (np.ones((2, 2)), 0, "singular"),
        (np.ones((2, 3)), 0.1, "square"),
        (np.eye(2), -1, "alpha"),
    ],
)
def test_invalid_input(covariance, alpha, keyword):
    with pytest.raises(InputError, match=keyword) as raised:
        graphical_lasso(covariance, alpha)
    assert raised.value.parameters[0] == ("alpha" if alpha < 0 else "covariance")


def test_refit_chain_graph():
    units = 10.0 ** np.arange(-6, 6)
    correlation = make_factor_correlation(40, 12, 0.5)
    expected = -np.diag(np.r_[0, np.ones(10), 0])
    for j in range(11):
        expected[j : j + 2, j : j + 2] += np.linalg.inv(correlation[j : j + 2, j : j + 2])
    scales = np.outer(units, units)
    result = refit_precision(correlation * scales, toeplitz([1, 0.1] + [0] * 10) / scales)
    assert_allclose(result.precision * scales, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("rows", "noise", "alpha"), [(500, 1, 0.05), (40, 1, 0.2), (30, 0.05, 0.3), (99, 1, 0)]
)
def test_refit_moment_conditions(rows, noise, alpha):
    covariance = make_factor_correlation(rows, 60, noise)
    start = graphical_lasso(covariance, alpha).precision
    result = refit_precision(covariance, start)
    assert result.converged
    assert_positive_definite(result.precision)
    assert_array_equal(result.precision != 0, start != 0)
    assert_allclose(np.linalg.inv(result.precision)[start != 0], covariance[start != 0], atol=1e-9)


@pytest.mark.parametrize(("rows", "columns", "alpha"), [(5, 40, 0.02), (10, 60, 0.01), (2, 2, 0.1)])
def test_refit_unbounded_likelihood(rows, columns, alpha):
    covariance = make_factor_correlation(rows, columns, 1.0)
    result = refit_precision(covariance, graphical_lasso(covariance, alpha).precision)
    assert not result.converged
    assert result.iterations < 50
    assert_positive_definite(result.precision)
