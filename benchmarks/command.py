"""Time the whole command on the TCGA data, by stage, and print Markdown tables.

    python benchmarks/command.py [--data FOLDER] [--runs N]

Each time is that of a fresh process on the wall clock, the minimum of several runs after a warm-up run.
The floor is a process that imports pandas, reads the file and forms the cross-products of its numbers.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

BASELINE_SCRIPT = """
import sys, pandas
rows = pandas.read_parquet(sys.argv[1]).select_dtypes("number").to_numpy(float)
rows.T @ rows
"""

# The command itself, with the time at which it logs each stage as the last line of its output.
STAGE_TIMING_SCRIPT = """
import json, logging, time
stages = []
progress = logging.getLogger("desparse")
progress.addFilter(lambda record: stages.append([record.getMessage(), time.time()]) or True)
from desparse.cli import main
try:
    main()
finally:
    print(json.dumps([*stages, ["Exiting", time.time()]]))
"""


def run_process(*arguments: object) -> tuple[float, float, str]:
    """The start time, end time and standard output of a Python process."""
    start_time = time.time()
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return start_time, time.time(), process.stdout


def measure_processes(run_count: int, *tasks: list) -> list[tuple[float, float, str]]:
    """The fastest run of each task. Runs are interleaved, so that background load affects all equally."""
    rounds = [[run_process(*arguments) for arguments in tasks] for _ in range(run_count + 1)][1:]
    return [min(timings, key=get_duration) for timings in zip(*rounds)]


def get_duration(timing: tuple[float, float, str]) -> float:
    return timing[1] - timing[0]


def get_stage_durations(start_time: float, end_time: float, output: str) -> Counter:
    marks = [["Starting and importing", start_time], *json.loads(output.splitlines()[-1]), ["", end_time]]
    durations: Counter = Counter()
    for (stage, start), (_, end) in pairwise(marks):
        durations[stage] += end - start
    return durations


def print_comparison(task: str, measured: float, baseline: str, reference: float, target: float) -> None:
    print(
        f"| {task} | {measured:.2f} | {baseline} | {reference:.2f} "
        f"| {measured / reference:.2f}x | {target}x |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the directory that holds tcga.parquet")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()

    print("| work | seconds | against | seconds | ratio | target, at most |\n" + "| --- " * 6 + "|")
    measured, reference = measure_processes(
        options.runs, ["-m", "desparse", "--help"], ["-c", "import sklearn"]
    )
    print_comparison(
        "`desparse --help`", get_duration(measured), "importing scikit-learn", get_duration(reference), 0.5
    )
    if not options.data:
        return

    tcga = options.data / "tcga.parquet"
    columns = ["--responses", "hsa-*", "--covariates", "cn_*", "--site", "cancer_type"]
    with tempfile.TemporaryDirectory() as directory:
        command = ["-c", STAGE_TIMING_SCRIPT, "graph", tcga, *columns, "--out", directory]
        measured, baseline = measure_processes(options.runs, command, ["-c", BASELINE_SCRIPT, tcga])
    print_comparison(
        "`desparse graph` on TCGA",
        get_duration(measured),
        "reading and cross-products",
        get_duration(baseline),
        4,
    )
    print("\n| stage | seconds | share |\n| --- | --- | --- |")
    for stage, duration in get_stage_durations(*measured).items():
        print(f"| {stage} | {duration:.2f} | {duration / get_duration(measured):.0%} |")


if __name__ == "__main__":
    main()
