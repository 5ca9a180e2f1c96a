"""The plots, on Matplotlib axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
lazy import matplotlib.pyplot as plt

from desparse.exceptions import InputError, ParameterError
from desparse.io.column_names import ColumnIndex
from desparse.report.charts import marks
from desparse.report.charts.intervals import build_coefficient_chart, build_forest_chart
from desparse.report.charts.marks import FONT_SIZE, Chart, Label, Lines, Points
from desparse.report.charts.network import build_network_chart
from desparse.report.charts.overview import build_heatmap_chart, build_qq_chart
from desparse.report.ranking import Ranking
from desparse.results import Inference, SiteComparison
from desparse.results.network import convert_to_reported_scale

_MARKERS = {"circle": "o", "triangle": "^", "diamond": "D"}
_LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False, "fontsize": FONT_SIZE}
_POINTS_PER_INCH = 72


def plot_coefficients(
    inference: Inference,
    top: int = 20,
    *,
    level: float = 0.95,
    adjust: str = "holm",
    family: str = "all",
    ax: Axes | None = None,
) -> Axes:
    """Plot the estimates with the largest |z|, and their intervals.

    Args:
        inference: The estimates, such as `model.coef_inference_`.
        top: The number of estimates.
        level, adjust, family: As in `Inference.table`.
        ax: The axes to draw on and return; by default, those of a new figure.

    >>> import desparse as ds
    >>> X = np.random.default_rng(0).normal(size=(100, 6))
    >>> inference = ds.DebiasedLasso().fit(X[:, 1:], X[:, 0] + X[:, 3]).coef_inference_
    >>> plot_coefficients(inference).get_yticklabels()[0].get_text()
    'x2'
    """
    ranking = Ranking(_check_inference(inference), level, adjust, family)
    return _draw_chart(build_coefficient_chart(ranking, _check_count("top", top)), ax)


def plot_sites(
    comparison: SiteComparison,
    covariate: str | None = None,
    response: str | None = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw a forest plot of one entry: the local estimates, the overall fit and the random-effects mean.

    Args:
        comparison: The result of `model.compare_sites()`.
        covariate, response: The entry's names, or an edge's two nodes. None selects the largest |z|.
        level: The confidence level of the intervals.
        ax: The axes to draw on and return; by default, those of a new figure.

    >>> import desparse as ds
    >>> X = np.random.default_rng(0).normal(size=(100, 6))
    >>> model = ds.DebiasedLasso(keep_sites=True).fit(X[:, 1:], X[:, 0], sites=["a", "b"] * 50)
    >>> [name.get_text() for name in plot_sites(model.compare_sites(), "x1").get_yticklabels()]
    ['a', 'b', 'Fit to all sites', 'Random effects']
    """
    if not isinstance(comparison, SiteComparison):
        raise InputError(f"This plot takes model.compare_sites(), not a {type(comparison).__name__}.")
    overall = comparison.overall
    mask = np.outer(_match_name(overall.row_names, response), _match_name(overall.column_names, covariate))
    if overall.is_graph:
        np.fill_diagonal(mask, False)
    entries = np.flatnonzero(mask.ravel() & np.isfinite(overall.z).ravel())
    if not len(entries):
        raise InputError("That entry has no estimate. The note in its row of table() says why.")
    entry = Ranking(overall).get_top_entries(1, entries)[0]
    return _draw_chart(build_forest_chart(comparison, entry, level), ax)


def plot_heatmap(inference: Inference, *, ax: Axes | None = None) -> Axes:
    """Plot every z-score. Above 210 rows or columns, a cell shows the extreme of a block.

    Args:
        inference: The estimates, such as `model.coef_inference_`.
        ax: The axes to draw on and return; by default, those of a new figure.

    >>> import desparse as ds
    >>> X = np.random.default_rng(0).normal(size=(100, 6))
    >>> plot_heatmap(ds.DebiasedLasso().fit(X[:, 2:], X[:, :2]).coef_inference_).images[0].get_size()
    (2, 4)
    """
    if not _check_inference(inference).listed.any():
        raise InputError("This fit has no covariates, so there are no coefficients to plot.")
    return _draw_chart(build_heatmap_chart(inference), ax)


def plot_qq(inference: Inference, *, ax: Axes | None = None) -> Axes:
    """Plot the unadjusted -log10 p-values against their quantiles under the global null.

    Args:
        inference: The estimates, such as `model.coef_inference_`.
        ax: The axes to draw on and return; by default, those of a new figure.

    >>> import desparse as ds
    >>> X = np.random.default_rng(0).normal(size=(100, 6))
    >>> ax = plot_qq(ds.DebiasedLasso().fit(X[:, 1:], X[:, 0]).coef_inference_)
    >>> len(ax.collections[1].get_offsets())
    5
    """
    return _draw_chart(build_qq_chart(Ranking(_check_inference(inference), adjust="none")), ax)


