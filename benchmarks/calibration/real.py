"""Coverage and error rates with real tables as populations, as a Markdown table.

    python benchmarks/calibration/real.py DATA_DIRECTORY [--held-out] [--only REGEX] [--runs 200]

REGEX is searched in "table/design/model/method". A design is the rows for each covariate or node, or
"padded": 500 rows, with columns that are independent of the rest added up to 1000. Odd runs use the version
of the population in which half of the entries are zero. The default has one site, and other methods four.
"""

import argparse
import re
import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from joblib import Parallel, delayed
from measures import format_rate, print_header, print_row
from populations import NetworkPopulation, RegressionPopulation, compute_partial_correlations, mark_strongest
from real_tables import DEVELOPMENT, HELD_OUT

from desparse import InputError
from desparse.estimators.registry import ESTIMATORS

DESIGNS = ("padded", "0.5", "1", "1.5", "3", "10", "100")
COLUMNS = ["table", "rows", "columns", "entries", "method", "runs", "all", "strongest", "worst", "FWER"]
PADDED_SHAPE = 500, 1000
MIN_ROWS, MIN_CLUSTERS, SITE_COUNT, PEER_RUNS = 20, 15, 4, 20


@dataclass
class CoverageAccumulator:
    """The coverage of one kind of entry. An entry that is reported as not estimable is not counted."""

    covered: list = field(default_factory=list)
    strongest: list = field(default_factory=list)
    false_positives: list = field(default_factory=list)

    def add_run(self, inference, truth, entries, strong, null):
        """A false positive is an interval, at Holm's last level, that misses the truth of a `null` entry."""

        def check_coverage(level):
            low, high = (end[entries] for end in inference.conf_int(level))
            return np.where(np.isnan(low), np.nan, (low <= truth[entries]) & (truth[entries] <= high))

        covered = check_coverage(0.95)
        remaining = np.count_nonzero(np.isfinite(covered) & (null | ~inference.significant()[entries]))
        self.covered.append(covered)
        self.strongest += covered[strong].tolist()
        self.false_positives.append((check_coverage(1 - 0.05 / max(remaining, 1))[null] == 0).any())

    def summarize(self):
        covered = np.ma.masked_invalid(self.covered)
        usually_estimable = covered.count(axis=0) >= len(covered) / 2
        worst = covered.mean(axis=0)[usually_estimable].min() if usually_estimable.any() else np.nan
        return np.nanmean(self.covered), np.nanmean(self.strongest), worst, np.mean(self.false_positives)


def compare_with_statsmodels(inference, X, y, clusters):
    """The largest difference of the estimates, in standard errors, and the median ratio of the lengths."""
    options = (
        {"cov_type": "HC3"} if clusters is None else {"cov_type": "cluster", "cov_kwds": {"groups": clusters}}
    )
    deviations = np.where(X.std(axis=0) > 0, X.std(axis=0), np.inf)
    design = np.c_[np.ones(len(X)), (X - X.mean(axis=0)) / deviations]
    if np.linalg.matrix_rank(design, rtol=1e-12) <= np.isfinite(deviations).sum():
        return None  # statsmodels inverts the rounding error of a singular design
    peer = sm.OLS(y, design).fit(**options)
    low, high = (end[0] for end in inference.conf_int())
    differences = np.abs(inference.estimate[0] - peer.params[1:] / deviations) / inference.std_error[0]
    return np.nanmax(differences), np.nanmedian(
        (high - low) * deviations / np.diff(peer.conf_int()[1:])[:, 0]
    )


