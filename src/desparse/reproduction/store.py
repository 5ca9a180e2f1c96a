"""The records of finished replications, stored as one JSON file each so that a run can resume."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from desparse import __version__
from desparse.exceptions import InputError
from desparse.utils.atomic_writes import write_atomically

Record = dict[str, Any]
"""A `value`, optionally its `error` within the replication and the status of its fit, and any labels."""

DEFAULT_STATUS: Record = {"note": "", "failed": False, "replaced": False}
"""`failed`: the fit raised or did not converge. `replaced`: the pooled fit replaced a biased average."""
RECORD_DEFAULTS = {"value": float("nan"), "error": float("nan")} | DEFAULT_STATUS
_FORMAT_VERSION = 2


@dataclass(frozen=True)
class Scenario:
    """One design under one column's parameters. Experiments may share it."""

    column: str
    name: str
    """The storage key, which must identify the design."""
    run_replication: Callable[[int], list[Record]] = field(compare=False)
    """Takes the replication's index, which is its seed."""

    def get_path(self, output_directory: Path, replication: int) -> Path:
        return output_directory / "replications" / self.column / self.name / f"{replication}.json"

    def list_files(self, output_directory: Path) -> list[Path]:
        paths = self.get_path(output_directory, 0).parent.glob("*.json")
        return sorted(path for path in paths if path.stem.isdecimal())


def write_records(path: Path, records: list[Record]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    content = {"format": _FORMAT_VERSION, "desparse": __version__, "records": records}
    write_atomically(path, json.dumps(content).encode())


def load_records(scenarios: Iterable[Scenario], output_directory: Path) -> pd.DataFrame:
    """Every stored record of `scenarios`, one in each row."""
    return pd.DataFrame(
        {"column": scenario.column, "replication": int(path.stem)} | RECORD_DEFAULTS | record
        for scenario in dict.fromkeys(scenarios)
        for path in scenario.list_files(output_directory)
        for record in _read_records(path)
    )


def _read_records(path: Path) -> list[Record]:
    try:
        content = json.loads(path.read_bytes())
        version, records = content["format"], content["records"]
    except ValueError, KeyError, TypeError:
        raise InputError(f"{path} is not a valid replication file. Delete it, and run again.") from None
    if version not in (1, _FORMAT_VERSION):
        raise InputError(f"{path} has the later format {version!r}. Upgrade desparse, or change `out`.")
    return [_migrate_format_1(record) for record in records] if version == 1 else records


def _migrate_format_1(record: Record) -> Record:
    """Format 1 stored the status only in the note. These strings are part of that format."""
    note = record.get("note", "")
    failed = "A solver did not converge." in note or "Refused:" in note
    return record | {"failed": failed, "replaced": "those of the summed cross-products" in note}
