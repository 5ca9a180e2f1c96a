"""Adjustment covariates, clusters, contrasts and joint tests, against statsmodels and closed forms."""

import numpy as np
import pytest
import statsmodels.api as sm
from cases import make_study, parametrize_methods
from scipy import stats

import desparse as ds

UNPENALISED = {"alpha": 0, "nodewise_alpha": 0}
TESTS = {"joint": [1, 2, 3], "contrast": {1: 1, 2: -2}}
CONTRAST = np.array([0, 1, -2, 0])


def build_least_squares(make, **params):
    """With an infinite tau, the Huber estimator is least squares."""
    return make(**params | ({"tau": np.inf} if make.func is ds.DebiasedHuber else {}))


def fit_ols(X, y, sites, **options):
    return sm.OLS(y, np.c_[X, sites[:, None] == np.unique(sites)]).fit(**options)


def assert_tests_match(model, response, fit, tolerance):
    table = model.tests_.set_index(["response", "test"]).loc[response]
    identity = np.eye(len(fit.params))
    joint, contrast = (
        fit.wald_test(identity[1:4], use_f=False, scalar=True),
        fit.t_test(CONTRAST @ identity[:4]),
    )
    expected = [joint.statistic, contrast.effect.item(), contrast.sd.item()]
    np.testing.assert_allclose(
        [table.statistic["joint"], table.estimate["contrast"], table.std_error["contrast"]],
        expected,
        tolerance,
    )
    assert list(table.df) == [3, 1]
    return table


@parametrize_methods("lasso", "graph", skip=["owavg", "wavg", "savg", "top1"])
def test_wald_model_variance(make):
    data = make_study()
    data.X["x2"] *= 5
    model = data.fit(make, tests=TESTS, variance="model", **UNPENALISED)
    table = assert_tests_match(model, "y1", fit_ols(data.X.values, data.Y["y1"].values, data.sites), 1e-6)
    np.testing.assert_allclose(table.p_value, stats.f.sf(table.statistic / [3, 1], [3, 1], 327))
    interval = stats.t.interval(0.95, 327, table.estimate["contrast"], table.std_error["contrast"])
    np.testing.assert_allclose([table.ci_low["contrast"], table.ci_high["contrast"]], interval)


@parametrize_methods(skip=["top1"])
@pytest.mark.parametrize("cluster_size", [1, 5])
def test_sandwich_matches_statsmodels(make, cluster_size):
    """The small-sample factors differ, by terms that are under 3% with so many clusters."""
    rng, clusters = np.random.default_rng(0), np.arange(30_000) // cluster_size
    X, Y = (rng.normal(size=(30_000, k)) + rng.normal(size=(30_000, k))[clusters] for k in (4, 2))
    X[:, 2] += X[:, 1]
    Y = Y * np.linalg.norm(X, axis=1, keepdims=True) + X @ [[1], [0.3], [-0.2], [0.1]]
    sites = np.arange(30_000) // 15_000
    model = build_least_squares(make, tests=TESTS, **UNPENALISED)
    model.fit(X, Y, sites=sites, clusters=clusters if cluster_size > 1 else None)
    fit = fit_ols(X, Y[:, 1], sites, cov_type="cluster", cov_kwds={"groups": clusters})
    assert (fit.bse[:4] > 1.05 * fit_ols(X, Y[:, 1], sites).bse[:4]).all()
    np.testing.assert_allclose(model.coef_inference_.std_error[1], fit.bse[:4], rtol=0.03)
    assert_tests_match(model, "y1", fit, 0.03)


@parametrize_methods()
def test_single_coefficient_contrast(make):
    data = make_study()
    data.Y["y1"] += data.X["x1"] ** 2
    model = data.fit(make, tests={"x1": {"x1": 1}})
    np.testing.assert_allclose(model.tests_["estimate"], model.coef_inference_.estimate[:, 1])
    np.testing.assert_allclose(model.tests_["std_error"], model.coef_inference_.std_error[:, 1])
    np.testing.assert_allclose(model.tests_["p_value"], model.coef_inference_.p_value[:, 1])


