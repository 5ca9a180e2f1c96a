"""Huber's methods, their tuning and their thresholds, against plain NumPy and scikit-learn."""

import numpy as np
import pytest
from cases import build_pattern, make_study, parametrize_methods
from closed_forms import count_effective_rows
from scipy import optimize, stats
from sklearn.linear_model import Lasso

import desparse as ds
from desparse.simulate import huber_design, make_toeplitz


def fit_sample(make, sample, **params):
    return make(**params).fit(sample.X, sample.Y, sites=sample.sites)


def get_response_diagnostics(model):
    return model.diagnostics_["responses"]["y0"]


def center_within_sites(values, sites):
    return values - np.array([values[sites == site].mean(axis=0) for site in sites])


def compute_residuals(X, y, sites, coef, tau):
    """Residuals from each site's Huber intercept."""
    r = y - X @ coef
    for site in np.unique(sites):
        local = r[sites == site]
        r[sites == site] -= optimize.brentq(
            lambda a, local=local: np.clip(local - a, -tau, tau).sum(), -99, 99
        )
    return r


def fit_lasso(X, y, alpha):
    return Lasso(alpha, fit_intercept=False, tol=1e-12, max_iter=100_000).fit(X, y).coef_


def compute_projections(X, constant, refit):
    """Row j turns centred covariates into z_j."""
    row_count, column_count = X.shape
    scale, matrix = X.std(axis=0), np.eye(column_count)
    for j in range(column_count):
        others, unit = np.delete(np.arange(column_count), j), X / scale
        coef = fit_lasso(unit[:, others], unit[:, j], constant * np.sqrt(np.log(column_count) / row_count))
        if refit:
            coef[coef != 0] = np.linalg.lstsq(unit[:, others[coef != 0]], unit[:, j])[0]
        matrix[j, others] = -coef * scale[j] / scale[others]
    return matrix


@pytest.fixture(scope="module")
def heterogeneous_sites():
    """Sites of different sizes and scales: X centred within them, y, their labels and their masks."""
    data = make_study(covariates=21, responses=1)
    data.X[data.sites == "c"] *= 2
    masks = [data.sites == site for site in "abc"]
    return center_within_sites(data.X.values, data.sites), data.Y["y0"].values, data.sites, masks


@pytest.mark.parametrize("method", ["pooled", "shared", "scdl", "scdl_all"])
def test_debiasing_projections(heterogeneous_sites, method):
    X, y, sites, masks = heterogeneous_sites
    model = ds.DebiasedHuber(method, tau=1.0, tol=1e-9, nodewise_alpha="paper-local").fit(X, y, sites=sites)
    sources = [np.ones(360, bool)] * 3 if method == "pooled" else masks
    projections = np.array([compute_projections(X[mask], 1, True) for mask in sources])
    unexplained_fractions = [
        np.var(X[mask] @ matrix.T, axis=0) / np.var(X[mask], axis=0)
        for mask, matrix in zip(sources, projections)
    ]
    # For each row, the weight of each site's projections.
    rules = {"scdl": [[1, 0, 0]] * 360, "scdl_all": [np.divide([200, 100, 60], 360)] * 360}
    weights = np.array(rules.get(method, np.transpose(masks)), float)
    Z = np.einsum("ik,kjl,il->ij", weights, projections, X)
    leverage = Z**2 / (weights @ unexplained_fractions * (X**2).sum(axis=0))
    r = compute_residuals(X, y, sites, model.coef_, 1.0)
    psi, inlier = np.clip(r, -1, 1), np.abs(r) <= 1
    np.testing.assert_allclose(psi @ X[:, model.coef_ != 0], 0, atol=1e-5)
    slope = inlier @ Z**2 * (Z * X).sum(axis=0) / (Z**2).sum(axis=0)
    slope *= 1 - np.count_nonzero(model.coef_) / (inlier.sum() - 3)
    site_rows = np.array([200, 100, 60]) @ masks
    variances = psi @ psi / 357 * (Z**2).sum(axis=0), psi**2 / (1 - 1 / site_rows) @ (Z**2 / (1 - leverage))
    assert 0 < (variances[0] > variances[1]).mean() < 1
    variance = np.maximum(*variances) / slope**2
    larger = variances[1] > variances[0]
    inlier_deficit = np.maximum(inlier.mean() * (Z**2).sum(axis=0) / (inlier @ Z**2) - 1, 0)
    df = (count_effective_rows(Z**2) - 1) / (1 + 2 * inlier_deficit)
    np.testing.assert_allclose(model.coef_inference_.df[larger], df[larger], rtol=1e-4)
    np.testing.assert_allclose(model.coef_inference_.estimate, model.coef_ + psi @ Z / slope, atol=1e-5)
    np.testing.assert_allclose(model.coef_inference_.std_error**2, variance, rtol=1e-4)


