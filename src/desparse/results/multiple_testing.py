"""Multiple-testing adjustments of p-values."""

import numpy as np

from desparse.data.selection import check_choice

ADJUSTMENTS = ("none", "bonferroni", "holm", "bh", "by")


def adjust_p_values(p_values: np.ndarray, adjust: str) -> np.ndarray:
    """Adjust each family along the last axis. NaN marks an entry outside the family, and stays NaN."""
    check_choice("adjust", adjust, ADJUSTMENTS)
    if adjust == "none" or p_values.size == 0:
        return p_values
    test_count = np.count_nonzero(~np.isnan(p_values), axis=-1)[..., None]
    if adjust == "bonferroni":
        return np.minimum(p_values * test_count, 1.0)

    order = np.argsort(p_values, axis=-1)  # NaN sorts last
    ascending = np.take_along_axis(p_values, order, axis=-1)
    rank = np.arange(1, p_values.shape[-1] + 1)
    if adjust == "holm":
        stepped = np.maximum.accumulate(ascending * (test_count - rank + 1), axis=-1)
    else:
        factor = test_count * np.cumsum(1 / rank)[test_count - 1] if adjust == "by" else test_count
        stepped = np.fmin.accumulate((ascending * factor / rank)[..., ::-1], axis=-1)[..., ::-1]
    adjusted = np.empty_like(p_values)
    np.put_along_axis(adjusted, order, np.minimum(stepped, 1.0), axis=-1)
    return adjusted
