"""A Dask DataFrame as the source."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from backends.support import ESTIMATORS, assert_same_fit, fit_in_memory
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import desparse as ds
from desparse.exceptions import InputError, ParameterError

dd = pytest.importorskip("dask.dataframe")

from desparse.backends.dask import partitions, placement  # noqa: E402


@pytest.fixture
def rows(make_sites):
    """One table, sorted by a response, so that treating its partitions as sites would change the result."""
    return make_sites([300])["a"].sort_values("y0", ignore_index=True)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_common_intercept(client, rows, estimator):
    actual = estimator().fit_sites(dd.from_pandas(rows, npartitions=5), "y*", client=client)
    assert_same_fit(actual, fit_in_memory(estimator(fit_intercept="common"), {"all": rows}))
    assert list(actual.diagnostics_["sites"]) == ["all"]


@pytest.mark.parametrize(
    ("counts", "rule"),
    [([40, 70, 80, 70, 40], "robust"), ([60, 70, 151, 10, 9], "tied"), ([60, 70, 150, 10, 10], "robust")],
)
def test_tie_count_across_partitions(client, rows, counts, rule):
    """Within each partition it is mostly tied, and has two values at most."""
    rows = rows.drop(columns="y1").assign(y0=np.repeat(np.arange(5.0), counts))
    frame = dd.from_pandas(rows, npartitions=2).repartition(divisions=[0, 45, 100, 140, 210, 285, 299])
    actual = ds.DebiasedHuber(tau="robust").fit_sites(frame, "y0", client=client)
    assert actual.diagnostics_["responses"]["y0"]["tau_rule"] == rule
    assert_same_fit(
        actual, fit_in_memory(ds.DebiasedHuber(tau="robust", fit_intercept="common"), {"all": rows})
    )


def test_binary_response_across_partitions(client, rows):
    frame = dd.from_pandas(rows.assign(y0=np.repeat([0.0, 1.0], 150)), npartitions=2)
    with pytest.raises(InputError, match="'y0'.*(two|2|binary)"):
        ds.DebiasedHuber().fit_sites(frame, "y*", client=client)


@given(st.lists(st.lists(st.sampled_from([0.0, 1.0, 1.0, 2.0]), min_size=1, max_size=7), min_size=1))
@settings(max_examples=200)
def test_majority_vote(blocks):
    votes = [partitions._count_votes([0], SimpleNamespace(columns=np.array([block]))) for block in blocks]
    values = Counter(np.concatenate(blocks))
    [(mode, count)] = values.most_common(1)
    assume(count > values.total() / 2)
    assert partitions._merge_votes(partitions._merge_votes(*votes[1:]), votes[0])[0][0] == mode


def test_levels_and_missing_values(client, rows):
    rows = rows.sort_values("arm", ignore_index=True)
    rows.loc[:59, "x1"] = np.nan  # all of the first partition
    model = ds.DebiasedLasso(missing="drop")
    actual = model.fit_sites(dd.from_pandas(rows, npartitions=5), "y*", client=client)
    expected = fit_in_memory(ds.DebiasedLasso(missing="drop"), {"all": rows})
    assert_same_fit(actual, expected)
    for name in ("sites", "notes"):
        assert actual.diagnostics_[name] == expected.diagnostics_[name]


def test_empty_and_uncached_partitions(client, rows, monkeypatch):
    monkeypatch.setattr(placement, "_MAX_BATCH_BYTES", 4000)
    frame, limit = dd.from_pandas(rows, npartitions=6), rows["y0"][148]
    actual = ds.DebiasedLasso(memory=4000).fit_sites(frame[frame["y0"] > limit], "y*", client=client)
    assert_same_fit(actual, fit_in_memory(ds.DebiasedLasso(), {"all": rows[149:]}))
    with pytest.raises(InputError, match="no rows"):
        ds.DebiasedLasso().fit_sites(frame[frame["y0"] > np.inf], "y*", client=client)


def test_partitions_not_transferred(client, get_address, make_sites):
    parts = list(make_sites([5000] * 4).values())
    frame = client.persist(
        dd.from_pandas(pd.concat(parts), npartitions=4, sort=False), workers=[get_address("north")]
    )
    assert client.compute(frame["y0"].count()).result() == 20_000
    sent_before = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
    ds.DebiasedLasso().fit_sites(frame, "y*", client=client)
    sent_after = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
    assert sum(sent_after.values()) - sum(sent_before.values()) < parts[0].memory_usage().sum() / 4


def test_split_cluster(client, rows):
    rows["family"] = np.arange(len(rows)) % 100
    frame = dd.from_pandas(rows, npartitions=3)
    with pytest.raises(InputError, match="partition.*shuffle"):
        ds.DebiasedLasso().fit_sites(frame, "y*", clusters="family", client=client)
    expected = fit_in_memory(ds.DebiasedLasso(), {"all": rows}, clusters=rows["family"])
    gathered = frame.shuffle(on="family", shuffle_method="tasks")
    assert_same_fit(ds.DebiasedLasso().fit_sites(gathered, "y*", clusters="family", client=client), expected)


def test_duplicate_sample(client, rows):
    def fit_model(identifiers):
        frame = dd.from_pandas(rows.assign(id=identifiers), npartitions=3)
        return ds.DebiasedLasso().fit_sites(frame, "y*", identifier="id", client=client)

    assert_same_fit(fit_model(np.arange(300)), fit_in_memory(ds.DebiasedLasso(), {"all": rows}))
    with pytest.raises(InputError, match="partition.*`clusters`"):
        fit_model(np.arange(300) % 299)


def test_site_column(client, make_sites):
    sites = make_sites()
    rows = pd.concat(frame.assign(site=name) for name, frame in sites.items()).reset_index(drop=True)
    frame = dd.from_pandas(rows, npartitions=2)
    with pytest.raises(InputError, match=r"'b'.*shuffle\(on='site'\)"):
        ds.DebiasedLasso().fit_sites(frame, "y*", site="site", client=client)
    gathered = frame.shuffle(on="site", shuffle_method="tasks")
    actual = ds.DebiasedLasso("owavg").fit_sites(gathered, "y*", site="site", client=client)
    assert_same_fit(actual, fit_in_memory(ds.DebiasedLasso("owavg"), sites))


@pytest.mark.parametrize(
    ("model", "parameter"),
    [
        (ds.DebiasedLasso(missing="mean"), "missing"),
        (ds.DebiasedLasso(transforms={"y0": "rank-normal"}), "transforms"),
        (ds.DebiasedLasso(keep_sites=True), "keep_sites"),
        *((ds.DebiasedLasso(method), "method") for method in ("owavg", "top1")),
        *((ds.DebiasedHuber(method), "method") for method in ("shared", "sadl", "scdl", "scdl_all")),
    ],
)
def test_partition_dependent_parameters(client, rows, model, parameter):
    with pytest.raises(ParameterError) as raised:
        model.fit_sites(dd.from_pandas(rows, npartitions=2), "y0", "x*", client=client)
    assert parameter in raised.value.parameters


def test_duplicate_and_failed_partitions(client, rows):
    frame = dd.from_pandas(rows, npartitions=2)
    with pytest.raises(InputError, match="'partition 0'.*'partition 2'"):
        ds.DebiasedLasso().fit_sites(dd.concat([frame, frame]), "y*", client=client)
    failing = frame.map_partitions(
        lambda part: part.drop(index=range(part.index[0], 150)).loc[[299]], meta=frame
    )
    with pytest.raises(InputError, match="'partition 0'.*KeyError"):
        ds.DebiasedLasso().fit_sites(failing, "y*", client=client)


def test_dask_frame_among_sources(client, rows):
    with pytest.raises(InputError, match="'b'.*compute"):
        ds.DebiasedLasso().fit_sites(
            {"a": rows, "b": dd.from_pandas(rows, npartitions=2)}, "y*", client=client
        )


def test_missing_client(rows):
    with pytest.raises(ParameterError, match="`client`"):
        ds.DebiasedLasso().fit_sites(dd.from_pandas(rows, npartitions=2), "y*")
