"""The papers' figures, plotted from the stored records."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from desparse.reproduction.experiments import MAIN_COLUMNS, filter_records, summarize_records
from desparse.reproduction.graph_scenarios import BIN_WIDTH
from desparse.reproduction.huber_scenarios import ESTIMATORS, Panel

_COLORS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7")


def plot_histograms(records: pd.DataFrame) -> Figure:
    """Figure 1. The paper plots one entry across replications, whereas this pools all entries."""
    heights = summarize_records(filter_records(records, measure="density"))
    groups = [(matrix, entries) for matrix in ("Gamma", "Theta") for entries in ("non-zero", "zero")]
    figure, axes = _create_axes_grid(len(groups), 3, sharex=True, sharey=True)
    z = np.linspace(-5, 5, 201)
    for row, (matrix, entries) in zip(axes, groups):
        selected = filter_records(heights, matrix=matrix, entries=entries)
        full = filter_records(selected, column="printed", estimator="Full")
        row[0].set_ylabel(f"{matrix}, {entries} entries")
        for ax, site_count in zip(row, (5, 10, 20)):
            ax.bar(full.get("z", []), full["value"], BIN_WIDTH, color="0.85", label="Full, printed")
            for column, color in zip(MAIN_COLUMNS, _COLORS):
                line = filter_records(selected, column=column, estimator="owAvg", K=site_count)
                ax.step(line.get("z", []), line["value"], where="mid", color=color, label=f"owAvg, {column}")
            ax.plot(z, np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), "k:", label="standard normal")
            ax.set_title(f"K = {site_count}" if ax.get_subplotspec().is_first_row() else "")
    figure.supxlabel("(estimate - truth) / standard error", fontsize="medium")
    return _add_legend(figure)


def plot_running_times(records: pd.DataFrame) -> Figure:
    """Figure 2."""
    seconds = summarize_records(records)
    figure, axes = _create_axes_grid(1, 2, width=4.5, height=3.6)
    for ax, matrix in zip(axes[0], ("Gamma", "Theta")):
        for column, style in zip(MAIN_COLUMNS, ("o--", "s-")):
            for site_count, color in zip((1, 5, 10, 20), _COLORS):
                line = filter_records(seconds, matrix=matrix, column=column, K=site_count)
                name = "Full" if site_count == 1 else f"K = {site_count}"
                ax.plot(line["N"], line["value"], style, color=color, label=f"{name}, {column}")
        ax.set(title=matrix, xlabel="N", ylabel="seconds", ylim=0, xticks=seconds["N"].unique())
    return _add_legend(figure)


def plot_subgraphs(records: pd.DataFrame) -> Figure:
    """Figure 3. An edge's width is the fraction of the random splits in which it is significant."""
    edges = summarize_records(filter_records(records, measure="edge"))
    names = list(dict.fromkeys([*edges.get("node_a", []), *edges.get("node_b", [])]))
    edges = filter_records(edges, estimator=("Full", "owAvg"))
    positions = dict(zip(names, 1j * np.exp(2j * np.pi * np.linspace(0, 1, len(names), endpoint=False))))
    figure, axes = _create_axes_grid(2, 4, width=2.6, height=2.6)
    for row, column in zip(axes, MAIN_COLUMNS):
        for ax, site_count in zip(row, (1, 3, 5, 10)):
            for edge in filter_records(edges, column=column, K=site_count).itertuples():
                ends = np.array([positions[edge.node_a], positions[edge.node_b]])
                ax.plot(ends.real, ends.imag, color=_COLORS[1], linewidth=2.5 * edge.value)
            for name, point in positions.items():
                box = {"facecolor": "white", "edgecolor": "0.6", "boxstyle": "round"}
                ax.text(point.real, point.imag, name, ha="center", size=7, bbox=box, parse_math=False)
            title = "Full" if site_count == 1 else f"owAvg, K = {site_count}"
            ax.set(title=f"{title}, {column}", xlim=(-1.5, 1.5), ylim=(-1.3, 1.3))
            ax.set_axis_off()
    return figure


def plot_error_curves(records: pd.DataFrame, panels: Sequence[Panel]) -> Figure:
    """Figures S1 to S7."""
    rows = [(measure, column) for measure in ("l_inf", "l2") for column in MAIN_COLUMNS]
    figure, axes = _create_axes_grid(len(rows), len(panels), width=3.3, sharey="row")
    for column_axes, panel in zip(axes.T, panels):
        axis, errors = panel.axis, summarize_records(filter_records(records, **panel.labels))
        for ax, (measure, column) in zip(column_axes, rows):
            for pair, color in zip(ESTIMATORS.values(), _COLORS):
                for name, style in zip(pair, ("o:", "s-")):
                    line = filter_records(errors, measure=measure, column=column, estimator=name)
                    points = line[[axis, "value", "error"]].to_numpy(float).T
                    ax.errorbar(*points, fmt=style, color=color, markersize=3, label=name)
            ax.set(xticks=errors[axis].unique(), ylabel=f"{measure} error, {column}")
            ax.label_outer()
        column_axes[0].set_title(panel.title)
        column_axes[-1].set_xlabel(axis)
    for ax in axes[:, 0]:
        ax.set_ylim(bottom=0)
    return _add_legend(figure, 3)


def _create_axes_grid(
    row_count: int, column_count: int, width: float = 2.8, height: float = 2.0, **options: object
) -> tuple[Figure, np.ndarray]:
    figure = Figure((width * column_count, height * row_count + 0.5), layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False, **options)  # type: ignore[call-overload]


def _add_legend(figure: Figure, column_count: int = 4) -> Figure:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=column_count, frameon=False)
    return figure
