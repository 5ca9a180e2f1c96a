"""Time reading a file, relative to parsing it with pyarrow alone.

    python benchmarks/reading.py [--scale 1]

Reading is all that comes before a fit's first round: parsing, checking, and each site's means and digest. For
the first file, a CSV of 100 MB, it should take at most 1.5 times as long as pyarrow's own parsing.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from desparse.data import Selection, open_tables

PARSERS = {".csv": pa.csv.read_csv, ".parquet": pq.read_table}


def make_table(row_count: int, column_count: int, site_count: int = 0) -> pa.Table:
    """A response y and covariates, to six decimals, with a column of sites if there are any."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(column_count, row_count))
    values[0] += values[1:4].sum(axis=0)
    table = pa.table(list(values.round(6)), names=["y", *(f"x{j}" for j in range(1, column_count))])
    return (
        table.append_column("site", [rng.integers(site_count, size=row_count).astype(str)])
        if site_count
        else table
    )


def write_table(table: pa.Table, path: Path) -> Path:
    """Write a table with pyarrow's default settings."""
    (pq.write_table if path.suffix == ".parquet" else pa.csv.write_csv)(table, path)
    with path.open("rb") as file:
        os.fsync(file.fileno())  # or the disk would still be busy with it during the timing
    return path


def measure_time(task: Callable[[], object]) -> np.ndarray:
    """The wall-clock time and the processor time of `task`."""
    start = np.array([time.perf_counter(), time.process_time()])
    task()
    return np.array([time.perf_counter(), time.process_time()]) - start


def compare_readers(title: str, path: Path, site: str | None = None) -> None:
    """Print the best of three times for each reader, after one warm-up run."""
    selection = Selection(responses=("y",), site=site)
    readers = (
        lambda: open_tables([path], selection)[0].get_site_schemas(),
        lambda: PARSERS[path.suffix](path),
    )
    desparse_times, pyarrow_times = np.min(
        [[measure_time(reader) for reader in readers] for _ in range(4)][1:], axis=0
    )
    elapsed, processor = desparse_times / pyarrow_times
    print(
        f"{title:<34}{path.stat().st_size / 1e6:6.0f} MB {desparse_times[0]:7.3f} s, "
        f"pyarrow {pyarrow_times[0]:7.3f} s: {elapsed:5.2f} times, "
        f"and {processor:.2f} times the processor time"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the size of every file")
    scale = parser.parse_args().scale
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        compare_readers(
            "CSV, 200 columns", write_table(make_table(int(53_500 * scale), 200), directory / "long.csv")
        )
        site_table = make_table(int(9046 * scale), 996, site_count=32)
        compare_readers(
            "Parquet, 996 columns, 32 sites", write_table(site_table, directory / "sites.parquet"), "site"
        )
        wide = make_table(100, int(30_000 * scale))
        for suffix in PARSERS:
            compare_readers(
                f"{suffix[1:]}, 100 x {wide.num_columns:,}", write_table(wide, directory / f"wide{suffix}")
            )


if __name__ == "__main__":
    main()
