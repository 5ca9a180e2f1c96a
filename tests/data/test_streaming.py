"""Streamed rows give the same results as rows in memory, with the minimum number of passes."""

import gc
import pickle
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from data.reading import assert_values_equal, collect_rows, make_sample, read_rows

import desparse as ds
from desparse.data import Selection, merge_schemas, open_tables
from desparse.exceptions import InputError, StorageError
from desparse.io.delimited import DelimitedSource
from desparse.io.parquet import ParquetSource
from desparse.io.spill_file import SpillFile

DATA = make_sample(240).assign(site=np.tile(["a", "b", "a", "c"], 60), arm=np.tile(["u", "v", "w"], 80))
DATA["y"] += DATA.x
DATA.loc[[5, 100], "dose"] = np.nan
SELECTION = Selection(responses=("y",), site="site", missing="drop")


@pytest.fixture
def read_passes(monkeypatch):
    """The columns of each pass over a file."""
    recorded = []
    for reader in (DelimitedSource, ParquetSource):

        def record_pass(self, numeric, labels, read_batches=reader.read_batches):
            recorded.append([*numeric, *labels])
            return read_batches(self, numeric, labels)

        monkeypatch.setattr(reader, "read_batches", record_pass)
    DATA.to_csv("a.csv", index=False)
    DATA.to_parquet("a.parquet")
    return recorded


@pytest.mark.parametrize(("name", "memory"), [("a.csv", 1), ("a.csv", None), ("a.parquet", 1)])
@pytest.mark.parametrize(
    "model", [ds.DebiasedLasso(), ds.DebiasedLasso(method="owavg"), ds.DebiasedHuber()], ids=repr
)
def test_streaming_equivalence(model, name, memory, read_passes, request):
    model.set_params(missing="drop", memory=None)
    expected = model.fit(DATA.drop(columns=["y", "site"]), DATA[["y"]], sites=DATA.site).coef_inference_.z
    request.getfixturevalue("small_blocks")
    actual = model.set_params(memory=memory).fit_sites(name, "y", site="site")
    np.testing.assert_allclose(actual.coef_inference_.z, expected, atol=1e-6)


def test_large_offset_stability(small_blocks):
    data = make_sample(200).assign(x=np.random.default_rng(1).integers(-2000, 2000, 200) / 1024)
    data.assign(x=data.x + 1e9).to_parquet("a.parquet")
    expected = ds.DebiasedLasso().fit_sites(data, "y").coef_inference_.z
    np.testing.assert_allclose(
        ds.DebiasedLasso().fit_sites("a.parquet", "y").coef_inference_.z, expected, 1e-6
    )


def test_text_single_pass(small_blocks, read_passes):
    ds.DebiasedLasso().fit_sites("a.csv", "y", ["x", "age"])
    assert read_passes == [["age", "x", "y"]]


def test_spill_file_cleanup(small_blocks, read_passes, monkeypatch):
    Path("spill").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", "spill")
    tables = open_tables("a.csv", SELECTION)
    collect_rows(tables, SELECTION)
    file = tables[0]._budget.spill_file._file
    assert not file.closed and not list(Path("spill").iterdir())
    del tables
    gc.collect()
    assert file.closed


def test_full_disk_fallback(small_blocks, read_passes, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=0))
    assert_values_equal(
        read_rows("a.csv", site="site", missing="drop"), read_rows(DATA, site="site", missing="drop")
    )
    assert len(read_passes) == 2


def test_full_disk_error(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=0))
    with pytest.raises(StorageError, match="TMPDIR"):
        SpillFile().write_arrays([np.zeros(3)])


@pytest.mark.parametrize(
    ("keep", "memory", "pass_count"), [(False, None, 4), (True, None, 2), (True, 5000, 4)]
)
def test_block_caching(keep, memory, pass_count, small_blocks, read_passes):
    (table,) = open_tables("a.parquet", SELECTION, memory)
    rows = table.get_rows(merge_schemas(table.get_site_schemas(), SELECTION))
    for _ in range(3):
        assert sum(rows.map_blocks(lambda block: len(block.sites), keep=keep)) == 238
    assert len(read_passes) == pass_count


def test_small_file_single_pass(read_passes):
    ds.DebiasedHuber(missing="drop").fit_sites("a.parquet", "y", site="site")
    assert len(read_passes) == 1


def test_modified_file(small_blocks, read_passes):
    tables = open_tables("a.parquet", SELECTION)
    tables[0].get_site_schemas()
    DATA.assign(y=DATA.y.to_numpy()[::-1] * np.pi).to_parquet("a.parquet")
    with pytest.raises(InputError, match="a.parquet changed"):
        collect_rows(tables, SELECTION)


@pytest.mark.parametrize("options", [{"cluster": "arm"}, {"transforms": {"x": "rank-normal"}}])
def test_memory_budget_exceeded(options, read_passes):
    with pytest.raises(InputError, match="a.csv .*`memory`"):
        read_rows("a.csv", covariates="x", memory=1000, **options)


def test_pickle_omits_rows(read_passes):
    (table,) = open_tables("a.csv", SELECTION)
    before = pickle.dumps(table)
    schemas = table.get_site_schemas()
    assert pickle.dumps(table) == before
    assert pickle.loads(before).get_site_schemas() == schemas
