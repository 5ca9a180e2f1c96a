"""Calibration of declared tests, of clustered rows and of adjustment covariates, as Markdown tables.

python benchmarks/calibration/extras.py [--runs 1000] [--only REGEX] [--first-seed 1000]
"""

import argparse
import re
from collections import defaultdict

import numpy as np
from measures import COLUMNS, MetricAccumulator, print_header, print_row

import desparse as ds
from desparse.estimators.registry import ESTIMATORS
from desparse.simulate import make_chain_precision, make_toeplitz

TESTS = {
    "contrast": {0: 1, 10: -1},
    "contrast of zeros": {1: 1, 2: 1, 30: -2},
    "group of 4": [1, 2, 3, 4],
    "across responses": ds.AcrossResponses(1),
}
"""All true: the slopes of covariates 0, 10 and 20 are 1, and the rest are 0."""


def draw_sample(seed, periods=1, rows=1000, covariates=50, responses=5, sites=4):
    """With several periods, half the variance of covariates and noise lies between clusters."""
    rng = np.random.default_rng(seed)

    def draw_panel(covariance):
        between = rng.normal(size=(rows // periods, len(covariance))).repeat(periods, axis=0)
        return (between + rng.normal(size=between.shape)) @ np.linalg.cholesky(covariance / 2).T

    precision, coef = make_chain_precision(responses), np.zeros((responses, covariates))
    coef[:, [0, 10, 20]] = 1
    X = draw_panel(make_toeplitz(covariates, 0.5))
    labels = {"sites": np.arange(rows) * sites // rows}
    labels["clusters"] = np.arange(rows) // periods if periods > 1 else None
    return X, X @ coef.T + draw_panel(np.linalg.inv(precision)), labels, coef, precision


def measure_rejection_rates(model, method, seeds, periods):
    """The share of runs, and of responses in them, in which each true hypothesis is rejected at 5%."""
    rejected = defaultdict(list)
    for seed in seeds:
        X, Y, labels, *_ = draw_sample(seed, periods, rows=2000 if periods > 1 else 1000)
        tests = ESTIMATORS[model](method, tests=TESTS, targets=[0], n_jobs=1).fit(X, Y, **labels).tests_
        for label, p_values in tests.groupby("test")["p_value"]:
            rejected[label].append((p_values < 0.05).mean())
    return [len(seeds), *(f"{np.mean(rejected[label]):.3f}" for label in TESTS)]


def measure_panel_coverage(model, seeds, declared=True, rows=2000, sites=4):
    accumulators = defaultdict(MetricAccumulator)
    for seed in seeds:
        X, Y, labels, coef, precision = draw_sample(
            seed, 10, rows, responses=1 if model == "huber" else 5, sites=sites
        )
        fit = ESTIMATORS[model](n_jobs=1).fit(X, Y, **labels | ({} if declared else {"clusters": None}))
        accumulators["coefficients"].add_inference(fit.coef_inference_, coef)
        if model == "graph":
            accumulators["edges"].add_inference(fit.precision_inference_, precision)
    return accumulators


def measure_adjusted_coverage(model, seeds):
    """Ten adjustment covariates, each too weak for a lasso to pick, that together confound covariate 0."""
    metrics = MetricAccumulator()
    for seed in seeds:
        rng = np.random.default_rng(seed)
        X, coef = rng.normal(size=(300, 100)), np.r_[0.5, np.zeros(89), np.full(10, 0.1)]
        X[:, 0] += 0.12 * X[:, 90:].sum(axis=1)
        Y = (X @ coef)[:, None] + rng.normal(size=(300, 2))
        fit = ESTIMATORS[model](adjust_for=range(90, 100), n_jobs=1).fit(X, Y, sites=np.arange(300) // 100)
        metrics.add_inference(fit.coef_inference_, np.tile(coef, (2, 1)), np.s_[:, :90])
    return metrics


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only", default="", help='searched in "tests|panel|adjusted/model"')
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.runs)

    def select_models(part):
        return [model for model in ESTIMATORS if re.search(options.only, f"{part}/{model}")]

    print_header("model", "method", "rows", "runs", *TESTS)
    for model, method, periods in [
        ("lasso", "pooled", 1),
        ("lasso", "owavg", 1),
        ("lasso", "pooled", 10),
        ("huber", "pooled", 1),
    ]:
        if model in select_models("tests"):
            rows = "clustered" if periods > 1 else "independent"
            print_row(model, method, rows, *measure_rejection_rates(model, method, seeds, periods))
    print()
    print_header("design", "model", "entries", *COLUMNS)
    for model in select_models("panel"):
        for design, design_seeds, changes in [
            ("200 clusters at 4 sites", seeds, {}),
            ("the same, not declared", seeds[:100], {"declared": False}),
            ("200 clusters at 100 sites", seeds[:200], {"sites": 100}),
            ("30 clusters at one site", seeds[:200], {"rows": 300, "sites": 1}),
        ]:
            for entries, metrics in measure_panel_coverage(model, design_seeds, **changes).items():
                print_row(design, model, entries, *metrics.format_cells())
    for model in select_models("adjusted"):
        print_row(
            "weak confounders", model, "coefficients", *measure_adjusted_coverage(model, seeds).format_cells()
        )


if __name__ == "__main__":
    main()
