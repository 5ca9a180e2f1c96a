"""Connection to a cluster, and tasks on specific workers that never wait for a lost one."""

import asyncio
import concurrent.futures
import math
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, NamedTuple

from distributed import Client, Future, KilledWorker, get_client

from desparse.exceptions import ParameterError, WorkerError, format_names
from desparse.io.limits import get_default_memory

_CONNECT_TIMEOUT_SECONDS = 10
_POLL_SECONDS = 0.5
_STALL_TIMEOUT_SECONDS = 15.0
_FAN_IN = 4


class WorkerLostError(Exception):
    """Workers that a task needs left the cluster, or restarted without their data."""

    def __init__(self, addresses: Collection[str]) -> None:
        self.addresses = set(addresses)


class Worker(NamedTuple):
    address: str
    thread_count: int
    memory_limit: float  # the bytes at which Dask kills the worker
    cache_bytes: float  # the bytes of rows that it may cache between rounds
    resources: frozenset[str]


@contextmanager
def connect_client(client: Any) -> Iterator[Client]:
    """Yield `client`, the current client for None, or a temporary client for a cluster or an address."""
    if client is None:
        try:
            client = get_client()
        except ValueError:
            raise ParameterError("Dask data needs a cluster. Set `client`, or call compute().") from None
    if isinstance(client, Client):
        if client.asynchronous or client.status != "running":
            raise ParameterError("`client` is closed or asynchronous. Pass a running, synchronous client.")
        yield client
        return
    try:
        new_client = Client(client, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise (WorkerError if isinstance(error, OSError) else ParameterError)(
            f"No Dask scheduler responds at {client!r}. Set `client` to the address that it printed at "
            "startup, such as 'tcp://127.0.0.1:8786'."
        ) from error
    with new_client:
        yield new_client


def list_workers(client: Client, memory: float | None) -> dict[str, Worker]:
    """Return the workers that can accept a task, by address."""
    if client.status != "running":  # it would return stale information
        raise ConnectionError(f"the client is {client.status}")
    return {
        address: Worker(
            address,
            info["nthreads"],
            info["memory_limit"] or math.inf,
            memory or info["memory_limit"] / 4 or get_default_memory(),
            frozenset(name for name, amount in info["resources"].items() if amount > 0),
        )
        for address, info in sorted(client.scheduler_info(n_workers=-1)["workers"].items())
        if info["status"] in ("running", "paused")
    }


def scatter_value(client: Client, value: Any, address: str) -> Future:
    """Store a value on a worker until the future is released or the worker dies."""
    try:
        return client.scatter([value], workers=[address], hash=False)[0]
    except (KeyError, OSError) as error:  # the scheduler no longer knows it, or cannot reach it
        raise WorkerLostError([address]) from error


def submit_task(client: Client, address: str, function: Callable[..., Any], *arguments: Any) -> Future:
    """Submit a task that no other worker may steal, since that would move its inputs."""
    return client.submit(function, *arguments, workers=[address], allow_other_workers=False, pure=False)


def reduce_futures(client: Client, combine: Callable[..., Any], futures: list[Future]) -> Future:
    """Combine results on the workers, in a tree with `_FAN_IN` children at each node."""
    while len(futures) > 1:
        groups = (futures[start : start + _FAN_IN] for start in range(0, len(futures), _FAN_IN))
        futures = [client.submit(combine, *group, pure=False) if group[1:] else group[0] for group in groups]
    return futures[0]


def wait_for_result(client: Client, future: Future, addresses: Collection[str]) -> Any:
    """Wait while the workers at `addresses` are alive. Dask would wait indefinitely for a dead one."""
    loop: Any = client.loop
    # Dask's timeout would abort the transfer, so a large result would never arrive.
    fetch = asyncio.run_coroutine_threadsafe(client.gather(future, asynchronous=True), loop.asyncio_loop)
    try:
        _monitor_workers(client, fetch, addresses)
        return fetch.result()
    except KilledWorker as error:
        raise WorkerLostError([error.last_worker.address]) from error
    except CancelledError as error:  # scattered data was lost with its worker
        raise WorkerLostError(set(addresses).difference(client.nthreads()) or addresses) from error
    finally:
        if not fetch.done() and client.status == "running":
            future.cancel()


def _monitor_workers(client: Client, fetch: concurrent.futures.Future, addresses: Collection[str]) -> None:
    """Return when `fetch` is done. Raise if a worker at `addresses` is lost or stays paused."""
    stalled: set[str] = set()
    next_check = time.monotonic() + _STALL_TIMEOUT_SECONDS
    while not concurrent.futures.wait([fetch], _POLL_SECONDS).done:
        if lost := set(addresses).difference(client.nthreads()):
            raise WorkerLostError(lost)
        if time.monotonic() > next_check:
            previous, stalled = stalled, _find_stalled_workers(client).intersection(addresses)
            next_check = time.monotonic() + _STALL_TIMEOUT_SECONDS
            if timed_out := previous & stalled:
                raise WorkerError(
                    f"Dask has paused the worker {format_names(sorted(timed_out))}, whose memory is nearly "
                    "full, and it does not resume. Increase the worker's memory limit, or decrease `memory`."
                )


def _find_stalled_workers(client: Client) -> set[str]:
    """Return the workers that are paused for lack of memory, and run no task that might free some."""
    return {
        address
        for address, info in client.scheduler_info(n_workers=-1)["workers"].items()
        if info["status"] == "paused" and not info["metrics"]["task_counts"].get("executing")
    }
