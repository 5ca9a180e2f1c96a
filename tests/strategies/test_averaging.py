"""Averages of local fits: their sandwiches, the check for residual bias, and the minimum site sizes."""

from dataclasses import replace

import numpy as np
import pytest
from cases import assert_same_z, make_study

import desparse as ds
from desparse.simulate import graph_design, make_chain_precision

UNPENALIZED = {"alpha": 0, "nodewise_alpha": 0, "graph_alpha": 0}


class LocalFit:
    """Unpenalised least squares on a site with `fraction` of the rows."""

    def __init__(self, X, Y, fraction, fitted_count):
        X, Y, self.rows = X - X.mean(axis=0), Y - Y.mean(axis=0), len(X)
        residual_df, inverse = self.rows - fitted_count, np.linalg.inv(X.T @ X)
        self.coef, self.Z = Y.T @ X @ inverse, X @ inverse / np.diag(inverse)
        R = (Y - X @ self.coef.T) * np.sqrt(self.rows / residual_df)
        self.noise, squares = np.mean(R**2, axis=0), (self.Z**2).sum(axis=0)
        self.scores = (
            R[:, :, None] * (self.Z / np.sqrt(1 - fraction * self.Z**2 / squares) / squares)[:, None]
        )
        self.model, self.sandwich = np.outer(self.noise, 1 / squares), (self.scores**2).sum(axis=0)

        self.T = T = np.linalg.inv(R.T @ R / self.rows)
        U = R @ T
        self.edge_model = (np.outer(np.diag(T), np.diag(T)) + T**2) / residual_df
        self.edge_sandwich = np.var(U[:, :, None] * U[:, None], axis=0) / residual_df


def draw_heavy_tailed(sizes=(90, 60, 40)):
    coef = np.ones((4, 3))
    sample = graph_design(sizes, 4, 3, seed=0, precision=make_chain_precision(4), coef=coef, noise_df=3)
    return replace(sample, X=sample.X * [1, 2, 3])


def fit_sites_locally(sample, fitted_count):
    masks = [sample.sites == site for site in np.unique(sample.sites)]
    return [LocalFit(sample.X[mask], sample.Y[mask], mask.mean(), fitted_count) for mask in masks]


def stack_attributes(fits, *names):
    return [np.array([getattr(fit, name) for fit in fits]) for name in names]


@pytest.mark.parametrize("method", ["owavg", "wavg", "savg"])
def test_averaged_variances(method):
    sample = draw_heavy_tailed()
    model = ds.ConditionalGraph(method, refit=False, tests={"sum": {0: 1, 1: 1}}, **UNPENALIZED)
    model.fit(sample.X, sample.Y, sites=sample.sites)
    fits = fit_sites_locally(sample, fitted_count=0)

    def compute_weights(variance):
        rows = np.array([90, 60, 40]).reshape(3, 1, 1) * np.ones_like(variance)
        chosen = {"owavg": 1 / variance, "wavg": rows, "savg": rows**0}[method]
        return chosen / chosen.sum(axis=0)

    for actual, names in [
        (model.coef_inference_, ("coef", "model", "sandwich")),
        (model.precision_inference_, ("T", "edge_model", "edge_sandwich")),
    ]:
        estimate, model_variance, sandwich = stack_attributes(fits, *names)
        fraction = compute_weights(model_variance)
        kinds = (fraction**2 * model_variance).sum(axis=0), (fraction**2 * sandwich).sum(axis=0)
        assert (kinds[1] > kinds[0]).any()
        np.testing.assert_allclose(actual.estimate, (fraction * estimate).sum(axis=0), rtol=1e-4)
        np.testing.assert_allclose(actual.std_error**2, np.maximum(*kinds), rtol=1e-4)

    for actual, sparse in zip([model.coef_, model.precision_], stack_attributes(fits, "coef", "T")):
        expected = np.average(sparse, axis=0, weights=None if method == "savg" else [90, 60, 40])
        np.testing.assert_allclose(actual, expected, rtol=1e-4)

    sandwich, model_variance = 0, 0
    for fit, fraction in zip(fits, compute_weights(*stack_attributes(fits, "model")) * [1, 1, 0]):
        sandwich += ((fit.scores * fraction).sum(axis=2) ** 2).sum(axis=0)
        model_variance += fit.noise * ((fit.Z / (fit.Z**2).sum(axis=0) @ fraction.T) ** 2).sum(axis=0)
    np.testing.assert_allclose(
        model.tests_["std_error"] ** 2, np.maximum(model_variance, sandwich), rtol=1e-4
    )


