"""What a fit on a cluster transfers, and what the workers cache."""

import asyncio
import gc
import os

import pytest
from backends.support import assert_same_fit, fit_in_memory, wait_until

import desparse as ds
from desparse.backends import open_backend
from desparse.data import Selection
from desparse.exceptions import InputError

pytest.importorskip("distributed")

from desparse.backends.dask import workers


def list_open_tables(client):
    """Return the names of the open tables on each worker."""

    def list_names():
        from desparse.data import Table

        return sorted(item.name for item in gc.get_objects() if type(item) is Table)

    return client.run(list_names)


def test_client_traffic_is_constant(client, make_sites, write_sites, monkeypatch):
    from distributed.comm import tcp

    sizes, original = [], tcp.from_frames

    async def record_size(frames, **options):
        message = await original(frames, **options)
        # The scheduler shares this process, so this is every result that left the workers.
        if isinstance(message, dict) and message.get("status") == "OK" and "data" in message:
            sizes[-1].append(sum(memoryview(frame).nbytes for frame in frames))
        return message

    monkeypatch.setattr(tcp, "from_frames", record_size)
    for row_counts in ([200] * 2, [20_000] * 2, [200] * 20):
        sizes.append([])
        ds.ConditionalGraph().fit_sites(write_sites(make_sites(row_counts)), "y*", client=client)
    small, long, many = sizes
    assert len(small) >= 3
    assert sum(long) < 1.02 * sum(small)
    assert sum(many[-2:]) < 1.02 * sum(small[-2:])  # a round; each site's schema is sent once


def test_column_names_are_interned(client, make_sites, write_sites):
    pins = {"a": "north", "b": "south"}
    with open_backend(
        write_sites(make_sites([60] * 8)), Selection(responses="y*"), client=client, pins=pins
    ) as sites:
        assert len({id(site.covariates) for site in sites.get_site_schemas()}) == 1


def test_tree_reduction(client):
    def merge_depth_and_count(*parts):
        assert len(parts) <= 4
        return 1 + max(depth for depth, _ in parts), sum(count for _, count in parts)

    leaves = client.scatter([(0, 1)] * 21, hash=False)
    assert workers.reduce_futures(client, merge_depth_and_count, leaves).result() == (3, 21)


def test_slow_result_fetched_once(client, get_address, monkeypatch):
    from distributed.comm import tcp

    fetches, original = [], tcp.from_frames

    async def delay_result(frames, **options):
        message = await original(frames, **options)
        if isinstance(message, dict) and message.get("status") == "OK" and "data" in message:
            fetches.append(message)
            await asyncio.sleep(0.2 * (len(fetches) < 10))
        return message

    monkeypatch.setattr(workers, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(tcp, "from_frames", delay_result)
    north = get_address("north")
    assert workers.wait_for_result(client, workers.submit_task(client, north, sum, [1, 2]), [north]) == 3
    assert len(fetches) == 2  # from the worker to the scheduler, and on to the client


def test_pinned_table_lifetime(client, get_address, make_sites, write_sites, run_before_round):
    pins = {"a": "north", "b": "north", "c": "south"}
    wait_until(lambda: not any(list_open_tables(client).values()))
    with run_before_round(2, lambda: list_open_tables(client)) as seen:
        ds.DebiasedLasso().fit_sites(write_sites(make_sites()), "y*", client=client, pins=pins)
    assert seen == [{get_address("north"): ["a", "b"], get_address("south"): ["c"]}]
    wait_until(lambda: not any(list_open_tables(client).values()) and not any(client.has_what().values()))


def test_worker_thread_limit(client, get_address, make_sites):
    def install_spy():
        from threadpoolctl import threadpool_info

        from desparse.backends.dask import shard
        from desparse.utils.threads import get_thread_count

        original = shard.evaluate_queries

        def record_threads(*call):
            shard.evaluate_queries = original
            blas = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
            os.environ["THREADS_SEEN"] = f"{get_thread_count()} {blas}"
            return original(*call)

        shard.evaluate_queries = record_threads

    client.run(install_spy)
    ds.DebiasedLasso().fit_sites(make_sites(), "y*", client=client)
    seen = client.run(lambda: os.environ.pop("THREADS_SEEN"))
    assert seen == {get_address("north"): "1 {1}", get_address("south"): "2 {1}"}


def test_changed_file_between_fits(client, make_sites, write_sites):
    for seed in (1, 2):
        sites = make_sites(seed=seed)
        assert_same_fit(
            ds.DebiasedLasso().fit_sites(write_sites(sites), "y*", client=client),
            fit_in_memory(ds.DebiasedLasso(), sites),
        )


def spill_to_disk(client):
    def evict_all(dask_worker):
        while dask_worker.data.fast:
            dask_worker.data.evict()

    client.run(evict_all)


def test_cache_eviction(client, make_sites, write_sites, run_before_round):
    sites = make_sites()
    with run_before_round(2, lambda: spill_to_disk(client)):
        actual = ds.DebiasedLasso().fit_sites(write_sites(sites), "y*", client=client)
    assert_same_fit(actual, fit_in_memory(ds.DebiasedLasso(), sites))


def test_changed_file_during_fit(client, make_sites, write_sites, run_before_round):
    def modify_file():
        write_sites({"b": make_sites(seed=1)["b"]})
        spill_to_disk(client)

    with run_before_round(2, modify_file), pytest.raises(InputError, match="'b' changed"):
        ds.DebiasedLasso().fit_sites(write_sites(make_sites()), "y*", client=client)
