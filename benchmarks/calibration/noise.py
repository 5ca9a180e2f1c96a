"""Holm's family-wise error on pure Gaussian noise with few rows, as a Markdown table.

python benchmarks/calibration/noise.py [--runs 400] [--only REGEX]
"""

import argparse
import re
import warnings

import numpy as np
from joblib import Parallel, delayed
from measures import format_rate, print_header, print_row

from desparse.estimators.registry import ESTIMATORS

DESIGNS = {
    "lasso": [
        (16, 5, 1000),
        (30, 5, 100),
        (48, 5, 1000),
        (100, 20, 1000),
        (16, 30, 100),
        (30, 100, 100),
        (100, 200, 100),
    ],
    "huber": [
        (16, 2, 100),
        (16, 5, 1000),
        (30, 5, 100),
        (48, 5, 1000),
        (100, 20, 100),
        (16, 30, 20),
        (30, 100, 20),
        (100, 200, 20),
    ],
    "graph": [
        (16, 0, 5),
        (16, 0, 100),
        (30, 0, 20),
        (30, 5, 100),
        (48, 0, 1000),
        (100, 0, 50),
        (100, 0, 300),
        (50, 100, 30),
    ],
}
"""The rows, covariates and responses."""


def measure_error(model, row_count, covariate_count, response_count, run_count):
    """Huber fits and graphs of 1,000 responses are slow, and have a quarter of the runs."""
    run_count //= 4 if response_count == 1000 and model != "lasso" else 1
    false_positives, rejections = [], []
    for seed in range(1000, 1000 + run_count):
        X, Y = np.hsplit(
            np.random.default_rng(seed).normal(size=(row_count, covariate_count + response_count)),
            [covariate_count],
        )
        with warnings.catch_warnings(action="ignore"):
            fit = ESTIMATORS[model](n_jobs=1).fit(X if covariate_count else None, Y)
        inference = fit.precision_inference_ if model == "graph" else fit.coef_inference_
        false_positives.append(inference.significant().any())
        rejections.append(np.mean(inference.p_value[inference.get_entry_indices()] < 0.05))
    rates = np.mean(false_positives), np.mean(rejections)
    return (
        model,
        row_count,
        covariate_count,
        response_count,
        inference.projection,
        run_count,
        *map(format_rate, rates),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--only", default="", help="searched in the model's name")
    options = parser.parse_args()
    print_header("model", "rows", "covariates", "responses", "projection", "runs", "FWER", "unadjusted")
    tasks = (
        delayed(measure_error)(model, *shape, options.runs)
        for model, shapes in DESIGNS.items()
        if re.search(options.only, model)
        for shape in shapes
    )
    for row in Parallel(-1, return_as="generator")(tasks):
        print_row(*row)


if __name__ == "__main__":
    main()
