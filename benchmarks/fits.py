"""Time whole fits against their cross-products (the floor) and other tools, and print Markdown tables.

    python benchmarks/fits.py [--only paper|intervals|huber]

Times are on the wall clock, the minimum of several interleaved runs, once the code is compiled.
"""

import argparse
import time
import tracemalloc
from functools import partial

import numpy as np
import peers
from threadpoolctl import threadpool_limits

import desparse as ds
from desparse.simulate import graph_design, huber_design, unbalanced_split
from desparse.utils.threads import limit_threads


def measure_times(tasks, run_count=3):
    """The minimum time of each task, by name."""
    min_seconds = dict.fromkeys(tasks, np.inf)
    for _ in range(run_count):
        for name, task in tasks.items():
            start_time = time.perf_counter()
            task()
            min_seconds[name] = min(min_seconds[name], time.perf_counter() - start_time)
    return min_seconds


def prepare_fit(sample, estimator=ds.ConditionalGraph, **params):
    return partial(estimator(**params).fit, sample.X, sample.Y, sites=sample.sites)


def print_header(*names):
    print("\n|", " | ".join(names), "|\n" + "| --- " * len(names) + "|")


def benchmark_paper_size():
    """The graph paper's size: 50,000 rows at 20 sites, with 550 covariates and 1100 responses."""
    sample = graph_design(unbalanced_split(50_000, 20), 1100, 550, seed=0)
    rows = np.hstack([sample.X, sample.Y])

    def compute_cross_products(thread_count):
        with threadpool_limits(thread_count):
            rows.T @ rows

    variants = {'`variance="model"`': {"variance": "model"}, "default": {}, "`owavg`": {"method": "owavg"}}
    tasks = {
        ("floor", thread_count): partial(compute_cross_products, thread_count) for thread_count in (1, 2)
    }
    for name, params in variants.items():
        tasks |= {
            (name, thread_count): prepare_fit(sample, n_jobs=thread_count, **params)
            for thread_count in (1, 2)
        }
    seconds = measure_times(tasks)
    print_header(
        "fit", "one thread (s)", "over floor", "two threads (s)", "over floor", "two against one", "memory"
    )
    for name in ["floor", *variants]:
        tracemalloc.start()
        tasks[name, 2]()
        memory_ratio = tracemalloc.get_traced_memory()[1] / rows.nbytes
        tracemalloc.stop()
        times = [f"{seconds[name, n]:.2f} | {seconds[name, n] / seconds['floor', n]:.2f}x" for n in (1, 2)]
        speedup = seconds[name, 1] / seconds[name, 2]
        print(
            f"| {name} | {' | '.join(times)} | {speedup:.2f}x | {memory_ratio:.2f} of the input |", flush=True
        )


def benchmark_intervals():
    """All intervals for one response, on one thread."""
    sample = huber_design([500], 1000, seed=0, errors="normal")
    seconds = measure_times({"ours": prepare_fit(sample, ds.DebiasedLasso, n_jobs=1)}, run_count=5)["ours"]
    print_header("500 x 1000", "seconds", "over ours")
    print(f"| desparse | {seconds:.3f} | |")
    for tool in ("hidimstat", "econml"):
        (result,) = peers.solve_problems("debiased_lasso.py", [{"X": sample.X, "y": sample.Y}], tool)
        print(f"| {tool} | {result['seconds']:.1f} | {result['seconds'] / seconds:.0f}x |", flush=True)


def benchmark_huber():
    """The sizes of the Huber paper's Table S1, on one thread. skglm fits the pooled lasso alone."""
    methods = list(ds.DebiasedHuber.methods)
    print_header("sites of 100", "covariates", *(f"`{name}` (s)" for name in methods), "lasso alone", "skglm")
    for site_count, covariate_count in [(5, 200), (5, 300), (5, 400), (20, 200), (50, 200)]:
        sample = huber_design([100] * site_count, covariate_count, seed=0)
        X, tau = np.asfortranarray(sample.X), 1.5
        lasso = {"X": X, "y": sample.Y, "tau": tau, "alpha": np.sqrt(np.log(covariate_count) / len(X))}
        tasks = {name: prepare_fit(sample, ds.DebiasedHuber, method=name, n_jobs=1) for name in methods}
        with limit_threads(1):
            seconds = measure_times(tasks | {"lasso": partial(ds.solvers.huber_lasso, **lasso, tol=1e-6)})
        seconds["skglm"] = peers.solve_problems("skglm_huber.py", [lasso], 1e-6)[0]["seconds"][0]
        times = " | ".join(f"{value:.2g}" for value in seconds.values())
        print(f"| {site_count} | {covariate_count} | {times} |", flush=True)


def main():
    parts = {"paper": benchmark_paper_size, "intervals": benchmark_intervals, "huber": benchmark_huber}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
