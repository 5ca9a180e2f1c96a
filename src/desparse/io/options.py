"""The options that control how a source is read."""

from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Fields without a comment are documented in `desparse.data.Selection`."""

    encoding: str
    separator: str | None
    decimal: str | None
    sheet: str | None
    samples_as_columns: bool | tuple[str, ...]
    identifier: str | None
    exclude: tuple[str, ...]
    shared_columns: tuple[str, ...]  # label columns that may occur in several sources of a join
    outer_join: bool  # whether a sample may be absent from some sources of a join


def matches_glob(path: str, globs: tuple[str, ...]) -> bool:
    return any(name == glob or fnmatch(name, glob) for name in (path, Path(path).name) for glob in globs)
