"""Measure how fits scale with rows, sites, workers and columns, and print Markdown tables.

    python benchmarks/scale.py PART... [--runs N] [--tiny]

A peak of memory is that of a fresh process, with its libraries and its rows, unless its table says otherwise.
Only csv, parquet and workers print times, and they need an idle machine. Clusters listen on the loopback
address only. It runs on Linux, whose /proc gives the peaks, and needs 4 GB in the temporary directory.
"""

import argparse
import logging
import os
import re
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import desparse as ds
from desparse.estimation.problem import Problem
from desparse.losses.squared import SquaredLoss
from desparse.strategies.memory import estimate_memory

ESTIMATORS = (ds.DebiasedLasso, ds.ConditionalGraph, ds.DebiasedHuber)


def start_local_cluster(worker_count):
    """Single-threaded worker processes, and a scheduler in this one."""
    from distributed import LocalCluster  # or every fresh process would hold Dask

    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=logging.ERROR,
    )


def get_peak_memory():
    """The peak resident megabytes of this process since `reset_peak_memory`."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def reset_peak_memory():
    Path("/proc/self/clear_refs").write_text("5")


def run_in_subprocess(function, *arguments):
    """Call a function in a new process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def draw_sample(row_count, covariate_count, response_count, seed=0):
    """Independent covariates, of which one drives each response."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((covariate_count, row_count)).T
    return X, X[:, np.arange(response_count) % covariate_count] + rng.standard_t(
        5, (row_count, response_count)
    )


def make_table(X, Y):
    columns = {f"x{j}": x for j, x in enumerate(X.T)} | {f"y{j}": y for j, y in enumerate(Y.T)}
    return pa.table({name: column.round(6) for name, column in columns.items()})


def write_sites(directory, site_count, row_count, covariate_count, response_count, suffix="parquet"):
    """Files with six decimals, as pyarrow writes them by default."""
    paths = [Path(directory) / f"site{number}-{row_count}.{suffix}" for number in range(site_count)]
    for seed, path in enumerate(paths):
        write = pa.csv.write_csv if suffix == "csv" else pq.write_table
        write(make_table(*draw_sample(row_count, covariate_count, response_count, seed)), path)
        with path.open("rb") as file:
            os.fsync(file.fileno())  # or the disk would still be busy with it during the fit
    return paths


def print_table(title, rows):
    print(f"\n{title}\n\n| {' | '.join(rows[0])} |\n|{' --- |' * len(rows[0])}")
    for row in rows:
        cells = (value if isinstance(value, str) else f"{value:,.0f}" for value in row.values())
        print(f"| {' | '.join(cells)} |", flush=True)


def measure_fit_time(model, paths, client=None):
    start_time = time.perf_counter()
    model.fit_sites(paths, "y*", client=client)
    return time.perf_counter() - start_time


def measure_fit_cost(model, paths, runs):
    """The peak of one fit, and the minimum time of several. A small warm-up fit loads the code."""
    type(model)().fit_sites([make_table(*draw_sample(50, 5, 1))], "y*")
    first = measure_fit_time(model, paths)
    return get_peak_memory(), min([first, *(measure_fit_time(model, paths) for _ in range(runs - 1))])


def measure_fit_memory(model, paths, responses="y*", address=None):
    model.fit_sites(paths, responses, client=address)
    return get_peak_memory()


def benchmark_row_count(suffix, directory, tiny, runs):
    """One file of 100,000 rows, and one of ten times as many."""
    sizes = (100, 1000) if tiny else (100_000, 1_000_000)
    (small, short), (large, long) = (
        run_in_subprocess(
            measure_fit_cost, ds.DebiasedLasso(), write_sites(directory, 1, rows, 199, 1, suffix), runs
        )
        for rows in sizes
    )
    headers = ("measure", *(f"{rows:,} rows" for rows in sizes), "ratio")
    table = [
        ("peak MB", small, large, f"{large / small:.2f}"),
        (f"seconds, least of {runs}", f"{short:.2f}", f"{long:.2f}", f"{long / short:.1f}"),
    ]
    print_table(
        f"DebiasedLasso on a {suffix} file of 200 columns", [dict(zip(headers, row)) for row in table]
    )


def benchmark_streamed_huber(directory, tiny):
    """The memory that a Huber fit uses for each row, when the site exceeds the memory budget."""
    sizes = (100, 300) if tiny else (1_000_000, 3_000_000)
    small, large = (
        run_in_subprocess(
            measure_fit_memory, ds.DebiasedHuber(memory=1e7), write_sites(directory, 1, rows, 10, 1)
        )
        for rows in sizes
    )
    row = {f"{sizes[0]:,} rows": small, f"{sizes[1]:,} rows": large}
    row["bytes for each further row"] = 1e6 * (large - small) / (sizes[1] - sizes[0])
    print_table("Peak MB of DebiasedHuber on a Parquet file of 11 columns, with a budget of 10 MB", [row])


def benchmark_site_count(directory, tiny):
    """The coordinator's memory at 100 sites and at 1000."""
    site_count, covariate_count, table = *((2, 20) if tiny else (100, 300)), []
    paths = write_sites(directory, 10 * site_count, 60, covariate_count, 2)
    with start_local_cluster(2) as cluster:
        for method in ("pooled", "owavg"):
            before, after = (
                run_in_subprocess(
                    measure_fit_memory,
                    ds.DebiasedLasso(method),
                    paths[:count],
                    "y*",
                    cluster.scheduler_address,
                )
                for count in (site_count, 10 * site_count)
            )
            peaks = {f"{site_count} sites": before, f"{10 * site_count} sites": after}
            table.append({"method": f"`{method}`", **peaks, "ratio": f"{after / before:.2f}"})
    aggregate_mb = 8 * (covariate_count + 2) ** 2 / 1e6
    print_table(
        f"The Dask client's peak MB, for sites of 60 x {covariate_count} "
        f"that each send {aggregate_mb:.1f} MB",
        table,
    )