def test_sadl_scores(heterogeneous_sites):
    X, y, sites, masks = heterogeneous_sites
    parts = []
    for mask in masks:
        x, row_count = X[mask], mask.sum()
        coef = ds.DebiasedHuber(tau=1.0, alpha=0.1, refit=False).fit(x, y[mask]).coef_
        r = compute_residuals(x, y[mask], sites[mask], coef, 1.0)
        weight = np.clip(r, -1, 1) / r
        signal = x @ coef - np.average(x @ coef, weights=weight)
        coef = coef * (1 + min(signal @ (weight * r) / (weight @ signal**2) / 2, 0.1))

        r, Z = compute_residuals(x, y[mask], sites[mask], coef, 1.0), x @ compute_projections(x, 1, True).T
        psi, inlier = np.clip(r, -1, 1), np.abs(r) <= 1
        slope = inlier @ Z**2 * (1 - np.count_nonzero(coef) / (inlier.sum() - 1))
        leverage = Z**2 / (Z**2).sum(axis=0) * row_count / 360
        variances = np.array([np.mean(psi**2) * (Z**2).sum(axis=0), psi**2 @ (Z**2 / (1 - leverage))])
        parts.append(
            [coef * row_count / 360, slope * coef + psi @ Z, slope, *variances * row_count / (row_count - 1)]
        )
    sparse, score, slope, model_based, sandwich = np.sum(parts, axis=0)
    variance = np.maximum(model_based, sandwich) / slope**2
    model = ds.DebiasedHuber("sadl", tau=1.0, alpha=0.1, nodewise_alpha="paper-local").fit(X, y, sites=sites)
    np.testing.assert_allclose(model.coef_, sparse, atol=1e-5)
    np.testing.assert_allclose(model.coef_inference_.estimate, score / slope, atol=1e-5)
    np.testing.assert_allclose(model.coef_inference_.std_error**2, variance, rtol=1e-4)


@pytest.mark.parametrize("method", ["pooled", "sadl"])
def test_pooled_and_sadl_printed(heterogeneous_sites, method):
    X, y, sites, masks = heterogeneous_sites
    params = {"tau": 1.0, "alpha": 0.1, "refit": False, "variance": "printed"}
    parts = []
    for mask in masks if method == "sadl" else masks[:1]:
        coef = ds.DebiasedHuber(**params).fit(X[mask], y[mask]).coef_
        r, Z = (
            compute_residuals(X[mask], y[mask], sites[mask], coef, 1.0),
            X[mask] @ compute_projections(X[mask], 0.5, False).T,
        )
        scores = Z * np.clip(r, -1, 1)[:, None] / ((Z * X[mask]).sum(axis=0) * np.mean(np.abs(r) <= 1))
        parts.append([coef, coef + scores.sum(axis=0), (scores**2).sum(axis=0)])
    rows = slice(None) if method == "sadl" else masks[0]
    model = ds.DebiasedHuber(method, **params).fit(X[rows], y[rows], sites=sites[rows])
    sparse, estimate, variance = np.mean(parts, axis=0)
    np.testing.assert_allclose(model.coef_, sparse, atol=1e-5)
    np.testing.assert_allclose(model.coef_inference_.estimate, estimate, atol=1e-5)
    np.testing.assert_allclose(model.coef_inference_.std_error**2, variance / len(parts), rtol=1e-4)


