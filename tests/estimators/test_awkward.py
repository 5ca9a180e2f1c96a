"""Degenerate inputs, for which other tools return NaN or invalid narrow intervals."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cases import (
    ACTIVE_SET,
    assert_finite_or_noted,
    assert_same_z,
    build_pattern,
    get_entry,
    get_z_scores,
    make_study,
    parametrize_methods,
)
from sklearn.exceptions import ConvergenceWarning

import desparse as ds
from desparse.io import limits
from desparse.simulate import graph_design, make_chain_precision


@parametrize_methods()
def test_constant_columns(make):
    data = make_study()
    X = data.X.assign(flat=0.1, by_site=pd.factorize(data.sites)[0] * 0.7)
    model = replace(data, X=X).fit(make)
    assert_same_z(data.fit(make), model)
    assert_finite_or_noted(model)
    for name in ("flat", "by_site"):
        assert np.isnan(get_entry(model, name).estimate)
        assert get_entry(model, name).note.startswith("not estimable")
        assert model.diagnostics_["set_aside"][name]


@parametrize_methods(skip=["top1"])
@pytest.mark.parametrize("site", ["a", "c"])
def test_column_constant_at_one_site(make, site):
    data = make_study()
    site_mask = data.sites == site
    data.Y[site_mask] = data.Y[site_mask].sub(data.X["x0"][site_mask], axis=0)
    data.X.loc[site_mask, "x0"] = 3.0
    entry = get_entry(data.fit(make), "x0")
    assert abs(entry.estimate - 1) < 3 * entry.std_error < 0.6


@parametrize_methods(skip=["top1"])
def test_response_constant_at_one_site(make):
    data = make_study()
    data.Y.loc[data.sites == "c", "y0"] = 0.0
    model = data.fit(make)
    Y = data.Y if make.func is ds.ConditionalGraph else data.Y[["y0"]]
    expected = make().fit(data.X[:300], Y[:300], sites=data.sites[:300])
    np.testing.assert_allclose(model.coef_inference_.z[0], expected.coef_inference_.z[0], atol=1e-6)
    assert model.diagnostics_["responses"]["y0"]["sites_without_weight"] == ["c"]


def test_responses_without_common_sites():
    data = make_study()
    data.Y.loc[data.sites == "a", "y0"] = data.Y.loc[data.sites == "b", "y1"] = 0.0
    with pytest.raises(ds.InputError, match=build_pattern("y0", "y1")):
        data.fit(ds.ConditionalGraph)


@parametrize_methods()
@pytest.mark.parametrize("kind", ["copy", "near copy", "difference"])
def test_collinear_columns(make, kind):
    data = make_study()
    noise = 1e-9 * np.random.default_rng(1).normal(size=360)
    extra = {
        "copy": data.X["x0"],
        "near copy": data.X["x0"] + noise,
        "difference": data.X["x0"] - data.X["x5"],
    }
    model = replace(data, X=data.X.assign(extra=extra[kind])).fit(make)
    assert_finite_or_noted(model)
    involved = ["x0", "x5"] if kind == "difference" else ["x0"]
    for name in involved:
        assert np.isnan(get_entry(model, name).std_error)
        assert "extra" in get_entry(model, name).note
        assert name in get_entry(model, "extra").note
    assert model.coef_inference_.table()["z"].isna().sum() == 3 * (len(involved) + 1)
    assert abs(get_entry(model, "x1").z) < 3.5


@parametrize_methods()
def test_exact_fit(make):
    data = make_study()
    model = replace(data, Y=data.Y.assign(exact=2 * data.X["x3"] - data.X["x4"])).fit(make)
    assert_finite_or_noted(model)
    assert get_z_scores(model).filter(like="exact").isna().all()
    assert "exact fit" in get_entry(model, "x3", "exact").note
    assert get_entry(model, "x0").z > 5


@parametrize_methods("graph")
def test_collinear_responses(make):
    data = make_study(responses=5)
    model = replace(data, Y=data.Y.assign(total=data.Y["y0"] + data.Y["y1"])).fit(make)
    edges = model.precision_inference_.table()
    involved = edges[["node_a", "node_b"]].isin(["total", "y0", "y1"]).any(axis=1)
    assert edges["z"][involved].isna().all()
    assert edges["note"][involved].str.startswith("exact fit").all()
    assert edges["z"][~involved].notna().all()


@parametrize_methods()
@pytest.mark.parametrize("rows", [[5], [5, 17], [5, 250]])
def test_indicator_min_support(make, rows):
    data = make_study()
    model = replace(data, X=data.X.assign(rare=np.isin(np.arange(360), rows) * 1.0)).fit(make)
    assert np.isnan(get_entry(model, "rare").z)
    assert get_entry(model, "rare").note.startswith("not estimable")


@parametrize_methods("lasso", "huber")  # a graph has the lasso's coefficients
@pytest.mark.parametrize("distribution", ["normal", "exponential"])
def test_rare_indicator_coverage(make, distribution):
    """Each response is one replication. Both bounds are three Monte Carlo errors from the nominal rate."""
    rng, nonzero_counts = np.random.default_rng(0), np.r_[3, 8, 20, 3:21]
    X = 1.0 * rng.permuted(np.arange(360)[:, None] < nonzero_counts, axis=0)
    Y = X[:, :3].sum(axis=1, keepdims=True) + getattr(rng, distribution)(size=(360, 100))
    inference = make().fit(X, Y, sites=make_study().sites).coef_inference_
    low, high = (limit[:, :3] for limit in inference.conf_int())
    estimable = np.isfinite(low)
    assert estimable[:, 2].all()
    covered = ((low <= 1) & (high >= 1))[estimable].mean()
    false_positive_rate = inference.significant(family="response")[:, 3:].any(axis=1).mean()
    assert covered >= 0.95 - 3 * np.sqrt(0.05 * 0.95 / estimable.sum())
    assert false_positive_rate <= 0.05 + 3 * np.sqrt(0.05 * 0.95 / 100)


@parametrize_methods()
def test_large_offset_small_blocks(make, monkeypatch, tmp_path):
    data = make_study(sizes=(70, 50, 40), covariates=21, responses=2)
    rows = pd.concat([data.X, data.Y], axis=1).assign(site=data.sites, x1=data.X["x1"] + 1e9)
    rows.to_parquet(tmp_path / "rows.parquet")
    expected = replace(data, X=data.X.assign(x1=rows["x1"] - 1e9)).fit(make)
    monkeypatch.setattr(limits, "BLOCK_ROWS", 7)
    monkeypatch.setattr(limits, "SMALL_BYTES", {"files": 0, "arrays": 0})
    assert_same_z(expected, make().fit_sites(tmp_path / "rows.parquet", "y*", site="site"), 1e-5)


@parametrize_methods()
def test_binary_response(make):
    data = make_study()
    data.Y["y0"] = (data.Y["y0"] > 0) * 1.0
    if make.func is ds.DebiasedHuber:
        with pytest.raises(ds.InputError, match="y0"):
            data.fit(make)
    else:
        entry = get_entry(data.fit(make), "x0")
        assert entry.note and np.isfinite(entry.z)


@parametrize_methods()
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_values(make, value):
    data = make_study()
    data.X.loc[[7, 9], "x4"] = value
    with pytest.raises(ds.InputError, match="x4"):
        data.fit(make)


@parametrize_methods()
def test_missing_drop(make):
    data = make_study()
    complete = replace(data, X=data.X[2:], Y=data.Y[2:], sites=data.sites[2:])
    data.X.loc[0, "x4"] = data.Y.loc[1, "y1"] = np.nan
    model = data.fit(make, missing="drop")
    assert_same_z(complete.fit(make), model)
    assert model.diagnostics_["sites"]["a"]["dropped"] == 2


@parametrize_methods()
def test_categorical_encoding(make):
    data = make_study()
    stage = np.random.default_rng(1).choice(["I", "II", "III"], 360)
    stage[(data.sites == "c") & (stage == "I")] = "II"
    text = replace(data, X=data.X.assign(stage=stage)).fit(make)
    coded = replace(data, X=data.X.assign(II=1.0 * (stage == "II"), III=1.0 * (stage == "III"))).fit(make)
    np.testing.assert_allclose(text.coef_inference_.z, coded.coef_inference_.z, atol=1e-8)


@parametrize_methods()
def test_small_sites(make):
    data = make_study(sizes=(200, 100, 5, 2, 1))
    model = data.fit(make)
    excluded = [name for name, site in model.diagnostics_["sites"].items() if "excluded" in site]
    assert excluded == (list("cde") if model.methods[model.method].is_local else [])
    assert model.coef_inference_.significant()[:, ACTIVE_SET].all()


@parametrize_methods(skip=["savg"])
def test_small_site_interval_width(make):
    data = make_study(sizes=(5000, 50), responses=2)
    single_site = replace(data, X=data.X[:5000], Y=data.Y[:5000], sites=None).fit(make)
    assert (
        np.mean(data.fit(make).coef_inference_.std_error / single_site.coef_inference_.std_error)
        <= 1.0 + 1e-9
    )


@parametrize_methods()
def test_duplicate_sites(make):
    data = make_study(sizes=(100,))
    duplicated = pd.concat([data.X, data.X[::-1]]), pd.concat([data.Y, data.Y[::-1]])
    with pytest.raises(ds.InputError, match=build_pattern("'a'", "'b'")):
        make().fit(*duplicated, sites=np.repeat(["a", "b"], 100))


@parametrize_methods()
def test_max_iter_warning(make):
    data = make_study(responses=10 if make.func is ds.ConditionalGraph else 1)
    with pytest.warns(ConvergenceWarning, match="'a'") as caught:
        model = data.fit(make, max_iter=1, alpha=0.01, nodewise_alpha=0.01)
    assert len(caught) == 1
    assert not model.diagnostics_["converged"]
    assert not model.coef_inference_.converged
    assert get_entry(model, "x0").note


def test_memory_limit():
    X = np.random.default_rng(0).normal(size=(8, 300_000)).astype(np.float32)
    with pytest.raises(ds.InputError, match=build_pattern("GB", "targets")):
        ds.DebiasedLasso().fit(X, X[:, 0] ** 2)


def test_near_singular_precision():
    rng = np.random.default_rng(0)
    Y = rng.normal(size=(30, 3)) @ rng.normal(size=(3, 60)) + 0.05 * rng.normal(size=(30, 60))
    for refit in (False, True):
        model = ds.ConditionalGraph(graph_alpha=0.05, refit=refit).fit(None, Y)
        assert model.diagnostics_["converged"]
        np.testing.assert_allclose(model.precision_, model.precision_.T)
        assert np.linalg.eigvalsh(model.precision_)[0] > 0


@parametrize_methods("graph")
def test_zero_inflated_graph(make):
    rng = np.random.default_rng(0)
    Y = (rng.random((5000, 60)) < 0.01) * rng.lognormal(size=(5000, 60))
    model = make().fit(None, Y, sites=np.repeat(list("abc"), [2800, 1400, 800]))
    assert not model.precision_inference_.significant().any()


@parametrize_methods("graph")
def test_edge_coverage_t_noise(make):
    """Of 900 intervals; the bound is three Monte Carlo errors below 95%."""
    precision, pairs, covered = make_chain_precision(10, 0.4), np.triu_indices(10, 1), []
    for seed in range(20):
        sample = graph_design([200, 100, 60], 10, 0, seed=seed, precision=precision, noise_df=6)
        low, high = make().fit(None, sample.Y, sites=sample.sites).precision_inference_.conf_int()
        covered.append(((low <= precision) & (precision <= high))[pairs])
    assert np.mean(covered) >= 0.928


@parametrize_methods("huber")
@pytest.mark.parametrize("outlier", [False, True])
def test_huber_exact_fit(make, outlier):
    data = make_study(responses=1)
    data.Y["y0"] = 2 * data.X["x0"]
    if outlier:
        data.Y.loc[3, "y0"] = 500
    model = data.fit(make)
    assert "exact fit" in get_entry(model, "x0").note
    assert model.coef_[0, 0] == pytest.approx(2, abs=1e-3)


@parametrize_methods("huber")
def test_huber_zero_inflated(make):
    data = make_study(responses=1)
    data.Y["y0"] = np.maximum(data.Y["y0"] - data.Y["y0"].quantile(0.7), 0)
    model = data.fit(make)
    assert 0.1 < model.tau_[0] < 100
    assert model.diagnostics_["responses"]["y0"]["tau_rule"] == "tied"
    assert model.coef_inference_.significant()[0, ACTIVE_SET].all()


@parametrize_methods("huber")
def test_tau_near_ties(make):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(25, 2)), np.r_[1e-8 * rng.random(15), 3 * rng.normal(size=10)]
    first, second = make().fit(X, y), make().fit(X, 1000 * y)
    assert first.diagnostics_["converged"]
    assert 0 < second.tau_ == pytest.approx(1000 * first.tau_, rel=1e-6)


@parametrize_methods("huber")
def test_huber_high_leverage(make):
    data = make_study(responses=1)
    data.X.loc[[1, 50, 120, 220], "x0"] *= 20
    leverage = data.fit(make).diagnostics_["leverage"]
    assert leverage["x0"]["leverage"] > 0.5
    assert 1 <= leverage["x0"]["rows"] <= 4
    assert "x10" not in leverage


@parametrize_methods()
def test_categorical_no_intercept(make):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "sex": rng.choice(["f", "m"], 600),
            "arm": rng.choice(list("abc"), 600),
            "age": rng.normal(50, 10, 600),
        }
    )
    Y = 5 + (X[["arm"]] == "b").to_numpy() + rng.normal(size=(600, 2))
    model = make(fit_intercept=False, reference={"sex": "m"}).fit(X, Y)
    table = model.coef_inference_.table().query("response == 'y0'")
    assert table["covariate"].tolist() == ["sex[f]", "arm[a]", "arm[b]", "arm[c]", "age"]
    assert (np.abs(table["estimate"] - [0, 5, 6, 5, 0]) < 4 * table["std_error"]).all()
    assert model.predict(X).shape == (600, 2)


def test_joint_test_intercept_invariance():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"arm": rng.choice(list("abc"), 300), "age": rng.normal(size=300)})
    Y, tests = 5 + rng.normal(size=(300, 2)), {"each": "arm", "all": ds.AcrossResponses("arm")}
    expected = ds.DebiasedLasso(tests=tests, variance="model").fit(X, Y).tests_
    for covariates in (X, X.assign(one=1.0)):
        model = ds.DebiasedLasso(tests=tests, variance="model", fit_intercept=False).fit(covariates, Y)
        assert ("arm[a]" in model.coef_inference_.column_names) == ("one" not in covariates)
        np.testing.assert_allclose(model.tests_["p_value"], expected["p_value"])


def test_cv_min_clusters():
    X, labels = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40)
    with pytest.raises(ds.InputError, match="threshold"):
        ds.DebiasedHuber(threshold="cv").fit(X[:, 1:], X[:, 0], labels // 4, labels // 8)
