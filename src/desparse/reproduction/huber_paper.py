"""The tables and figures of the Huber supplement, and the trends that its text states."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd

from desparse.reproduction import published
from desparse.reproduction.experiments import MAIN_COLUMNS, ComparisonTable, Experiment, filter_records
from desparse.reproduction.figures import plot_error_curves
from desparse.reproduction.huber_scenarios import HuberDesign, Panel, measure_accuracy, measure_time
from desparse.reproduction.store import Scenario

_SKEWED = ("chi2", "lognormal")
_LOSSES = ("squared", "Huber")
_PROPOSED = ("SADL", "SCDL")

_SHIFTED = [HuberDesign(shift=shift) for shift in (0, 5, 10)]
_FIGURE_PANELS = [
    [Panel(HuberDesign(errors), "p") for errors in _SKEWED],
    [Panel(HuberDesign(errors), "M") for errors in _SKEWED],
    [Panel(HuberDesign(errors, n=200), "p") for errors in ("normal", "t3", "pareto")],
    [Panel(HuberDesign(errors, n=200), "p") for errors in _SKEWED],
    [Panel(HuberDesign("mixture"), axis) for axis in ("p", "M")],
    [Panel(design, "p") for design in _SHIFTED],
    [Panel(design, "M") for design in _SHIFTED],
]

# A statement, the ratio of mean l2 errors that tests it, the labels of its numerator and denominator, and
# the labels that both have.
_NO_OUTLIERS = {"errors": "t3", "n": 100, "shift": 0}
_GOLDEN, _SADL, _SCDL, _AVERAGED = ({"estimator": name} for name in ("golden", *_PROPOSED, "averaged lasso"))
_SKEWED_COMMON = {"errors": _SKEWED, "p": (200, 400)}
_TRENDS: list[tuple[str, str, dict, dict, dict]] = [
    ("S3, S4: errors rise with p", "p = 600 / 200", {"p": 600}, {"n": 200, "p": 200}, {}),
    ("S1, S4: errors fall with n", "n = 200 / 100", {"n": 200}, {"n": 100, "M": 5}, _SKEWED_COMMON),
    ("S1 to S5: SADL is comparable with golden", "SADL / golden", _SADL, _GOLDEN, {"shift": 0}),
    ("S1 to S5: SCDL is comparable with golden", "SCDL / golden", _SCDL, _GOLDEN, {"shift": 0}),
    ("S6, S7: outliers raise errors", "+5 / none", {"shift": 5}, _NO_OUTLIERS, {}),
    ("S6, S7: most for the averaged lasso", "+10 / none", {"shift": 10}, _NO_OUTLIERS, _AVERAGED),
    ("S6, S7: less for SADL", "+10 / none", {"shift": 10}, _NO_OUTLIERS, _SADL),
    ("S6, S7: less for SCDL", "+10 / none", {"shift": 10}, _NO_OUTLIERS, _SCDL),
    ("S6, S7: SCDL is closer to golden", "SCDL / SADL", _SCDL, _SADL, {"shift": (5, 10)}),
]


def build_huber_experiments(n_jobs: int | None = None) -> list[Experiment]:
    """Figures S1 to S7, the trends in them, and Tables S1 and S2."""

    def build_scenarios(designs: Iterable[HuberDesign], timed: bool = False) -> list[Scenario]:
        prefix, run = ("time-", measure_time) if timed else ("", measure_accuracy)
        return [
            Scenario(column, f"{prefix}{design}", partial(run, column, design, n_jobs))
            for design in designs
            for column in MAIN_COLUMNS
        ]

    figures = []
    for number, panels in enumerate(_FIGURE_PANELS, 1):
        scenarios = build_scenarios(design for panel in panels for design in panel.designs)
        tables = [
            ComparisonTable(panel.title, [panel.axis, "estimator"], "measure", labels=panel.labels)
            for panel in panels
        ]
        name, plot = f"figureS{number}", partial(plot_error_curves, panels=panels)
        figures.append(Experiment(name, f"Figure S{number}", scenarios, tables, plot_figure=plot))
    accuracy = [scenario for figure in figures for scenario in figure.scenarios]
    trends = ComparisonTable(
        "Ratios of mean errors", ["statement", "ratio"], "measure", digits=2, transform=_compute_ratios
    )
    timing = build_scenarios((HuberDesign(p=p, M=M) for p, M in published.TIMED_DESIGNS), timed=True)
    times = ComparisonTable("Time of one fit", ["estimator", "p", "M"], "measure")
    # The supplement gives neither n nor the errors of Table S2. Its values of p are those of n = 200.
    counts = build_scenarios(
        HuberDesign(n=200, p=p, M=M, loss=loss) for loss in _LOSSES for p, M in published.SELECTION_DESIGNS
    )
    selections = [_define_selection_table(loss) for loss in _LOSSES]
    return [
        *figures,
        Experiment("trends", "What the text says of the figures", accuracy, [trends]),
        Experiment("tableS1", "Table S1", timing, [times], published.TIMING_RECORDS),
        Experiment("tableS2", "Table S2 (t3, n = 200)", counts, selections, published.SELECTION_RECORDS),
    ]


def _define_selection_table(loss: str) -> ComparisonTable:
    caption = f"{loss} loss: true (C) and false (IC) selections"
    labels = {"loss": loss, "measure": ("C", "IC"), "estimator": (*_PROPOSED, "golden")}
    return ComparisonTable(caption, ["estimator", "p", "M"], "measure", 2, labels)


def _compute_ratios(records: pd.DataFrame) -> pd.DataFrame:
    """Each replication contributes a linearised ratio, so that their variance gives the standard error."""
    ratios = []
    for column, group in filter_records(records, measure="l2").groupby("column", sort=False):
        designs = group.groupby("replication").size()
        group = group[group["replication"].map(designs) == designs.max()]  # exclude interrupted replications
        for statement, ratio, *filters, common in _TRENDS:
            sides = (filter_records(group, **side, **common) for side in filters)
            a, b = (side.groupby("replication")["value"].mean() for side in sides)
            mean = a.mean() / b.mean()
            labels = {"column": column, "statement": statement, "ratio": ratio, "measure": "l2"}
            values = mean + (a - mean * b) / b.mean()
            ratios += [labels | {"value": value, "error": np.nan} for value in list(values) or [np.nan]]
    return pd.DataFrame(ratios)
