from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import huber
from sklearn.linear_model import Lasso

from desparse.exceptions import InputError
from desparse.solvers import huber_lasso, solve_huber_locations


def simulate_data(rows=100, columns=20, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1)) + 2
    return X, 1 + X[:, :3].sum(axis=1) + rng.standard_t(2, rows)


def assert_optimal(X, y, tau, alpha, result, linear=0.0, intercept=True):
    psi = np.clip(y - result.intercept - X @ result.coef, -tau, tau)
    gradient, active = X.T @ psi / len(y) + linear, result.coef != 0
    # If the optimum fits an outlier of 1e12, float64 rounding limits the accuracy of the residuals.
    rounding = 100 * np.finfo(float).eps * np.abs(result.coef) @ np.abs(X).mean(axis=0)
    alpha, tol = np.broadcast_to(alpha, active.shape), 1e-7 * min(tau, 1) + rounding
    assert result.converged
    assert abs(psi.mean()) < tol if intercept else result.intercept == 0
    assert_allclose(gradient[active], alpha[active] * np.sign(result.coef[active]), atol=tol)
    assert (np.abs(gradient) <= alpha + tol).all()


def compute_exact_location(values, tau):
    """The midpoint of the roots, in rational arithmetic."""
    values, tau = [Fraction(value) for value in values], Fraction(tau)
    knots = sorted(value + side for value in values for side in (-tau, tau))
    sums = [sum(max(-tau, min(tau, value - knot)) for value in values) for knot in knots]
    if roots := [knot for knot, total in zip(knots, sums) if total == 0]:
        return float((roots[0] + roots[-1]) / 2)
    i = sum(total > 0 for total in sums) - 1
    return float(knots[i] + (knots[i + 1] - knots[i]) * sums[i] / (sums[i] - sums[i + 1]))


@pytest.mark.parametrize("tau", [1e-12, 0.05, 0.5, 1.0, 30.0])
@pytest.mark.parametrize("decimals", [0, 12])
def test_locations_exact(tau, decimals):
    rng = np.random.default_rng(0)
    values, groups = rng.standard_t(1, 500).round(decimals), rng.integers(60, size=500)
    values[::23] = 1e12
    expected = [compute_exact_location(values[groups == group], tau) for group in range(60)]
    assert_allclose(solve_huber_locations(values, groups, 60, tau), expected, rtol=1e-14, atol=1e-14)


def test_locations_empty_groups_and_infinite_tau():
    assert_allclose(solve_huber_locations([1, 2, 9, 5], [2, 2, 2, 0], 4, np.inf), [5, 0, 4, 0])
    assert solve_huber_locations([], [], 0, 1.0).size == 0


@pytest.mark.parametrize(
    ("values", "groups"), [([np.nan], [0]), ([1.0], [1]), ([1.0], [-1]), ([1.0], [0, 0])]
)
def test_locations_invalid_input(values, groups):
    with pytest.raises(InputError):
        solve_huber_locations(values, groups, 1, 1.0)


def test_matches_slsqp():
    X, y = simulate_data(columns=6)
    linear, start = np.linspace(-0.1, 0.1, 6), np.linspace(1, 0, 6)

    def compute_objective(parts):
        coef = parts[:6] - parts[6:12]
        loss = huber(1.0, y - parts[12] - X @ coef).mean()
        return loss - linear @ coef + 0.1 * parts[:12].sum() + 0.15 * np.sum((coef - start) ** 2)

    bounds = [(0, None)] * 12 + [(None, None)]
    optimum = minimize(compute_objective, np.zeros(13), method="SLSQP", bounds=bounds, tol=1e-14).x
    result = huber_lasso(X, y, 1.0, 0.1, linear=linear, ridge=0.3, start=start)
    assert_allclose(
        [*result.coef, result.intercept], [*(optimum[:6] - optimum[6:12]), optimum[12]], atol=1e-5
    )


