"""Coverage, length and error rates of every method, with its defaults, as a Markdown table.

    python benchmarks/calibration/study.py [--data FOLDER] [--only REGEX] [--scale 0.2] [--first-seed 0]

REGEX is searched in "cell/model/method".
FOLDER holds the public data sets, whose cells are otherwise skipped.
"""

import argparse
import re
from collections import defaultdict
from math import ceil
from pathlib import Path

from cells import build_real_scenarios, build_simulated_scenarios, build_single_response_scenarios
from measures import COLUMNS, MetricAccumulator, print_header, print_row

from desparse import InputError
from desparse.estimators.registry import ESTIMATORS


def run_scenario(scenario, methods, run_count, first_seed):
    accumulators = defaultdict(MetricAccumulator)
    for run in range(4 * run_count if any(method == "pooled" for _, method in methods) else run_count):
        sample = scenario.draw_sample(first_seed + run)
        truths = {"coef_inference_": sample.coef, "precision_inference_": sample.precision}
        for model, method in methods:
            # On one site an average of the sites' fits is the pooled fit.
            if method != "pooled" and (
                run >= run_count or len(set(sample.sites if sample.sites is not None else "a")) == 1
            ):
                continue
            try:
                fit = ESTIMATORS[model](method, n_jobs=1).fit(sample.X, sample.Y, sites=sample.sites)
            except InputError:
                fit = None
            for name, truth in truths.items():
                if truth is not None and truth.size:
                    metrics = accumulators["edges" if name.startswith("precision") else model, method]
                    if fit is None:
                        metrics.rejection_count += 1
                    else:
                        metrics.add_inference(getattr(fit, name), truth)
    for (kind, method), metrics in accumulators.items():
        print_row(scenario.name, "lasso" if kind == "graph" else kind, method, *metrics.format_cells())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--only", default="")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of runs")
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    print_header("design", "entries", "method", *COLUMNS)
    for scenario in [
        *build_single_response_scenarios(),
        *build_simulated_scenarios(),
        *(build_real_scenarios(options.data) if options.data else []),
    ]:
        methods = [
            (model, method)
            for model in scenario.models
            for method in ESTIMATORS[model].methods
            if re.search(options.only, f"{scenario.name}/{model}/{method}")
        ]
        if methods:
            run_scenario(scenario, methods, ceil(scenario.run_count * options.scale), options.first_seed)


if __name__ == "__main__":
    main()
