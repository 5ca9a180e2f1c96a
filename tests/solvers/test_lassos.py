import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso

from desparse.exceptions import InputError
from desparse.solvers import lasso, refit
from desparse.utils.threads import limit_threads


def simulate_data(rows=100, columns=30, responses=4, correlation=0.8, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    for j in range(1, columns):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    effects = rng.normal(size=(columns, responses)) * (rng.random((columns, responses)) < 0.2)
    return X, X @ effects + rng.normal(size=(rows, responses))


def compute_products(X, Y):
    return X.T @ X / len(X), Y.T @ X / len(X)


def assert_optimal(gram, cross, penalty, result, tol=1e-9):
    gradient = cross - result.coef @ gram
    penalty = np.broadcast_to(penalty, gradient.shape)
    active = result.coef != 0
    assert result.converged
    assert_allclose(result.gradient, gradient, atol=tol)
    assert_allclose(gradient[active], penalty[active] * np.sign(result.coef[active]), atol=tol)
    assert (np.abs(gradient) <= penalty + tol).all()


def test_matches_glmnet(reference):
    result = lasso(*compute_products(reference("X"), reference("y")), 0.2)
    assert_allclose(result.coef, reference("glmnet_lasso"), atol=1e-5)


@pytest.mark.parametrize(("rows", "alpha"), [(100, 0.3), (100, 0.002), (20, 0.05)])
def test_matches_scikit_learn(rows, alpha):
    X, Y = simulate_data(rows)
    expected = Lasso(alpha, fit_intercept=False, tol=1e-14, max_iter=10**6).fit(X, Y).coef_
    assert_allclose(lasso(*compute_products(X, Y), alpha).coef, expected, atol=1e-8)


@pytest.mark.parametrize("shape", [(), (4, 1), (30,), (4, 30)])
def test_penalty_broadcasting(shape):
    rng = np.random.default_rng(1)
    alpha, weights = rng.uniform(0.05, 0.5, shape), rng.uniform(0.5, 2, 30)
    weights[[3, 7]], weights[5] = 0, np.inf
    gram, cross = compute_products(*simulate_data())
    result = lasso(gram, cross, alpha, weights=weights)
    assert_optimal(gram, cross, alpha * weights, result)
    assert not result.coef[:, 5].any()


def test_zero_penalty():
    X, Y = simulate_data()
    assert_allclose(lasso(*compute_products(X, Y), 0).coef, np.linalg.lstsq(X, Y)[0].T, atol=1e-10)


@pytest.mark.parametrize("seed", range(60))
def test_kkt_singular_designs(seed):
    rng = np.random.default_rng(seed)
    X, Y = simulate_data(rng.choice([3, 12, 60]), 40, correlation=rng.choice([0, 0.9, 0.999]), seed=seed)
    if seed % 3 == 0:
        X = np.sign(X)
    X[:, 1], X[:, 2], X[:, 3], X[:, 9] = X[:, 0], X[:, 4] - X[:, 5], 0, (X[:, 10] + X[:, 11]) / 2
    penalty = 10 ** rng.uniform(-5, 0) * (rng.random(40) > rng.choice([0, 0.1, 0.5, 1]))
    gram, cross = compute_products(X, Y)
    start = rng.normal(size=cross.shape) if seed % 2 else None
    assert_optimal(gram, cross, penalty, lasso(gram, cross, penalty, start=start), tol=1e-7)


@pytest.mark.parametrize("alpha", [0, 0.1])
def test_nearly_collinear_columns(alpha):
    X, Y = simulate_data()
    expected = X @ lasso(*compute_products(X, Y), alpha).coef.T
    X = np.c_[X, X[:, :10] + 1e-9 * np.random.default_rng(2).normal(size=(100, 10))]
    result = lasso(*compute_products(X, Y), alpha)
    assert result.converged
    assert_allclose(X @ result.coef.T, expected, atol=1e-6)


def test_unbounded_objective():
    result = lasso(np.ones((2, 2)), [1.0, -1.0], 0.1)
    assert not result.converged
    assert np.isfinite(result.coef).all()


def test_scale_and_permutation_invariance():
    X, Y = simulate_data(correlation=0.95)
    rng = np.random.default_rng(3)
    units, order = 10 ** rng.uniform(-8, 8, 30), rng.permutation(30)
    expected = lasso(*compute_products(X, Y), 0.05).coef[:, order]
    actual = (
        lasso(*compute_products(X[:, order] * units, 1e-7 * Y), 0.05e-7, weights=units).coef * units * 1e7
    )
    assert_array_equal(actual != 0, expected != 0)
    assert_allclose(actual, expected, atol=1e-10)


@pytest.mark.parametrize("alpha", [0, 0.1])
def test_exclude(alpha):
    X, _ = simulate_data()
    gram, targets = X.T @ X / 100, [4, 0, 29]
    result = lasso(gram, gram[targets], alpha, exclude=targets)
    for coef, target in zip(result.coef, targets):
        expected = lasso(*compute_products(np.delete(X, target, axis=1), X[:, target]), alpha).coef
        assert_allclose(coef, np.insert(expected, target, 0), atol=1e-10)


@pytest.mark.parametrize(("responses", "columns"), [(0, 3), (2, 0), (0, 0), (2, 1)])
def test_minimal_shapes(responses, columns):
    gram, cross = np.eye(columns), np.ones((responses, columns))
    assert_array_equal(lasso(gram, cross, 0.25).coef, 0.75 * cross)
    assert_array_equal(refit(gram, cross, cross > 0).coef, cross)


def test_max_iter():
    result = lasso(*compute_products(*simulate_data()), 0.001, max_iter=1)
    assert (result.converged, result.iterations) == (False, 1)
    assert result.violation > 1e-3


def test_thread_count_invariance():
    gram, cross = compute_products(*simulate_data(columns=300, responses=400))
    results = []
    for n_jobs in (1, 3):
        with limit_threads(n_jobs):
            results.append(lasso(gram, cross, 1.0).coef)
    assert_array_equal(*results)


def test_gram_not_copied():
    gram, cross = compute_products(*simulate_data(columns=1000, responses=2))
    lasso(gram, cross, 2.0)
    tracemalloc.start()
    lasso(gram.T, cross, 2.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < gram.size / 2


@pytest.mark.parametrize(
    ("override", "parameters"),
    [
        ({"gram": np.ones((2, 3))}, {"gram"}),
        ({"gram": -np.eye(2)}, {"gram", "cross"}),
        ({"gram": [[1, np.nan], [np.nan, 1]]}, {"gram", "cross"}),
        ({"cross": [1, np.nan]}, {"gram", "cross"}),
        ({"cross": [1, np.inf]}, {"gram", "cross"}),
        ({"cross": np.ones((2, 3))}, {"gram", "cross"}),
        ({"alpha": -1}, {"alpha"}),
        ({"alpha": [0.1, np.nan]}, {"alpha"}),
        ({"alpha": np.ones(3)}, {"alpha"}),
        ({"weights": [1]}, {"weights"}),
        ({"exclude": [2]}, {"exclude"}),
        ({"start": [0, np.nan]}, {"start", "cross"}),
        ({"max_iter": 0}, {"max_iter"}),
        ({"tol": -1}, {"tol"}),
    ],
)
def test_invalid_input(override, parameters):
    with pytest.raises(InputError) as raised:
        lasso(**{"gram": np.eye(2), "cross": [1, 1], "alpha": 0.1} | override)
    assert set(raised.value.parameters) == parameters


def test_refit_matches_lstsq():
    X, Y = simulate_data(responses=8)
    support = np.random.default_rng(4).random((8, 30)) < 0.4
    support[1], support[3, :20], support[5], support[6] = support[0], support[2, :20], False, True
    result = refit(*compute_products(X, Y), support)
    assert_array_equal(result.rank, support.sum(axis=1))
    assert not result.coef[~support].any()
    for coef, y, mask in zip(result.coef, Y.T, support):
        assert_allclose(coef[mask], np.linalg.lstsq(X[:, mask], y)[0], atol=1e-10)


def test_refit_collinear_columns():
    X, Y = simulate_data(columns=6)
    X[:, 1], X[:, 3], X[:, 4] = 0, 1e8 * X[:, 0], X[:, 0] - X[:, 2]
    result = refit(*compute_products(X, Y), np.ones((4, 6), bool))
    assert_array_equal(result.rank, 3)
    assert not result.coef[:, [1, 3, 4]].any()
    assert_allclose(result.coef[:, [0, 2, 5]], np.linalg.lstsq(X[:, [0, 2, 5]], Y)[0].T)


def test_refit_nan():
    with pytest.raises(InputError, match="`gram`"):
        refit([[1, np.nan], [np.nan, 1]], [[1, 1]], [[True, True]])
