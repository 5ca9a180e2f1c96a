"""The output directory. It holds one complete run: the previous one, until the new one is on disk."""

import json
import logging
import math
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np

from desparse import __version__
from desparse.data.selection import check_choice
from desparse.exceptions import InputError, StorageError, format_names
from desparse.report.html import render_report
from desparse.report.network import build_graph, serialize_graph
from desparse.report.result_tables import FORMATS, TABLES, generate_tables, write_table
from desparse.results import FitResult
from desparse.results.inference import FAMILIES, check_confidence_level, check_error_rate
from desparse.results.multiple_testing import ADJUSTMENTS
from desparse.results.persistence import serialize_result
from desparse.utils.atomic_writes import open_atomic

SUMMARY = "summary.json"
SUMMARY_FORMAT = 1
_REPORT, _NETWORK, _FIT = "report.html", "network.graphml", "fit.npz"
_TABLE_FILES = [f"{table}.{format}" for table in TABLES for format in FORMATS]
_FILE_NAMES = (SUMMARY, _REPORT, _NETWORK, _FIT, *_TABLE_FILES)

_logger = logging.getLogger("desparse")


def write_results(
    result: FitResult,
    output_directory: str | os.PathLike[str],
    level: float = 0.95,
    adjust: str = "holm",
    family: str = "all",
    format: str = "csv",
    significant_only: bool = False,
    inputs: Mapping[str, Any] | None = None,
) -> list[Path]:
    """Write a fit's tables, summary, report and saved form, replacing a previous run's.

    Args:
        result: A fitted estimator's `result_`.
        output_directory: Created if necessary. Its other files are not modified.
        level, adjust, family: As in `Inference.table`.
        format: "csv" or "parquet", for every table.
        significant_only: Keep only the entries whose adjusted p-value is at most 1 - `level`.
        inputs: A record of what was read and how, for summary.json.

    Returns:
        The paths of the written files.

    >>> import desparse as ds
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> result = ds.DebiasedLasso().fit(X[:, 1:], X[:, 0] + X[:, 1]).result_
    >>> with TemporaryDirectory() as directory:
    ...     [file.name for file in write_results(result, directory)]
    ['coefficients.csv', 'sparse_coefficients.csv', 'fit.npz', 'report.html', 'summary.json']
    """
    directory, options = Path(output_directory), (check_confidence_level(level), adjust, family)
    check_output(directory, adjust, family, format)
    names: list[str] = []

    def open_output(name: str) -> AbstractContextManager[BinaryIO]:
        names.append(name)
        _logger.info("Writing %s", name)
        return open_atomic(Path(staging, name))

    try:
        directory.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".desparse-", suffix=".partial", dir=directory) as staging:
            for table, frame in generate_tables(result, *options, significant_only):
                with open_output(f"{table}.{format}") as stream:
                    write_table(frame, stream, format)
            if result.edges is not None:
                with open_output(_NETWORK) as stream:
                    stream.write(serialize_graph(build_graph(result, level, adjust)))
            with open_output(_FIT) as stream:
                stream.write(serialize_result(result))
            with open_output(_REPORT) as stream:
                stream.write(render_report(result, *options).encode())
            with open_output(SUMMARY) as stream:
                run = {"significant_only": significant_only, "inputs": inputs, "files": names}
                summary = _convert_to_strict_json(_build_summary(result, *options, run))
                text = json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False)
                stream.write(f"{text}\n".encode(errors="backslashreplace"))
            # Ctrl-C reaches only the main thread, which waits here, so it cannot leave half of each run.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(int).result()  # A thread that is interrupted as it starts is not waited for.
                thread.submit(_replace_run, Path(staging), directory, names).result()
    except OSError as error:
        raise StorageError(
            f"The results could not be written to {str(directory)!r}: {error.strerror or error}. "
            "Correct that, or choose another output directory."
        ) from error
    return [directory / name for name in names]


def check_output(directory: str | os.PathLike[str] | None, adjust: str, family: str, format: str) -> None:
    """Raise what `write_results` would, before a fit is run. Nothing is written."""
    check_choice("adjust", adjust, ADJUSTMENTS)
    check_choice("family", family, FAMILIES)
    check_choice("format", format, FORMATS)
    if directory is None:
        return
    directory = Path(directory)
    ancestor = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK | os.X_OK)):
        problem = "is read-only" if ancestor.is_dir() else "is not a directory"
        raise InputError(f"{str(ancestor)!r} {problem}. Choose another output directory.")
    previous = _list_previous_files(directory)
    conflicts = [name for name in _FILE_NAMES if os.path.lexists(directory / name) and name not in previous]
    if conflicts:
        raise InputError(
            f"{str(directory)!r} contains {format_names(conflicts)}, which no previous run wrote and the "
            "results could overwrite. Move it, or choose another output directory."
        )


def _list_previous_files(directory: Path) -> list[str]:
    """The files that summary.json lists. A name outside `_FILE_NAMES` is never trusted."""
    try:
        summary = json.loads((directory / SUMMARY).read_bytes())
        listed = summary["files"] if summary["program"] == "desparse" else ()
        return [name for name in _FILE_NAMES if name in listed and (directory / name).is_file()]
    except OSError, ValueError, KeyError, TypeError:
        return []


def _replace_run(staging: Path, directory: Path, names: list[str]) -> None:
    """Move the previous run out and the new one in. If a move fails, roll back the others.

    The summary is removed last and added first. So even if the process is killed, the directory holds
    the files of a single run, which its summary lists.
    """
    previous = _list_previous_files(directory)
    moves = [(directory / name, staging / f"previous-{name}") for name in reversed(previous)]
    moves += [(staging / name, directory / name) for name in reversed(names)]
    completed = []
    try:
        for source, target in moves:
            source.replace(target)
            completed.append((source, target))
    except OSError:
        for source, target in reversed(completed):
            target.replace(source)
        raise


def _build_summary(
    result: FitResult, level: float, adjust: str, family: str, run: dict[str, Any]
) -> dict[str, Any]:
    findings = {}
    inferences = result.coefficients, result.edges, result.difference
    for name, inference in zip(("coefficients", "edges", "edge_differences"), inferences):
        if inference:
            adjusted = inference.p_adjusted(adjust, family)
            masks = {"tested": ~np.isnan(adjusted), "significant": adjusted <= check_error_rate(level)}
            findings[name] = {key: inference.count_entries(mask) for key, mask in masks.items()}
    stored_design = result.layout.to_dict()
    column_keys = ("responses", "covariates", "levels", "references", "transforms")
    return {
        "program": "desparse",
        "version": __version__,
        "format": SUMMARY_FORMAT,
        "model": result.model,
        "settings": result.settings,
        "level": level,
        "adjust": adjust,
        "family": family,
        **run,
        "findings": findings,
        "diagnostics": result.diagnostics,
        "columns": {key: stored_design[key] for key in column_keys},
    }


def _convert_to_strict_json(value: Any) -> Any:
    """Replace NaN with None, and an infinity, such as tau, with "inf"."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return {key: _convert_to_strict_json(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_convert_to_strict_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
