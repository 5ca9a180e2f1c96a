"""Division without warnings."""

from typing import Any

import numpy as np


def divide(numerator: Any, denominator: Any, default: float = np.nan) -> np.ndarray:
    """The ratio where the denominator is positive, and `default` elsewhere."""
    shape = np.broadcast_shapes(np.shape(numerator), np.shape(denominator))
    return np.divide(numerator, denominator, out=np.full(shape, default), where=denominator > 0)