def test_biased_average_heavy_tails():
    sample = draw_heavy_tailed()
    # The quiet site dominates an average by inverse variances, and has slopes of its own.
    sample.Y[-40:] = sample.Y[-40:] / 10 + sample.X[-40:, :1]
    model, pooled = (
        ds.ConditionalGraph(method).fit(sample.X, sample.Y, sample.sites) for method in ("owavg", "pooled")
    )
    assert all(actual["removed"] for actual in model.diagnostics_["fit"]["leftover_bias"].values())
    assert model.diagnostics_["note_codes"] == ["biased_coefficients", "biased_edges"]
    assert model.diagnostics_["rounds"] == 2
    np.testing.assert_allclose(model.intercept_, pooled.intercept_)
    assert_same_z(model, pooled)


@pytest.mark.parametrize("method", ["owavg", "wavg"])
def test_small_sites_hide_heavy_tails(method):
    """Covariates and noise share a random scale, of which the sites' sandwiches show only a part."""
    rng, sites = np.random.default_rng(0), np.arange(3200) // 80
    scale = np.sqrt(5 / rng.chisquare(5, (3200, 1)))
    X = rng.normal(size=(3200, 100)) * scale
    y = X[:, :5].sum(axis=1) + rng.normal(size=3200) * scale[:, 0]
    assert_same_z(*(ds.DebiasedLasso(each).fit(X, y, sites) for each in ("pooled", method)))


@pytest.mark.parametrize("seed", range(5))
def test_inverse_variance_weights_unequal_noise(seed):
    """Skewed noise that scales with x0 correlates each site's slope with its weight."""
    rng, sites = np.random.default_rng(seed), np.arange(2000) // 100
    X = rng.normal(size=(2000, 20))
    y = (rng.exponential(size=2000) - 1) * np.exp(X[:, 0] / 2)
    assert_same_z(*(ds.DebiasedLasso(each).fit(X, y, sites) for each in ("pooled", "owavg")))


@pytest.mark.parametrize("method", ["pooled", "owavg"])
def test_common_intercept_note(method):
    model = make_study().fit(ds.DebiasedLasso, method=method, fit_intercept="common")
    assert ("within_site_slopes" in model.diagnostics_["note_codes"]) == (method == "owavg")


