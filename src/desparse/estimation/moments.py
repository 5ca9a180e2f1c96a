"""The counts, means and scales of the columns, which every fit needs first."""

import numpy as np
from scipy.sparse import csr_array

from desparse.estimation.collinearity import MIN_RESIDUAL_DF
from desparse.estimation.problem import Problem
from desparse.estimation.reasons import Reason, Reasons
from desparse.protocol import Aggregate, Query
from desparse.queries.moments import ColumnMomentsQuery, CountQuery
from desparse.utils.division import divide
from desparse.utils.products import compress_rows

_RELATIVE_ROUNDING = 1e-14
"""A standard deviation this small beside a column's mean is the rounding error of that mean."""


class ColumnMoments:
    """Built from the aggregate of `build_queries`.

    Attributes:
        df: The rows, less the intercepts.
        inverse_scale: Zero for a constant column, which so drops out of every product.
        penalty_factor: Of each covariate, on the correlation scale.
        candidate_count: The number of covariates that a penalty selects among.
    """

    @staticmethod
    def build_queries(problem: Problem) -> list[Query]:
        return [CountQuery(), ColumnMomentsQuery(problem.covariate_count)]

    def __init__(self, problem: Problem, sums: Aggregate) -> None:
        self.problem, count = problem, problem.covariate_count
        self.row_count, self.site_count = float(sums["rows"]), float(sums["sites"])
        site_intercepts = problem.fit_intercept is True
        self.intercept_count = self.site_count if site_intercepts else float(bool(problem.fit_intercept))
        self.df = self.row_count - self.intercept_count
        self.means = sums["sums"] / self.row_count
        deviation = np.sqrt(sums["squares"] / self.row_count)
        self.is_varying = deviation > _RELATIVE_ROUNDING * np.abs(self.means)
        self.scale = np.where(self.is_varying, deviation, 1.0)
        self.inverse_scale = self.is_varying / self.scale
        powers = "squares", "fourths", "absolutes"
        self.absolute_moments = np.array([sums[name][problem.targets] for name in powers])
        self.skewness = sums["cubes"] / self.row_count * self.inverse_scale[:count] ** 3
        self.kurtosis = sums["row_fourths"] / self.row_count * self.inverse_scale[:count] ** 4

        self.penalty_factor = np.ones(count) if problem.standardize else 1 / self.scale[:count]
        self.penalty_factor[problem.adjustments] = 0
        self.varying_count = int(np.count_nonzero(self.is_varying[:count]))
        self.candidate_count = max(1, int(np.count_nonzero(self.is_varying[:count] * self.penalty_factor)))

        self.cluster_size = float(sums.get("cluster_size_squares", self.row_count) / self.row_count)
        inflation = divide(sums.get("cluster_squares", sums["squares"]), sums["squares"], 1.0)
        correlation = divide(inflation - 1, np.array(self.cluster_size - 1), 0.0)
        self._intraclass_correlation = np.clip(correlation, 0, 1)

    @property
    def cluster_df(self) -> float:
        """The effective number of clusters less one, which is small if a few hold most of the rows."""
        return max(self.row_count / self.cluster_size - 1, 1) if self.cluster_size > 1 else np.inf

    @property
    def row_fraction(self) -> float:
        """Of the rows behind the final estimate."""
        total = self.problem.total_row_count
        return self.row_count / total if total and not self.problem.standalone else 1.0

    @property
    def intercept_rows(self) -> float | None:
        """How many rows share the intercept, or None if each site has one."""
        return None if self.problem.fit_intercept is True else self.row_count * self.intercept_count

    @property
    def slope_units(self) -> np.ndarray:
        """Converts slopes on the correlation scale to the user's units."""
        return self.scale[self.problem.responses, None] / self.scale[: self.problem.covariate_count]

    def count_effective_rows(self, columns: np.ndarray, partners: np.ndarray | None = None) -> np.ndarray:
        """The independent rows behind each column's product with a typical partner (default: covariate)."""
        partners = np.arange(self.problem.covariate_count) if partners is None else partners
        correlations = self._intraclass_correlation[partners[self.is_varying[partners]]]
        typical = correlations.mean() if len(correlations) else 0.0
        design_effect = 1 + (self.cluster_size - 1) * typical * self._intraclass_correlation[columns]
        return self.row_count / design_effect

    def count_selected(self, coef: np.ndarray) -> np.ndarray:
        """A selected covariate fits extra noise, so it costs a second degree of freedom."""
        return np.count_nonzero(coef * self.penalty_factor, axis=1) * (self.problem.alpha != 0)

    def compute_cluster_inflation(self, coef: np.ndarray) -> np.ndarray:
        """For each sparse fit, approximately the factor by which CR3 would multiply its sandwich.

        A covariate that is constant within clusters takes a degree of freedom from the clusters.
        """
        used = (coef != 0) @ self._intraclass_correlation[: coef.shape[1]] * self.problem.mode.correct_df
        return 1 / np.maximum(1 - used / self.cluster_df, 1 / 4) ** 2

    def has_rows_for(self, column_count: int) -> bool:
        """Whether so many columns can be linearly independent, and leave some degrees of freedom."""
        return column_count + MIN_RESIDUAL_DF <= self.df

    def find_constants(self) -> Reasons:
        columns = np.r_[: self.problem.covariate_count, self.problem.responses]
        reason = Reason("constant_within_sites" if self.intercept_count > 1 else "constant")
        return dict.fromkeys(columns[~self.is_varying[columns]].tolist(), reason)

    def build_sparse_map(self, coef: np.ndarray, factors: np.ndarray) -> csr_array:
        """Combinations of standardized covariates, each times its factor, as a map from the raw columns."""
        matrix = compress_rows(coef)
        matrix.data *= self.inverse_scale[matrix.indices] * np.repeat(factors, np.diff(matrix.indptr))
        matrix.resize(len(coef), len(self.scale))
        return matrix

    def build_map(self, coef: np.ndarray) -> np.ndarray:
        """`build_sparse_map` for dense combinations."""
        matrix = np.zeros((len(coef), len(self.scale)))
        np.multiply(coef, self.inverse_scale[: coef.shape[1]], out=matrix[:, : coef.shape[1]])
        return matrix

    def build_residual_map(self, coef: np.ndarray) -> np.ndarray:
        """From the raw columns to the residuals of the standardized responses, given their slopes."""
        matrix, responses = self.build_map(-coef), self.problem.responses
        matrix[np.arange(len(responses)), responses] = self.inverse_scale[responses]
        return matrix

    def compute_intercept(self, coef: np.ndarray, intercept_sum: np.ndarray | float = 0.0) -> np.ndarray:
        """The mean of the sites' intercepts, given the sum over rows of those of the centered columns."""
        problem = self.problem
        centers = self.means[problem.responses] * problem.loss.is_translation_invariant
        intercept = centers - coef @ self.means[: problem.covariate_count] + intercept_sum / self.row_count
        return intercept if problem.fit_intercept else np.zeros_like(intercept)