def plot_network(
    edges: Inference,
    max_edges: int | None = None,
    *,
    level: float = 0.95,
    adjust: str = "holm",
    ax: Axes | None = None,
) -> Axes:
    """Plot a graph's strongest significant edges, in blue for a positive partial correlation.

    Above 40 nodes, only those with an edge are drawn, and only the best connected are labelled.

    Args:
        edges: A graph's `precision_inference_` or `partial_correlation_inference_`.
        max_edges: By default the node count, clipped to 150 to 600, since a denser plot is illegible.
        level, adjust: As in `Inference.table`.
        ax: The axes to draw on and return; by default, those of a new figure.

    >>> import desparse as ds
    >>> Y = np.random.default_rng(0).normal(size=(300, 3)).cumsum(axis=1)
    >>> ax = plot_network(ds.ConditionalGraph().fit(None, Y).precision_inference_)
    >>> sorted(name.get_text() for name in ax.texts)
    ['y0', 'y1', 'y2']
    """
    if not _check_inference(edges).is_graph:
        raise InputError("A network is drawn from a graph's precision_inference_, not from coefficients.")
    size = None if ax is None else tuple(np.array(ax.bbox.size) * _POINTS_PER_INCH / ax.figure.dpi)
    max_edges = None if max_edges is None else _check_count("max_edges", max_edges)
    ranking = Ranking(convert_to_reported_scale(edges), level, adjust)
    return _draw_chart(build_network_chart(ranking, max_edges, size), ax)


def _check_inference(inference: Any) -> Inference:
    if not isinstance(inference, Inference):
        raise InputError(
            f"This plot takes an Inference, such as model.coef_inference_ or model.precision_inference_, "
            f"not a {type(inference).__name__}."
        )
    return inference


def _check_count(name: str, value: int) -> int:
    if value < 1:
        raise ParameterError(f"`{name}={value}` leaves nothing to draw. Use an integer >= 1.")
    return value


def _match_name(names: tuple[str, ...], name: str | None) -> np.ndarray:
    if name is None:
        return np.ones(len(names), bool)
    column_index = ColumnIndex(names)
    if (index := column_index.find_index(name)) is None:
        raise InputError(f"The fit has no {name!r} in that role. {column_index.format_suggestion(name)}")
    return np.arange(len(names)) == index


def _draw_chart(chart: Chart, ax: Axes | None) -> Axes:
    ax = ax or _create_axes(chart)
    for mark in chart.marks:
        _draw_mark(mark, chart, ax)
    ax.set(xlim=chart.x.limits, ylim=chart.y.limits)
    for axis, spec, rotation in ((ax.xaxis, chart.x, 90), (ax.yaxis, chart.y, 0)):
        axis.set_label_text(spec.label, fontsize=FONT_SIZE + 1)
        if spec.names is not None:
            axis.set_ticks(list(spec.names), list(spec.names.values()), rotation=rotation, **_LITERAL_TEXT)
    ax.tick_params(labelsize=FONT_SIZE)
    ax.spines[["top", "right"]].set_visible(False)
    if chart.annotations:
        ax.spines["left"].set_visible(False)
        ax.tick_params(left=False)
    for y, text in chart.annotations.items():
        ax.text(1.02, y, text, transform=ax.get_yaxis_transform(), va="center", **_LITERAL_TEXT)
    if chart.title:
        ax.set_title(chart.title, **_LITERAL_TEXT).set_fontsize(FONT_SIZE + 1)
    if not chart.framed:
        ax.set_axis_off()
    _add_legend(chart, ax)
    return ax


def _create_axes(chart: Chart) -> Axes:
    def measure_max_width(texts: dict[float, str] | None) -> float:
        return max(map(marks.estimate_text_width, (texts or {}).values()), default=0.0)

    x_margin, y_margin = (70.0, 65.0) if chart.framed else (6.0, 26.0)
    width = chart.size[0] + x_margin + measure_max_width(chart.y.names) + measure_max_width(chart.annotations)
    height = chart.size[1] + y_margin + measure_max_width(chart.x.names)
    inches = width / _POINTS_PER_INCH, height / _POINTS_PER_INCH
    return plt.subplots(figsize=inches, layout="constrained")[1]


def _draw_mark(mark: marks.Mark, chart: Chart, ax: Axes) -> None:
    if isinstance(mark, Points):
        points = ax.scatter(mark.x, mark.y, np.square(mark.diameter), mark.color, marker=_MARKERS[mark.shape])
        points.set(edgecolor="white", linewidth=0.5 if mark.tooltips else 0.0, zorder=3, clip_on=False)
    elif isinstance(mark, Lines):
        segments = list(np.stack([mark.x, mark.y], axis=-1))
        lines = LineCollection(segments, linewidths=mark.width, colors=mark.color, alpha=mark.opacity)
        ax.add_collection(lines)
    elif isinstance(mark, Label):
        text = ax.text(mark.x, mark.y, mark.text, ha=mark.align, va="center", zorder=4, **_LITERAL_TEXT)
        text.set_path_effects([withStroke(linewidth=2, foreground="white")])
    else:
        palette = LinearSegmentedColormap.from_list("desparse", marks.PALETTE)
        colors = palette.with_extremes(bad=marks.LIGHT_GRAY)
        extent, norm = (*chart.x.limits, *chart.y.limits), Normalize(-mark.limit, mark.limit)
        image = ax.imshow(mark.values, colors, norm, aspect="auto", extent=extent, interpolation="none")
        bar = ax.figure.colorbar(image, ax=ax, extend="both", shrink=0.8)
        bar.set_label(mark.label, rotation=0, fontsize=FONT_SIZE + 1)
        bar.ax.tick_params(labelsize=FONT_SIZE)


def _add_legend(chart: Chart, ax: Axes) -> None:
    """The legend is above the plot, so that it covers no data."""
    handles = [
        Line2D([], [], color=mark.color, label=mark.label, marker=_MARKERS[mark.shape], ms=5, linestyle="")
        if isinstance(mark, Points)
        else Line2D([], [], color=mark.color, label=mark.label, linewidth=2)
        for mark in chart.legend
    ]
    if handles:
        anchor: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0}
        ax.legend(handles=handles, ncols=len(handles), frameon=False, fontsize=FONT_SIZE, **anchor)
