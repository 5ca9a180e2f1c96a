"""The printed formulas against the saved outputs of other packages, and against closed forms."""

import numpy as np
import pytest
import statsmodels.api as sm
from cases import make_study
from scipy import optimize
from sklearn.covariance import graphical_lasso
from sklearn.linear_model import Lasso

import desparse as ds

PRINTED = {"refit": False, "standardize": False, "variance": "model", "fit_intercept": False}
LEAST_SQUARES = ["pooled", "owavg", "wavg", "savg", "top1"]


@pytest.mark.parametrize("method", LEAST_SQUARES)
def test_lasso_matches_glmnet_hdi(reference, method):
    model = ds.DebiasedLasso(method, alpha=0.2, nodewise_alpha=0.15, **PRINTED)
    model.fit(reference("X"), reference("y"))
    actual = np.column_stack([model.coef_inference_.estimate, model.coef_inference_.std_error])
    np.testing.assert_allclose(model.coef_, reference("glmnet_lasso"), atol=1e-4)
    np.testing.assert_allclose(actual, reference("hdi_debiased_se"), atol=1e-4)


@pytest.mark.parametrize("method", LEAST_SQUARES)
def test_graph_matches_glassofast_silggm(reference, method):
    model = ds.ConditionalGraph(method, graph_alpha="paper", **PRINTED).fit(None, reference("E"))
    edges, pairs = model.precision_inference_, ~np.eye(20, dtype=bool)
    np.testing.assert_allclose(model.precision_, reference("glassofast_precision"), atol=1e-4)
    np.testing.assert_allclose(edges.estimate, reference("silggm_debiased"), atol=1e-4)
    np.testing.assert_allclose(edges.z[pairs], reference("silggm_z")[pairs], atol=1e-4)


@pytest.mark.parametrize("method", ["pooled", "shared", "sadl"])
def test_huber_matches_skglm(reference, method):
    model = ds.DebiasedHuber(method, tau=1.0, alpha=0.1, refit=False, standardize=False)
    model.fit(reference("X"), reference("y"))
    np.testing.assert_allclose(
        np.r_[model.coef_, model.intercept_], reference("skglm_huber"), atol=1e-6, rtol=0
    )


def fit_printed_formulas(X, Y, alpha):
    """One site's debiased matrices and variances, by the paper's steps and scikit-learn's solvers."""
    row_count, column_count = X.shape
    lasso = Lasso(alpha, fit_intercept=False, tol=1e-12)
    coef, gram = lasso.fit(X, Y).coef_, X.T @ X / row_count
    inverse = np.array(
        [np.insert(-lasso.fit(np.delete(X, j, axis=1), X[:, j]).coef_, j, 1) for j in range(column_count)]
    )
    inverse /= np.diag(inverse @ gram)[:, None]
    R = Y - X @ coef.T
    S = R.T @ R / row_count
    T = graphical_lasso(S, alpha, tol=1e-10, enet_tol=1e-12)[1]
    return (
        (
            coef + R.T @ X @ inverse.T / row_count,
            np.outer(np.diag(S), np.diag(inverse @ gram @ inverse.T)) / row_count,
        ),
        (2 * T - T @ S @ T, (np.outer(np.diag(T), np.diag(T)) + T**2) / row_count),
    )


@pytest.mark.parametrize("variance", ["model", "printed"])
@pytest.mark.parametrize("method", ["owavg", "wavg", "savg", "top1"])
def test_printed_averaging(method, variance):
    data = make_study()
    penalties = dict.fromkeys(["alpha", "nodewise_alpha", "graph_alpha"], 0.15)
    model = data.fit(ds.ConditionalGraph, method=method, **PRINTED | penalties | {"variance": variance})
    local = [
        fit_printed_formulas(data.X[data.sites == s].values, data.Y[data.sites == s].values, 0.15)
        for s in "abc"
    ]
    rows = np.array([200, 100, 60]).reshape(3, 1, 1)
    for inference, sites in zip([model.coef_inference_, model.precision_inference_], zip(*local)):
        estimates, variances = map(np.array, zip(*sites))
        weights = {"owavg": 1 / variances, "wavg": rows, "savg": rows**0, "top1": rows == 200}[method]
        weights = weights / weights.sum(axis=0)
        expected = (weights**2 * variances).sum(axis=0)
        if variance == "printed" and method in ("wavg", "savg"):
            common = (rows * variances).mean(axis=0)
            expected = common / 360 if method == "wavg" else common * (1 / rows).sum() / 9
        np.testing.assert_allclose(inference.estimate, (weights * estimates).sum(axis=0), atol=1e-5)
        np.testing.assert_allclose(inference.std_error, np.sqrt(expected), atol=1e-5)


