"""The sampling error of correlations."""

import numpy as np


def compute_correlation_difference_se(correlations: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The standard error of the difference of two independent correlations, given along the first axis.

    A correlation that is large by chance has too small a standard error, so the result is at least the error
    on Fisher's z scale, times the slope of tanh between the two.
    """
    valid = np.where(np.abs(correlations) < 1, correlations, np.nan)
    difference, z_difference = np.subtract(*valid), np.subtract(*np.arctanh(valid))
    is_distinct = np.abs(z_difference) > 1e-8
    slope = np.divide(difference, z_difference, out=np.zeros_like(difference), where=is_distinct)
    return np.maximum(np.hypot(*errors), slope * np.hypot(*errors / (1 - valid**2)))
