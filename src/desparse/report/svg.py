"""A chart as inline SVG. The report avoids Matplotlib, which would take longer than the fit."""

import base64
import io
import math
from collections.abc import Iterator
from html import escape

import numpy as np
from PIL import Image

from desparse.report.charts import marks
from desparse.report.charts.marks import Axis, Chart, Heatmap, Label, Lines, Points, estimate_text_width
from desparse.report.formatting import format_minus_signs

_PIXELS_PER_POINT = 1.5
_ANCHORS = {"left": "start", "center": "middle", "right": "end"}
_CORNERS = {"triangle": ((0, -1), (1, 0.8), (-1, 0.8)), "diamond": ((0, -1), (1, 0), (0, 1), (-1, 0))}


def render_svg(chart: Chart) -> str:
    """An svg element, with all its text escaped."""
    return _Canvas(chart).render_element()


class _Canvas:
    """The plotting area has its top left corner at the origin, and the margins grow to fit their text."""

    def __init__(self, chart: Chart) -> None:
        self.chart = chart
        self.width, self.height = chart.size
        self.left, self.top, self.right, self.bottom = -6.0, -6.0, self.width + 10, self.height + 4

    def render_element(self) -> str:
        chart = self.chart
        parts = [part for mark in chart.marks for part in self._draw_mark(mark)]
        if chart.framed:
            parts += [*self._draw_x_axis(chart.x), *self._draw_y_axis(chart.y)]
        parts += [*self._draw_annotations(), *self._draw_legend(), *self._draw_title()]
        width, height = self.right - self.left, self.bottom - self.top
        return (
            f'<svg viewBox="{self.left:.0f} {self.top:.0f} {width:.0f} {height:.0f}" '
            f'width="{width * _PIXELS_PER_POINT:.0f}" role="img" aria-label="{escape(chart.caption)}">'
            f"{''.join(parts)}</svg>"
        )

    def _scale_x(self, x: np.ndarray | float) -> np.ndarray:
        left, right = self.chart.x.limits
        return (np.asarray(x) - left) / (right - left) * self.width

    def _scale_y(self, y: np.ndarray | float) -> np.ndarray:
        bottom, top = self.chart.y.limits
        return (np.asarray(y) - top) / (bottom - top) * self.height

    def _draw_mark(self, mark: marks.Mark) -> Iterator[str]:
        if isinstance(mark, Points):
            yield from self._draw_points(mark)
        elif isinstance(mark, Lines):
            yield from self._draw_lines(mark)
        elif isinstance(mark, Label):
            x, y = float(self._scale_x(mark.x)), float(self._scale_y(mark.y))
            yield _format_text(x, y, mark.text, mark.align, 'class="halo"')
        else:
            yield from self._draw_heatmap(mark)

    def _draw_points(self, points: Points) -> Iterator[str]:
        yield f'<g fill="{points.color}"{" class=nodes" if points.tooltips else ""}>'
        radii = np.broadcast_to(points.diameter, points.x.shape) / 2
        rows = np.column_stack([self._scale_x(points.x), self._scale_y(points.y), radii]).tolist()
        for (x, y, radius), name in zip(rows, points.tooltips or [""] * len(rows)):
            if math.isfinite(x):
                yield _format_marker(points.shape, x, y, radius, name)
        yield "</g>"

    def _draw_lines(self, lines: Lines) -> Iterator[str]:
        yield f'<g stroke="{lines.color}" stroke-opacity="{lines.opacity}">'
        widths = np.broadcast_to(lines.width, len(lines.x))
        rows = np.column_stack([self._scale_x(lines.x), self._scale_y(lines.y), widths]).tolist()
        for x0, x1, y0, y1, width in rows:
            if math.isfinite(x0):
                yield f'<path d="M{x0:.1f} {y0:.1f}L{x1:.1f} {y1:.1f}" stroke-width="{width:.2f}"/>'
        yield "</g>"

    def _draw_heatmap(self, heatmap: Heatmap) -> Iterator[str]:
        yield _format_image(heatmap.values / heatmap.limit, 0, self.width, self.height)
        left, height = self.width + 12, max(min(self.height, 110.0), 44.0)
        yield _format_image(np.linspace(1, -1, 101)[:, None], left, 8, height)
        limit = f"{heatmap.limit:g}"
        for y, text in ((0, f"≥ {limit}"), (0.5, f"{heatmap.label} = 0"), (1, f"≤ -{limit}")):
            yield _format_text(left + 12, y * height, format_minus_signs(text), "left")
        self.right, self.bottom = left + 42, max(self.bottom, height + 6)

    def _draw_x_axis(self, axis: Axis) -> Iterator[str]:
        ticks, base = axis.names or _compute_ticks(axis), self.height
        offsets = self._scale_x(np.array(list(ticks))).tolist()
        tick_path = "".join(f"M{x:.1f} {base:.1f}v3" for x in offsets)
        yield _format_axis_line(f"M0 {base:.1f}H{self.width:.1f}{tick_path}")
        for x, text in zip(offsets, ticks.values()):
            y, align = (base + 5, "right") if axis.names else (base + 10, "center")
            yield _format_text(x, y, text, align, rotated=bool(axis.names))
        below = base + (5 + max(map(estimate_text_width, ticks.values())) if axis.names else 16)
        if axis.label:
            yield _format_text(self.width / 2, below + 8, axis.label, style='class="axis"')
        self.bottom = max(self.bottom, below + (16 if axis.label else 2))

    def _draw_y_axis(self, axis: Axis) -> Iterator[str]:
        ticks = _compute_ticks(axis) if axis.names is None else axis.names
        offsets = self._scale_y(np.array(list(ticks))).tolist()
        if not self.chart.annotations:
            yield _format_axis_line(f"M0 0V{self.height:.1f}" + "".join(f"M0 {y:.1f}h-3" for y in offsets))
        yield from (_format_text(-5, y, text, "right") for y, text in zip(offsets, ticks.values()))
        self.left = -7 - max(map(estimate_text_width, ticks.values()), default=0)
        if axis.label:
            yield _format_text(self.left - 7, self.height / 2, axis.label, style='class="axis"', rotated=True)
            self.left -= 14

    def _draw_annotations(self) -> Iterator[str]:
        for y, text in self.chart.annotations.items():
            yield _format_text(self.width + 6, float(self._scale_y(y)), text, "left", 'class="aside"')
            self.right = max(self.right, self.width + 6 + estimate_text_width(text))

    def _draw_legend(self) -> Iterator[str]:
        entries = self.chart.legend
        spans = [26 + 0.9 * estimate_text_width(mark.label) for mark in entries]
        x, y = max((self.width - sum(spans)) / 2, self.left), self.bottom + 7
        for mark, span in zip(entries, spans):
            bar = f'<rect x="{x:.1f}" y="{y - 1:.1f}" width="12" height="2"/>'
            key = _format_marker(mark.shape, x + 9, y, 2.7) if isinstance(mark, Points) else bar
            yield f'<g fill="{mark.color}">{key}</g>{_format_text(x + 16, y, mark.label, "left")}'
            x += span
            self.right, self.bottom = max(self.right, x), y + 7

    def _draw_title(self) -> Iterator[str]:
        if title := self.chart.title:
            yield _format_text(self.left + 2, -11, title, "left", 'class="axis" font-weight="600"')
            self.top, self.right = -19, max(self.right, self.left + 1.2 * estimate_text_width(title))