def test_unpenalized_matches_ols():
    data = make_study()
    model = data.fit(ds.DebiasedLasso, alpha=0, nodewise_alpha=0, variance="model")
    ols = sm.OLS(data.Y["y1"].values, np.c_[data.X, data.sites[:, None] == list("abc")]).fit()
    np.testing.assert_allclose(model.coef_inference_.estimate[1], ols.params[:30], atol=1e-8)
    np.testing.assert_allclose(model.coef_inference_.std_error[1], ols.bse[:30], rtol=1e-6)
    assert model.intercept_[1] == pytest.approx(np.average(ols.params[30:], weights=[200, 100, 60]))


def test_one_cluster_per_site():
    Y, sites = np.random.default_rng(0).normal(size=(400, 3)), np.arange(400) // 10
    clustered, unclustered = (
        ds.ConditionalGraph(graph_alpha=0).fit(None, Y, sites, clusters) for clusters in (sites, None)
    )
    np.testing.assert_allclose(clustered.precision_, unclustered.precision_)


def test_leverage_cap():
    x, y = np.random.default_rng(0).normal(size=(2, 5000))
    x[0], y = 1000, y * np.abs(x)
    model = ds.DebiasedLasso(alpha=0, refit=False).fit(x[:, None], y)
    z = (x - x.mean()) / np.sum((x - x.mean()) ** 2)
    leverage, residuals = z**2 / (z @ z), sm.OLS(y, sm.add_constant(x)).fit().resid
    assert leverage[0] > 0.99
    sandwich = np.sum((z * residuals) ** 2 / (1 - np.minimum(leverage, 0.99)))
    assert model.coef_inference_.std_error**2 == pytest.approx(max(sandwich, np.mean(residuals**2) * z @ z))


def fit_m_estimator(X, y, tau):
    """Huber's estimate with an intercept first, by SciPy, and its plain sandwich standard errors."""
    design = sm.add_constant(X)
    options = {"loss": "huber", "f_scale": tau, "xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
    solution = optimize.least_squares(lambda b: design @ b - y, np.zeros(4), lambda b: design, **options)
    inliers, psi = design[np.abs(solution.fun) <= tau], np.clip(solution.fun, -tau, tau)
    influence = design * psi[:, None] @ np.linalg.inv(inliers.T @ inliers)
    return solution.x, np.linalg.norm(influence, axis=0)


@pytest.mark.parametrize("method", ["pooled", "shared", "scdl", "scdl_all", "sadl"])
def test_unpenalized_huber(method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 3)) @ [[1, 0.5, 0], [0, 1, 0.5], [0, 0, 1]]
    y = 2 + X @ [1, -1, 0] + rng.standard_t(3, len(X))
    model = ds.DebiasedHuber(method, tau=1.2, alpha=0, nodewise_alpha=0, fit_intercept="common")
    model.fit(X, y, sites=None if method == "sadl" else np.arange(len(X)) % 3)
    coef, errors = fit_m_estimator(X, y, 1.2)
    np.testing.assert_allclose(np.r_[model.intercept_, model.coef_], coef, atol=1e-6)
    np.testing.assert_allclose(model.coef_inference_.estimate, coef[1:], atol=5e-4)
    np.testing.assert_allclose(model.coef_inference_.std_error, errors[1:], rtol=0.02)


@pytest.mark.parametrize("refit", [False, True])
def test_sadl_site_weights(refit):
    data = make_study(sizes=(900, 600, 400), responses=1)
    data.X[data.sites == "c"] *= 3
    params = {"tau": np.inf, "alpha": 0, "nodewise_alpha": 0, "variance": "model", "refit": refit}
    inference = data.fit(ds.DebiasedHuber, method="sadl", **params).coef_inference_
    fits = [sm.OLS(data.Y[data.sites == s], sm.add_constant(data.X[data.sites == s])).fit() for s in "abc"]
    weights = np.array([fit.scale / fit.bse[1:] ** 2 for fit in fits])
    weights = weights / weights.sum(axis=0) if refit else np.full((3, 1), 1 / 3)
    inflation = [[1 if refit else fit.df_resid / fit.nobs] for fit in fits]
    variance = (weights**2 * inflation * [fit.bse[1:] ** 2 for fit in fits]).sum(axis=0)
    expected = (weights * [fit.params[1:] for fit in fits]).sum(axis=0)
    np.testing.assert_allclose(inference.estimate[0], expected, atol=1e-5)
    np.testing.assert_allclose(inference.std_error[0], np.sqrt(variance), rtol=1e-4)
