"""Rounds on a cluster: one task for each batch of sites, and a tree reduction of their aggregates.

The client assigns each site's worker itself. Dask's work stealing would move a site's rows or lose its cache,
and a task that is restricted to one worker waits indefinitely once that worker is gone.
"""

import pickle
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any

from distributed import Client, Future
from distributed.client import ClosedClientError

from desparse.backends.base import logger
from desparse.backends.dask import workers
from desparse.backends.dask.placement import Batch, NoEligibleWorkerError, assign_units
from desparse.backends.dask.shard import Shard, add_aggregates, join_keys, join_lists, join_schemas, run_task
from desparse.backends.dask.sources import ResolvedSources
from desparse.data import DesignSpec, Rows, SiteSchema
from desparse.data.spanning_clusters import count_shared_clusters, merge_rows
from desparse.exceptions import InputError, StorageError, WorkerError, format_names
from desparse.io.limits import MemoryBudget
from desparse.protocol import Aggregate, Query, evaluate_queries
from desparse.strategies.memory import estimate_site_memory

WORKER_TIMEOUT_SECONDS = 15.0  # for a worker to start or restart
MAX_ROUND_RETRIES = 3

_MAX_INLINE_BYTES = 2**20
_SPLIT_CLUSTER_MESSAGE = (
    "A cluster has rows in more than one partition of the Dask DataFrame, which would make the "
    "intervals too narrow. Gather each cluster's rows with frame.shuffle(on=the cluster column)."
)


