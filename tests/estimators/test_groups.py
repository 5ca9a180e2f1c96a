"""The difference between the networks of two groups."""

import numpy as np
import pandas as pd
import pytest
from cases import assert_same_z, make_study

import desparse as ds
from desparse.simulate import make_chain_precision


def draw_groups(sizes, node_count, seed=0):
    """A chain in both groups. The second also links nodes 0 and 5, with the partial correlation 0.55."""
    rng, first = np.random.default_rng(seed), make_chain_precision(node_count, 0.2)
    second = first.copy()
    second[0, 5] = second[5, 0] = -0.55
    samples = (
        rng.multivariate_normal(np.zeros(node_count), np.linalg.inv(precision), size)
        for precision, size in zip((first, second), sizes)
    )
    return np.vstack(list(samples)), np.repeat(["after", "before"], sizes)


@pytest.mark.parametrize(("node_count", "projection"), [(8, "exact"), (120, "lasso"), (260, "lasso")])
def test_changed_edge_detection(node_count, projection):
    Y, groups = draw_groups((230, 280), node_count)
    model = ds.ConditionalGraph().fit(None, Y, groups=groups)
    inference = model.difference_inference_
    assert (inference.projection, model.diagnostics_["groups"]) == (projection, {"after": 230, "before": 280})
    assert inference.table(only_significant=True)[["node_a", "node_b"]].values.tolist() == [["y0", "y5"]]
    assert inference.estimate[0, 5] == pytest.approx(0.55, abs=3 * inference.std_error[0, 5])
    assert bool(inference.note[0, 5]) == (projection != "exact")
    Y[230:] = Y[230:] * np.geomspace(0.1, 10, node_count) + 50
    np.testing.assert_allclose(
        ds.ConditionalGraph().fit(None, Y, groups=groups).difference_inference_.z, inference.z, atol=1e-4
    )


def test_difference_of_group_fits():
    data, groups = make_study(sizes=(300, 200)), np.arange(500) % 2
    data.Y[groups == 1] += data.X.values[groups == 1, 3:4]
    inference = ds.ConditionalGraph().fit(data.X, data.Y, data.sites, groups=groups).difference_inference_
    first, second = (
        ds.ConditionalGraph().fit(data.X[rows], data.Y[rows], data.sites[rows]).partial_correlation_inference_
        for rows in (groups == 0, groups == 1)
    )
    expected = ds.difference(second, first).table()
    np.testing.assert_allclose(inference.table()["estimate"], expected["estimate"])
    np.testing.assert_allclose(inference.table()["std_error"], expected["std_error"], rtol=0.01)


@pytest.mark.parametrize("fit_intercept", [True, "common"])
def test_group_adjustment(fit_intercept):
    data, groups = make_study(), np.arange(360) % 3 == 0
    Y = data.Y.add(5 * groups, axis=0)
    model = ds.ConditionalGraph(fit_intercept=fit_intercept).fit(data.X, Y, data.sites, groups=groups)
    adjusted = ds.ConditionalGraph(fit_intercept=fit_intercept, adjust_for="group").fit(
        data.X.assign(group=1.0 * groups), Y, data.sites
    )
    assert_same_z(model, adjusted)
    assert model.coef_.shape == model.coef_inference_.z.shape == (3, 30)
    np.testing.assert_allclose(model.predict(data.X).mean(axis=0), Y.mean())


def test_site_as_group():
    Y, groups = draw_groups((200, 200), 8)
    frame = pd.DataFrame(Y).add_prefix("y").assign(period=groups)
    model = ds.ConditionalGraph(reference={"period": "before"}).fit_sites(
        frame, "y*", site="period", groups="period"
    )
    assert list(model.diagnostics_["groups"]) == ["before", "after"]
    assert not model.diagnostics_["set_aside"]
    np.testing.assert_allclose(
        model.difference_inference_.z,
        -ds.ConditionalGraph().fit(None, Y, groups=groups).difference_inference_.z,
    )


def test_node_constant_in_one_group():
    Y, groups = draw_groups((100, 100), 8)
    Y[:100, 7] = 0
    table = ds.ConditionalGraph().fit(None, Y, groups=groups).difference_inference_.table()
    np.testing.assert_array_equal(table["z"].isna(), table["node_b"] == "y7")
    assert table["note"][table["z"].isna()].str.startswith("not estimable").all()


@pytest.mark.parametrize(
    ("method", "groups", "pattern"),
    [
        ("pooled", np.arange(200) % 3, "groups"),
        ("pooled", np.zeros(200), "groups"),
        ("pooled", np.arange(200) < 8, r"\b8\b"),
        ("pooled", np.arange(100), r"\b100\b"),
        ("pooled", np.r_[np.nan, np.arange(199) % 2], "groups"),
        ("owavg", np.arange(200) % 2, "pooled"),
    ],
)
def test_invalid_groups(method, groups, pattern):
    with pytest.raises(ds.InputError, match=pattern):
        ds.ConditionalGraph(method).fit(None, draw_groups((100, 100), 8)[0], groups=groups)


def test_small_group_error_rate():
    changed = []
    for rng in map(np.random.default_rng, range(30)):
        X, groups = rng.normal(size=(350, 60)), np.arange(350) < 50
        Y = X @ rng.normal(size=(60, 1)) * 0.3 + rng.normal(size=(350, 3))
        changed.append(
            ds.ConditionalGraph().fit(X, Y, groups=groups).difference_inference_.significant().any()
        )
    assert sum(changed) <= 4
    with pytest.raises(ds.InputError, match="groups"):
        ds.difference(*(ds.ConditionalGraph().fit(X[rows], Y[rows]) for rows in (groups, ~groups)))


def test_group_requirements():
    Y, groups = draw_groups((100, 100), 8)
    with pytest.raises(ds.InputError, match="fit_intercept"):
        ds.ConditionalGraph(fit_intercept=False).fit(None, Y, groups=groups)
    Y[:100, 0] = 0
    with pytest.raises(ds.InputError, match=r"\b0\b"):
        ds.ConditionalGraph().fit(None, Y, sites=groups, groups=groups)


def test_refit_without_groups():
    Y, groups = draw_groups((100, 100), 8)
    assert not hasattr(
        ds.ConditionalGraph().fit(None, Y, groups=groups).fit(None, Y), "difference_inference_"
    )


def test_tcga_random_splits(real_data):
    tumours = pd.read_parquet(real_data / "tcga.parquet")
    Y = tumours[tumours.cancer_type == tumours.cancer_type.mode()[0]].filter(like="hsa")
    Y, rng = Y.loc[:, (Y > 0).mean() > 0.95].to_numpy()[:, :60], np.random.default_rng(0)
    fits = (
        ds.ConditionalGraph().fit(None, rng.permutation(Y)[:860], groups=np.arange(860) < 60)
        for _ in range(30)
    )
    assert sum(fit.difference_inference_.significant().any() for fit in fits) <= 3
