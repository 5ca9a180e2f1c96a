"""Coverage of edges when the true network is a real one, and so not sparse, as a Markdown table.

    python benchmarks/calibration/dense.py DATA_DIRECTORY [--runs 20]

The truth is the covariance of the first microRNAs of TCGA. An edge is strong if its partial correlation is
beyond 0.15 in size.
"""

import argparse
from pathlib import Path

import numpy as np
from measures import format_rate, print_header, print_row
from populations import compute_partial_correlations
from real_tables import read_mirna

import desparse as ds

DESIGNS = [(300, 150), (300, 300), (100, 80), (100, 150), (100, 1000)]
"""The nodes and the rows."""


def measure_coverage(Y, precision, strong):
    """The columns of the table, for one sample."""
    partial, pairs = compute_partial_correlations(precision), np.triu_indices(len(precision), 1)
    printed, default = (
        ds.ConditionalGraph(n_jobs=1, **params).fit(None, Y)
        for params in ({"refit": False, "variance": "model"}, {})
    )
    rates = []
    for inference, truth, entries in [
        (printed.precision_inference_, precision, strong),
        (default.partial_correlation_inference_, partial, strong),
        (default.partial_correlation_inference_, partial, ~strong),
        (default.precision_inference_, precision, strong),
    ]:
        low, high = inference.conf_int()
        rates.append(((low <= truth) & (truth <= high))[pairs][entries].mean())
    return [*rates, np.diff(default.partial_correlation_inference_.conf_int(), axis=0)[0][pairs].mean()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args()
    mirna = read_mirna(options.data_directory).to_numpy()
    print_header(
        "nodes", "rows", "drawn", "as printed: strong", "strong", "weak", "strong, as precision", "length"
    )
    for node_count, row_count in DESIGNS:
        population = mirna[:, :node_count]
        covariance = np.cov(population.T, ddof=0)
        precision = np.linalg.inv(covariance)
        strong = np.abs(compute_partial_correlations(precision))[np.triu_indices(node_count, 1)] > 0.15
        for drawn in ("normal", "resampled"):
            rates = []
            for rng in map(np.random.default_rng, range(1000, 1000 + options.runs)):
                normal = rng.multivariate_normal(np.zeros(node_count), covariance, row_count)
                rates.append(
                    measure_coverage(
                        normal if drawn == "normal" else rng.choice(population, row_count), precision, strong
                    )
                )
            print_row(node_count, row_count, drawn, *map(format_rate, np.mean(rates, axis=0)))


if __name__ == "__main__":
    main()
