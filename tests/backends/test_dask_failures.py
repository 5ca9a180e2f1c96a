"""Unreadable sites, lost workers and unreachable schedulers."""

import errno
import os
import socket

import numpy as np
import pandas as pd
import pytest
from backends.support import assert_same_fit, fit_in_memory, wait_until

import desparse as ds
from desparse.exceptions import InputError, ParameterError, StorageError, WorkerError

dd = pytest.importorskip("dask.dataframe")

from desparse.backends.dask import backend, placement, workers  # noqa: E402


def schedule_worker_failure(client, addresses, round_count):
    """Make the workers at `addresses` exit during a task, after `round_count` rounds."""

    def patch_backend():
        from desparse.backends.dask import shard

        original, remaining = shard.evaluate_queries, iter(range(round_count))
        shard.evaluate_queries = lambda *call: (
            os._exit(1) if next(remaining, None) is None else original(*call)
        )

    client.run(patch_backend, workers=addresses)


def test_unreadable_and_unassignable_sites(client, make_sites, write_sites):
    paths = write_sites(make_sites())

    def fit_model(**options):
        ds.DebiasedLasso().fit_sites(paths, "y*", client=client, **options)

    with pytest.raises(InputError, match="'b'.*'nroth'.*'north', 'south'"):
        fit_model(pins={"b": "nroth"})
    with pytest.raises(InputError, match="`pins`.*'d'.*'a', 'b', 'c'"):
        fit_model(pins={"d": "north"})
    with pytest.raises(InputError, match="'1'"):
        ds.DebiasedLasso().fit_sites({1: paths[0], "1": paths[1]}, "y*", client=client)
    paths[1].write_bytes(b"not Parquet")
    with pytest.raises(InputError, match="Site 'b'"):
        fit_model()
    paths[1].unlink()
    with pytest.raises(InputError, match=r"'b'.*worker.*b\.parquet"):
        fit_model()
    wait_until(lambda: not any(client.has_what().values()))


def test_worker_relative_paths(client, get_address, make_sites, tmp_path):
    sites, directories = make_sites((90, 70)), client.run(os.getcwd)
    for worker, frame in zip(("north", "south"), sites.values()):
        (tmp_path / worker).mkdir()
        frame.to_csv(tmp_path / worker / "data.csv", index=False)
        client.run(os.chdir, tmp_path / worker, workers=[get_address(worker)])
    try:
        sources, pins = {"a": "data.csv", "b": "data.csv"}, {"a": "north", "b": "south"}
        actual = ds.DebiasedLasso().fit_sites(sources, "y*", client=client, pins=pins)
        assert_same_fit(actual, fit_in_memory(ds.DebiasedLasso(), sites))

        unit = placement.WorkUnit({"a": "data.csv"})
        with pytest.raises(InputError, match=r"'data\.csv'.*`pins`.*'a'"):
            placement.assign_units(client, [unit], workers.list_workers(client, None))
    finally:
        client.run(os.chdir, next(iter(directories.values())))


def test_site_write_failure(client, get_address, make_sites):
    def patch_backend():
        from desparse.backends.dask import shard

        original = shard.evaluate_queries

        def raise_disk_full(*call):
            shard.evaluate_queries = original
            raise OSError(errno.ENOSPC, "No space left on device")

        shard.evaluate_queries = raise_disk_full

    client.run(patch_backend, workers=[get_address("north")])
    pins = {"a": "south", "b": "north", "c": "south"}
    with pytest.raises(StorageError, match="'b'"):
        ds.DebiasedLasso().fit_sites(make_sites(), "y*", client=client, pins=pins)


def test_invalid_client(make_sites):
    with pytest.raises(ParameterError, match="`client`"):
        ds.DebiasedLasso().fit_sites(make_sites(), "y*", client=object())


