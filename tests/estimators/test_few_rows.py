"""Fewer rows than columns: completed supports, dense networks and Student's t, against known truth."""

import numpy as np
import pandas as pd
import pytest

import desparse as ds
from desparse.estimation.pair_regressions import regress_on_components
from desparse.solvers import select_forward


def compute_coverage(inference, truth):
    low, high = inference.conf_int()
    return (low <= truth) & (truth <= high)


def test_forward_selection():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 30)) + 3 * rng.normal(size=(60, 1))
    y = X[:, 4] - X[:, 9] + 0.7 * X[:, 20] + 0.5 * rng.normal(size=60)
    X, y = (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std()

    def compute_rss(columns):
        return np.linalg.lstsq(X[:, columns], y)[1].item()

    expected = [0]
    while True:
        best = min(set(range(30)) - {*expected, 20}, key=lambda column: compute_rss([*expected, column]))
        if (59 - len(expected)) * (1 - compute_rss([*expected, best]) / compute_rss(expected)) <= 4:
            break
        expected.append(best)
    start, excluded = np.arange(30)[None] == 0, np.array([20])
    support, _ = select_forward(
        X.T @ X / 60, np.arange(30), (y @ X / 60)[None], start, excluded, np.array([4.0]), 59, 15
    )
    assert {4, 9} < set(expected) == set(np.flatnonzero(support[0]))


def test_pair_regressions():
    Y = np.random.default_rng(0).normal(size=(41, 50)).cumsum(axis=1)
    Y = (Y - Y.mean(axis=0)) / Y.std(axis=0)
    pairs = regress_on_components(Y.T @ Y / 41, np.eye(50), 40, 40)
    loadings = np.linalg.svd(Y)[2][:10].T
    for a, b in [(0, 1), (7, 30), (49, 48)]:
        regressors = np.union1d(pairs.node_regressors[a][0], pairs.node_regressors[b][0])
        others = ~np.isin(np.arange(50), regressors)
        design = np.c_[Y[:, np.setdiff1d(regressors, [a, b])], Y[:, others] @ loadings[others]]
        residuals = Y[:, [a, b]] - design @ np.linalg.lstsq(design, Y[:, [a, b]])[0]
        assert pairs.partial[a, b] == pytest.approx(np.corrcoef(residuals.T)[0, 1])
        assert pairs.df[a, b] == 41 - design.shape[1] - 2


@pytest.mark.parametrize("estimator", [ds.DebiasedLasso, ds.DebiasedHuber])
def test_lazy_gram_columns(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 1000))
    X[:, 1:6] = X[:, :1] + 0.2 * X[:, 1:6]
    X[:, 0] += X[:, 500] - X[:, 900]
    y = 5 * X[:, 1] - 4 * X[:, 2] + X[:, 500] + X[:, 900] + rng.normal(size=120)
    fetched, full = (estimator(targets=targets).fit(X, y) for targets in ([0, 3], range(60)))
    assert fetched.diagnostics_["bytes_sent"] < full.diagnostics_["bytes_sent"] / 2
    assert fetched.coef_[[1, 2]].all()
    np.testing.assert_allclose(fetched.coef_, full.coef_, atol=1e-8)
    np.testing.assert_allclose(fetched.coef_inference_.z[[0, 3]], full.coef_inference_.z[[0, 3]], atol=1e-6)


def test_wide_categorical_reference():
    """The reference alone differs, so a selection among the levels would compare them with each other."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(480, 700))).add_prefix("x").assign(clinic=np.arange(480) % 24)
    Y = (X["clinic"].to_numpy() > 0)[:, None] * 0.8 + rng.normal(size=(480, 40))
    table = ds.DebiasedLasso(categorical="clinic", targets="clinic").fit(X, Y).coef_inference_.table()
    assert np.mean((table["ci_low"] < 0.8) & (table["ci_high"] > 0.8)) > 0.88


@pytest.mark.parametrize(
    ("estimator", "shape", "run_count"),
    [
        (ds.DebiasedLasso, (30, 5, 100), 300),
        (ds.DebiasedLasso, (16, 30, 100), 150),
        (ds.DebiasedHuber, (20, 3, 15), 60),
    ],
)
def test_null_error_rate(estimator, shape, run_count):
    rng, (row_count, covariate_count, response_count) = np.random.default_rng(0), shape
    fits = (
        estimator().fit(
            rng.normal(size=(row_count, covariate_count)), rng.normal(size=(row_count, response_count))
        )
        for _ in range(run_count)
    )
    assert np.mean([fit.coef_inference_.significant().any() for fit in fits]) <= 0.07


def test_coincident_outliers():
    """Independent nodes with rare, large values, of which some fall in one row by chance."""
    samples = np.random.default_rng(0).standard_t(1.5, (40, 30, 40))
    assert (
        np.mean(
            [ds.ConditionalGraph().fit(None, Y).precision_inference_.significant().any() for Y in samples]
        )
        <= 0.1
    )
