"""The default penalties, on the correlation scale. Each is a multiple of sqrt(log p / n)."""

from typing import Any

import numpy as np

from desparse.estimation.moments import ColumnMoments
from desparse.estimation.problem import Penalty

UNIVERSAL = np.sqrt(2)
"""The multiple that no noise covariate is expected to exceed."""
NODEWISE_FRACTION = 0.7
"""Of a response's penalty. A false selection only lengthens an interval, and a missed one biases it."""
GRAPH = 1.4


def compute_penalty(dimension: float, row_count: Any, multiple: float = 1.0) -> Any:
    return multiple * np.sqrt(np.log(dimension) / row_count)


def resolve_penalty(moments: ColumnMoments, setting: Penalty, dimension: float) -> float | None:
    """The number that a setting stands for, or None for the automatic rule."""
    if not isinstance(setting, str):
        return setting
    total_row_count = moments.problem.total_row_count if setting == "paper" else None
    return float(compute_penalty(dimension, total_row_count or moments.row_count))
