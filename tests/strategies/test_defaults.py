"""The default penalties, refits and degrees of freedom, against scikit-learn and plain NumPy."""

import numpy as np
import pytest
from cases import make_study
from sklearn.covariance import graphical_lasso
from sklearn.linear_model import Lasso

import desparse as ds


@pytest.fixture(scope="module")
def centered():
    """A study whose responses have supports of different sizes, and its columns centred within sites."""
    data = make_study(sizes=(70, 50, 30), responses=4)
    data.Y["y1"] += data.X[["x3", "x6", "x13", "x16", "x24"]].sum(axis=1)
    X, Y = ((frame - frame.groupby(data.sites).transform("mean")).values for frame in (data.X, data.Y))
    return data, X, Y


def fit_lasso(X, y, alpha):
    """On the correlation scale: the coefficients, and the sum of squared residuals."""
    X, y = X / X.std(axis=0), y / y.std()
    coef = Lasso(alpha, fit_intercept=False, tol=1e-12).fit(X, y).coef_
    return coef, np.sum((y - X @ coef) ** 2)


def refit_lasso(X, y, alpha):
    coef = fit_lasso(X, y, alpha)[0]
    coef[coef != 0] = np.linalg.lstsq(X[:, coef != 0], y)[0]
    return coef


def test_automatic_penalties(centered):
    data, X, Y = centered
    diagnostics = data.fit(ds.ConditionalGraph, targets=[0], refit=False).diagnostics_
    penalties = [record["alpha"] for record in diagnostics["responses"].values()]
    regressions = [(X, y) for y in Y.T] + [(X[:, 1:], X[:, 0])]
    for regression, alpha in zip(regressions, [*penalties, diagnostics["fit"]["nodewise_alpha"]]):
        coef, squares = fit_lasso(*regression, alpha)
        sigma = np.sqrt(squares / (147 - np.count_nonzero(coef)))
        assert alpha == pytest.approx(sigma * np.sqrt(2 * np.log(30) / 150), rel=0.02)
    assert diagnostics["fit"]["graph_alpha"] == pytest.approx(1.4 * np.sqrt(np.log(4) / 147))


@pytest.mark.parametrize(("rule", "rows"), [("paper", 150), ("paper-local", 30)])
def test_paper_penalties(centered, rule, rows):
    names = ["alpha", "nodewise_alpha", "graph_alpha"]
    model = centered[0].fit(ds.ConditionalGraph, method="savg", refit=False, **dict.fromkeys(names, rule))
    actual = [model.diagnostics_["sites"]["c"][name] for name in names]
    np.testing.assert_allclose(actual, np.sqrt(np.log([30 * 4, 30, 4]) / rows))


def test_refit_df(centered):
    data, X, Y = centered
    model = data.fit(ds.ConditionalGraph, alpha=0.1, nodewise_alpha=0.2, graph_alpha=0.25, variance="model")
    coef = np.array([refit_lasso(X, y, 0.1) for y in Y.T])
    other_columns = [np.delete(X, j, axis=1) for j in range(30)]
    Z = np.array([x - others @ refit_lasso(others, x, 0.2) for x, others in zip(X.T, other_columns)]).T
    R, target_products = Y - X @ coef.T, (Z * X).sum(axis=0)
    residual_df = 147 - np.count_nonzero(coef, axis=1)
    residual_df = np.sqrt(np.outer(residual_df, residual_df))
    S = R.T @ R / residual_df
    np.testing.assert_allclose(model.coef_, coef, atol=1e-8)
    np.testing.assert_allclose(model.coef_inference_.estimate, coef + R.T @ Z / target_products, atol=1e-8)
    np.testing.assert_allclose(model.coef_inference_.std_error**2, np.outer(np.diag(S), 1 / target_products))

    # Maximum likelihood on a graph reproduces the covariance on its edges.
    T, links = model.precision_, graphical_lasso(np.corrcoef(R.T), 0.25)[1] != 0
    assert 4 < links.sum() < 16
    np.testing.assert_array_equal(T != 0, links)
    np.testing.assert_allclose(np.linalg.inv(T)[links], S[links], rtol=1e-4)


def test_df_without_refit(centered):
    data, X, Y = centered
    model = data.fit(ds.DebiasedLasso, alpha=0, nodewise_alpha=0, refit=False, variance="model")
    expected = np.outer(np.linalg.lstsq(X, Y)[1] / 148, np.diag(np.linalg.inv(X.T @ X)))
    np.testing.assert_allclose(model.coef_inference_.std_error**2, expected, rtol=1e-5)