@pytest.mark.parametrize("make", [ds.DebiasedLasso, ds.ConditionalGraph, ds.DebiasedHuber])
def test_across_responses_hotelling_trace(make):
    data = make_study(sizes=(2000,), covariates=21)
    data.Y["y1"] = 3 * data.Y["y1"] + data.X["x1"]
    params = UNPENALISED | ({"tau": np.inf} if make is ds.DebiasedHuber else {})
    model = data.fit(make, tests={"x1": ds.AcrossResponses("x1")}, variance="model", **params)
    fit = sm.MANOVA(data.Y.values, np.c_[data.X, np.ones(2000)]).mv_test([("x1", np.eye(22)[1:2])])
    trace = fit.results["x1"]["stat"].loc["Hotelling-Lawley trace"]
    assert model.tests_["df"].item() == 3
    assert model.tests_["statistic"].item() == pytest.approx(trace["Value"] * (2000 - 22))
    assert model.tests_["p_value"].item() == pytest.approx(trace["Pr > F"], rel=1e-4, abs=0)


@pytest.mark.parametrize("make", [ds.DebiasedLasso, ds.DebiasedHuber])
def test_joint_model_covariance(make):
    data = make_study(sizes=(200,), covariates=21)
    data.Y["y1"] = 3 * data.Y["y1"] + data.X["x1"]
    params = UNPENALISED | ({"tau": np.inf} if make is ds.DebiasedHuber else {})
    tests = {"each": [1, 2], "all": ds.AcrossResponses([1, 2])}
    model = data.fit(make, tests=tests, variance="model", **params)
    fit = fit_ols(data.X.values, data.Y.values, data.sites)
    residual_covariance = fit.resid.T @ fit.resid / 178
    coef, covariance = fit.params[1:3].T, fit.normalized_cov_params[1:3, 1:3]
    statistics = [
        row @ np.linalg.solve(covariance * variance, row)
        for row, variance in zip(coef, np.diag(residual_covariance))
    ]
    wald = np.trace(np.linalg.solve(residual_covariance, coef) @ np.linalg.solve(covariance, coef.T))
    np.testing.assert_allclose(model.tests_["statistic"], [*statistics, wald], rtol=1e-5)


@parametrize_methods()
def test_adjust_for_unpenalized(make):
    data = make_study(sizes=(200,))
    model = build_least_squares(make, alpha=1e3, nodewise_alpha=1e3, adjust_for=["x1", "x2"]).fit(
        data.X, data.Y
    )
    X, y = data.X.values, data.Y["y1"].values
    np.testing.assert_allclose(model.coef_[1, 1:3], fit_ols(X[:, 1:3], y, data.sites).params[:2], atol=1e-6)
    assert np.count_nonzero(model.coef_[1]) == 2
    # By Frisch and Waugh, every other covariate then gets its slope conditional on those two.
    partial_slopes = [fit_ols(X[:, [j, 1, 2]], y, data.sites).params[0] for j in (0, 3)]
    df_factor = 199 / 197 if make.func is ds.DebiasedHuber else 1
    np.testing.assert_allclose(
        model.coef_inference_.estimate[1, [0, 3]], np.multiply(partial_slopes, df_factor), atol=1e-6
    )
    table = model.coef_inference_.table()
    assert (table["p_adjusted"].isna() == table["covariate"].isin(["x1", "x2"])).all()


def test_clustered_penalties():
    data = make_study(sizes=(200,), responses=5)
    X, Y, clusters = data.X.values.repeat(4, axis=0), data.Y.values.repeat(4, axis=0), np.arange(800) // 4
    original, copied = (
        ds.ConditionalGraph(refit=False).fit(data.X, data.Y),
        ds.ConditionalGraph(refit=False).fit(X, Y, clusters=clusters),
    )
    for name in ("alpha", "nodewise_alpha", "graph_alpha"):
        assert copied.diagnostics_["fit"][name] == pytest.approx(original.diagnostics_["fit"][name], rel=0.04)


@parametrize_methods()
def test_clustered_wald_distribution(make):
    data = make_study(sizes=(200, 160), responses=2)
    model = make(tests=TESTS).fit(data.X, data.Y, sites=data.sites, clusters=np.arange(360) // 5)
    table = model.tests_
    df, size = table["denominator_df"], table["df"]
    assert (df <= (40 - 1 if model.method == "top1" else 72 - 2)).all()
    hotelling, f_p_values = (
        stats.f.sf(table["statistic"] * df / (size * nu), size, df) for nu in (df + size - 1, df)
    )
    assert (np.isclose(table["p_value"], hotelling) | np.isclose(table["p_value"], f_p_values)).all()
    np.testing.assert_allclose(
        table["ci_high"], table["estimate"] + stats.t.ppf(0.975, df) * table["std_error"]
    )