def benchmark_worker_count(directory, tiny, runs):
    """Two single-threaded workers against one. Separate fits of half the sites show the machine's limit."""
    rows, covariate_count, table = *((500, 20) if tiny else (125_000, 200)), []
    paths = write_sites(directory, 4, rows, covariate_count, 2)
    with (
        start_local_cluster(1) as single,
        start_local_cluster(2) as double,
        single.get_client() as single_client,
        double.get_client() as double_client,
        start_local_cluster(1) as second_single,
        second_single.get_client() as second_client,
        ThreadPoolExecutor(2) as threads,
    ):

        def measure_separate_fits(estimator):
            halves = (
                [estimator(n_jobs=1), estimator(n_jobs=1)],
                [paths[:2], paths[2:]],
                [single_client, second_client],
            )
            return max(threads.map(measure_fit_time, *halves))

        for estimator in (ds.ConditionalGraph, ds.DebiasedHuber):
            model = estimator(n_jobs=1)
            # Interleaved, so that background load affects all equally. The first run also loads the code.
            timings = [
                [
                    *(measure_fit_time(model, paths, client) for client in (single_client, double_client)),
                    measure_separate_fits(estimator),
                ]
                for _ in range(runs)
            ]
            one, two, separate = np.min(timings, axis=0)
            times = {"one worker": f"{one:.2f}", "two": f"{two:.2f}", "ratio": f"{one / two:.2f}"}
            table.append({"estimator": estimator.__name__, **times, "separate fits": f"{one / separate:.2f}"})
    print_table(
        f"Seconds for four Parquet sites of {rows:,} x {covariate_count}, the least of {runs} runs", table
    )