@pytest.mark.parametrize("method", ["scdl", "scdl_all"])
def test_scdl_printed_squared_loss(method):
    """Two sites take one step, and the squared loss makes the surrogate a lasso with a shifted response."""
    data = make_study(sizes=(300, 250), covariates=21, responses=1)
    X, y = (
        center_within_sites(data.X.values, data.sites),
        center_within_sites(data.Y["y0"].values, data.sites),
    )
    params = {"tau": np.inf, "alpha": 0.1, "refit": False, "standardize": False, "variance": "printed"}
    model = data.fit(ds.DebiasedHuber, method=method, nodewise_alpha=0, **params)
    chains, inverses = [], []
    for site in "ab" if method == "scdl_all" else "a":
        local_X, response = X[data.sites == site], y[data.sites == site]
        start, inverse = fit_lasso(local_X, response, 0.1), np.linalg.inv(local_X.T @ local_X / len(local_X))
        chains.append(fit_lasso(local_X, local_X @ (start + inverse @ X.T @ (y - X @ start) / 550), 0.1))
        inverses.append(inverse)
    debiased = [coef + inverse @ X.T @ (y - X @ coef) / 550 for coef, inverse in zip(chains, inverses)]
    coef, inverse = np.mean(chains, axis=0), np.mean(inverses, axis=0)
    variance = (y - X @ coef) ** 2 @ (X @ inverse) ** 2 / (550 * 548)
    np.testing.assert_allclose(model.coef_[0], coef, atol=1e-5)
    np.testing.assert_allclose(model.coef_inference_.estimate[0], np.mean(debiased, axis=0), atol=1e-5)
    np.testing.assert_allclose(model.coef_inference_.std_error[0] ** 2, variance, rtol=1e-4)


@parametrize_methods("huber")
@pytest.mark.parametrize("refit", [True, False])
def test_responses_are_fitted_separately(make, refit):
    data = make_study(responses=2)
    data.Y["y1"] *= -2
    joint = data.fit(make, refit=refit).coef_inference_.estimate
    for estimate, name in zip(joint, data.Y):
        alone = make(refit=refit).fit(data.X, data.Y[name], sites=data.sites)
        np.testing.assert_allclose(estimate, alone.coef_inference_.estimate, atol=1e-6)


def test_scdl_printed_inlier_fraction(heterogeneous_sites):
    X, y, sites, (lead_site, *_) = heterogeneous_sites
    params = {"tau": 1.0, "alpha": 0.1, "refit": False, "variance": "printed"}
    model = ds.DebiasedHuber("scdl", **params).fit(X, y, sites=sites)
    start = ds.DebiasedHuber(**params).fit(X[lead_site], y[lead_site])
    Z = X @ compute_projections(X[lead_site], 0.5, False).T
    slope = 360 * (Z * X)[lead_site].mean(axis=0) * np.mean(np.abs(y - start.predict(X))[lead_site] <= 1)
    psi = np.clip(compute_residuals(X, y, sites, model.coef_, 1.0), -1, 1)
    np.testing.assert_allclose(model.coef_inference_.estimate, model.coef_ + psi @ Z / slope, atol=1e-5)
    np.testing.assert_allclose(
        model.coef_inference_.std_error**2, psi**2 @ Z**2 / slope**2 * 360 / 357, rtol=1e-4
    )


def test_infinite_tau(heterogeneous_sites):
    X, y, sites, _ = heterogeneous_sites
    model = ds.DebiasedHuber(tau=np.inf, alpha=0.1, refit=False, standardize=False).fit(X, y, sites=sites)
    np.testing.assert_allclose(model.coef_, fit_lasso(X, y, 0.1), atol=1e-6)
    assert (model.tau_, get_response_diagnostics(model)["clipped_share"]) == (np.inf, 0)


@pytest.mark.parametrize("rule", ["robust", "adaptive"])
def test_tau_and_alpha_equations(rule):
    sample = huber_design([500] * 2, 20, seed=0)
    model = fit_sample(ds.DebiasedHuber, sample, tau=rule)
    tau = model.tau_
    r = compute_residuals(sample.X, sample.Y, sample.sites, model.coef_inference_.estimate, tau)
    # Proposal 2: the mean of min(r^2 / tau^2, 1) for normal errors, at tau = 1.345.
    normal = stats.norm.expect(lambda error: min(error**2 / 1.345**2, 1))
    expected = normal * (998 - 20) if rule == "robust" else np.log(1000 * 20)
    assert np.minimum(r**2 / tau**2, 1).sum() == pytest.approx(expected, rel=0.025)
    assert get_response_diagnostics(model)["clipped_share"] == pytest.approx(
        np.mean(np.abs(r) > tau), abs=0.002
    )
    noise = np.sqrt(np.mean(np.clip(r, -tau, tau) ** 2))
    assert get_response_diagnostics(model)["alpha"] == pytest.approx(
        noise * np.sqrt(2 * np.log(20) / 1000), rel=0.05
    )


