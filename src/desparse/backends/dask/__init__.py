"""The backend for rows on the workers of a Dask cluster. Only this package imports Dask."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from desparse.backends.dask.backend import DaskBackend
from desparse.backends.dask.partitions import PartitionedBackend
from desparse.backends.dask.sources import resolve_sources
from desparse.backends.dask.workers import connect_client
from desparse.data import Selection


@contextmanager
def open_dask(
    sources: Any, selection: Selection, memory: float | None, client: Any, pins: Mapping[str, str]
) -> Iterator[DaskBackend]:
    """Open a Dask backend, as `open_backend` describes. On exit, release the fit's data on the workers."""
    with connect_client(client) as connected:
        resolved = resolve_sources(connected, sources, selection, pins)
        cls = PartitionedBackend if resolved.is_dask_frame and selection.site is None else DaskBackend
        with closing(cls(connected, resolved, memory)) as backend:
            yield backend
