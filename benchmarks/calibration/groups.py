"""The comparison of two groups' networks, on random splits of one tumour type, as a Markdown table.

    python benchmarks/calibration/groups.py DATA_DIRECTORY [--runs 200] [--type 0]

With no change, any significant edge is false. A planted change adds a multiple of one node's residual to
another node in the second group, for five separate pairs. Each partial correlation moves by up to 0.5.
`--type` is the rank of the tumour type by its number of rows.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from measures import format_rate, print_header, print_row
from populations import compute_partial_correlations

import desparse as ds

DESIGNS = [
    (120, 60, 60),
    (120, 60, 800),
    (120, 100, 200),
    (120, 300, 600),
    (20, 40, 40),
    (20, 60, 800),
    (20, 100, 200),
]
"""The nodes, and the rows of each group."""
PAIRS = np.arange(0, 10, 2), np.arange(1, 10, 2)
CHANGE = 0.5


def add_changes(Y):
    """Rows whose precision matrix differs in `PAIRS`, and the change in the partial correlations."""
    precision = np.linalg.inv(np.cov(Y.T))
    mapping = np.eye(Y.shape[1])
    for a, b in zip(*PAIRS):
        mapping[:, b] += (
            precision[:, a] * CHANGE / np.sqrt((1 - CHANGE**2) * precision[a, a] * precision[b, b])
        )
    changed = Y @ mapping
    return changed, compute_partial_correlations(
        np.linalg.inv(np.cov(changed.T))
    ) - compute_partial_correlations(precision)


def run_design(Y, sizes, run_count):
    (changed, change), groups, records = add_changes(Y), np.repeat([0, 1], sizes), []
    for run in range(run_count):
        rows = np.random.default_rng(1000 + run).permutation(len(Y))[: len(groups)]
        samples = Y[rows], np.where(groups[:, None], changed[rows], Y[rows])
        null, alternative = (
            ds.ConditionalGraph(n_jobs=1).fit(None, each, groups=groups).difference_inference_
            for each in samples
        )
        low, high = alternative.conf_int()
        records.append(
            [
                null.significant().any(),
                np.mean(null.table()["p_value"] < 0.05),
                alternative.significant()[PAIRS].mean(),
                np.mean(alternative.p_value[PAIRS] < 0.05),
                ((low <= change) & (change <= high))[PAIRS].mean(),
            ]
        )
    return [
        Y.shape[1],
        *sizes,
        null.projection,
        f"{change[PAIRS].mean():.2f}",
        *map(format_rate, np.mean(records, axis=0)),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--type", type=int, default=0)
    options = parser.parse_args()
    tumours = pd.read_parquet(options.data_directory / "tcga.parquet")
    Y = tumours[tumours.cancer_type == tumours.cancer_type.value_counts().index[options.type]].filter(
        like="hsa"
    )
    Y = Y.loc[:, (Y > 0).mean() > 0.95].to_numpy(float)
    rates = "any false change", "unadjusted", "power, Holm", "power, unadjusted", "planted change covered"
    print_header("nodes", "first", "second", "projection", "change", *rates)
    tasks = (
        delayed(run_design)(Y[:, :nodes], sizes, options.runs)
        for nodes, *sizes in DESIGNS
        if sum(sizes) <= len(Y)
    )
    for row in Parallel(-1, return_as="generator")(tasks):
        print_row(*row)


if __name__ == "__main__":
    main()
