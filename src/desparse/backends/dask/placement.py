"""Assignment of work units to workers."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dask.sizeof import sizeof
from distributed import Client, Future, KilledWorker

import desparse
from desparse.backends.dask.sources import WorkUnit
from desparse.backends.dask.workers import Worker, WorkerLostError, submit_task, wait_for_result
from desparse.exceptions import InputError, WorkerError, format_names

_MAX_BATCH_BYTES = 2**27  # a task holds all its frames in memory at once, and Dask may have spilled them
_POLL_SECONDS = 0.02


class NoEligibleWorkerError(Exception):
    """No running worker can read a site. A worker that is still starting might."""


class Batch(NamedTuple):
    """The units that one task evaluates."""

    worker: Worker
    units: list[WorkUnit]
    thread_count: int
    memory: float
    keep_open: bool  # whether the worker caches the open tables between rounds

    @property
    def futures(self) -> list[Future]:
        return [unit.future for unit in self.units if unit.future]


def assign_units(client: Client, units: list[WorkUnit], workers: dict[str, Worker]) -> list[Batch]:
    """Keep each future on its worker, and balance the other units by size over the workers that see them."""
    if not workers:
        raise NoEligibleWorkerError(
            f"The cluster has no workers to read {format_names(unit.name for unit in units)}. "
            "Start some, and call client.wait_for_workers()."
        )
    assignments: dict[str, dict[WorkUnit, int]] = defaultdict(dict)
    load: Counter[str] = Counter()
    candidates = _locate_frames(client, [unit for unit in units if unit.future], workers)
    candidates |= _locate_files(client, [unit for unit in units if not unit.future], workers)
    # Units with the fewest candidates go first, and then the largest.
    for unit in sorted(candidates, key=lambda unit: (len(candidates[unit][0]), -candidates[unit][1])):
        addresses, size = candidates[unit]
        target = min(addresses, key=lambda address: (load[address] + size) / workers[address].thread_count)
        assignments[target][unit] = size
        load[target] += size
    return [batch for key in sorted(assignments) for batch in _build_batches(workers[key], assignments[key])]


def _build_batches(worker: Worker, sizes: dict[WorkUnit, int]) -> Iterator[Batch]:
    """Yield one batch for the worker's files, and one for each `_MAX_BATCH_BYTES` of its frames."""
    groups: dict[int, list[WorkUnit]] = defaultdict(list)
    frame_bytes = 0
    for unit, size in sizes.items():
        frame_bytes += size if unit.future else 0
        groups[frame_bytes // _MAX_BATCH_BYTES if unit.future else -1].append(unit)
    thread_count, memory = max(1, worker.thread_count // len(groups)), worker.cache_bytes / len(groups)
    frame_bytes = 0
    for group in groups.values():
        frame_bytes += sum(sizes[unit] for unit in group if unit.future)
        # Dask cannot spill a frame that is kept open.
        keep_open = not group[0].future or frame_bytes <= worker.cache_bytes
        yield Batch(worker, group, thread_count, memory, keep_open)


_Candidates = dict[WorkUnit, tuple[list[str], int]]  # the eligible workers' addresses, and the size in bytes


def _locate_frames(client: Client, units: list[WorkUnit], workers: dict[str, Worker]) -> _Candidates:
    futures: dict[WorkUnit, Future] = {unit: unit.future for unit in units if unit.future}
    if not futures:
        return {}
    while pending := [unit for unit, future in futures.items() if future.status != "finished"]:
        for unit in pending:
            if futures[unit].status in ("error", "cancelled"):
                cause = futures[unit].exception() or "it was cancelled, or lost with its worker"
                error_class = WorkerError if isinstance(cause, str | KilledWorker) else InputError
                raise error_class(f"{unit.name!r} cannot be computed: {cause!r}.")
        if not client.nthreads():
            raise WorkerLostError(workers)
        time.sleep(_POLL_SECONDS)
    holders = client.who_has(list(futures.values()))
    sizes = client.nbytes([future.key for future in futures.values()], summary=False)
    eligible = {unit: sorted(workers.keys() & holders[future.key]) for unit, future in futures.items()}
    if not all(eligible.values()):  # the cluster changed in the meantime
        raise WorkerLostError(())
    _check_versions(client, set().union(*eligible.values()))
    return {unit: (eligible[unit], sizes[future.key]) for unit, future in futures.items()}


def _locate_files(client: Client, units: list[WorkUnit], workers: dict[str, Worker]) -> _Candidates:
    if not units:
        return {}
    pins = dict.fromkeys(unit.pin for unit in units)
    eligible = {pin: _find_eligible_workers(pin, units, workers) for pin in pins}
    _check_versions(client, set().union(*eligible.values()))
    probed_units: dict[str, list[WorkUnit]] = defaultdict(list)
    for unit in units:
        for address in eligible[unit.pin]:
            probed_units[address].append(unit)
    probes = {
        address: submit_task(client, address, measure_file_sizes, [unit.paths for unit in assigned])
        for address, assigned in probed_units.items()
    }
    candidates: _Candidates = {}
    for address, probe in probes.items():
        for unit, size in zip(probed_units[address], wait_for_result(client, probe, [address])):
            if size is None:
                continue
            addresses, first = candidates.setdefault(unit, ([], size))
            if size != first:
                raise InputError(
                    f"The workers {format_names([addresses[0], address])} see different files at "
                    f"{format_names(unit.paths)}. Use `pins` to select the workers for site {unit.name!r}."
                )
            addresses.append(address)
    if unreadable := [unit for unit in units if unit not in candidates]:
        raise NoEligibleWorkerError(_format_unreadable(unreadable))
    return {
        unit: (addresses, size + sum(sizeof(part) for part in unit.parts if not isinstance(part, str)))
        for unit, (addresses, size) in candidates.items()
    }


def _check_versions(client: Client, addresses: Collection[str]) -> None:
    """Reject processes with another release, whose queries might compute different results."""
    versions: Any = client.get_versions(packages=["desparse"])
    processes = {address: info for address, info in versions["workers"].items() if address in addresses}
    processes["the scheduler"] = versions["scheduler"]
    expected = desparse.__version__
    if mismatched := [name for name, info in processes.items() if info["packages"]["desparse"] != expected]:
        raise WorkerError(
            f"desparse {expected} is not installed on {format_names(mismatched)}. "
            "Install this release on the scheduler and the workers, and restart them."
        )


def _find_eligible_workers(pin: str | None, units: list[WorkUnit], workers: dict[str, Worker]) -> list[str]:
    if addresses := [address for address, info in workers.items() if pin is None or pin in info.resources]:
        return addresses
    available = sorted(set().union(*(worker.resources for worker in workers.values())))
    raise NoEligibleWorkerError(
        f"Site {format_names(unit.name for unit in units if unit.pin == pin)} is pinned to the resource "
        f"{pin!r}, which no worker has (they have {format_names(available) or 'none'}). Correct `pins`, "
        f"or start a worker with: dask worker ADDRESS --resources {pin}=1"
    )


def _format_unreadable(units: list[WorkUnit]) -> str:
    first = units[0]
    subject = "no worker" if first.pin is None else f"no worker with the resource {first.pin!r}"
    detail = ", which the `site` column joins in one table" if len(first.sources) > 1 else ""
    return (
        f"Site {format_names(unit.name for unit in units)} cannot be read: {subject} sees "
        f"{format_names(first.paths)}{detail}. Correct the path, or start a worker where the file is."
    )


def measure_file_sizes(path_lists: list[list[str]]) -> list[int | None]:
    """On a worker, return the total bytes of each list of paths, or None if one of them is unreadable."""

    def sum_bytes(paths: list[str]) -> int | None:
        roots = [Path(path).expanduser() for path in paths]
        with suppress(OSError):
            if all(os.access(root, os.R_OK) for root in roots):
                entries = (path for root in roots for path in (root, *root.rglob("*")))
                return sum(path.stat().st_size for path in entries if path.is_file())
        return None

    return list(map(sum_bytes, path_lists))
