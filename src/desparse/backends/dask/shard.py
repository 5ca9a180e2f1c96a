"""The code that runs on workers: the tables of one batch, and the reductions of their results."""

import errno
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any

import numpy as np

from desparse.data import DesignSpec, Selection, SiteSchema, Table, open_tables
from desparse.data.profiling import compute_label_keys
from desparse.data.spanning_clusters import ClusteredRows, export_rows
from desparse.exceptions import DesparseError, InputError, StorageError, format_names
from desparse.io.arrays import ArraySource
from desparse.io.column_names import ColumnIndex
from desparse.protocol import Aggregate, Query, Scope, evaluate_queries
from desparse.utils.threads import limit_threads


class TableSchemas(dict[str, tuple[str, list[SiteSchema]]]):
    """Each table's fingerprint and schemas. Dask pickles a plain dict by item, so they share no object."""


@dataclass
class Shard:
    """The sources of one batch. The open tables are only a cache."""

    sources: list[dict[str, Any]]  # of each table; None is a frame that each task receives as an argument
    selection: Selection
    memory: float
    thread_count: int
    keep_open: bool
    skip_empty: bool  # whether a frame without rows is skipped, as a partition is, or rejected
    fingerprints: dict[str, str] | None  # of each table at the start of the fit; None before the first read
    _tables: list[Table] | None = field(default=None, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tables": None}  # spilling the shard to disk clears the cache

    def get_site_schemas(self, frames: tuple) -> TableSchemas:
        tables = self._open_tables(frames)
        return join_schemas({table.name: (_hash_table(table), table.get_site_schemas()) for table in tables})

    def evaluate_round(self, frames: tuple, design: DesignSpec, queries: list[Query]) -> list[Aggregate]:
        totals = [Aggregate() for _ in queries]
        for table in self._open_tables(frames):
            with add_site_context(table.name):
                for total, aggregate in zip(totals, evaluate_queries(queries, table.get_rows(design))):
                    total.add(aggregate)
        return totals

    def reduce_blocks(
        self, frames: tuple, design: DesignSpec, scope: Scope, summarize: Callable, merge: Callable
    ) -> dict:
        """Merge the summaries of all blocks, for a statistic that is not a sum."""
        in_scope = (scope.select_rows(table.get_rows(design)) for table in self._open_tables(frames))
        return merge(*(part for rows in in_scope if rows.names for part in scope.map_blocks(summarize, rows)))

    def compute_site_keys(self, frames: tuple) -> list[tuple[str, np.ndarray]]:
        return [entry for table in self._open_tables(frames) for entry in table.compute_site_keys().items()]

    def export_rows(self, frames: tuple, design: DesignSpec) -> list[ClusteredRows]:
        return [export_rows(table, design) for table in self._open_tables(frames)]

    def hash_labels(self, frames: tuple, column: str, message: str) -> np.ndarray:
        """Hash each label of `column`. Raise `message` if one occurs in two frames."""
        return join_keys(message, *(_hash_frame_labels(frame, column) for frame in frames))

    def _open_tables(self, frames: tuple) -> list[Table]:
        if self._tables is not None:
            return self._tables
        groups = self.sources
        if frames:
            groups = [dict.fromkeys(names, frame) for names, frame in zip(groups, frames)]
            groups = [group for group, frame in zip(groups, frames) if not self.skip_empty or len(frame)]
        if groups and self.selection.site is None:  # opened in one call, they share the memory budget
            groups = [{name: source for group in groups for name, source in group.items()}]
        memory = self.memory / max(len(groups), 1)
        tables = [table for group in groups for table in open_tables(group, self.selection, memory)]
        current = {table.name: _hash_table(table) for table in tables}
        self.fingerprints = current if self.fingerprints is None else self.fingerprints
        if changed := sorted(dict(current.items() ^ self.fingerprints.items())):
            raise InputError(f"The rows of {format_names(changed)} changed during the fit. Run again.")
        self._tables = tables if self.keep_open else None
        return tables


def run_task(shard: Shard, request: bytes, *frames: Any) -> Any:
    """Call the method of `shard` that `request` names, within the batch's thread limit."""
    method, arguments = pickle.loads(request)
    with limit_threads(shard.thread_count):
        return method(shard, frames, *arguments)


def add_aggregates(*parts: list[Aggregate]) -> list[Aggregate]:
    """Sum the aggregates of several batches without modifying them, since Dask may reuse them."""
    totals = [Aggregate() for _ in parts[0]]
    for part in parts:
        for total, aggregate in zip(totals, part):
            arrays = {name: array if name in total else array.copy() for name, array in aggregate.items()}
            total.add(Aggregate(arrays, aggregate.notes))
    return totals


def join_schemas(*parts: Mapping[str, tuple[str, list[SiteSchema]]]) -> TableSchemas:
    """Equal tuples of column names become one object, which is transferred and stored once."""
    cache: dict[tuple[str, ...], tuple[str, ...]] = {}

    def intern_names(site: SiteSchema) -> SiteSchema:
        covariates, responses = (cache.setdefault(key, key) for key in (site.covariates, site.responses))
        return replace(site, covariates=covariates, responses=responses)

    return TableSchemas(
        (name, (fingerprint, list(map(intern_names, sites))))
        for part in parts
        for name, (fingerprint, sites) in part.items()
    )


def join_lists[T](*parts: list[T]) -> list[T]:
    return [item for part in parts for item in part]


def join_keys(message: str, *keys: np.ndarray) -> np.ndarray:
    """Concatenate the keys of several partitions. Raise `message` if they are not disjoint."""
    joined = np.sort(np.concatenate(keys))
    if (joined[1:] == joined[:-1]).any():
        raise InputError(message)
    return joined


def _hash_frame_labels(frame: Any, column: str) -> np.ndarray:
    if not len(frame):
        return compute_label_keys([])
    source = ArraySource.from_frame(frame, "a partition")
    if (name := ColumnIndex(source.names).find_name(column)) is None:  # an identifier of other sources
        return compute_label_keys([])
    labels = source.encode_column(name)
    return compute_label_keys(labels.levels[code] for code in np.unique(labels.codes) if code >= 0)


def _hash_table(table: Table) -> str:
    with add_site_context(table.name):
        schemas = table.get_site_schemas()
    sites = [(site.site, site.digest, site.cluster_count, site.dropped_count) for site in schemas]
    return sha256(repr(sites).encode()).hexdigest()


@contextmanager
def add_site_context(name: str) -> Iterator[None]:
    """Add the site's name to an exception. The client would take a plain OSError for a lost connection."""
    try:
        yield
    except DesparseError as error:
        if repr(name) in str(error):
            raise
        raise type(error)(f"Site {name!r}: {error}") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StorageError(f"Site {name!r}: {error}. Free disk space on its worker.") from error
        raise InputError(f"Site {name!r} cannot be read: {error}.") from error
    except Exception as error:
        error.add_note(f"Raised at site {name!r}.")
        raise