@parametrize_methods("huber")
@pytest.mark.parametrize(
    ("params", "errors", "rule"),
    [
        ({}, "t3", "robust"),
        ({}, "chi2-heteroskedastic", "robust"),
        ({"refit": False}, "t3", "adaptive"),
        ({"tau": 2.0}, "t3", "given"),
        ({"tau": np.inf}, "t3", "infinite"),
    ],
)
def test_tau_diagnostics(make, params, errors, rule):
    model = fit_sample(make, huber_design([2000] * 2, 8, seed=0, errors=errors), **params)
    assert get_response_diagnostics(model)["tau_rule"] == rule
    assert get_response_diagnostics(model)["slopes"]
    assert ("Huber" in get_response_diagnostics(model)["slopes"]) == (rule != "infinite")
    assert get_response_diagnostics(model)["tau_reason"]
    assert model.tau_ == get_response_diagnostics(model)["tau"] > 0


def test_skewed_error_coverage():
    """Skewed errors whose scale follows x, so that Huber's slope is not the mean's."""

    def draw_sample(rng, row_count):
        x = rng.normal(size=row_count)
        return x[:, None], x + np.exp(x / 8) * (rng.lognormal(size=row_count) - np.exp(0.5))

    X, y = draw_sample(np.random.default_rng(0), 400_000)
    fits = [ds.DebiasedHuber().fit(*draw_sample(np.random.default_rng(seed), 2000)) for seed in range(1, 101)]
    taus = np.array([model.tau_ for model in fits])
    tau_range = taus.min(), taus.max()
    slopes = [
        optimize.least_squares(lambda b: b[0] + b[1] * X[:, 0] - y, [0, 1], loss="huber", f_scale=tau).x[1]
        for tau in tau_range
    ]
    truth = np.interp(taus, tau_range, slopes)
    low, high = np.array([model.coef_inference_.conf_int() for model in fits])[..., 0].T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.89  # .95, less three Monte Carlo errors
    assert np.mean((low <= 1) & (high >= 1)) < 0.6


@pytest.mark.parametrize("method", ["shared", "sadl", "scdl", "scdl_all"])
@pytest.mark.parametrize("targets", [None, [0]])
def test_dense_coefficients(method, targets):
    sample = huber_design([150] * 8, 100, seed=0, coef=np.resize([0.1, -0.1], 100))
    pooled = fit_sample(ds.DebiasedHuber, sample, targets=targets).coef_inference_
    if method.startswith("scdl"):
        np.testing.assert_allclose(
            fit_sample(ds.DebiasedHuber, sample, method=method, targets=targets).coef_inference_.z, pooled.z
        )
        return
    with pytest.raises(ds.InputError, match=build_pattern("y0", method, "pooled")):
        fit_sample(ds.DebiasedHuber, sample, method=method, targets=targets)


def test_scdl_printed_tau(heterogeneous_sites):
    X, y, sites, (lead_site, *_) = heterogeneous_sites
    local_tau = ds.DebiasedHuber(refit=False).fit(X[lead_site], y[lead_site]).tau_
    tau = ds.DebiasedHuber("scdl", refit=False).fit(X, y, sites=sites).tau_
    assert tau == pytest.approx(local_tau * np.sqrt(360 / 200 * np.log(200 * 21) / np.log(360 * 21)))


@parametrize_methods("huber")
def test_fixed_threshold(make):
    sample = huber_design([150, 100], 30, seed=0)
    model = fit_sample(make, sample, threshold=0.8, standardize=False, refit=False)
    estimate = model.coef_inference_.estimate
    kept = np.abs(estimate) >= 0.8 * np.sqrt(np.log(30) / 250)
    assert 5 < kept.sum() < 30
    np.testing.assert_array_equal(model.thresholded_coef_, estimate * kept)