def run_regression(population, design, row_count, model, method, run, records):
    rng, count = np.random.default_rng(1000 + run), population.X.shape[1]
    rows, units = population.draw_rows(rng, row_count)
    X, clusters = population.X[rows], None if population.table.clusters is None else units
    shift = population.compute_slopes() * population.null * (run % 2)
    if model == "huber":
        residuals = population.Y - population.X @ population.compute_slopes().T
        shift = population.compute_slopes(1.345 * residuals.std(axis=0)) * population.null * (run % 2)
    Y = population.Y[rows] - X @ shift.T
    if design == "padded":
        shape = len(rows), PADDED_SHAPE[1] - count
        X = np.c_[
            X, population.X[rng.integers(len(population.X), size=shape), rng.integers(count, size=shape[1])]
        ]
    fit = ESTIMATORS[model](method, targets=range(count), n_jobs=1)
    fit.fit(X, Y, sites=None if method == "pooled" else units % SITE_COUNT, clusters=clusters)
    truth = population.compute_slopes(fit.tau_ if model == "huber" else None) - shift
    entries = np.s_[:, :count]
    records[model].add_run(
        fit.coef_inference_, truth, entries, population.find_strongest(truth), population.null
    )
    if (model, method) == ("lasso", "pooled") and row_count >= 3 * X.shape[1] and run < PEER_RUNS:
        return compare_with_statsmodels(fit.coef_inference_, X, Y[:, 0], clusters)
    return None


def run_network(population, design, row_count, model, method, run, records):
    (Y, precision), pairs = population.versions[run % 2], np.triu_indices(population.table.nodes.shape[1], 1)
    rows, units = population.draw_rows(np.random.default_rng(1000 + run), row_count)
    fit = ESTIMATORS[model](method, n_jobs=1).fit(
        None,
        Y[rows],
        sites=None if method == "pooled" else units % SITE_COUNT,
        clusters=None if population.table.clusters is None else units,
    )
    partial = compute_partial_correlations(precision)
    marks = pairs, mark_strongest(np.abs(partial[pairs])), population.versions[1][1][pairs] == 0
    records["correlations"].add_run(fit.partial_correlation_inference_, partial, *marks)
    records["precision"].add_run(fit.precision_inference_, precision, *marks)


def run_table(name, load, model, options):
    """The rows of results for one table and model."""
    table, lines = load(options.data_directory), []
    frame = table.nodes if model == "graph" else table.covariates
    if frame is None:
        return lines
    population, run_once = (
        (NetworkPopulation(table), run_network)
        if model == "graph"
        else (RegressionPopulation(table), run_regression)
    )
    for design in DESIGNS[model == "graph" :]:
        shape = (
            PADDED_SHAPE if design == "padded" else (round(float(design) * frame.shape[1]), frame.shape[1])
        )
        if shape[0] < max(MIN_ROWS, MIN_CLUSTERS * population.units.shape[1]):
            continue
        for method in ESTIMATORS[model].methods:
            if not re.search(options.only, f"{name}/{design}/{model}/{method}"):
                continue
            records, peers, rejection_count = defaultdict(CoverageAccumulator), [], 0
            for run in range(options.runs):
                try:
                    with warnings.catch_warnings(action="ignore"):
                        peers.append(run_once(population, design, shape[0], model, method, run, records))
                except InputError as error:
                    assert "pooled" in str(error), error
                    rejection_count += 1
            peers = [peer for peer in peers if peer]
            peer_cells = (
                [
                    f"{max(difference for difference, _ in peers):.0e}",
                    f"{np.median([r for _, r in peers]):.2f}",
                ]
                if peers
                else ["", ""]
            )
            runs = f"{options.runs - rejection_count}" + (
                f" (+{rejection_count} refused)" if rejection_count else ""
            )
            rates = {kind: record.summarize() for kind, record in records.items()} or {model: [np.nan] * 4}
            lines += [
                [name, *shape, kind, method, runs, *map(format_rate, values), *peer_cells]
                for kind, values in rates.items()
            ]
    return lines


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--held-out", action="store_true", help="use the held-out tables")
    parser.add_argument("--only", default="/pooled$")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    print_header(*COLUMNS, "gap to OLS", "length over HC3")
    tables = HELD_OUT if options.held_out else DEVELOPMENT
    tasks = (
        delayed(run_table)(name, load, model, options)
        for model in ESTIMATORS
        for name, load in tables.items()
    )
    for lines in Parallel(options.jobs, return_as="generator")(tasks):
        for line in lines:
            print_row(*line)


if __name__ == "__main__":
    main()
