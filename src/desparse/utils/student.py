"""Student's t distribution, elementwise. Infinite degrees of freedom give the normal distribution."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

_UNDERFLOW = 1e-290


def compute_p_value(statistic: np.ndarray, df: np.ndarray) -> np.ndarray:
    """The two-sided tail probability."""
    lower = -np.abs(statistic)
    return 2 * np.where(np.isinf(df), special.ndtr(lower), special.stdtr(df, lower))


def compute_log_p_value(statistic: np.ndarray, df: np.ndarray, p_value: np.ndarray) -> np.ndarray:
    """The natural logarithm of `p_value`, also where that underflows.

    >>> compute_log_p_value(np.array([100.0]), np.array([1000.0]), np.zeros(1)).round(2)
    array([-1202.58])
    """
    log_p = np.log(np.maximum(p_value, _UNDERFLOW))
    normal = np.isinf(df)
    log_p[normal] = special.log_ndtr(-np.abs(statistic[normal])) + np.log(2)
    underflows = (p_value < _UNDERFLOW) & ~normal
    # The first two terms of the incomplete beta function's expansion in 1 / statistic^2.
    half, ratio = df[underflows] / 2, statistic[underflows] ** 2 / df[underflows]
    log_p[underflows] = (
        np.log1p(1 / ratio) / 2
        - half * np.log1p(ratio)
        - np.log(half)
        - special.betaln(half, 0.5)
        + np.log1p(-0.5 / ((half + 1) * ratio))
    )
    return log_p


def compute_quantile(level: float, df: ArrayLike) -> np.ndarray:
    """The half-width, in standard errors, of an interval with this confidence level."""
    return np.where(np.isinf(df), special.ndtri(0.5 + level / 2), special.stdtrit(df, 0.5 + level / 2))


def combine_df(variances: np.ndarray, dfs: np.ndarray) -> np.ndarray:
    """Satterthwaite's degrees of freedom for the sum of independent variances along the first axis.

    >>> combine_df(np.array([1.0, 1.0]), np.array([10.0, np.inf]))
    np.float64(40.0)
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        return 1 / np.sum((variances / variances.sum(axis=0)) ** 2 / dfs, axis=0)
