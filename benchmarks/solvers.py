"""Time the solvers against the fastest other tools, on one thread, and print a Markdown table.

    python benchmarks/solvers.py [--data FOLDER] [--only lasso|graph|huber]

Every answer goes through one optimality check, on the correlation scale. Each tool runs at the loosest of its
tolerances, in steps of ten, that passes. Times are processor time, the minimum of a few runs, once compiled.
FOLDER holds `tcga.parquet`; without it only the simulated inputs run.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from scipy.linalg import toeplitz
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path

from desparse.solvers import graphical_lasso, huber_lasso, lasso, refit, refit_precision
from desparse.utils.threads import limit_threads

ACCURACY = 1e-6
TOLERANCES = [10.0**-power for power in range(3, 11)]

Trial = tuple[float, float]
"""Seconds, and the violation of the optimality conditions."""


def measure_time(function, run_count=5):
    """The minimum processor time of `run_count` runs, or fewer if they are slow, and the result."""
    times = []
    while len(times) < run_count and (len(times) < 2 or sum(times) < 0.5):
        start_time = time.process_time()
        result = function()
        times.append(time.process_time() - start_time)
    return min(times), result


def compute_kkt_violation(gradient, coef, penalty) -> float:
    """The largest distance of the gradient from the penalty's subgradients."""
    distance = np.where(coef == 0, np.abs(gradient) - penalty, np.abs(gradient - penalty * np.sign(coef)))
    return max(float(distance.max()), 0.0)


def select_first_accurate(trials: Iterable[Trial]) -> Trial:
    """The first trial that passes the check, or else the last."""
    for trial in trials:
        if trial[1] <= ACCURACY:
            break
    return trial


def run_trials(solve, check_optimality, run_count=5) -> Iterator[Trial]:
    for tol in TOLERANCES:
        seconds, result = measure_time(partial(solve, tol=tol), run_count)
        yield seconds, check_optimality(result)


def print_comparison(
    task: str, name: str, support: float, peer: str, trial: Trial, peer_trial: Trial
) -> None:
    print(
        f"| {task} | {name} | {support:.0f} | {1e3 * trial[0]:.1f} | {peer} | {1e3 * peer_trial[0]:.1f} "
        f"| {peer_trial[0] / trial[0]:.1f}x | {trial[1]:.0e}, {peer_trial[1]:.0e} |",
        flush=True,
    )