def test_biased_average_light_tails():
    X, Y = np.random.default_rng(0).normal(size=(2, 6000, 3))
    X[:3000, 0] *= 1.3
    Y = Y * np.abs(X[:, 1:2]) + X[:, :1] * (np.arange(6000) < 3000)[:, None]
    model, pooled = (
        ds.DebiasedLasso(method, tests={"x1": {1: 1}}).fit(X, Y, np.arange(6000) // 3000)
        for method in ("wavg", "pooled")
    )
    assert model.diagnostics_["rounds"] == 1
    np.testing.assert_allclose(model.coef_inference_.estimate, pooled.coef_inference_.estimate)
    errors = model.coef_inference_.std_error
    assert (errors[:, 1] > 1.5 * errors[:, 2]).all()
    np.testing.assert_allclose(model.tests_["std_error"], errors[:, 1])


def test_residual_bias_formula():
    sample = draw_heavy_tailed()
    sample.Y[-40:] += sample.X[-40:, :1]
    model, pooled = (
        ds.DebiasedLasso(method, alpha=0, nodewise_alpha=0, variance="model").fit(
            sample.X, sample.Y, sample.sites
        )
        for method in ("savg", "pooled")
    )
    coef, variances = stack_attributes(fit_sites_locally(sample, fitted_count=4), "coef", "model")
    variance, actual = variances.sum(axis=0) / 9, model.diagnostics_["fit"]["leftover_bias"]["coefficients"]
    squared_difference = (coef.mean(axis=0) - pooled.coef_inference_.estimate) ** 2 / variance
    expected = np.abs(1 - pooled.coef_inference_.std_error**2 / variance)
    assert actual["standard_errors"] ** 2 == pytest.approx(
        squared_difference.mean() - expected.mean(), rel=1e-4
    )


@pytest.mark.parametrize("shift", [0, 0.15])
def test_single_biased_entry(shift):
    X, Y = np.random.default_rng(0).normal(size=(2, 4000, 45))
    X[:2000, 0] *= 3
    Y[2000:, 0] += shift * X[2000:, 0]
    model = ds.DebiasedLasso("wavg", alpha=0, nodewise_alpha=0).fit(X, Y, sites=np.arange(4000) // 2000)
    actual = model.diagnostics_["fit"]["leftover_bias"]["coefficients"]
    assert actual["standard_errors"] ** 2 < 0.05
    assert actual["removed"] == (shift > 0)


@pytest.mark.parametrize(("sizes", "removed"), [((40,) * 50, True), ((4000,) * 2, False)])
def test_small_site_bias(sizes, removed):
    sample = graph_design(sizes, 20, 0, seed=0, precision=make_chain_precision(20))
    model, pooled = (
        ds.ConditionalGraph(method).fit(None, sample.Y, sites=sample.sites) for method in ("owavg", "pooled")
    )
    assert model.diagnostics_["fit"]["leftover_bias"]["edges"]["removed"] is removed
    assert np.allclose(*(fit.precision_inference_.partial_correlation for fit in (model, pooled))) is removed


@pytest.mark.parametrize(("make", "method"), [(ds.DebiasedLasso, "top1"), (ds.DebiasedHuber, "sadl")])
def test_min_site_rows(make, method):
    """30 covariates need 10 log 30 rows, which is 35 once rounded up."""
    with pytest.raises(ds.InputError, match=f"'{method}'.*35 rows.*'pooled'"):
        make_study(sizes=(34, 34)).fit(make, method=method)
    for sizes, settings in [((35, 35), {}), ((68, 34, 34), {}), ((34,), {}), ((34, 34), {"refit": False})]:
        assert np.isfinite(
            make_study(sizes=sizes).fit(make, method=method, **settings).coef_inference_.z
        ).any()


@pytest.mark.parametrize("method", ["owavg", "wavg", "savg"])
def test_min_site_rows_wide(method):
    X = np.random.default_rng(0).normal(size=(118, 1001))
    with pytest.raises(ds.InputError, match="60 rows"):
        ds.DebiasedLasso(method, targets=[0]).fit(X[:, 1:], X[:, 0], sites=np.arange(118) % 2)


@pytest.mark.parametrize(
    "model", [ds.DebiasedLasso("owavg"), *map(ds.DebiasedHuber, ["shared", "sadl", "scdl"])], ids=repr
)
def test_min_local_rows(model):
    data = make_study(sizes=(9,) * 6)
    with pytest.raises(ds.InputError, match="10 rows.*'pooled'"):
        model.fit(data.X, data.Y, sites=data.sites)


@pytest.mark.parametrize("model", [ds.DebiasedLasso("owavg"), ds.DebiasedHuber("sadl")], ids=repr)
def test_min_site_clusters(model):
    data = make_study(sizes=(116, 116))
    with pytest.raises(ds.InputError, match="30 clusters.*'pooled'"):
        model.fit(data.X, data.Y, sites=data.sites, clusters=np.arange(232) // 4)
