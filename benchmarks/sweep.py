"""The time and memory of every feature, through every interface, at three sizes, as a Markdown table.

    python benchmarks/sweep.py [--only REGEX]

Each size has ten times the cells of the one before: twice the columns and five times the rows. Growth is the
ratio of the last two times. Memory is the peak that Python and NumPy allocated in this process, at
the large size, or for a command its whole peak. It runs on Linux.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import tracemalloc
from contextlib import chdir
from functools import partial
from pathlib import Path
from timeit import repeat, timeit

import numpy as np
import pandas as pd
from masking import run_study
from scale import start_local_cluster

import desparse as ds
from desparse.report.folder import write_results

FORMATS = ("csv", "parquet")
SIZES = {"small": (500, 75, 25), "usual": (2500, 150, 50), "large": (12_500, 300, 100)}
"""Rows, covariates and responses, at five sites."""


def run_command(*arguments, **environment):
    """Run the command, and return its peak of memory in megabytes."""
    report = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    script = [sys.executable, "-c", f"{report}; from desparse.cli import main; main()", *arguments]
    process = subprocess.run(script, env=os.environ | environment, check=True, capture_output=True, text=True)
    return int(re.search(r"VmHWM:\s*(\d+)", process.stdout)[1]) * 1024 / 1e6


def build_feature_tasks(row_count, covariate_count, response_count, client):
    """The tasks to time, by name. Their data files are written to the working directory."""
    sample = ds.simulate.graph_design(
        [row_count // 5] * 5, response_count, covariate_count, seed=7, density=0.02, noise_df=8
    )
    X, Y = pd.DataFrame(sample.X).add_prefix("x"), pd.DataFrame(sample.Y).add_prefix("y")
    csv, parquet = (
        {site: Path(f"{site}.{kind}").resolve() for site in set(sample.sites)} for kind in FORMATS
    )
    for site, table in X.join(Y).groupby(sample.sites):
        table.to_csv(csv[site], index=False, float_format="%.6g")
        table.to_parquet(parquet[site], index=False)

    def prepare_fit(model, X=X, Y=Y, **labels):
        return partial(model.fit, X, Y, sites=sample.sites, **labels)

    graph, lasso, huber = ds.ConditionalGraph, ds.DebiasedLasso, ds.DebiasedHuber
    fitted, X_missing = (
        prepare_fit(graph(keep_sites=True))(),
        X.mask(np.random.default_rng(7).random(X.shape) < 1e-4),
    )
    selection = {"responses": "y0", "covariates": "x*"}
    return {
        **{f"graph, `{name}`": prepare_fit(graph(name)) for name in ("pooled", "owavg", "top1")},
        "lasso": prepare_fit(lasso()),
        **{f"huber, `{name}`": prepare_fit(huber(name), Y=Y["y0"]) for name in huber.methods},
        "huber, ten responses": prepare_fit(huber(), Y=Y.iloc[:, :10]),
        'huber, `threshold="cv"`': prepare_fit(huber(threshold="cv"), Y=Y["y0"]),
        "graph, clusters": prepare_fit(graph(), clusters=np.arange(row_count) // 4),
        "lasso, joint tests": prepare_fit(lasso(tests={"a": "x0:x9", "b": ds.AcrossResponses("x0")})),
        "lasso, rank-normal, holes": prepare_fit(
            lasso(transforms={"y*": "rank-normal"}, missing="drop"), X=X_missing
        ),
        "graph, `keep_sites`": prepare_fit(graph(keep_sites=True)),
        "comparing sites": lambda: fitted.compare_sites().table(),
        "table with adjusted p-values": lambda: fitted.coef_inference_.table(adjust="bh"),
        "saving and loading": lambda: (fitted.save("fit.npz"), ds.load("fit.npz")),
        "the report": partial(fitted.report, "report.html"),
        "the folder of results": partial(write_results, fitted.result_, "folder"),
        "network plot": lambda: ds.report.plot_network(fitted.precision_inference_).figure.savefig("a.png"),
        "graph from CSV": partial(graph().fit_sites, csv, "y*"),
        "graph from Parquet": partial(graph().fit_sites, parquet, "y*"),
        "graph on Dask": partial(graph().fit_sites, parquet, "y*", client=client),
        "huber on Dask": partial(huber().fit_sites, parquet, **selection, client=client),
        "graph study": partial(run_study, graph(), parquet, responses="y*"),
        "huber study": partial(run_study, huber(), parquet, **selection),
        **{
            f"`desparse {name}`": partial(
                run_command, name, *csv.values(), "--responses", pattern, "--out", name
            )
            for name, pattern in {"check": "y*", "graph": "y*", "huber": "y0"}.items()
        },
    }


def measure_cost(task):
    """Seconds and megabytes, from a run each. Memory comes first, so that loading code is not timed."""
    tracemalloc.start()
    result = task()
    megabytes = result if isinstance(result, float) else tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return timeit(task, number=1), megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="")
    only = parser.parse_args().only
    measurements = {}
    with start_local_cluster(2) as cluster, cluster.get_client() as client:
        for size in SIZES.values():
            with tempfile.TemporaryDirectory() as directory, chdir(directory):
                for name, task in build_feature_tasks(*size, client).items():
                    if re.search(only, name):
                        measurements.setdefault(name, []).append(measure_cost(task))
    print("| feature | small (s) | usual (s) | large (s) | growth | large (MB) |\n" + "| --- " * 6 + "|")
    for name, results in measurements.items():
        (small, medium, large), memory = zip(*results)
        print(
            f"| {name} | {small:.3f} | {medium:.3f} | {large:.3f} "
            f"| {large / medium:.1f}x | {memory[-1]:.0f} |"
        )
    if re.search(only, "compilation"):
        with tempfile.TemporaryDirectory() as cache:
            first, later = repeat(partial(run_command, "demo", NUMBA_CACHE_DIR=cache), number=1, repeat=2)
        print(f"\n`desparse demo` takes {first:.1f} s while it compiles, and {later:.1f} s from then on.")


if __name__ == "__main__":
    main()
