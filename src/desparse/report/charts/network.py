"""The network plot, for ten nodes or hundreds."""

from collections.abc import Iterator

import numpy as np

from desparse.report.charts import marks
from desparse.report.charts.layout import MAX_SMALL_GRAPH_SIZE, compute_layout
from desparse.report.charts.marks import BLACK, GRAY, NEGATIVE, POSITIVE, Axis, Chart, Label, Lines, Points
from desparse.report.formatting import escape_control_characters, format_count, truncate_name
from desparse.report.ranking import Ranking
from desparse.results.network import PartialCorrelations

_DEFAULT_EDGE_COUNT_RANGE = (150, 600)
_MAX_LABEL_COUNT = 55
_MARGIN = 22.0
_LABEL_DIRECTIONS = ((0, 1), (0, -1), (1, 0), (-1, 0), (0.7, 0.7), (-0.7, 0.7), (0.7, -0.7), (-0.7, -0.7))


def build_network_chart(
    ranking: Ranking, max_edges: int | None = None, size: tuple[float, float] | None = None
) -> Chart:
    """The strongest significant edges. Coordinates are in points, so that label overlaps can be detected."""
    names = ranking.inference.row_names
    edges = ranking.significant_entries[: max_edges or int(np.clip(len(names), *_DEFAULT_EDGE_COUNT_RANGE))]
    ends = np.array(ranking.unravel_entries(edges))
    nodes = np.arange(len(names)) if len(names) <= MAX_SMALL_GRAPH_SIZE else np.unique(ends)
    first, second = np.searchsorted(nodes, ends)
    is_small = len(nodes) <= MAX_SMALL_GRAPH_SIZE
    width, height = size or ((380.0, 270.0) if len(nodes) <= 20 else (540.0, 420.0))

    positive = ranking.statistics["z"][edges] > 0
    # Precision entries have the nodes' units, so only their z-scores can be compared.
    correlations = ranking.inference.kind == "partial_correlation"
    sizes = np.abs(ranking.statistics["estimate" if correlations else "z"][edges])
    strength = np.clip(np.nan_to_num(sizes, nan=1.0), 0.01, None)
    strength /= strength.max(initial=0.3 if correlations else 0.0)
    points = _scale_points(compute_layout(len(nodes), first, second, np.sqrt(strength)), width, height)
    degree = np.bincount(np.r_[first, second], minlength=len(nodes))
    diameter = (7.0 if is_small else 2.2) + 1.1 * np.sqrt(degree)
    segments = np.stack([points[first], points[second]], axis=1)
    thickness = 0.5 + 3.5 * strength if is_small else 0.25 + 2.0 * strength
    opacity = 0.75 if is_small else 0.6

    chart = Chart(Axis((0, width)), Axis((0, height)), [], (width, height), framed=False)
    quantity = "partial correlation" if isinstance(ranking.inference, PartialCorrelations) else "estimate"
    for mask, color, sign in ((positive, POSITIVE, "positive"), (~positive, NEGATIVE, "negative")):
        x, y = np.moveaxis(segments[mask], -1, 0)
        chart.marks.append(Lines(x, y, thickness[mask], color, opacity, f"{sign} {quantity}"))
    order = np.argsort(-np.bincount(np.r_[first, second], np.tile(strength, 2), len(nodes)), kind="stable")
    texts = [truncate_name(names[node], 20) for node in nodes[order]]
    labels = dict(_generate_labels(texts, points[order], diameter[order] / 2, segments, (width, height)))
    named = np.isin(np.arange(len(nodes)), order[list(labels)])
    for mask, color in ((~named, GRAY), (named, BLACK)):
        tooltips = [escape_control_characters(names[node]) for node in nodes[mask]]
        chart.marks.append(Points(points[mask, 0], points[mask, 1], diameter[mask], color, tooltips=tooltips))
    chart.marks += labels.values()

    edge_count = len(ranking.significant_entries)
    subset = f"{len(edges)} strongest of " if len(edges) < edge_count else ""
    chart.caption = f"The {subset}{format_count(edge_count, 'significant edge')} ({ranking.rule_label})."
    if np.isfinite(sizes).any():
        chart.caption += (
            f" Lines widen with the absolute {'partial correlation' if correlations else 'z-score'}, from "
            f"{np.nanmin(sizes):.2f} to {np.nanmax(sizes):.2f}. Larger nodes have more of these edges."
        )
    if not named.all():
        chart.caption += " The dark nodes are the ones named."
    if hidden_count := len(names) - len(nodes):
        chart.caption += f" Not drawn: {format_count(hidden_count, 'node')} with none of them."
    return chart


def _scale_points(points: np.ndarray, width: float, height: float) -> np.ndarray:
    """Scale `points` to the plotting area, with limited distortion so that a chain stays straight."""
    if not len(points):
        return points
    size, extent = np.array([width, height]), np.maximum(np.ptp(points, axis=0), 1e-9)
    scale = np.maximum(size - 2 * _MARGIN, size / 2) / extent
    return (points - points.min(axis=0) - extent / 2) * np.minimum(scale, 1.5 * scale.min()) + size / 2


def _generate_labels(
    texts: list[str], points: np.ndarray, radii: np.ndarray, segments: np.ndarray, size: tuple[float, float]
) -> Iterator[tuple[int, Label]]:
    """Greedily put each label where it overlaps least. Yields the index and label of each that fits."""
    is_small = len(texts) <= MAX_SMALL_GRAPH_SIZE
    fractions = np.linspace(0.05, 0.95, 19 if is_small else 3)[:, None, None]
    edge_points = (segments[:, 0] * fractions + segments[:, 1] * (1 - fractions)).reshape(-1, 2)
    centers, half_sizes, directions = np.empty((0, 2)), np.empty((0, 2)), np.array(_LABEL_DIRECTIONS)
    spacing = 1.0 if is_small else 7.0
    for index, (text, point, radius) in enumerate(zip(texts[: 4 * _MAX_LABEL_COUNT], points, radii)):
        half_size = np.array([marks.estimate_text_width(text), marks.FONT_SIZE]) / 2
        candidates = point + directions * (radius + 1.5) + np.sign(directions) * half_size
        blocked = _count_overlaps(candidates, half_size + half_sizes + spacing, centers) > 0
        blocked |= ((candidates < half_size) | (candidates > size - half_size)).any(axis=1)
        cost = 10 * _count_overlaps(candidates, half_size + radii[:, None], points)
        cost += _count_overlaps(candidates, half_size + 1, edge_points)
        best = np.argmin(cost + 1e6 * blocked)
        if blocked[best] or (not is_small and cost[best] > 45):
            continue
        centers, half_sizes = np.vstack([centers, candidates[best]]), np.vstack([half_sizes, half_size])
        side = int(np.sign(directions[best, 0]))
        x, y = candidates[best]
        yield index, Label(x - side * half_size[0], y, text, ("center", "left", "right")[side])
        if len(centers) == _MAX_LABEL_COUNT:
            return


def _count_overlaps(candidates: np.ndarray, half_widths: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each candidate, the number of `others` within `half_widths` on both axes."""
    x, y = (np.abs(candidates[:, axis, None] - others[:, axis]) < half_widths[..., axis] for axis in (0, 1))
    return np.count_nonzero(x & y, axis=1)