class DaskBackend:
    """Sites on the workers of a cluster. A lost worker costs one more pass over the rows."""

    is_partitioned = False

    def __init__(self, client: Client, sources: ResolvedSources, memory: float | None) -> None:
        self._client, self._sources, self._memory = client, sources, memory
        self._selection = sources.selection
        self._shards: list[tuple[Batch, Future]] = []
        self._fingerprints: dict[str, str] = {}
        self._unit_by_site: dict[str, str] = {}
        self._gather_row_count = 0
        self._gathered: Rows | None = None

    def get_site_schemas(self) -> list[SiteSchema]:
        tables = self._map_reduce(Shard.get_site_schemas, (), join_schemas)
        self._fingerprints = {name: fingerprint for name, (fingerprint, _) in tables.items()}
        by_unit = {unit.name: tables[unit.name][1] for unit in self._sources.units if unit.name in tables}
        if not by_unit:
            raise InputError("The Dask DataFrame has no rows.")
        self._check_split_sites(by_unit)
        schemas = [site for sites in by_unit.values() for site in sites]
        if self._selection.cluster is None:
            return schemas
        if self.is_partitioned:
            self._check_split_labels(self._selection.cluster, _SPLIT_CLUSTER_MESSAGE)
            return schemas
        keys = self._map_reduce(Shard.compute_site_keys, (), join_lists)
        schemas = count_shared_clusters(schemas, dict(keys))
        if len(by_unit) > 1 and any(site.shared_cluster_count for site in schemas):
            self._gather_row_count = sum(site.row_count for site in schemas)
        return schemas

    def evaluate_round(self, design: DesignSpec, queries: list[Query]) -> list[Aggregate]:
        if self._gather_row_count:
            self._gathered = self._gathered or self._gather_rows(design)
            return evaluate_queries(queries, self._gathered)
        self._check_memory(queries)
        return self._map_reduce(Shard.evaluate_round, (design, queries), add_aggregates)

    def close(self) -> None:
        """Release the shards, which cancels any task that waits for one."""
        shards, self._shards = self._shards, []
        if shards and self._client.status == "running":
            with suppress(OSError):
                self._client.cancel([shard for _, shard in shards])

    def _gather_rows(self, design: DesignSpec) -> Rows:
        """Transfer the rows to this process, since a cluster's score needs all of its rows at once."""
        cause = (
            f"Labels of the cluster column {self._selection.cluster!r} occur at several sites, whose rows "
            "must then be gathered on the client"
        )
        remedy = "If they are different clusters, give them different labels."
        if any(unit.pin for unit in self._sources.units):
            raise InputError(f"{cause}, but `pins` forbids that. {remedy} Otherwise remove `pins`.")
        required = 8 * self._gather_row_count * len(design.column_indices)
        if required > (budget := MemoryBudget(self._memory).memory):
            raise InputError(
                f"{cause}. That needs {required / 1e9:,.1f} GB, above the limit of {budget / 1e9:,.1f} GB. "
                f"{remedy} Otherwise increase `memory`."
            )
        parts = self._map_reduce(Shard.export_rows, (design,), join_lists)
        return merge_rows(sorted(parts, key=lambda part: part.names), design, self._memory)

    def _map_reduce(
        self, method: Callable, arguments: tuple, combine: Callable, finalize: Callable | None = None
    ) -> Any:
        """Call `method` on every shard and combine the results. Retry when a worker is lost."""
        request = pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL)
        lost_units: list[str] = []
        for attempt in range(MAX_ROUND_RETRIES + 1):
            try:
                if not self._shards:
                    self._scatter_shards(is_retry=attempt > 0)
                return self._run_request(request, combine, finalize)
            except StorageError:
                raise
            except (OSError, ClosedClientError) as error:  # `add_site_context` converts a site's OSError
                raise WorkerError(
                    f"The connection to the Dask scheduler was lost ({error}). Check the cluster, and retry."
                ) from error
            except workers.WorkerLostError as error:
                logger.info("A worker was lost: reassigning the sites")
                batches = (batch for batch, _ in self._shards if batch.worker.address in error.addresses)
                lost_units = [unit.name for batch in batches for unit in batch.units] or lost_units
                self.close()
        raise WorkerError(
            f"The worker that reads {format_names(lost_units) or 'a site'} died {MAX_ROUND_RETRIES + 1} "
            "times in one round. See its log. If it ran out of memory, give it more, or decrease `memory`."
        )

    def _run_request(self, request: bytes, combine: Callable, finalize: Callable | None) -> Any:
        client, addresses = self._client, [batch.worker.address for batch, _ in self._shards]
        if dead := [batch.worker.address for batch, shard in self._shards if shard.status != "finished"]:
            raise workers.WorkerLostError(dead)
        # A large request is sent once, and the workers copy it from each other.
        is_small = len(request) * len(addresses) < _MAX_INLINE_BYTES
        payload = request if is_small else workers.scatter_value(client, request, addresses[0])
        try:
            tasks = [
                workers.submit_task(client, batch.worker.address, run_task, shard, payload, *batch.futures)
                for batch, shard in self._shards
            ]
            root = workers.reduce_futures(client, combine, tasks)
            root = root if finalize is None else client.submit(finalize, root, pure=False)
        except CancelledError as error:
            raise workers.WorkerLostError(()) from error
        return workers.wait_for_result(client, root, addresses)

    def _scatter_shards(self, is_retry: bool) -> None:
        """Assign the units to workers, and send each batch's shard to its worker."""
        client, deadline = self._client, time.monotonic() + WORKER_TIMEOUT_SECONDS
        while True:
            running = workers.list_workers(client, self._memory)
            try:
                batches = assign_units(client, self._sources.units, running)
                break
            except NoEligibleWorkerError as error:
                if running and not is_retry:  # no worker is missing, so a path or a pin is wrong
                    raise InputError(str(error)) from None
                if time.monotonic() > deadline:
                    raise WorkerError(f"A worker was lost. {error}" if is_retry else str(error)) from None
                time.sleep(0.25)
        for batch in batches:
            shard = workers.scatter_value(client, self._build_shard(batch), batch.worker.address)
            self._shards.append((batch, shard))

    def _build_shard(self, batch: Batch) -> Shard:
        known = self._fingerprints
        return Shard(
            [dict.fromkeys(unit.sources) if unit.future else unit.sources for unit in batch.units],
            self._selection,
            batch.memory,
            batch.thread_count,
            batch.keep_open,
            skip_empty=self._sources.is_dask_frame,
            fingerprints={u.name: known[u.name] for u in batch.units if u.name in known} if known else None,
        )

    def _check_memory(self, queries: list[Query]) -> None:
        """Reject a round that would exceed a worker's memory limit."""
        limits = {unit.name: batch.worker.memory_limit for batch, _ in self._shards for unit in batch.units}
        for query in queries:
            required, sites = estimate_site_memory(query), query.scope.sites
            units = limits if sites is None else (self._unit_by_site[site] for site in sites)
            name = min(units, key=limits.__getitem__)
            if required > limits[name]:
                raise InputError(
                    f"This fit needs about {required / 1e9:,.1f} GB of memory on the worker that reads "
                    f"{name!r}, which has {limits[name] / 1e9:,.1f} GB. Increase the worker's memory limit, "
                    "or select fewer `responses` or `targets`."
                )

    def _check_split_labels(self, column: str, message: str) -> None:
        """Raise `message` if a label occurs in two partitions. Only the count reaches the client."""
        self._map_reduce(Shard.hash_labels, (column, message), partial(join_keys, message), finalize=len)

    def _check_split_sites(self, schemas_by_unit: dict[str, list[SiteSchema]]) -> None:
        remedy = "Give its files the same resource in `pins`."
        if self._sources.is_dask_frame:
            remedy = f"Gather its rows with frame.shuffle(on={self._selection.site!r})."
        for name, schemas in schemas_by_unit.items():
            for schema in schemas:
                if (first := self._unit_by_site.setdefault(schema.site, name)) != name:
                    raise InputError(
                        f"Site {schema.site!r} has rows in {format_names([first, name])}, but all rows of a "
                        f"site must be on one worker. {remedy}"
                    )
