"""Selection of the backend for a fit's sources."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from desparse.backends.base import Backend
from desparse.backends.local import LocalBackend
from desparse.data import Selection, open_tables
from desparse.exceptions import InputError
lazy from desparse.backends.dask import open_dask


@contextmanager
def open_backend(
    sources: Any,
    selection: Selection,
    memory: float | None = None,
    client: Any = None,
    pins: Mapping[str, str] | None = None,
) -> Iterator[Backend]:
    """Open the Dask backend if there is a `client` or a distributed source, and otherwise the local one.

    The arguments are those of `fit_sites`. `memory` is the budget of this process, or of each worker.

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"x": [1.0, 2.0, 4.0], "y": [1.0, 0.0, 2.0]})
    >>> with open_backend({"a": frame}, Selection(responses="y")) as backend:
    ...     [(site.site, site.row_count) for site in backend.get_site_schemas()]
    [('a', 3)]
    """
    if pins and not (isinstance(pins, Mapping) and all(isinstance(pin, str) for pin in pins.values())):
        raise InputError(f"`pins` must map sites to Dask resources, as {{'north': 'disk1'}}, not {pins!r}.")
    if isinstance(sources, Iterator):
        sources = list(sources)
    if client is None and not _is_distributed(sources):
        if pins:
            raise InputError("`pins` assigns sites to Dask workers. Set `client` too, or remove `pins`.")
        yield LocalBackend(open_tables(sources, selection, memory), memory)
        return
    if find_spec("distributed") is None:
        raise InputError("A cluster requires Dask, which is not installed: pip install 'desparse[dask]'.")
    with open_dask(sources, selection, memory, client, pins or {}) as backend:
        yield backend


def _is_distributed(sources: Any) -> bool:
    """Detect a Dask collection or future among the sources, without importing Dask."""
    if isinstance(sources, Mapping | list | tuple):
        return any(map(_is_distributed, sources.values() if isinstance(sources, Mapping) else sources))
    return type(sources).__module__.partition(".")[0] in ("dask", "distributed")
