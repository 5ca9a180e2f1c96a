"""Exact projections, against statsmodels, SciPy and dense matrices."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.api as sm
from cases import assert_same_z, build_pattern, make_study
from closed_forms import build_cluster_power, compute_hat_matrix, count_effective_rows, sum_by_cluster
from scipy import optimize, stats

import desparse as ds


@pytest.fixture(params=["rows", "nested", "spanning"])
def panel(request):
    """120 heteroskedastic rows at three sites. The reference formulas require sorted clusters."""
    data = make_study(sizes=(120,), covariates=21)
    X, Y = (
        data.X.values,
        data.Y.values + data.X.values[:, :1] ** 2 * np.random.default_rng(1).standard_t(5, (120, 3)),
    )
    sites = np.arange(120) % 3 if request.param == "spanning" else np.arange(120) // 40
    clusters = np.arange(120) // (1 if request.param == "rows" else 4)
    intercepts = 1.0 * (sites[:, None] == np.arange(3))
    design = np.c_[X, intercepts]
    jackknife = build_cluster_power(compute_hat_matrix(intercepts), clusters, 0.5)
    jackknife = jackknife @ build_cluster_power(compute_hat_matrix(design), clusters, -1)
    labels = {"sites": sites, "clusters": None if request.param == "rows" else clusters}
    return SimpleNamespace(
        X=X, Y=Y, design=design, clusters=clusters, jackknife=jackknife, labels=labels, kind=request.param
    )


@pytest.mark.parametrize("model", [ds.DebiasedLasso(), ds.DebiasedHuber(tau=np.inf)], ids=repr)
def test_variance_and_df(panel, model):
    inference = model.fit(panel.X, panel.Y, **panel.labels).coef_inference_
    Z, hat = np.linalg.pinv(panel.design)[:21].T, compute_hat_matrix(panel.design)
    R = panel.Y - hat @ panel.Y
    scores = sum_by_cluster((panel.jackknife @ R)[:, :, None] * Z[:, None], panel.clusters)
    sandwich, model_based = (
        (scores**2).sum(axis=0) * 96 / 117,
        np.outer((R**2).sum(axis=0) / 96, (Z**2).sum(axis=0)),
    )
    assert 0 < (sandwich > model_based).mean() < 1
    variance = np.maximum(model_based, sandwich)
    np.testing.assert_allclose(inference.estimate, panel.Y.T @ Z, atol=1e-9)
    np.testing.assert_allclose(inference.std_error**2, variance, rtol=1e-6)

    leverage = np.vecdot(Z.T, Z.T @ (hat * (panel.clusters[:, None] == panel.clusters))) / (Z**2).sum(axis=0)
    effective = count_effective_rows(
        sum_by_cluster(Z**2, panel.clusters) + sum_by_cluster(Z, panel.clusters) ** 2
    )
    df = np.minimum(
        effective * (1 - leverage) * (variance / sandwich) ** 2, 96 * (variance / model_based) ** 2
    )
    np.testing.assert_allclose(
        inference.df, np.minimum(df, {"rows": np.inf, "nested": 27, "spanning": 29}[panel.kind]), rtol=1e-6
    )


def test_heteroskedastic_indicator_df():
    x, rng = np.arange(20_000) < 6, np.random.default_rng(0)
    inference = (
        ds.DebiasedLasso().fit(x[:, None], rng.normal(size=len(x)) * np.where(x, 50, 1)).coef_inference_
    )
    assert inference.df.item() == pytest.approx(5, rel=0.01)


def test_model_variance_t_tests():
    X, y = np.split(np.random.default_rng(0).normal(size=(15, 6)), [5], axis=1)
    inference, expected = (
        ds.DebiasedLasso(variance="model").fit(X, y[:, 0]).coef_inference_,
        sm.OLS(y, sm.add_constant(X)).fit(),
    )
    np.testing.assert_allclose(inference.p_value, expected.pvalues[1:])
    np.testing.assert_allclose(np.transpose(inference.conf_int()), expected.conf_int()[1:])


def test_partial_correlation_t_tests():
    X, Y = np.split(np.random.default_rng(0).normal(size=(20, 7)).cumsum(axis=1), [2], axis=1)
    model = ds.ConditionalGraph(variance="model").fit(X, Y)
    expected = sm.OLS(Y[:, 0], sm.add_constant(np.c_[Y[:, 1:], X])).fit()
    for inference in (model.precision_inference_, model.partial_correlation_inference_):
        np.testing.assert_allclose(inference.p_value[0, 1:], expected.pvalues[1:5])


@pytest.mark.parametrize("row_count", [25, 200])
def test_edge_interval_test_duality(row_count):
    model = ds.ConditionalGraph().fit(
        None, np.random.default_rng(0).standard_t(5, (row_count, 40)).cumsum(axis=1)
    )
    for inference in (model.precision_inference_, model.partial_correlation_inference_):
        table = inference.table()
        assert (table["p_value"] < 0.05).sum() > 5
        np.testing.assert_array_equal(table["ci_low"] * table["ci_high"] > 0, table["p_value"] < 0.05)


def test_singleton_clusters():
    data = make_study()
    assert_same_z(
        data.fit(ds.ConditionalGraph), ds.ConditionalGraph().fit(data.X, data.Y, data.sites, np.arange(360))
    )


@pytest.mark.parametrize("condition", [1e4, 1e8])
@pytest.mark.parametrize("model", [ds.DebiasedLasso(), ds.DebiasedHuber(tau=1.0, tol=1e-9)], ids=repr)
def test_ill_conditioned_design(model, condition):
    rng = np.random.default_rng(0)
    well_conditioned, rotation = rng.normal(size=(500, 12)), stats.ortho_group.rvs(12, random_state=rng)
    mapping = np.geomspace(1, 1 / condition, 12)[:, None] * rotation
    y = well_conditioned.sum(axis=1) + rng.standard_t(4, 500)
    weights = np.linalg.inv(mapping)[0]
    contrast = {"first": dict(enumerate(weights.tolist()))}
    expected = model.set_params(tests=contrast).fit(well_conditioned, y).tests_.iloc[0]
    estimate = np.linalg.solve(mapping, model.coef_inference_.estimate)
    inference = model.set_params(tests=None).fit(well_conditioned @ mapping, y).coef_inference_
    np.testing.assert_allclose(inference.estimate, estimate, rtol=1e-6)
    assert inference.std_error[0] == pytest.approx(expected["std_error"], rel=1e-6)


def test_ill_conditioned_collinearity():
    rng = np.random.default_rng(0)
    X = np.c_[rng.uniform(1, 2, (400, 1)) ** np.arange(1, 8), rng.normal(size=(400, 2))]
    inference = ds.DebiasedLasso().fit(np.c_[X, X[:, -1] + X[:, -2]], rng.normal(size=400)).coef_inference_
    assert np.isfinite(inference.z[:7]).all()
    assert inference.note[9].startswith("not estimable")
    assert re.findall(r"x\d+", inference.note[9]) == ["x7", "x8"]


@pytest.mark.parametrize("model", [ds.DebiasedLasso(), ds.DebiasedHuber(tau=np.inf)], ids=repr)
def test_exact_projection_few_targets(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 1000)) + rng.normal(size=(1500, 1))
    y = X @ rng.normal(size=1000) / 30 + rng.normal(size=1500)
    inference = model.set_params(targets=[3, 7]).fit(X, y).coef_inference_
    np.testing.assert_allclose(
        inference.estimate[[3, 7]], np.linalg.lstsq(np.c_[X, np.ones(1500)], y)[0][[3, 7]]
    )


@pytest.mark.parametrize("fit_intercept", [True, "common", False])
def test_huber_closed_form(fit_intercept):
    data, sites = make_study(sizes=(300,), covariates=21, responses=1), np.arange(300) % 2
    X, y = data.X.values, data.Y["y0"].values * (1 + np.abs(data.X["x1"].values))
    intercepts = {True: np.eye(2)[sites], "common": np.ones((300, 1)), False: np.empty((300, 0))}[
        fit_intercept
    ]
    design, options = np.c_[X, intercepts], {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
    solution = optimize.least_squares(
        lambda b: y - design @ b,
        np.zeros(design.shape[1]),
        lambda b: -design,
        loss="huber",
        f_scale=2,
        **options,
    )
    psi, inliers = np.clip(solution.fun, -2, 2), np.abs(solution.fun) <= 2
    inverse = np.linalg.inv(design.T * np.where(inliers, 1, 0.02 / np.abs(solution.fun)) @ design)
    inlier_df, leverage = inliers.sum() - design.shape[1], np.vecdot(design @ inverse, design)
    factors = np.where(inliers, 1 / (1 - leverage), 1 + leverage)
    expected = {
        "model": psi
        @ psi
        * (300 - design.shape[1])
        / inlier_df**2
        * np.diag(np.linalg.inv(design.T @ design)),
        "printed": (psi * factors) ** 2 @ (design @ inverse) ** 2 * inlier_df / (inlier_df + 21),
    }
    expected["robust"] = np.maximum(*expected.values())
    for variance, variances in expected.items():
        inference = (
            ds.DebiasedHuber(tau=2.0, tol=1e-9, variance=variance, fit_intercept=fit_intercept)
            .fit(X, y, sites)
            .coef_inference_
        )
        np.testing.assert_allclose(inference.estimate, solution.x[:21], atol=1e-6)
        # The reference omits the contribution of the intercepts to the jackknife, about 2%.
        np.testing.assert_allclose(inference.std_error**2, variances[:21], rtol=0.025)


def test_huber_heteroskedastic_indicator():
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(300) < 20, rng.normal(size=(300, 59))]
    Y = rng.normal(size=(300, 200)) * (1 + 4 * X[:, :1])
    assert np.mean(ds.DebiasedHuber(targets=[0]).fit(X, Y).coef_inference_.p_value[:, 0] < 0.05) < 0.1


def test_huber_two_clusters_per_site():
    rng, clusters = np.random.default_rng(0), np.arange(1000) // 10
    X, Y = (
        rng.normal(size=(1000, count)) + 2 * rng.normal(size=(100, count))[clusters] for count in (20, 100)
    )
    inference = ds.DebiasedHuber().fit(X, Y, sites=clusters // 2, clusters=clusters).coef_inference_
    assert np.mean(inference.p_value < 0.05) < 0.065


def test_huber_small_noisy_group():
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(100) < 10, rng.normal(size=(100, 9))]
    p_values = (
        ds.DebiasedHuber().fit(X, rng.normal(size=(100, 400)) * (1 + 19 * X[:, :1])).coef_inference_.p_value
    )
    assert np.mean(p_values[:, 0] < 0.05) < 0.1
    assert np.mean(p_values[:, 0] < 0.001) < 0.01


@pytest.mark.parametrize("method", ["shared", "sadl", "scdl", "scdl_all"])
def test_huber_min_site_rows(method):
    data = make_study(sizes=(25,) * 4, covariates=100, responses=1)
    with pytest.raises(ds.InputError, match=build_pattern(method, r"\b47\b", "pooled")):
        ds.DebiasedHuber(method).fit(data.X, data.Y, sites=data.sites)


def test_numerically_singular_polynomial():
    rng = np.random.default_rng(0)
    years = rng.uniform(1990, 2020, (500, 1))
    inference = (
        ds.DebiasedLasso()
        .fit(np.c_[years ** np.arange(1, 6), rng.normal(size=500)], rng.normal(size=500))
        .coef_inference_
    )
    np.testing.assert_array_equal(np.isnan(inference.z), np.arange(6) < 5)


def test_coef_sparsity():
    model = make_study().fit(ds.DebiasedLasso)
    assert model.coef_inference_.projection == "exact"
    assert np.count_nonzero(model.coef_, axis=1).max() < 8