def test_worker_memory_limit(client, monkeypatch):
    monkeypatch.setattr("desparse.estimators.base.check_memory", lambda *_: None)  # as on a large client
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 20_000))).add_prefix("x")
    for method in ("pooled", "owavg"):
        with pytest.raises(InputError, match=r"'site1'.* 4\.0 GB"):
            ds.DebiasedLasso(method).fit_sites([frame], "x0", client=client)


def test_paused_worker_timeout(client, get_address, make_sites, write_sites, monkeypatch):
    def set_pause_fraction(fraction, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = fraction

    def has_status(status):
        return lambda: client.scheduler_info(n_workers=-1)["workers"][north]["status"] == status

    monkeypatch.setattr(workers, "_STALL_TIMEOUT_SECONDS", 0)
    north = get_address("north")
    client.run(set_pause_fraction, 1e-6, workers=[north])
    try:
        wait_until(has_status("paused"))
        with pytest.raises(WorkerError, match=f"'{north}'.*`memory`"):
            ds.DebiasedLasso().fit_sites(write_sites(make_sites()), "y*", client=client, pins={"a": "north"})
    finally:
        client.run(set_pause_fraction, 0.8, workers=[north])
        wait_until(has_status("running"))


def test_lost_connection(client, make_sites, run_before_round):
    with run_before_round(2, client.close), pytest.raises(WorkerError, match="scheduler"):
        ds.DebiasedLasso().fit_sites(make_sites(), "y*", client=client)


def test_version_mismatch(client, make_sites, monkeypatch):
    monkeypatch.setattr(ds, "__version__", "0.0.0")
    with pytest.raises(WorkerError, match="0.0.0.*'tcp://127.0.0.1"):
        ds.DebiasedLasso().fit_sites(make_sites(), "y*", client=client)


def test_unreachable_scheduler(make_sites, monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as reserved:  # bound, so that nothing else can be listening there
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(WorkerError, match="`client`"):
            ds.DebiasedLasso().fit_sites(
                make_sites(), "y*", client=f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
            )


@pytest.mark.parametrize("kind", ["files", "pinned", "partitions"])
def test_worker_failure_recovery(client, get_address, make_sites, write_sites, kind, monkeypatch):
    monkeypatch.setattr(backend, "WORKER_TIMEOUT_SECONDS", 60)  # a busy machine restarts workers slowly
    sites, target = make_sites([300] if kind == "partitions" else [90, 70, 60]), get_address("north")
    sources = write_sites(sites)
    if kind == "partitions":
        frame = dd.from_pandas(sites["a"], npartitions=4)
        sources = client.persist(frame, workers=[target], allow_other_workers=True)
    schedule_worker_failure(client, [target], round_count=5)
    actual = ds.DebiasedHuber().fit_sites(
        sources, "y*", client=client, pins={"a": "north"} if kind == "pinned" else {}
    )
    assert target not in client.nthreads()
    intercept = "common" if kind == "partitions" else True
    assert_same_fit(actual, fit_in_memory(ds.DebiasedHuber(fit_intercept=intercept), sites))


def test_worker_restart_timeout(client, get_address, make_sites, write_sites, monkeypatch):
    monkeypatch.setattr(backend, "WORKER_TIMEOUT_SECONDS", 0)
    schedule_worker_failure(client, [get_address("north")], round_count=1)
    with pytest.raises(WorkerError, match="'a'.*'north'"):
        ds.DebiasedLasso().fit_sites(write_sites(make_sites()), "y*", client=client, pins={"a": "north"})


def test_max_round_retries(client, get_address, make_sites, write_sites, monkeypatch):
    monkeypatch.setattr(backend, "MAX_ROUND_RETRIES", 0)
    schedule_worker_failure(client, [get_address("north")], round_count=0)
    pins = {"a": "south", "b": "north", "c": "south"}
    with pytest.raises(WorkerError, match="'b'.*`memory`"):
        ds.DebiasedLasso().fit_sites(write_sites(make_sites()), "y*", client=client, pins=pins)
