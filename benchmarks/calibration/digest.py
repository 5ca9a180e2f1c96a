"""Condense the tables of study.py to a row for each design, and draw them.

python benchmarks/calibration/digest.py TABLE.md... --figure FILE.png
"""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from measures import COLUMNS, format_rate, print_header, print_row

RATES = {"non-zero": (0.95, 0.93), "zero": (0.95, 0.93), "FWER": (0.05, 0.07)}
"""The nominal rate of each, and the bound for the default method."""


def read_results(paths):
    lines = [line for path in paths for line in path.read_text().splitlines()[2:]]
    table = pd.DataFrame(
        [line.strip("| ").split(" | ") for line in lines], columns=["design", "entries", "method", *COLUMNS]
    )
    for name in [*RATES, "length", "FDR"]:
        table[name] = pd.to_numeric(table[name].str.split().str[0], errors="coerce")
    return table.assign(refused=table["runs"].str.contains("refused"))


def print_table(table):
    print_header("design", "entries", *COLUMNS, "others: least coverage", "refuse")
    for (design, entries), rows in table.groupby(["design", "entries"], sort=False):
        default, others = rows[rows.method == "pooled"].iloc[0], rows[rows.method != "pooled"]
        min_coverage = others.set_index("method")[["non-zero", "zero"]].min(axis=1).dropna()
        print_row(
            design,
            entries,
            default["runs"],
            *(format_rate(default[name]) for name in COLUMNS[1:]),
            f"{format_rate(min_coverage.min())} `{min_coverage.idxmin()}`" if len(min_coverage) else "",
            ", ".join(f"`{method}`" for method in others.method[others.refused]),
        )


def plot_rates(table, path):
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    methods = list(dict.fromkeys(table.method))
    titles = "Coverage of non-zero entries", "Coverage of zero entries", "Family-wise error"
    for axes, title, (name, (nominal, bound)) in zip(
        figure.subplots(1, 3, sharey=True), titles, RATES.items()
    ):
        for row, method in enumerate(methods):
            rates = table.loc[table.method == method, name].dropna()
            offsets = [0.6 * (index / len(rates) - 0.5) for index in range(len(rates))]
            axes.scatter(rates, [row + offset for offset in offsets], s=7, color="C0" if row == 0 else "0.5")
        axes.axvline(nominal, color="black", linewidth=0.8)
        axes.axvline(bound, color="C3", linewidth=0.8, linestyle="--")
        axes.set(
            title=title, yticks=range(len(methods)), yticklabels=methods, ylim=(len(methods) - 0.4, -0.6)
        )
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--figure", type=Path, required=True)
    options = parser.parse_args()
    table = read_results(options.tables)
    print_table(table)
    plot_rates(table, options.figure)


if __name__ == "__main__":
    main()
