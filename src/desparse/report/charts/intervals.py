"""Coefficient plots and forest plots."""

import numpy as np

from desparse.report.charts import marks
from desparse.report.charts.marks import BLACK, GRAY, NEGATIVE, POSITIVE, Axis, Chart, Lines, Points
from desparse.report.formatting import (
    QUANTITY_NAMES,
    format_interval,
    format_minus_signs,
    format_number,
    format_p_value,
    format_percent,
    truncate_name,
)
from desparse.report.ranking import Ranking
from desparse.results import Inference, SiteComparison

_ROW_HEIGHT, _WIDTH = 13.0, 250.0
_MAX_SITE_COUNT = 60
_MAX_ERROR_RATIO = 20


def build_coefficient_chart(ranking: Ranking, top: int = 20) -> Chart:
    """The entries with the largest |z|."""
    inference, entries = ranking.inference, ranking.get_top_entries(top)
    estimate, low, high, significant = (
        ranking.statistics[name][entries] for name in ("estimate", "ci_low", "ci_high", "significant")
    )
    names = {float(row): format_entry_name(inference, entry) for row, entry in enumerate(entries)}
    chart = _build_interval_axes(inference, ranking.level, names, estimate, low, high)
    errors = ranking.statistics["std_error"][entries]
    # Covariates in different units would make most intervals too short to see.
    if not inference.is_graph and errors.max(initial=0) > _MAX_ERROR_RATIO * errors.min(initial=np.inf):
        estimate, low, high = estimate / errors, low / errors, high / errors
        label = f"Coefficient and {format_percent(ranking.level)} interval, in standard errors"
        chart.x = Axis(_compute_limits(estimate, low, high), label)
    negative = significant & (estimate < 0)
    for mask, color, label in (
        (significant & ~negative, POSITIVE, "significant, positive"),
        (negative, NEGATIVE, "significant, negative"),
        (~significant, GRAY, "not significant"),
    ):
        rows = np.flatnonzero(mask)
        chart.marks.append(_build_error_bars(rows, low[rows], high[rows], color))
        chart.marks.append(Points(estimate[rows], rows, 5.5, color, label=label))
    chart.caption = (
        f"The {len(entries)} of {len(ranking.tested_entries):,} debiased estimates that lie the most "
        f"standard errors from zero, coloured by their tests ({ranking.rule_label}). "
        "The intervals are not adjusted."
    )
    return chart


def build_forest_chart(comparison: SiteComparison, entry: int, level: float = 0.95) -> Chart:
    """One entry at each site, then in the fit to all sites, and as a random-effects mean."""

    def get_interval(inference: Inference) -> list[float]:
        return [array.flat[entry] for array in (inference.estimate, *inference.conf_int(level))]

    weights = dict(zip(comparison.sites, comparison.weights.reshape(len(comparison.sites), -1)[:, entry]))
    estimating_sites = [name for name, weight in weights.items() if weight > 0]
    top_sites = sorted(estimating_sites, key=lambda name: -weights[name])[:_MAX_SITE_COUNT]
    sites = [name for name in estimating_sites if name in top_sites]
    summaries = [get_interval(comparison.overall), get_interval(comparison.random_effects)]
    estimate, low, high = np.transpose([get_interval(comparison.sites[name]) for name in sites] + summaries)
    count, total = len(sites), len(estimating_sites)
    rows = np.r_[np.arange(count), count + 0.5, count + 1.5]
    names = dict(zip(rows.tolist(), [*map(truncate_name, sites), "Fit to all sites", "Random effects"]))

    chart = _build_interval_axes(comparison.overall, level, names, estimate, low, high)
    roots = np.sqrt([weights[name] for name in sites])
    diameters = 2.5 + 4.5 * roots / roots.max(initial=0)
    chart.marks += [
        _build_error_bars(rows[:count], low[:count], high[:count], BLACK),
        Points(estimate[:count], rows[:count], diameters, BLACK),
        _build_error_bars(rows[count:], low[count:], high[count:], POSITIVE),
        Points(estimate[count:], rows[count:], 8.0, POSITIVE, "diamond"),
    ]
    chart.title = format_entry_name(comparison.overall, entry)
    if total > 1:
        q, p_value = format_number(comparison.q.flat[entry]), format_p_value(comparison.p_value.flat[entry])
        test = f": Q = {q} on {total - 1} df, p = {p_value}, I² = {comparison.i_squared.flat[entry]:.0%}"
        chart.title += test.replace("= <", "< ")
    subject = f"the {count} most precise of {total} sites" if count < total else "each site that can make one"
    chart.caption = f"The estimate of {subject}, from its own rows alone. Larger dots have more weight."
    return chart


def format_entry_name(inference: Inference, entry: int) -> str:
    """Such as "y ~ age", "age" if there is one response, or two nodes with a dash between them."""
    row, column = divmod(entry, len(inference.column_names))
    first, second = truncate_name(inference.row_names[row]), truncate_name(inference.column_names[column])
    if inference.is_graph:
        return f"{first} \N{EN DASH} {second}"
    return f"{first} ~ {second}" if len(inference.row_names) > 1 else second


def _build_interval_axes(
    inference: Inference, level: float, names: dict[float, str], *values: np.ndarray
) -> Chart:
    """`names` by y coordinate on the left, `values` (estimate, low, high) on the right, and a zero line."""
    y_limits = (max(names, default=0) + 0.7, -0.7)
    label = f"{QUANTITY_NAMES[inference.kind].capitalize()}, with {format_percent(level)} interval"
    texts = (format_minus_signs(" ".join(format_interval(*numbers))) for numbers in zip(*values))
    return Chart(
        Axis(_compute_limits(*values), label),
        Axis(y_limits, names=names),
        [marks.build_reference_line((0, 0), y_limits)],
        (_WIDTH, _ROW_HEIGHT * (y_limits[0] - y_limits[1])),
        annotations=dict(zip(names, texts)),
    )


def _compute_limits(*values: np.ndarray) -> tuple[float, float]:
    """Axis limits that include zero and all `values`."""
    bounds = np.concatenate([[0.0], *values])
    left, right = np.nanmin(bounds), np.nanmax(bounds)
    margin = 0.04 * (right - left) or 1.0
    return left - margin, right + margin


def _build_error_bars(rows: np.ndarray, low: np.ndarray, high: np.ndarray, color: str) -> Lines:
    return Lines(np.column_stack([low, high]), np.column_stack([rows, rows]), 1.2, color)