def _format_text(
    x: float, y: float, text: str, align: str = "center", style: str = "", rotated: bool = False
) -> str:
    transform = f'transform="translate({x:.1f} {y:.1f}){" rotate(-90)" if rotated else ""}"'
    return f'<text {transform} text-anchor="{_ANCHORS[align]}" {style}>{escape(text)}</text>'


def _format_axis_line(path: str) -> str:
    return f'<path d="{path}" stroke="{marks.BLACK}" stroke-width="0.6" fill="none"/>'


def _format_marker(shape: str, x: float, y: float, radius: float, name: str = "") -> str:
    if shape == "circle":
        title = f"<title>{escape(name)}</title>" if name else ""
        return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius:.1f}">{title}</circle>'
    corners = " ".join(f"{x + radius * dx:.1f},{y + radius * dy:.1f}" for dx, dy in _CORNERS[shape])
    return f'<polygon points="{corners}"/>'


def _format_image(values: np.ndarray, left: float, width: float, height: float) -> str:
    """Values from -1 to 1, as one pixel each. The last of the 256 colours is for NaN."""
    *stops, grey = (tuple(bytes.fromhex(color[1:])) for color in (*marks.PALETTE, marks.LIGHT_GRAY))
    steps = np.linspace(0, len(stops) - 1, 255)
    colors = np.column_stack([np.interp(steps, range(len(stops)), channel) for channel in zip(*stops)])
    image = Image.fromarray(np.nan_to_num(127.5 + 127 * np.clip(values, -1, 1), nan=255).astype(np.uint8))
    image.putpalette(np.vstack([colors, grey]).round().astype(np.uint8).tobytes())
    image.save(stream := io.BytesIO(), "PNG")
    box = f'x="{left:.1f}" width="{width:.1f}" height="{height:.1f}"'
    source = f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
    frame = f'<rect {box} fill="none" stroke="{marks.LIGHT_GRAY}" stroke-width="0.6"/>'
    return f'<image {box} preserveAspectRatio="none" href="{source}"/>{frame}'


def _compute_ticks(axis: Axis) -> dict[float, str]:
    """Up to seven round numbers."""
    low, high = sorted(axis.limits)
    unit = 10 ** math.floor(math.log10((high - low) / 6.5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= (high - low) / 6.5)
    values = (index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1))
    return {value: format_minus_signs(f"{value:g}") for value in values}
