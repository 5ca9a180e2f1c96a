"""The components of a chart. Positions are in data units, and sizes in points."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

POSITIVE, NEGATIVE, BLACK, GRAY, LIGHT_GRAY = "#1f66a8", "#cf4f1e", "#22272e", "#7d8691", "#d5d9de"
PALETTE = ("#7f2704", NEGATIVE, "#fae3d5", "#ffffff", "#dbe8f4", POSITIVE, "#0a2f5c")
"""From the most negative value to the most positive, at even steps."""
FONT_SIZE = 8.0


def estimate_text_width(text: str) -> float:
    """An upper estimate, as the reader's font is unknown. East Asian characters are square."""
    return FONT_SIZE * sum(0.6 if letter < "\u2e80" else 1.0 for letter in text)


@dataclass
class Points:
    """Markers. `label` is their legend entry, and `tooltips` has a text for each."""

    x: np.ndarray
    y: np.ndarray
    diameter: float | np.ndarray
    color: str
    shape: Literal["circle", "triangle", "diamond"] = "circle"
    label: str = ""
    tooltips: Sequence[str] = ()


@dataclass
class Lines:
    """Line segments: `x` and `y` have the shape (segments, 2)."""

    x: np.ndarray
    y: np.ndarray
    width: float | np.ndarray
    color: str
    opacity: float = 1.0
    label: str = ""


@dataclass
class Label:
    x: float
    y: float
    text: str
    align: Literal["left", "center", "right"]


@dataclass
class Heatmap:
    """A matrix that fills the plot, coloured from -`limit` to `limit`. NaN is grey."""

    values: np.ndarray
    limit: float
    label: str


type Mark = Points | Lines | Label | Heatmap


@dataclass
class Axis:
    """`limits` run from left to right, or from bottom to top. Without `names`, the ticks are numbers."""

    limits: tuple[float, float]
    label: str = ""
    names: dict[float, str] | None = None


@dataclass
class Chart:
    """`size` is the preferred (width, height) of the plotting area."""

    x: Axis
    y: Axis
    marks: list[Mark]
    size: tuple[float, float]
    caption: str = ""
    title: str = ""
    framed: bool = True
    annotations: dict[float, str] = field(default_factory=dict)
    """Text at the right edge, by y coordinate."""

    @property
    def legend(self) -> list[Points | Lines]:
        return [
            mark for mark in self.marks if isinstance(mark, Points | Lines) and mark.label and len(mark.x)
        ]


def build_reference_line(x: tuple[float, float], y: tuple[float, float]) -> Lines:
    return Lines(np.array([x]), np.array([y]), 0.6, GRAY)
