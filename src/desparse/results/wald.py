"""Joint Wald tests and contrasts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from desparse.utils.student import compute_p_value, compute_quantile

_MIN_EIGENVALUE = 1e-10


@dataclass(frozen=True)
class AcrossResponses:
    """Declares one test that some covariates affect no response at all.

    Args:
        covariates: A name, a pattern or a column index, or a list of them.

    >>> tests = {"age matters somewhere": AcrossResponses("age")}
    """

    covariates: str | int | Sequence[str | int]


def compute_wald_test(
    estimate: np.ndarray, covariances: Sequence[np.ndarray], denominator_dfs: Sequence[tuple[float, float]]
) -> dict[str, float]:
    """Test that all of `estimate` is zero, by the covariance that gives the largest p-value.

    Each covariance has a pair (m, nu): its statistic, times m / (nu size), follows F(size, m). A covariance
    that is known up to a scale factor has m = nu. Hotelling's has m = nu - size + 1.
    """
    size, tests = len(estimate), []
    for covariance, (denominator_df, df) in zip(covariances, denominator_dfs):
        statistic = _compute_quadratic_form(estimate, covariance)
        if np.isinf(df):
            p_value = special.chdtrc(size, statistic)
        elif denominator_df > 0:
            p_value = special.fdtrc(size, denominator_df, statistic * denominator_df / (size * df))
        else:
            p_value = np.nan
        tests.append((float(statistic), float(p_value), float(denominator_df)))
    statistic, p_value, denominator_df = tests[np.argmax([test[1] for test in tests])]  # NaN is the largest
    return {"statistic": statistic, "df": size, "p_value": p_value, "denominator_df": denominator_df}


def compute_contrast_test(value: float, variance: float, df: float) -> dict[str, float]:
    """The test that a weighted sum of coefficients is zero, and its 95% interval."""
    error = np.sqrt(variance)
    test = {
        "statistic": float(value**2 / variance),
        "df": 1,
        "p_value": float(compute_p_value(value / error, np.array(df))),
        "denominator_df": float(df),
        "estimate": float(value),
        "std_error": float(error),
    }
    return add_contrast_interval(test, 0.95)


def add_contrast_interval(test: dict[str, Any], level: float) -> dict[str, Any]:
    """A contrast's record, with its interval at confidence `level`. A joint test's is returned unchanged."""
    if "estimate" not in test:
        return test
    half_width = float(compute_quantile(level, test["denominator_df"]) * test["std_error"])
    return test | {"ci_low": test["estimate"] - half_width, "ci_high": test["estimate"] + half_width}


def _compute_quadratic_form(estimate: np.ndarray, covariance: np.ndarray) -> float:
    scale = np.sqrt(np.maximum(np.diag(covariance), 0))
    if not (np.isfinite(estimate).all() and np.isfinite(covariance).all() and scale.all()):
        return np.nan
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    if eigenvalues[0] < _MIN_EIGENVALUE:
        return np.nan
    return float(np.sum((eigenvectors.T @ (estimate / scale)) ** 2 / eigenvalues))
