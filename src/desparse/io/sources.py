"""Dispatch on the type of a source: a file, a directory, a data frame, or a tuple of them to join."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

from desparse.exceptions import InputError
from desparse.io.access import translate_read_errors
from desparse.io.arrays import ArraySource, get_library_name
from desparse.io.column_names import get_natural_sort_key
from desparse.io.combined import ConcatenatedSource, JoinedSource
from desparse.io.delimited import DelimitedSource
from desparse.io.limits import MemoryBudget
from desparse.io.options import ReadOptions, matches_glob
from desparse.io.parquet import ParquetSource
from desparse.io.row_batch import Source
from desparse.io.suffixes import PARQUET, UNSUPPORTED, WORKBOOKS
from desparse.io.transposed import TransposedSource
from desparse.io.workbook import WorksheetSource

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def open_sources(sources: list[tuple[str, Any]], options: ReadOptions, budget: MemoryBudget) -> Source:
    """Open and concatenate the sources, each given with its site name."""
    parts = [_open_source(source, f"site {name!r}", options, budget) for name, source in sources]
    return parts[0] if len(parts) == 1 else ConcatenatedSource(" + ".join(part.name for part in parts), parts)


def _open_source(source: Any, title: str, options: ReadOptions, budget: MemoryBudget) -> Source:
    if isinstance(source, tuple) and source:
        parts = [_open_source(s, f"table {n} of {title}", options, budget) for n, s in enumerate(source, 1)]
        return parts[0] if len(parts) == 1 else JoinedSource(parts, options, budget)
    opened: Source
    if isinstance(source, str):
        with translate_read_errors(source):
            opened = _open_path(Path(source).expanduser(), options)
    elif get_library_name(source) and hasattr(source, "shape"):
        opened = ArraySource.from_frame(source, title)
    else:
        raise InputError(
            f"The source of {title} has type {type(source).__name__}. Pass a path, or an in-memory data "
            "frame with named columns; for arrays, use fit."
        )
    transpose = options.samples_as_columns
    if not isinstance(transpose, bool):
        transpose = isinstance(source, str) and matches_glob(source, transpose)
    return TransposedSource(opened, options, budget) if transpose else opened


def _open_path(path: Path, options: ReadOptions) -> Source:
    if path.is_dir():
        return _open_directory(path)
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the name and the working directory.")
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device, which can be read only once. Save it to a file.")
    suffix = path.suffix.lower()
    if suffix in UNSUPPORTED:
        raise InputError(f"The format of {path} is not supported. Save it as CSV, Parquet or Excel.")
    if suffix in PARQUET:
        return ParquetSource(path)
    return WorksheetSource(path, options) if suffix in WORKBOOKS else DelimitedSource(path, options)


def _open_directory(root: Path) -> Source:
    """Open the Parquet files under `root`, except hidden ones, which contain the writer's metadata."""
    paths = [path.relative_to(root) for path in root.rglob("*") if path.suffix.lower() in PARQUET]
    paths = [path for path in paths if (root / path).is_file() and not any(p[0] in "._" for p in path.parts)]
    if not paths:
        raise InputError(f"The directory {root} has no Parquet files. List files of other formats by name.")
    parts = []
    for path in sorted(paths, key=lambda path: get_natural_sort_key(path.as_posix())):
        pairs = (unquote(name).split("=", 1) for name in path.parent.parts if "=" in name)
        parts.append(ParquetSource(root / path, {key: value.replace(_HIVE_NULL, "") for key, value in pairs}))
    return ConcatenatedSource(str(root), parts)