def test_standardized_threshold():
    sample = huber_design([250], 30, seed=0)
    X, y = sample.X * np.logspace(-2, 2, 30), 50 * sample.Y
    model = ds.DebiasedHuber(threshold=0.5).fit(X, y)
    r, estimate = y - model.predict(X), model.coef_inference_.estimate
    noise = np.sqrt(np.mean(np.clip(r, -model.tau_, model.tau_) ** 2)) / np.mean(np.abs(r) <= model.tau_)
    kept = np.abs(estimate) * X.std(axis=0) / noise >= 0.5 * np.sqrt(np.log(30) / 250)
    assert 5 < kept.sum() < 30
    np.testing.assert_array_equal(model.thresholded_coef_, estimate * kept)


def test_default_threshold():
    model = fit_sample(ds.DebiasedHuber, huber_design([150, 100], 30, seed=0))
    np.testing.assert_array_equal(
        model.thresholded_coef_, model.coef_inference_.estimate * (np.arange(30) < 5)
    )


@pytest.mark.parametrize("method", ["pooled", "sadl", "scdl"])
def test_cv_threshold(method):
    sample = huber_design([150, 100], 20, seed=0, coef=0.7 ** np.arange(20))
    X, y, sites = sample.X, sample.Y, sample.sites
    params = {"tau": 1.5, "alpha": 0.1, "refit": False, "standardize": False}
    grid, losses = np.arange(1, 25) / 4, np.zeros(24)
    for held_out in np.arange(250) % 5 == np.arange(5)[:, None]:
        trained = ds.DebiasedHuber(method, **params).fit(X[~held_out], y[~held_out], sites=sites[~held_out])
        estimate = trained.coef_inference_.estimate
        for index, cutoff in enumerate(grid * np.sqrt(np.log(20) / 200)):
            size = np.abs(
                compute_residuals(
                    X[held_out], y[held_out], sites[held_out], estimate * (np.abs(estimate) >= cutoff), 1.5
                )
            )
            losses[index] += np.where(size <= 1.5, size**2 / 2, 1.5 * size - 1.5**2 / 2).sum()
    model = fit_sample(ds.DebiasedHuber, sample, method=method, threshold="cv", **params)
    best = grid[losses < losses.min() + 1e-9]
    constant = best[len(best) // 2]
    assert get_response_diagnostics(model)["threshold"] == constant
    estimate, cutoff = model.coef_inference_.estimate, constant * np.sqrt(np.log(20) / 250)
    np.testing.assert_array_equal(model.thresholded_coef_, estimate * (np.abs(estimate) >= cutoff))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("design", ["sites differ", "centre of 30 rows"])
def test_surrogate_convergence(design, seed):
    sample = huber_design([100] * 10 if design == "sites differ" else [30] * 20, 100, seed=seed)
    X = sample.X
    if design == "sites differ":
        rng = np.random.default_rng([seed, 1])
        roots = [np.linalg.cholesky(make_toeplitz(100, rng.uniform(0, 0.8))) for _ in range(10)]
        X = np.vstack([rng.normal(size=(100, 100)) @ root.T * rng.uniform(0.5, 2, 100) for root in roots])
    y = sample.Y + (X - sample.X) @ sample.coef
    chain, printed, pooled = (
        ds.DebiasedHuber(method, refit=refit, targets=[0]).fit(X, y, sites=sample.sites)
        for method, refit in [("scdl", True), ("scdl", False), ("pooled", True)]
    )
    assert chain.diagnostics_["converged"] and printed.diagnostics_["converged"]
    np.testing.assert_allclose(chain.coef_, pooled.coef_, atol=3 * pooled.coef_inference_.std_error[0])
    assert np.linalg.norm(printed.coef_ - sample.coef) < np.linalg.norm(sample.coef)


@parametrize_methods("huber")
def test_binary_response_few_rows(make):
    data = make_study(sizes=(40,), covariates=21, responses=1)
    data.Y["y0"] = 1.0 * (data.Y["y0"] > 0)
    model = data.fit(make)
    assert np.isfinite(model.predict(data.X)).all()
    assert np.isnan(model.coef_inference_.std_error).all()
    assert model.coef_inference_.table()["note"].str.startswith("not estimable").all()


def test_binary_response_infinite_tau():
    data = make_study(responses=1)
    data.Y["y0"] = 1.0 * (data.Y["y0"] > 0)
    inference = data.fit(ds.DebiasedHuber, tau=np.inf).coef_inference_
    assert inference.significant()[0, [0, 10, 20]].all()
    assert inference.note[0, 0]
