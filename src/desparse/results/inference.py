"""Debiased estimates of a matrix, with their intervals and tests."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
lazy import pandas as pd

from desparse.data.selection import check_choice
from desparse.exceptions import ParameterError
from desparse.results.multiple_testing import adjust_p_values
from desparse.utils.student import compute_log_p_value, compute_p_value, compute_quantile

FAMILIES = ("all", "response")
_MAX_ERROR_RATE = 0.5


@dataclass(frozen=True, eq=False, repr=False)
class Inference:
    """Debiased estimates, with standard errors and Student's t tests. It holds no rows.

    Arrays have the shape (responses, covariates), (covariates,) for a 1-D y, or (nodes, nodes).
    An entry that cannot be estimated is NaN, is never significant, and has its reason in `note`.

    >>> import desparse as ds
    >>> X = np.random.default_rng(0).normal(size=(200, 5))
    >>> inference = ds.DebiasedLasso().fit(X[:, 1:], X[:, 0] + X[:, 1]).coef_inference_
    >>> inference.significant(0.05, adjust="holm")
    array([ True, False, False, False])
    """

    kind: Literal["coefficients", "precision", "partial_correlation"]
    estimate: np.ndarray
    std_error: np.ndarray
    note: np.ndarray
    row_names: tuple[str, ...]
    column_names: tuple[str, ...]
    listed: np.ndarray
    """For each column, whether it was debiased, and so has rows in `table`."""
    tested: np.ndarray
    """For each column, whether it belongs to the family of tests; adjustment covariates do not."""
    converged: bool = True
    partial_correlation: np.ndarray | None = None
    correlation_ratio: np.ndarray | None = None
    """Each partial correlation's variance, over what its precision entry's implies for elliptical noise."""
    df: np.ndarray = field(kw_only=True)
    """The degrees of freedom of each entry's t distribution. Infinity is the normal distribution."""
    projection: str | None = field(default=None, kw_only=True)
    """How the other variables were projected out: "exact", "selected" or "lasso". None if it is not known."""

    def __post_init__(self) -> None:
        for array in (self.estimate, self.std_error, self.df, self.note, self.listed, self.tested):
            array.flags.writeable = False

    def __repr__(self) -> str:
        count = self.count_entries(self.significant())
        return f"<Inference: {self.kind} of shape {self.estimate.shape}, {count} significant (Holm, 5%)>"

    @property
    def is_graph(self) -> bool:
        """Whether the matrix is symmetric, so that each pair of nodes counts once."""
        return self.kind != "coefficients"

    @cached_property
    def z(self) -> np.ndarray:
        """Each estimate divided by its standard error: a t statistic with `df` degrees of freedom."""
        return _set_read_only(self.estimate / self.std_error)

    @cached_property
    def p_value(self) -> np.ndarray:
        """Two-sided p-values, unadjusted. They underflow to zero near 1e-308; `log10_p_value` does not."""
        return _set_read_only(compute_p_value(self.z, self.df))

    @cached_property
    def log10_p_value(self) -> np.ndarray:
        """The base-10 logarithm of `p_value`, for any z."""
        return _set_read_only(compute_log_p_value(self.z, self.df, self.p_value) / np.log(10))

    def get_quantile(self, level: float) -> np.ndarray:
        """The critical value of |z| for each entry's unadjusted test at 1 - `level`."""
        if level not in self._cache:
            self._cache[level] = _set_read_only(compute_quantile(check_confidence_level(level), self.df))
        return self._cache[level]

    def conf_int(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The (lower, upper) bounds at confidence `level`, not adjusted for multiplicity."""
        half_width = self.get_quantile(level) * self.std_error
        return self.estimate - half_width, self.estimate + half_width

    def p_adjusted(self, adjust: str = "holm", family: str = "all") -> np.ndarray:
        """Adjusted p-values; NaN outside the family.

        Args:
            adjust: "none", "bonferroni", "holm", "bh" or "by".
            family: "all" for every estimable target outside `adjust_for`, or "response" for those of each
                response. A graph's family is always its distinct pairs.
        """
        if (adjust, family) not in self._cache:
            self._cache[adjust, family] = _set_read_only(self.adjust_p_values(self.p_value, adjust, family))
        return self._cache[adjust, family]

    @cached_property
    def _cache(self) -> dict[float | tuple[str, str], np.ndarray]:
        """Quantiles by level, and adjusted p-values by rule. Both are slow, and every output uses them."""
        return {}

    def adjust_p_values(self, p_values: np.ndarray, adjust: str, family: str) -> np.ndarray:
        """Adjust any p-values of these entries over the families of `p_adjusted`."""
        check_choice("family", family, FAMILIES)
        if self.is_graph:
            first, second = self.get_entry_indices()
            adjusted = np.full(self.estimate.shape, np.nan)
            pairs = adjust_p_values(p_values[first, second], adjust)
            adjusted[first, second] = adjusted[second, first] = pairs
            return adjusted
        family_p_values = np.where(self.tested, p_values, np.nan)
        families = family_p_values if family == "response" else family_p_values.ravel()
        return adjust_p_values(families, adjust).reshape(family_p_values.shape)

    def significant(self, level: float = 0.05, adjust: str = "holm", family: str = "all") -> np.ndarray:
        """Whether `p_adjusted(adjust, family)` is at most `level`, which is an error rate here."""
        if check_confidence_level(level) > _MAX_ERROR_RATE:
            raise ParameterError(
                f"`level={level}` looks like a confidence level, but significant() takes an error rate of at "
                f"most {_MAX_ERROR_RATE}. Use significant({check_error_rate(level)})."
            )
        return self.p_adjusted(adjust, family) <= level

    def table(
        self, level: float = 0.95, adjust: str = "holm", family: str = "all", only_significant: bool = False
    ) -> pd.DataFrame:
        """One row for each coefficient, or for each pair of nodes.

        Args:
            level: The confidence level of the intervals.
            adjust, family: As in `p_adjusted`.
            only_significant: Keep only the rows whose adjusted p-value is at most 1 - `level`.
        """
        rows, columns = self.get_entry_indices()
        if only_significant:
            kept = np.atleast_2d(self.significant(check_error_rate(level), adjust, family))[rows, columns]
            rows, columns = rows[kept], columns[kept]
        return self.build_frame(self.compute_statistics(level, adjust, family), rows, columns)

    def compute_statistics(self, level: float, adjust: str, family: str = "all") -> dict[str, np.ndarray]:
        """The columns of `table`, each in the shape of the estimate."""
        low, high = self.conf_int(level)
        statistics = {
            "estimate": self.estimate,
            "std_error": self.std_error,
            "z": self.z,
            "p_value": self.p_value,
            "p_adjusted": self.p_adjusted(adjust, family),
            "ci_low": low,
            "ci_high": high,
            "note": self.note,
            "partial_correlation": self.partial_correlation,
            "df": self.df,
        }
        return {name: array for name, array in statistics.items() if array is not None}

    def build_frame(
        self, arrays: dict[str, np.ndarray], rows: np.ndarray, columns: np.ndarray
    ) -> pd.DataFrame:
        """The names of the entries at (`rows`, `columns`), and their values in `arrays`."""
        first, second = ("node_a", "node_b") if self.is_graph else ("response", "covariate")
        names = {first: pd.Index(self.row_names)[rows], second: pd.Index(self.column_names)[columns]}
        flat_indices = rows * len(self.column_names) + columns
        values = {name: array.ravel()[flat_indices] for name, array in arrays.items()}
        return pd.DataFrame(names | values, copy=False)

    def squeeze_response(self) -> Inference:
        """The coefficients of a single response as vectors, which is their shape for a 1-D y."""
        vectors = {name: getattr(self, name)[0] for name in ("estimate", "std_error", "df", "note")}
        return replace(self, **vectors)

    def count_entries(self, mask: np.ndarray) -> int:
        """The number of entries in `mask`, in which a graph has each pair of nodes twice."""
        return int(np.count_nonzero(mask)) // (2 if self.is_graph else 1)

    def get_entry_indices(self) -> tuple[np.ndarray, ...]:
        """The row and column indices of the entries in `table`."""
        if self.is_graph:
            return np.triu_indices(len(self.row_names), 1)
        return np.nonzero(np.broadcast_to(self.listed, (len(self.row_names), len(self.column_names))))


def check_confidence_level(level: float) -> float:
    if not 0 < level < 1:
        raise ParameterError(f"`level={level}` must be between 0 and 1, such as 0.95 or 0.05.")
    return level


def check_error_rate(level: float) -> float:
    """1 - `level`, without rounding noise: 0.05, not 0.050000000000000044."""
    return float(f"{1 - check_confidence_level(level):.12g}")


def _set_read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