def fit_arrays(model, covariate_count, responses):
    model.fit(*draw_sample(500, covariate_count, responses), sites=np.arange(500) // 100)
    return get_peak_memory(), model.diagnostics_


def benchmark_wide_design(directory, tiny):
    """Five targets among 30,000 covariates, in memory and on Dask."""
    covariate_count, table = 1200 if tiny else 30_000, []
    paths = write_sites(directory, 5, 100, covariate_count, 2, "csv")
    with start_local_cluster(2) as cluster, cluster.get_client() as client:
        for estimator in ESTIMATORS:
            model, responses = estimator(targets=range(5)), 1 + (estimator is ds.ConditionalGraph)
            fit = model, paths, [f"y{j}" for j in range(responses)]
            client.run(reset_peak_memory)
            in_memory, diagnostics = run_in_subprocess(fit_arrays, model, covariate_count, responses)
            table.append(
                {
                    "estimator": estimator.__name__,
                    "rounds": diagnostics["rounds"],
                    "MB from a site": diagnostics["bytes_sent"] / 1e6,
                    "arrays": in_memory,
                    "CSV files": run_in_subprocess(measure_fit_memory, *fit),
                    "Dask client": run_in_subprocess(measure_fit_memory, *fit, cluster.scheduler_address),
                    "largest worker": max(client.run(get_peak_memory).values()),
                }
            )
    print_table(f"Traffic and peak MB for five sites of 100 x {covariate_count:,}, with five targets", table)


def fit_riboflavin(path):
    model = ds.DebiasedLasso().fit_sites([path], "y", exclude="sample")
    low, high = model.coef_inference_.conf_int()
    return {"covariates": low.size, "intervals": np.count_nonzero(low < high), "peak MB": get_peak_memory()}


def benchmark_riboflavin(*_):
    """Every interval of riboflavin.parquet, in the directory that DESPARSE_DATA names."""
    path = Path(os.environ["DESPARSE_DATA"], "riboflavin.parquet")
    print_table("DebiasedLasso on the riboflavin data", [run_in_subprocess(fit_riboflavin, path)])


def measure_added_memory(model, covariate_count, responses):
    type(model)(model.method).fit(*draw_sample(60, 5, 2), sites=np.arange(60) // 20)  # loads the libraries
    X, Y = draw_sample(300, covariate_count, responses)
    reset_peak_memory()
    before = get_peak_memory()
    model.fit(X, Y, sites=np.arange(300) // 100)
    return get_peak_memory() - before


def benchmark_memory_estimate(_, tiny):
    """The memory estimate by which a fit is rejected, and the measured memory."""
    table = []
    for estimator, method, covariate_count, responses, targets in [
        (ds.DebiasedLasso, "pooled", 3000, 1, 3000),
        (ds.DebiasedLasso, "owavg", 2000, 1, 2000),
        (ds.DebiasedLasso, "pooled", 300, 4000, 300),
        (ds.ConditionalGraph, "pooled", 20, 2000, 20),
        (ds.DebiasedLasso, "pooled", 20_000, 1, 40),
        (ds.DebiasedHuber, "pooled", 20_000, 1, 40),
    ]:
        if tiny:
            covariate_count, responses, targets = (
                -(-size // 20) for size in (covariate_count, responses, targets)
            )
        model, graph = estimator(method, targets=range(targets)), estimator is ds.ConditionalGraph
        problem = Problem(
            covariate_count,
            np.arange(responses),
            np.arange(targets),
            np.arange(0),
            graph=graph,
            loss=SquaredLoss(),
        )
        table.append(
            {
                "fit": f"{estimator.__name__}, `{method}`",
                "covariates": covariate_count,
                "responses": responses,
                "targets": targets,
                "estimated": estimate_memory(problem, 3 * estimator.methods[method].is_local) / 1e6,
                "measured": run_in_subprocess(measure_added_memory, model, covariate_count, responses),
            }
        )
    print_table("The MB that a fit adds to its process, for three sites of 100 rows", table)


def stop_tracing():
    """Stop `tracemalloc`, and return the peak megabytes that Python and NumPy allocated."""
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 1e6


def measure_method_costs(estimator, paths, responses, address):
    from distributed import Client

    table = []
    with Client(address) as client:
        for method in estimator.methods:
            estimator(method).fit_sites(paths, responses, "x?", client=client)  # loads the code
            client.run(tracemalloc.start)
            tracemalloc.start()
            diagnostics = estimator(method).fit_sites(paths, responses, "x*", client=client).diagnostics_
            table.append(
                {
                    "fit": f"{estimator.__name__}, `{method}`",
                    "rounds": diagnostics["rounds"],
                    "kB from a site": diagnostics["bytes_sent"] / 1e3,
                    "kB to a site": diagnostics["bytes_received"] / 1e3,
                    "MB at the client": stop_tracing(),
                    "MB at a worker": max(client.run(stop_tracing).values()),
                }
            )
    return table


def benchmark_methods(directory, tiny):
    """Each method's rounds, bytes and memory."""
    rows, covariate_count, node_count, table = *((100, 20, 3) if tiny else (1000, 500, 50)), []
    paths = write_sites(directory, 4, rows, covariate_count, node_count)
    with start_local_cluster(2) as cluster:
        for estimator in ESTIMATORS:
            responses = "y*" if estimator is ds.ConditionalGraph else "y0"
            table += run_in_subprocess(
                measure_method_costs, estimator, paths, responses, cluster.scheduler_address
            )
    print_table(
        f"Four sites of {rows} x {covariate_count} on two workers, with one response, "
        f"or {node_count} for the graph. Memory is what the fit allocates",
        table,
    )


TIMED = {
    "csv": partial(benchmark_row_count, "csv"),
    "parquet": partial(benchmark_row_count, "parquet"),
    "workers": benchmark_worker_count,
}
PARTS = {
    "huber": benchmark_streamed_huber,
    "sites": benchmark_site_count,
    "wide": benchmark_wide_design,
    "riboflavin": benchmark_riboflavin,
    "estimates": benchmark_memory_estimate,
    "methods": benchmark_methods,
}


def main(parts, tiny, runs):
    jobs = PARTS | {name: partial(part, runs=runs) for name, part in TIMED.items()}
    for name in parts:
        with tempfile.TemporaryDirectory() as directory:
            jobs[name](directory, tiny)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=TIMED | PARTS)
    parser.add_argument("--runs", type=int, default=3, help="how often to repeat what is timed")
    parser.add_argument("--tiny", action="store_true", help="check that it runs")
    main(**vars(parser.parse_args()))
