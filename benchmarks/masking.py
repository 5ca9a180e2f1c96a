"""Print what masking costs in time and size, and the exchanges that each method takes, as Markdown tables.

    python benchmarks/masking.py [--data FOLDER] [--only masking|exchanges] [--quick]

A study is timed from `create` to its results, with the parties run in sequence in this process, and each
command rereading its file. Excluding process start-up overstates the ratio. Times are the minimum of a
few runs. FOLDER holds `tcga.parquet`, whose cancer types are split over 5 sites. `--quick` is a smoke test.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import desparse as ds
from desparse.simulate import graph_design, huber_design

SITE_COUNT = 5
SEED_COUNT = 5


class StudyRun(NamedTuple):
    seconds: float
    processor_seconds: float
    exchange_count: int
    max_message_bytes: int
    site_bytes_sent: int
    z: np.ndarray


def run_study(estimator: Any, tables: dict[str, Any], **params: Any) -> StudyRun:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory, home = Path(temporary_directory, "study"), Path(temporary_directory, "home")
        start, processor_start = time.perf_counter(), time.process_time()
        status = ds.study.create(directory, estimator, list(tables), **params)
        while not status.finished:
            for site, table in tables.items():
                ds.study.respond(directory, site, table, allow=status.consents, home=home)
            status = ds.study.advance(directory)
        z = ds.study.results(directory).coef_inference_.z
        times = time.perf_counter() - start, time.process_time() - processor_start
        sizes = [path.stat().st_size for path in directory.glob("*-site1.npz")]
    return StudyRun(*times, status.exchange, max(sizes), sum(sizes), z)


def benchmark_masking(tcga: Path, quick: bool) -> None:
    table = pd.read_parquet(tcga)
    site_of_row = pd.factorize(table.pop("cancer_type"), sort=True)[0] % SITE_COUNT
    table = table.filter(regex="^(hsa-|cn_)").iloc[:, :: 40 if quick else 1]
    runs: dict[bool, list[StudyRun]] = {False: [], True: []}
    with tempfile.TemporaryDirectory() as temporary_directory:
        files = {f"site{site}": Path(temporary_directory, f"{site}.parquet") for site in range(SITE_COUNT)}
        for site, file in enumerate(files.values()):
            table[site_of_row == site].to_parquet(file, index=False)
        for _ in range(1 if quick else 3):
            for masked, mode_runs in runs.items():
                mode_runs.append(run_study(ds.ConditionalGraph(), files, responses="hsa-*", masked=masked))

    print(f"TCGA: {len(table)} rows and {table.shape[1]} columns at {SITE_COUNT} sites.\n")
    print("| study | seconds | processor seconds | largest answer, MB | sent by a site, MB |")
    print("| --- | --- | --- | --- | --- |")
    metrics = {
        "masked" if masked else "unmasked": np.min(
            [
                (run.seconds, run.processor_seconds, run.max_message_bytes / 1e6, run.site_bytes_sent / 1e6)
                for run in mode_runs
            ],
            axis=0,
        )
        for masked, mode_runs in runs.items()
    }
    for name, row in (metrics | {"ratio": metrics["masked"] / metrics["unmasked"]}).items():
        print(f"| {name} | {' | '.join(f'{value:.2f}' for value in row)} |")
    print(f"\nThe z-scores differ by at most {np.nanmax(abs(runs[True][0].z - runs[False][0].z)):.0e}.\n")


def count_exchanges(seed_count: int) -> None:
    """Three sites of 200, 100 and 60 rows, 30 covariates, and 10 responses or one with t3 errors."""
    sizes = [200, 100, 60]
    designs = {
        ds.ConditionalGraph: lambda seed: graph_design(sizes, 10, 30, seed=seed, density=0.1),
        ds.DebiasedHuber: lambda seed: huber_design(sizes, 30, seed=seed),
    }
    print("| model | method | exchanges, joining included |\n| --- | --- | --- |")
    for estimator, design in designs.items():
        for method in estimator.methods:
            counts = []
            for sample in map(design, range(seed_count)):
                table = pd.DataFrame(sample.X).add_prefix("x").join(pd.DataFrame(sample.Y).add_prefix("y"))
                tables = {str(site): rows for site, rows in table.groupby(sample.sites)}
                counts.append(run_study(estimator(method), tables, responses="y*").exchange_count)
            span = " to ".join(map(str, sorted({min(counts), max(counts)})))
            print(f"| {estimator.model_name} | {method} | {span} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    default = os.environ.get("DESPARSE_DATA", Path(__file__).resolve().parents[2] / "shared" / "data")
    parser.add_argument("--data", type=Path, default=default)
    parser.add_argument("--only", choices=["masking", "exchanges"])
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    if arguments.only != "exchanges":
        if not (tcga := arguments.data / "tcga.parquet").exists():
            parser.error(f"{tcga} is absent: give its directory with --data")
        benchmark_masking(tcga, arguments.quick)
    if arguments.only != "masking":
        count_exchanges(1 if arguments.quick else SEED_COUNT)


if __name__ == "__main__":
    main()
