"""Dense networks and small cluster counts, against simulated parameters."""

import numpy as np
import pytest
from cases import build_pattern
from scipy import stats

import desparse as ds
from desparse.simulate import graph_design


def make_paired_precision(pair_count=8):
    """Pairs that correlate at about 0.9, each linked to the next only through their differences."""
    within, between = np.array([[1, -0.9], [-0.9, 1]]), 0.18 * np.array([[1, -1], [-1, 1]])
    return np.kron(np.eye(pair_count), within) + np.kron(
        np.eye(pair_count, k=1) + np.eye(pair_count, k=-1), between
    )


@pytest.mark.parametrize("method", ["pooled", "owavg", "top1"])
def test_dense_graph_coverage(method):
    truth, covered = make_paired_precision(), []
    for seed in range(20):
        data = graph_design([2000, 1000], 16, 5, seed=seed, precision=truth, density=0.2)
        model = ds.ConditionalGraph(method).fit(data.X, data.Y, sites=data.sites)
        low, high = model.precision_inference_.conf_int()
        covered.append(((low <= truth) & (truth <= high))[truth != 0].mean())
    assert np.mean(covered) > 0.91


def test_dense_graph_wishart():
    data = graph_design([3000], 16, 5, seed=0, precision=make_paired_precision())
    model = ds.ConditionalGraph(variance="model").fit(data.X, data.Y)
    X = np.c_[np.ones(3000), data.X]
    residuals = data.Y - X @ np.linalg.lstsq(X, data.Y)[0]
    expected = np.linalg.inv(residuals.T @ residuals) * (2994 - 16 - 1)
    np.testing.assert_allclose(model.precision_inference_.estimate, expected, rtol=1e-6)
    exact = stats.invwishart(2994, expected * (2994 - 16 - 1)).var()
    np.testing.assert_allclose(model.precision_inference_.std_error**2, exact, rtol=1e-3)


def draw_panel(seed, cluster_count, column_count):
    """Unrelated columns, with half their variance between clusters of ten rows."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(cluster_count, column_count)).repeat(10, axis=0)
    return np.hsplit(values + rng.normal(size=values.shape), 2), np.arange(10 * cluster_count) // 10


def test_two_clusters_per_site():
    scores, edges = [], []
    for seed in range(10):
        (X, Y), clusters = draw_panel(seed, 200, 20)
        model = ds.ConditionalGraph().fit(X, Y, sites=clusters // 2, clusters=clusters)
        scores.append(model.coef_inference_.z)
        edges.append(model.precision_inference_.table()["z"])
    assert 0.85 < np.std(scores) < 1.07
    assert 0.85 < np.std(edges) < 1.1


@pytest.mark.parametrize(
    ("method", "sizes"), [("pooled", [2, 18]), ("pooled", [10, 10]), ("owavg", [4] * 30)]
)
def test_clustered_graph_site_intercepts(method, sizes):
    """The clusters' effects correlate one way, and the rest of the noise the other."""
    rng, sites = np.random.default_rng(0), 40_000 // sum(sizes)
    clusters = np.repeat(np.arange(sites * len(sizes)), sizes * sites)
    between, within = np.array([[1, 0.8], [0.8, 1]]), np.array([[1, -0.8], [-0.8, 1]])
    Y = rng.multivariate_normal([0, 0], between, clusters[-1] + 1)[clusters]
    Y += rng.multivariate_normal([0, 0], within, len(Y))
    model = ds.ConditionalGraph(method).fit(None, Y, sites=clusters // len(sizes), clusters=clusters)
    edges = model.precision_inference_
    assert (np.abs(edges.estimate - np.eye(2) / 2) < 3 * edges.std_error).all()


def test_unequal_clusters_edges():
    sizes, scores = [100, 60, 40, 30] + [1] * 300, []
    clusters = np.repeat(np.arange(len(sizes)), sizes)
    for rng in map(np.random.default_rng, range(30)):
        Y = rng.normal(size=(len(clusters), 8)) + rng.normal(size=(len(sizes), 8))[clusters]
        scores.append(ds.ConditionalGraph().fit(None, Y, clusters=clusters).precision_inference_.table()["z"])
    assert np.mean(np.abs(scores) > 1.96) < 0.07


@pytest.mark.parametrize("model", [ds.DebiasedLasso(), ds.DebiasedHuber()])
def test_dominant_cluster_error_rate(model):
    clusters, false_positives = np.repeat(np.arange(153), ([50] + [1] * 50) * 3), []
    for rng in map(np.random.default_rng, range(30)):
        X, Y = np.hsplit(rng.normal(size=(300, 12)) + rng.normal(size=(153, 12))[clusters], 2)
        false_positives.append(
            model.fit(X, Y, sites=clusters // 51, clusters=clusters).coef_inference_.significant().any()
        )
    assert np.mean(false_positives) < 0.12


@pytest.mark.parametrize("cluster_count", [1, 2])
def test_edges_min_clusters(cluster_count):
    (_, Y), clusters = draw_panel(0, 20, 6)
    edges = ds.ConditionalGraph().fit(None, Y, clusters=clusters % cluster_count).precision_inference_.table()
    assert edges["estimate"].isna().all() and edges["note"].str.startswith("not estimable").all()


@pytest.mark.parametrize("estimator", [ds.DebiasedLasso, ds.DebiasedHuber])
def test_model_variance_with_clusters(estimator):
    (X, Y), clusters = draw_panel(0, 20, 6)
    with pytest.raises(ds.InputError, match="variance"):
        estimator(variance="model").fit(X, Y, clusters=clusters)


def test_few_clusters_error_rate():
    false_positives, joint = [], []
    for seed in range(40):
        (X, Y), clusters = draw_panel(seed, 15, 20)
        model = ds.ConditionalGraph(tests={"all": list(range(10))}).fit(X, Y, clusters=clusters)
        false_positives += [
            model.coef_inference_.significant().any(),
            model.precision_inference_.significant().any(),
        ]
        joint.append(model.tests_["p_value"] < 0.05)
    assert np.mean(false_positives) < 0.12
    assert np.mean(joint) < 0.08


@pytest.mark.parametrize("model", [ds.ConditionalGraph("owavg"), ds.DebiasedHuber("sadl")])
def test_averaging_min_clusters(model):
    (X, Y), clusters = draw_panel(0, 80, 6)
    with pytest.raises(ds.InputError, match=build_pattern(r"\b30\b", "pooled")):
        model.fit(X, Y, sites=clusters // 10, clusters=clusters)
