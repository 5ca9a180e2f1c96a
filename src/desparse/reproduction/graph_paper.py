"""The tables and figures of the graph paper's simulation."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from desparse.reproduction import published
from desparse.reproduction.experiments import MAIN_COLUMNS, ComparisonTable, Experiment
from desparse.reproduction.figures import plot_histograms, plot_running_times
from desparse.reproduction.graph_scenarios import GraphDesign, measure_accuracy, measure_time
from desparse.reproduction.store import Scenario
from desparse.simulate.designs import unbalanced_split

FULL_SIZE = GraphDesign(50_000)
QUICK_SIZE = GraphDesign(10_000, response_count=220, covariate_count=110, density=0.05)
"""A fifth of every dimension, with the same expected number of edges and effects for each response."""

_SITE_COUNTS = (1, 5, 10, 20)
_CAPTIONS = {"error": "Frobenius error", "coverage": "coverage of 95% intervals", "length": "mean length"}


def build_graph_experiments(design: GraphDesign = FULL_SIZE, n_jobs: int | None = None) -> list[Experiment]:
    """Tables 1, 2, 4 and 5, Figures 1 and 2, and a table that shows why the paper's Gamma differs."""

    def build_scenarios(design: GraphDesign, columns: Sequence[str] = MAIN_COLUMNS) -> list[Scenario]:
        return [
            Scenario(column, f"{design}-K{K}", partial(measure_accuracy, column, design, K, n_jobs))
            for column in columns
            for K in _SITE_COUNTS
            if column != "inverse" or min(unbalanced_split(design.row_count, K)) > design.covariate_count
        ]

    experiments = []
    half = replace(design, row_count=design.row_count // 2)
    for variant, paper_row_count, first in ((design, 50_000, 1), (half, 25_000, 4)):
        values = published.get_simulation_records(paper_row_count)
        shape = f"N = {variant.row_count}, p = {variant.response_count}, q = {variant.covariate_count}"
        scenarios = build_scenarios(variant)
        for number, measures in ((first, ["error"]), (first + 1, ["coverage", "length"])):
            tables = _define_tables(["Theta", "Gamma"], measures)
            title = f"Table {number} ({shape})"
            experiments.append(Experiment(f"table{number}", title, scenarios, tables, values))
        title = f"Gamma in Tables {first} and {first + 1}, with the exact inverse at every site ({shape})"
        inverse = build_scenarios(variant, ["printed", "inverse"])
        tables = _define_tables(["Gamma"], _CAPTIONS)
        experiments.append(Experiment(f"inverse{first}", title, inverse, tables, values))
        if variant is design:
            title = f"Figure 1: standardised errors ({shape})"
            experiments.append(Experiment("figure1", title, scenarios, plot_figure=plot_histograms))
    timing = [
        Scenario(column, f"time-{scaled}-K{K}", partial(measure_time, column, scaled, K, n_jobs))
        for scaled in (replace(design, row_count=multiple * design.row_count) for multiple in (1, 2, 3, 4))
        for column in MAIN_COLUMNS
        for K in _SITE_COUNTS
    ]
    table = ComparisonTable("Seconds at the slowest site, and to combine", ["N", "K"], "matrix", digits=2)
    figure2 = Experiment("figure2", "Figure 2: running time", timing, [table], plot_figure=plot_running_times)
    return [*experiments, figure2]


def _define_tables(matrices: list[str], measures: Iterable[str]) -> list[ComparisonTable]:
    tables = []
    for measure, matrix in product(measures, matrices):
        caption, labels = f"{matrix}: {_CAPTIONS[measure]}", {"matrix": matrix, "measure": measure}
        tables.append(ComparisonTable(caption, ["estimator", "K"], "entries", labels=labels))
    return tables
