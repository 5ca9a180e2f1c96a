"""Tables, and their construction from arrays or from sources."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np

from desparse.data.blocks import Rows
from desparse.data.dataset import Dataset
from desparse.data.design import DesignSpec
from desparse.data.encoding import DesignEncoder
from desparse.data.moments import group_by_code
from desparse.data.roles import ExplicitRoles, assign_roles
from desparse.data.schema import SiteSchema
from desparse.data.selection import Selection
from desparse.exceptions import InputError, format_names
from desparse.io.arrays import ArraySource, get_library_name
from desparse.io.column_names import find_duplicates
from desparse.io.limits import MemoryBudget
from desparse.io.row_batch import Source
from desparse.io.suffixes import COMPRESSED, PARQUET, TEXT, WORKBOOKS
lazy from desparse.io.sources import open_sources

_OpenedSource = tuple[Source, ExplicitRoles | None]
_Opener = Callable[[Selection, MemoryBudget], _OpenedSource]


class Table:
    """A lazily read source of one or more complete sites. Pickling omits everything that it has read."""

    def __init__(self, name: str, opener: _Opener, selection: Selection, budget: MemoryBudget) -> None:
        self.name, self.selection = name, selection
        self._opener, self._budget = opener, budget
        self._dataset: Dataset | None = None
        self._rows: dict[DesignSpec, Rows] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple:
        return Table, (self.name, self._opener, self.selection, self._budget)

    def __repr__(self) -> str:
        return f"Table({self.name!r})"

    def _get_dataset(self) -> Dataset:
        with self._lock:
            if self._dataset is None:
                source, explicit = self._opener(self.selection, self._budget)
                roles = assign_roles(source, self.selection, explicit)
                try:
                    self._dataset = Dataset(source, roles, self.name, self.selection.missing, self._budget)
                except InputError as error:
                    if unmatched := format_names(roles.unmatched):  # a mistyped exclusion is the likely cause
                        raise InputError(f"{error} Also, no column matches {unmatched}.") from None
                    raise
            return self._dataset

    def get_site_schemas(self) -> list[SiteSchema]:
        """Return each site's schema. The first call reads and validates the data."""
        return list(self._get_dataset().schemas)

    def compute_row_keys(self) -> np.ndarray:
        """Return a hash of each row's cluster label, which is comparable across tables."""
        return self._get_dataset().row_keys

    def compute_site_keys(self) -> dict[str, np.ndarray]:
        """Return the distinct row keys of each site that has rows."""
        dataset = self._get_dataset()
        if dataset.loaded is None or not len(dataset.row_keys):
            return {}
        sites, names = dataset.loaded.sites, list(dataset.profile.site_codes)
        return {names[sites[rows[0]]]: np.unique(dataset.row_keys[rows]) for rows in group_by_code(sites)}

    def get_rows(self, design: DesignSpec) -> Rows:
        with self._lock:
            if (rows := self._rows.get(design)) is None:
                rows = self._rows[design] = Rows.from_encoder(DesignEncoder(self._get_dataset(), design))
            return rows


def build_array_table(
    X: Any,
    Y: Any,
    sites: Any = None,
    clusters: Any = None,
    selection: Selection = Selection(),  # noqa: B008
    memory: float | None = None,
    groups: Any = None,
) -> Table:
    """Wrap arrays or data frames without copying them. X may be None, and Y may be one-dimensional.

    >>> table = build_array_table([[1.0], [2.0], [4.0]], [1.0, 0.0, 2.0], sites=["a", "b", "b"])
    >>> [(site.site, site.row_count) for site in table.get_site_schemas()]
    [('a', 1), ('b', 2)]
    """
    return Table("all", partial(_open_arrays, X, Y, sites, clusters, groups), selection, MemoryBudget(memory))


def _open_arrays(X: Any, Y: Any, sites: Any, clusters: Any, groups: Any, *_: object) -> _OpenedSource:
    source = ArraySource("the input")
    covariates = () if X is None else source.add_columns(X, "X", "x")
    responses = () if Y is None else source.add_columns(Y, "Y", "y", allow_1d=True)
    labels = {"sites=": sites, "clusters=": clusters, "groups=": groups}
    for name, values in labels.items():
        if values is not None:
            source.add_labels(values, name)
    label_columns = (None if values is None else name for name, values in labels.items())
    return source, ExplicitRoles(covariates, responses, *label_columns)


def open_tables(sources: Any, selection: Selection, memory: float | None = None) -> list[Table]:
    """Create tables for `sources`, without accessing any file.

    `sources` are as in `fit_sites`; a tuple among them is joined on an identifier. With a site column they
    form one table, since a site may have rows in several of them. The tables share `memory`, in bytes.

    >>> open_tables(["a/data.csv", "b/data.csv", "c.tsv.gz"], Selection(responses=("y",)))
    [Table('a/data'), Table('b/data'), Table('c')]
    """
    named = name_sources(sources)
    groups = [named] if selection.site is not None else [[entry] for entry in named]
    budget = MemoryBudget(memory, len(groups))
    return [
        Table(" + ".join(name for name, _ in group), partial(_open_sources, group), selection, budget)
        for group in groups
    ]


def name_sources(sources: Any) -> list[tuple[str, Any]]:
    """Pair each source of `open_tables` with its site name."""
    if isinstance(sources, Mapping):
        names, sources = [str(name) for name in sources], list(sources.values())
    else:
        is_single = isinstance(sources, str | os.PathLike) or get_library_name(sources)
        sources = [sources] if is_single else list(sources)
        names = _derive_site_names(sources)
    if not sources:
        raise InputError("There are no sites. Pass at least one file or data frame.")
    return list(zip(names, map(_stringify_paths, sources)))


def _stringify_paths(source: Any) -> Any:
    """Paths stay relative, so that the process that reads the table resolves them."""
    if isinstance(source, tuple):
        return tuple(map(_stringify_paths, source))
    return os.fspath(source) if isinstance(source, os.PathLike) else source


def _open_sources(named: list[tuple[str, Any]], selection: Selection, budget: MemoryBudget) -> _OpenedSource:
    return open_sources(named, selection.read_options, budget), None


def _derive_site_names(sources: Iterable[Any]) -> list[str]:
    """Return the file stems, with as many parent directories as make them unique."""
    candidates = []
    for number, source in enumerate(sources, 1):
        first = source[0] if isinstance(source, tuple) and source else source
        if not isinstance(first, str | os.PathLike):
            candidates.append([f"site{number}", f"site{number} ({number})"])
            continue
        path = PurePath(os.fsencode(first).decode(errors="backslashreplace"))  # names must be valid Unicode
        stem = path.name or str(path)
        for suffix in (*COMPRESSED, *TEXT, *PARQUET, *WORKBOOKS):
            stem = stem[: -len(suffix)] if stem.lower().endswith(suffix) and stem != suffix else stem
        parents = [part for part in path.parent.parts if part != path.anchor]
        qualified = ["/".join([*parents[-depth:], stem]) for depth in range(1, len(parents) + 1)]
        candidates.append([stem, *qualified, path.name, f"{stem} ({number})"])
    while duplicates := set(find_duplicates(names[0] for names in candidates)):
        if not (conflicts := [names for names in candidates if names[0] in duplicates and len(names) > 1]):
            break
        for names in conflicts:
            del names[0]
    return [names[0] for names in candidates]
