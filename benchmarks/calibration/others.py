"""hidimstat and econml beside our default, on the pooled rows of the study's designs, as a Markdown table.

    python benchmarks/calibration/others.py [--data FOLDER] [--runs 3] [--only REGEX] [--no-peers]

They take seconds for each response, so each design gets few runs, on its first response, and designs of a
kind share a row. econml is slower still, and gets a third of the runs. Neither tool gives edges.
"""

import argparse
import re
import sys
from collections import defaultdict
from itertools import count
from pathlib import Path

import numpy as np
from cells import build_real_scenarios, build_simulated_scenarios, build_single_response_scenarios
from measures import COLUMNS, MetricAccumulator, print_header, print_row

import desparse as ds

sys.path.append(str(Path(__file__).parents[1]))
import peers


def group_scenarios(data):
    """The designs that have coefficients, by kind. Those of thousands of rows by hundreds take too long."""
    groups = defaultdict(list)
    groups["the Huber paper's design, varied"] = [
        scenario for scenario in build_single_response_scenarios() if "50 sites" not in scenario.name
    ]
    for scenario in [*build_simulated_scenarios(), *(build_real_scenarios(data) if data else [])]:
        if "lasso" in scenario.models and "32 sites" not in scenario.name:
            prefixes = ("null indicators", "indicator", "100 x 300", "TCGA", "riboflavin")
            groups[next(prefix for prefix in prefixes if scenario.name.startswith(prefix))].append(scenario)
    return groups


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", default="", help="searched in the kind of design")
    parser.add_argument("--no-peers", action="store_true", help="fit with desparse alone")
    options = parser.parse_args()
    seeds = count(1000)
    print_header("designs", "tool", *COLUMNS)
    for kind, scenarios in group_scenarios(options.data).items():
        samples = [scenario.draw_sample(next(seeds)) for _ in range(options.runs) for scenario in scenarios]
        if not re.search(options.only, kind):
            continue
        problems = [{"X": each.X, "y": each.Y.reshape(len(each.X), -1)[:, 0]} for each in samples]
        fits = {"desparse": [ds.DebiasedLasso(n_jobs=1).fit(**each).coef_inference_ for each in problems]}
        if not options.no_peers:
            fits["hidimstat"] = peers.solve_problems("debiased_lasso.py", problems, "hidimstat")
            fits["econml"] = peers.solve_problems(
                "debiased_lasso.py", problems[: len(problems) // 3], "econml"
            )
        for tool, tool_fits in fits.items():
            metrics = MetricAccumulator()
            for fit, sample in zip(tool_fits, samples):
                truth = np.atleast_2d(sample.coef)[0]
                if tool == "desparse":
                    metrics.add_inference(fit, truth)
                else:
                    metrics.add_normal(fit["estimate"], fit["std_error"], truth)
            print_row(kind, tool, *metrics.format_cells())


if __name__ == "__main__":
    main()
