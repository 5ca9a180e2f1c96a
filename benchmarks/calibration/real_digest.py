"""Condense the tables of real.py to the least favourable rates over the designs.

    python benchmarks/calibration/real_digest.py TABLE.md... [--by method]

Each cell has the minimum coverage of all entries, of the strongest, and of a single entry in the designs with
three or more rows for each column, and then the largest FWER. A rate beyond its bound is in bold.
"""

import argparse
from pathlib import Path

import pandas as pd
from measures import format_rate, print_header, print_row
from real import COLUMNS

BOUNDS = {"all": 0.93, "strongest": 0.90, "worst": 0.85, "FWER": 0.07}
MIN_RUNS = 10
"""A method that rejected nearly every run of a design leaves too few to give a rate."""


def read_results(paths):
    lines = [line for path in paths for line in path.read_text().splitlines()[2:]]
    results = pd.DataFrame(
        [[cell.strip() for cell in line.split("|")[1 : len(COLUMNS) + 1]] for line in lines], columns=COLUMNS
    )
    for name in ["rows", "columns", "runs", *BOUNDS]:
        results[name] = pd.to_numeric(results[name].str.split().str[0], errors="coerce")
    results["worst"] = results["worst"].where(results["rows"] >= 3 * results["columns"])
    return results[results["runs"] >= MIN_RUNS]


def format_cell(designs):
    rates = []
    for name, bound in BOUNDS.items():
        rate = designs[name].max() if name == "FWER" else designs[name].min()
        missed = rate > bound if name == "FWER" else rate < bound
        rates.append(f"**{format_rate(rate)}**" if missed else format_rate(rate) or "-")
    return ", ".join(rates) if len(designs) else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--by", choices=["table", "method"], default="table")
    options = parser.parse_args()
    results = read_results(options.tables)
    kinds = ["lasso", "huber", "correlations", "precision"]
    print_header(options.by, *kinds)
    for name, designs in results.groupby(options.by, sort=False):
        print_row(name, *(format_cell(designs[designs["entries"] == kind]) for kind in kinds))


if __name__ == "__main__":
    main()
