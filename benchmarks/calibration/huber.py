"""What the rules for tau do, how the Huber methods compare, and held-out prediction, as Markdown tables.

python benchmarks/calibration/huber.py methods|tau|rare|prediction [--runs 200] [--data FOLDER]
"""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from cells import BASE, draw_heterogeneous_sites, draw_single_response, replace_covariates
from measures import COLUMNS, MetricAccumulator, format_rate, print_header, print_row
from populations import RegressionPopulation
from real_tables import RealTable
from sklearn.model_selection import KFold

import desparse as ds
from desparse.simulate.designs import ERRORS


def fit_huber(sample, **params):
    return ds.DebiasedHuber(n_jobs=1, **params).fit(sample.X, sample.Y, sites=sample.sites)


def compare_methods(seeds, _):
    """The base design, and the rounds that `scdl` takes where the plain surrogate diverges."""
    defaults = [{"method": method} for method in ds.DebiasedHuber.methods]
    printed = [{"method": method, "refit": False} for method in ("pooled", "sadl", "scdl")]
    print_header("settings", *COLUMNS, "l2 error", "rounds", "kB a site")
    for params in defaults + printed:
        metrics, costs = MetricAccumulator(), []
        for sample in map(draw_single_response, seeds):
            fit = fit_huber(sample, **params)
            metrics.add_inference(fit.coef_inference_, sample.coef)
            costs.append([fit.diagnostics_[name] for name in ("rounds", "bytes_sent", "bytes_received")])
        rounds, *traffic = np.mean(costs, axis=0)
        error = metrics.summarize_runs()[0][-1]
        print_row(
            params, *metrics.format_cells(), f"{error:.3f}", f"{rounds:.0f}", f"{sum(traffic) / 1e3:.0f}"
        )
    print()
    print_header("design", "runs of scdl", "converged", "most rounds")
    for name, draw_sample in {
        "sites differ": draw_heterogeneous_sites,
        "centre of 30": partial(draw_single_response, sizes=(30,) * 30),
    }.items():
        diagnostics = [fit_huber(draw_sample(seed), method="scdl").diagnostics_ for seed in seeds]
        print_row(
            name,
            len(diagnostics),
            sum(each["converged"] for each in diagnostics),
            max(each["rounds"] for each in diagnostics),
        )


def draw_scaled_errors(distribution, divisor, rng, X):
    return ERRORS[distribution](rng, X) * np.exp(X[:, 0] / divisor)


def compare_tau_rules(seeds, _):
    """With errors whose scale follows x1: the coverage of its Huber slope at tau, and of the mean's."""
    distributions = {
        f"{distribution} times exp(x1/{k})": partial(draw_scaled_errors, distribution, k)
        for distribution in ("chi2", "lognormal")
        for k in (2, 8)
    }
    print_header("errors", *(f"{rule}: Huber's / mean's / length" for rule in ("auto", "adaptive")))
    for name, distribution in (distributions | {"t3": ERRORS["t3"]}).items():
        rng = np.random.default_rng(0)
        x = rng.normal(size=(1_000_000, 1))
        population = RegressionPopulation(
            RealTable(pd.DataFrame(x), pd.Series(x[:, 0] + distribution(rng, x)))
        )
        records = defaultdict(list)
        for sample in (draw_single_response(seed, errors=distribution) for seed in seeds):
            for rule in ("auto", "adaptive"):
                fit = fit_huber(sample, tau=rule, targets=[0])
                low, high = (end[0] for end in fit.coef_inference_.conf_int())
                slope = population.compute_slopes([fit.tau_]).item()
                records[rule].append([low <= slope <= high, low <= 1 <= high, high - low])
        print_row(name, *(" / ".join(map(format_rate, np.mean(runs, axis=0))) for runs in records.values()))


def check_rare_indicators(seeds, _):
    """Half of the covariates are indicators of 1% of the rows, with no effect, and errors are lognormal."""
    print_header("method", *COLUMNS)
    for method in ("pooled", "shared", "sadl"):
        metrics = MetricAccumulator()
        for seed in seeds if method == "pooled" else seeds[: len(seeds) // 4]:
            sample, rows = draw_single_response(seed, errors="lognormal"), sum(BASE)
            ones = np.tile(np.arange(rows)[:, None] < rows // 100, 100)
            X = np.c_[sample.X[:, :100], np.random.default_rng([seed, 1]).permuted(ones, axis=0)]
            metrics.add_inference(
                fit_huber(replace_covariates(sample, X), method=method).coef_inference_, sample.coef
            )
        print_row(method, *metrics.format_cells())


def compare_predictions(_, directory):
    """Five-fold errors of the sparse fits, with one intercept for all rows."""
    blog = pd.read_parquet(directory / "blogfeedback.parquet")
    crime = pd.read_csv(directory / "communities_crime.csv").dropna(subset="ViolentCrimesPerPop")
    tables = {
        "blog comments": (blog.loc[:, "V1":"V280"], blog["V281"]),
        "violent crime": (
            crime.loc[:, "population":"PolicBudgPerPop"].dropna(axis=1),
            crime["ViolentCrimesPerPop"],
        ),
    }
    models = {
        "least squares": ds.DebiasedLasso,
        "Huber": ds.DebiasedHuber,
        'Huber, `tau="adaptive"`': partial(ds.DebiasedHuber, tau="adaptive"),
    }
    print_header("data", "model", "mean absolute error", "median absolute error", "root mean square error")
    for name, table in tables.items():
        X, y = (columns.to_numpy(float) for columns in table)
        for label, model in models.items():
            errors = np.empty(len(y))
            for train, test in KFold(5, shuffle=True, random_state=0).split(X):
                errors[test] = np.abs(y[test] - model(targets=[0]).fit(X[train], y[train]).predict(X[test]))
            measures = errors.mean(), np.median(errors), np.sqrt(np.mean(errors**2))
            print_row(name, label, *(f"{value:.4g}" for value in measures))


def main():
    parts = {
        "methods": compare_methods,
        "tau": compare_tau_rules,
        "rare": check_rare_indicators,
        "prediction": compare_predictions,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    parts[options.part](range(options.first_seed, options.first_seed + options.runs), options.data)


if __name__ == "__main__":
    main()