def standardize_columns(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def draw_correlated_rows(rng, row_count, column_count, correlation):
    return (
        rng.normal(size=(row_count, column_count))
        @ np.linalg.cholesky(toeplitz(correlation ** np.arange(column_count))).T
    )


def draw_sparse_entries(rng, shape, min_magnitude):
    return (rng.random(shape) < 0.01) * rng.uniform(min_magnitude, 1, shape) * rng.choice([-1, 1], shape)


@cache
def simulate_design(row_count=10_000, covariate_count=550, response_count=1100):
    """The design of Nezakati and Pircalabelu (2024): covariates, responses and noise."""
    rng = np.random.default_rng(0)
    links = np.triu(draw_sparse_entries(rng, (response_count, response_count), 0.5), 1)
    links += links.T
    links /= 1.5 * np.maximum(np.abs(links).sum(axis=1, keepdims=True), 0.5)
    precision = (links + links.T) / 2 + np.eye(response_count)
    noise = rng.normal(size=(row_count, response_count)) @ np.linalg.cholesky(np.linalg.inv(precision)).T
    X = draw_correlated_rows(rng, row_count, covariate_count, 0.9)
    return (
        standardize_columns(X),
        standardize_columns(X @ draw_sparse_entries(rng, (covariate_count, response_count), 0.05) + noise),
        noise,
    )


@cache
def load_tcga(directory: Path):
    """Copy numbers and microRNAs, centred within cancer types, and the residuals of one on the other."""
    frame = pd.read_parquet(directory / "tcga.parquet")
    values = frame.filter(regex="^(cn_|hsa-)").astype(float)
    values -= values.groupby(frame["cancer_type"], observed=True).transform("mean")
    X, Y = (standardize_columns(values.filter(like=prefix).to_numpy()) for prefix in ("cn_", "hsa-"))
    gram, cross = X.T @ X / len(X), Y.T @ X / len(X)
    return X, Y, Y - X @ refit(gram, cross, lasso(gram, cross, compute_default_penalty(X)).coef != 0).coef.T


def compute_default_penalty(X) -> float:
    return float(np.sqrt(2 * np.log(X.shape[1]) / len(X)))


def benchmark_lasso(name, X, Y, alpha):
    gram, cross = X.T @ X / len(X), Y.T @ X / len(X)
    X, Y = np.asfortranarray(X), np.asfortranarray(Y)
    sums, cross_sums = gram * len(X), cross * len(X)

    def solve_peer(tol):
        options = {"alphas": [alpha], "precompute": sums, "check_input": False, "tol": tol, "max_iter": 10**5}
        return np.array([lasso_path(X, y, Xy=Xy, **options)[1][:, 0] for y, Xy in zip(Y.T, cross_sums)])

    def solve_desparse(tol):
        return lasso(gram, cross, alpha, tol=tol).coef

    def check_optimality(coef):
        return compute_kkt_violation(cross - coef @ gram, coef, alpha)

    results = (
        select_first_accurate(run_trials(solve_desparse, check_optimality)),
        select_first_accurate(run_trials(solve_peer, check_optimality, run_count=2)),
    )
    support = np.count_nonzero(solve_desparse(None)) / len(cross)
    print_comparison(f"{len(cross)} lassos", name, support, "scikit-learn", *results)


def run_lasso_benchmarks(data_directory):
    X, Y, noise = simulate_design()
    benchmark_lasso("simulated, 550 columns", X, Y, compute_default_penalty(X) / 2)
    benchmark_lasso("simulated, small penalty", X, Y[:, :200], compute_default_penalty(X) / 20)
    independent = standardize_columns(noise[:, :550])
    benchmark_lasso(
        "nearly independent columns, small penalty", independent, Y[:, -200:], compute_default_penalty(X) / 5
    )
    if data_directory:
        X, Y, _ = load_tcga(data_directory)
        benchmark_lasso("TCGA, 611 columns", X, Y, compute_default_penalty(X))
        benchmark_lasso("TCGA, small penalty", X, Y[:, :100], compute_default_penalty(X) / 8)


def benchmark_graph(name, residuals, constant):
    covariance = np.corrcoef(residuals.T)
    size = len(covariance)
    alpha = constant * np.sqrt(np.log(size) / len(residuals))

    def check_optimality(precision):
        return compute_kkt_violation(
            np.linalg.inv(precision) - covariance, precision, alpha * (1 - np.eye(size))
        )

    def solve_peer(directory):
        covariance.tofile(directory / "covariance.bin")
        for tol in [1e-2, *TOLERANCES]:
            seconds = float(peers.run_script("glassofast.R", directory, size, alpha, tol))
            yield seconds, check_optimality(np.fromfile(directory / "precision.bin").reshape(size, size))

    def solve_desparse(tol):  # glassoFast does not check its input either
        return graphical_lasso(covariance, alpha, tol=tol, check=False).precision

    with tempfile.TemporaryDirectory() as directory:
        results = (
            select_first_accurate(run_trials(solve_desparse, check_optimality)),
            select_first_accurate(solve_peer(Path(directory))),
        )
    start = solve_desparse(None)
    degree = np.count_nonzero(start) / size - 1
    print_comparison("graphical lasso", name, degree, "glassoFast", *results)
    seconds, result = measure_time(partial(refit_precision, covariance, start))
    violation = np.abs(np.linalg.inv(result.precision) - covariance)[start != 0].max()
    print(f"| refit on that graph | {name} | {degree:.0f} | {1e3 * seconds:.1f} | | | | {violation:.0e} |")


def run_graph_benchmarks(data_directory):
    noise = simulate_design()[2]
    benchmark_graph("simulated, 1100 nodes", noise, 1.4)
    benchmark_graph("simulated, 400 nodes, small penalty", noise[:, :400], 0.5)
    if data_directory:
        residuals = load_tcga(data_directory)[2]
        benchmark_graph("TCGA, 385 nodes", residuals, 1.4)
        benchmark_graph("TCGA, 300 rows", residuals[::30][:300], 1.4)


def generate_huber_problems(data_directory):
    rng = np.random.default_rng(1)
    for row_count, column_count, penalty_scale in [
        (2000, 200, 1),
        (500, 1000, 1),
        (20_000, 400, 1),
        (2000, 400, 0.25),
    ]:
        X = standardize_columns(draw_correlated_rows(rng, row_count, column_count, 0.5))
        y = 1 + X[:, :5].sum(axis=1) + rng.standard_t(3, row_count)
        name = f"simulated, {row_count} x {column_count}" + (", small penalty" if penalty_scale < 1 else "")
        yield name, np.asfortranarray(X), y, 1.5, penalty_scale * compute_default_penalty(X) / 2**0.5
    if data_directory:
        X, Y, _ = load_tcga(data_directory)
        for name, penalty_scale in [("TCGA, 9046 x 611", 1), ("TCGA, small penalty", 0.25)]:
            yield (
                name,
                np.asfortranarray(X),
                Y[:, 0].copy(),
                1.0,
                penalty_scale * compute_default_penalty(X) / 2,
            )


def run_huber_benchmarks(data_directory):
    problems = list(generate_huber_problems(data_directory))
    named = [dict(zip(["X", "y", "tau", "alpha"], problem[1:])) for problem in problems]
    for problem, fits in zip(problems, peers.solve_problems("skglm_huber.py", named, *TOLERANCES[2:5])):
        benchmark_huber(*problem, fits["seconds"], fits["solutions"])


def benchmark_huber(name, X, y, tau, alpha, peer_seconds, peer_solutions):
    def solve_desparse(tol):
        result = huber_lasso(X, y, tau, alpha, tol=tol)
        return np.append(result.coef, result.intercept)

    def check_optimality(solution):
        psi = np.clip(y - X @ solution[:-1] - solution[-1], -tau, tau)
        return max(compute_kkt_violation(psi @ X / len(y), solution[:-1], alpha), abs(psi.mean()))

    peer_trial = select_first_accurate(zip(peer_seconds, map(check_optimality, peer_solutions)))
    support = np.count_nonzero(solve_desparse(None)[:-1])
    print_comparison(
        "Huber lasso",
        name,
        support,
        "skglm",
        select_first_accurate(run_trials(solve_desparse, check_optimality)),
        peer_trial,
    )


def main():
    benchmarks = {"lasso": run_lasso_benchmarks, "graph": run_graph_benchmarks, "huber": run_huber_benchmarks}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="the directory of public data sets")
    parser.add_argument("--only", choices=benchmarks)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(
        "| work | input | non-zeros a row | ours (ms) | peer | peer (ms) | ratio | violations (ours, peer) |"
    )
    print("| --- | --- | ---: | ---: | --- | ---: | ---: | --- |")
    with limit_threads(1):
        for name in [arguments.only] if arguments.only else benchmarks:
            benchmarks[name](arguments.data)


if __name__ == "__main__":
    main()
