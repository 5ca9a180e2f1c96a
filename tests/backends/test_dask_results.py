"""Fits on a cluster match fits in memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from backends.support import ESTIMATORS, assert_same_fit, fit_in_memory

import desparse as ds
from desparse.exceptions import InputError

dd = pytest.importorskip("dask.dataframe")

from desparse.backends.dask import backend  # noqa: E402


@pytest.mark.parametrize(
    ("estimator", "method"), [(estimator, method) for estimator in ESTIMATORS for method in estimator.methods]
)
def test_matches_in_memory(client, make_sites, write_sites, estimator, method):
    sites = make_sites()
    actual = estimator(method).fit_sites(write_sites(sites), "y*", client=client)
    assert_same_fit(actual, fit_in_memory(estimator(method), sites))


def test_cross_validation_and_local_fits(client, make_sites):
    sites = make_sites()
    options = {"threshold": "cv", "tests": {"arm": ["arm"]}, "keep_sites": True}
    actual = ds.DebiasedHuber("sadl", **options).fit_sites(sites, "y*", client=client)
    expected = fit_in_memory(ds.DebiasedHuber("sadl", **options), sites)
    assert_same_fit(actual, expected)
    np.testing.assert_allclose(actual.thresholded_coef_, expected.thresholded_coef_, atol=1e-6)
    np.testing.assert_allclose(actual.tests_["statistic"], expected.tests_["statistic"], atol=1e-6)


def test_spanning_clusters(client, make_sites, write_sites):
    sites = {name: frame.assign(person=np.arange(len(frame))) for name, frame in make_sites().items()}
    persons = pd.concat(sites.values())["person"].to_numpy()
    expected = fit_in_memory(ds.DebiasedLasso(), sites, clusters=persons)
    combined = pd.concat(sites, names=["wave", None]).reset_index(level="wave").reset_index(drop=True)
    frame = dd.from_pandas(combined, npartitions=3).shuffle(on="wave")
    for sources, options in [(write_sites(sites), {}), (frame, {"site": "wave"})]:
        actual = ds.DebiasedLasso().fit_sites(sources, "y*", clusters="person", client=client, **options)
        assert_same_fit(actual, expected)
        assert actual.diagnostics_["clusters"] == 90
    with pytest.raises(InputError, match="'person'.*`pins`"):
        ds.DebiasedLasso().fit_sites(sites, "y*", clusters="person", client=client, pins={"a": "north"})
    with pytest.raises(InputError, match="'person'.*`memory`"):
        ds.DebiasedLasso(memory=1.2e4).fit_sites(
            {name: frame[:60] for name, frame in sites.items()}, "y*", clusters="person", client=client
        )


def test_groups(client, make_sites):
    sites = {
        name: frame.assign(sex=np.resize(["f", "m"], len(frame))) for name, frame in make_sites().items()
    }
    actual = ds.ConditionalGraph().fit_sites(sites, "y*", groups="sex", client=client)
    expected = fit_in_memory(ds.ConditionalGraph(), sites, groups=pd.concat(sites.values())["sex"].to_numpy())
    assert_same_fit(actual, expected)
    np.testing.assert_allclose(actual.difference_inference_.z, expected.difference_inference_.z, atol=1e-6)


def test_wide_sites(client, monkeypatch):
    monkeypatch.setattr(backend, "_MAX_INLINE_BYTES", 0)  # as for a large request
    X = np.random.default_rng(1).normal(size=(3, 40, 1200))
    sites = {
        name: pd.DataFrame(x[:, 1:]).add_prefix("x").assign(y=x[:, 0] + 2 * x[:, 1])
        for name, x in zip("abc", X)
    }
    actual = ds.DebiasedLasso(targets=[0, 5]).fit_sites(sites, "y", client=client)
    expected = fit_in_memory(ds.DebiasedLasso(targets=[0, 5]), sites)
    np.testing.assert_allclose(actual.coef_inference_.z, expected.coef_inference_.z, atol=1e-6)


def test_scheduler_address_and_relative_paths(client, make_sites, write_sites, monkeypatch):
    sites = make_sites()
    paths = write_sites(sites)
    monkeypatch.chdir(paths[0].parent)
    actual = ds.DebiasedLasso().fit_sites(
        [path.name for path in paths], "y*", client=client.scheduler.address
    )
    assert_same_fit(actual, fit_in_memory(ds.DebiasedLasso(), sites))


def test_samples_as_columns_relative_path(client, make_sites, tmp_path, monkeypatch):
    rows = make_sites([40])["a"].drop(columns="arm").rename(index="s{}".format).rename_axis("id")
    (tmp_path / "genes [1]" / "data").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "genes [1]")
    rows.filter(like="y").to_csv("data/clinical.csv")
    rows.filter(like="x").T.to_csv("data/genes.csv")
    sources, expected = (
        [("data/clinical.csv", "data/genes.csv")],
        fit_in_memory(ds.DebiasedLasso(), {"a": rows}),
    )
    for pattern in ("data/genes.csv", "*genes*"):
        options = {"identifier": "id", "samples_as_columns": pattern}
        assert_same_fit(ds.DebiasedLasso().fit_sites(sources, "y*", client=client, **options), expected)


def test_mixed_sources(client, make_sites, write_sites):
    sites = make_sites()
    sources = {"c": client.scatter(sites["c"]), "a": write_sites(sites)[0], "b": sites["b"]}
    actual = ds.DebiasedLasso().fit_sites(sources, "y*", client=client)
    assert list(actual.diagnostics_["sites"]) == ["c", "a", "b"]
    assert_same_fit(actual, fit_in_memory(ds.DebiasedLasso(), sites))


def test_site_column_across_files(client, make_sites, write_sites):
    sites = make_sites()
    rows = pd.concat(frame.assign(site=name) for name, frame in sites.items()).reset_index(drop=True)
    paths = write_sites({"early": rows[:120], "late": rows[120:]})
    actual = ds.DebiasedLasso().fit_sites(paths, "y*", site="site", client=client)
    assert_same_fit(actual, fit_in_memory(ds.DebiasedLasso(), sites))
    with pytest.raises(InputError, match="'b'.*'early', 'late'.*`pins`"):
        ds.DebiasedLasso().fit_sites(paths, "y*", site="site", client=client, pins={"late": "north"})


def test_concurrent_fits(client, make_sites):
    datasets = [make_sites(seed=1), make_sites(seed=2)]
    with ThreadPoolExecutor(2) as pool:
        fits = list(
            pool.map(lambda sites: ds.DebiasedLasso().fit_sites(sites, "y*", client=client), datasets)
        )
    for actual, sites in zip(fits, datasets):
        assert_same_fit(actual, fit_in_memory(ds.DebiasedLasso(), sites))