@pytest.mark.parametrize("intercept", [True, False])
def test_infinite_tau(intercept):
    X, y = simulate_data()
    expected = Lasso(0.1, fit_intercept=intercept, tol=1e-14, max_iter=10**5).fit(X, y)
    result = huber_lasso(X, y, np.inf, 0.1, fit_intercept=intercept)
    assert_allclose([*result.coef, result.intercept], [*expected.coef_, expected.intercept_], atol=1e-8)


@pytest.mark.parametrize("seed", range(60))
def test_kkt_degenerate_designs(seed):
    rng = np.random.default_rng(seed)
    X, y = simulate_data(rng.choice([10, 100]), rng.choice([8, 150]), seed)
    X[:, 3], X[:, 4], X[:, 5], X[:, 6] = X[:, 0], 0.1, 0, np.arange(len(y)) < 2
    y[1] = rng.choice([0, 1e12])
    tau, intercept = rng.choice([0.001, 0.1, 1, 10]), seed % 4 > 0
    alpha = min(tau, 1) * rng.choice([0.3, 0.02]) * rng.choice([1, 1, 1, 1, np.inf], X.shape[1])
    alpha[[0, 3, 4]] *= rng.choice([1e-300, 1])
    alpha[alpha < 1e-100] = 0
    start = rng.normal(size=X.shape[1]) if seed % 2 else None
    result = huber_lasso(X, y, tau, alpha, fit_intercept=intercept, start=start)
    assert_optimal(X, y, tau, alpha, result, intercept=intercept)


@pytest.mark.parametrize("ridge", [1.0, 0.01, 1e-4])
def test_wide_surrogate(ridge):
    X, y = simulate_data(100, 200)
    linear, start = 0.1 * np.random.default_rng(1).normal(size=200), np.r_[np.ones(3), np.zeros(197)]
    result = huber_lasso(X, y, 1.5, 0.03, linear=linear, ridge=ridge, start=start)
    assert_optimal(X, y, 1.5, 0.03, result, linear=linear - ridge * (result.coef - start))


@pytest.mark.parametrize(("columns", "tau", "size"), [(200, 1.5, 0.2), (200, np.inf, 0.2), (5, 0.5, 3)])
def test_unbounded_surrogate(columns, tau, size):
    X, y = simulate_data(50, columns)
    result = huber_lasso(X, y, tau, 0.01, linear=size * np.random.default_rng(1).normal(size=columns))
    assert not result.converged
    assert result.iterations < 30
    assert np.isfinite([*result.coef, result.intercept, result.violation]).all()


def test_scale_and_shift_invariance():
    X, y = simulate_data()
    units = 10 ** np.linspace(-8, 8, 20)
    expected = huber_lasso(X, y, 1.0, 0.05).coef
    actual = huber_lasso((X + 1e6) * units, 1e-8 * y, 1e-8, 0.05e-8 * units)
    assert actual.converged
    assert_allclose(actual.coef * units * 1e8, expected, atol=1e-7)


def test_exact_fit_and_no_columns():
    X, _ = simulate_data(columns=3)
    assert_allclose(huber_lasso(X, 2 * X[:, 0], 1.0, 0).coef, [2, 0, 0], atol=1e-9)
    assert_array_equal(huber_lasso(X, np.full(100, 7.0), 1.0, 0).coef, 0)
    assert huber_lasso(np.empty((3, 0)), [1, 2, 90], 1.0, 0.1).intercept == 2


def test_max_iter():
    result = huber_lasso(*simulate_data(), 0.5, 0.01, max_iter=1)
    assert (result.converged, result.iterations) == (False, 1)


@pytest.mark.parametrize(
    ("override", "parameters"),
    [
        ({"X": [[1], [np.nan]]}, ["X"]),
        ({"y": [1, np.inf]}, ["y"]),
        ({"y": [1]}, ["X", "y"]),
        ({"tau": 0}, ["tau", "ridge"]),
        ({"alpha": [1, 1]}, ["alpha"]),
        ({"linear": [np.nan]}, ["linear"]),
    ],
)
def test_invalid_input(override, parameters):
    with pytest.raises(InputError) as raised:
        huber_lasso(**{"X": [[1], [2]], "y": [1, 2], "tau": 1, "alpha": 0.1} | override)
    assert raised.value.parameters == parameters
