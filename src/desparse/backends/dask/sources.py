"""Conversion of the user's sources to the units that are assigned to workers."""

import glob
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from dask import is_dask_collection
from distributed import Client, Future, futures_of

from desparse.data import Selection
from desparse.data.table import name_sources
from desparse.data.transforms import RANK_NORMAL
from desparse.exceptions import InputError, ParameterError, format_names
from desparse.io.column_names import find_duplicates
from desparse.io.options import matches_glob


@dataclass(frozen=True, eq=False)
class WorkUnit:
    """Sources that form one table, and so must be read by one worker."""

    sources: dict[str, Any]
    pin: str | None = None

    @property
    def name(self) -> str:
        return " + ".join(self.sources)

    @property
    def future(self) -> Future | None:
        """The frame, if it is already on a worker."""
        first = next(iter(self.sources.values()))
        return first if isinstance(first, Future) else None

    @property
    def parts(self) -> list[Any]:
        """Every file and frame."""
        return [part for source in self.sources.values() for part in _get_parts(source)]

    @property
    def paths(self) -> list[str]:
        return [part for part in self.parts if isinstance(part, str)]


class ResolvedSources(NamedTuple):
    """The units of a fit, in the user's order."""

    units: list[WorkUnit]
    selection: Selection  # with paths resolved as in the units
    is_dask_frame: bool = False  # whether the units are the partitions of a Dask DataFrame


def resolve_sources(
    client: Client, sources: Any, selection: Selection, pins: Mapping[str, str]
) -> ResolvedSources:
    """Name the sources as the local backend does, and attach their pins."""
    pairs = name_sources([sources] if isinstance(sources, Future) or is_dask_collection(sources) else sources)
    if len(pairs) == 1 and not isinstance(sources, Mapping) and _is_dask_frame(frame := pairs[0][1]):
        if pins:
            raise InputError("The partitions of a Dask DataFrame cannot be pinned. Remove `pins`.")
        return _split_frame(client, frame, selection)
    if duplicates := find_duplicates(name for name, _ in pairs):
        raise InputError(f"More than one site is named {format_names(duplicates)}. Use unique names.")
    named = dict(pairs)
    pins = {str(name): resource for name, resource in pins.items()}
    if unknown := [name for name in pins if name not in named]:
        raise InputError(f"`pins` names {format_names(unknown)}, but the sources are {format_names(named)}.")

    groups: dict[tuple[str | None, str | None], dict[str, Any]] = {}
    for name, source in named.items():
        pin = pins.get(name)
        _check_source(name, source, pin)
        # With a site column, a site may span files, so the files with the same pin form one unit.
        separate = selection.site is None or isinstance(source, Future)
        groups.setdefault((name if separate else None, pin), {})[name] = _resolve_paths(source, pin)
    units = [WorkUnit(group, pin) for (_, pin), group in groups.items()]
    return ResolvedSources(units, _resolve_transposed_globs(selection, named, pins))


def _resolve_transposed_globs(selection: Selection, named: dict[str, Any], pins: dict[str, str]) -> Selection:
    """Match the globs of `samples_as_columns` here, where the paths are still as the user wrote them."""
    if isinstance(globs := selection.samples_as_columns, bool):
        return selection
    paths = (
        glob.escape(_resolve_paths(part, pins.get(name)))
        for name, source in named.items()
        for part in _get_parts(source)
        if isinstance(part, str) and matches_glob(part, globs)
    )
    return replace(selection, samples_as_columns=tuple(paths))


def _get_parts(source: Any) -> tuple[Any, ...]:
    return source if isinstance(source, tuple) else (source,)


def _is_dask_frame(source: Any) -> bool:
    cls = type(source)
    return is_dask_collection(source) and hasattr(cls, "npartitions") and hasattr(cls, "columns")


def _check_source(name: str, source: Any, pin: str | None) -> None:
    if isinstance(source, Future):
        if pin is not None:
            raise InputError(f"Site {name!r} is already on a worker, and cannot move. Remove it from `pins`.")
    elif any(is_dask_collection(part) or isinstance(part, Future) for part in _get_parts(source)):
        raise InputError(
            f"Site {name!r} is distributed, but all rows of a site must be on one worker. Pass its files "
            "or client.compute(frame), or pass a single Dask DataFrame as the only source."
        )


def _resolve_paths(source: Any, pin: str | None) -> Any:
    """Make paths absolute. Only a pinned path stays relative, to its worker's directory."""
    if isinstance(source, tuple):
        return tuple(_resolve_paths(part, pin) for part in source)
    return str(Path(source).expanduser().absolute()) if isinstance(source, str) and not pin else source


def _split_frame(client: Client, frame: Any, selection: Selection) -> ResolvedSources:
    if selection.site is None:
        # Both work within a site, and within a partition they would depend on how the rows were sorted.
        if selection.missing == "mean":
            raise ParameterError(
                "`missing='mean'` would impute each partition of the Dask DataFrame separately. "
                "Use `missing='drop'`, or pass the files as one site."
            )
        if any(kind == RANK_NORMAL for _, kind in selection.transforms):
            raise ParameterError(
                f"{RANK_NORMAL} in `transforms` would rank each partition of the Dask DataFrame separately. "
                "Transform the column beforehand, or pass the files as one site."
            )
    # Persisting twice would make a task of each partition, which another worker might steal.
    is_persisted = type(frame.expr).__name__ == "FromGraph" and futures_of(frame)
    persisted = frame if is_persisted else client.persist(frame)
    futures = sorted(futures_of(persisted), key=lambda future: future.key[1:])
    if len(futures) != persisted.npartitions:
        futures = client.compute(persisted.to_delayed())
    units = [WorkUnit({f"partition {index}": future}) for index, future in enumerate(futures)]
    return ResolvedSources(units, selection, is_dask_frame=True)
