"""The Gram matrix on the correlation scale, fetched whole or on demand, and the solvers that run on it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from desparse import solvers
from desparse.estimation.collinearity import Basis, find_basis
from desparse.estimation.moments import ColumnMoments
from desparse.estimation.problem import Problem
from desparse.protocol import Aggregate, Query
from desparse.protocol.rounds import Rounds, request_aggregates
from desparse.queries.moments import CrossProductQuery
from desparse.utils.products import multiply_sparse

_NEARLY_ACTIVE = 0.7
_MAX_FETCHED = 30
_MAX_FORWARD_SIZE = 1000
_RESPONSE_THRESHOLD = 2
_NODEWISE_THRESHOLD = 2.5
"""Higher, as heavy-tailed covariates select each other for one shared outlier."""


class LassoSolution(NamedTuple):
    """Regressions on the covariates, a row for each."""

    coef: np.ndarray
    gradient: np.ndarray
    converged: bool

    def compute_unexplained_fraction(self, cross: np.ndarray) -> np.ndarray:
        """The fraction of each regressand's variance that remains in its residuals."""
        return np.maximum(1 - np.vecdot(self.coef, cross) - np.vecdot(self.coef, self.gradient), 0)


class GramMatrix(ColumnMoments):
    """Correlations of the responses with everything, and of the `cached_columns` with all covariates.

    Usually every column is cached after one round. On wide data the solvers run on the cached block, and
    its columns are fetched until no other covariate violates the optimality conditions.
    """

    @staticmethod
    def build_queries(problem: Problem) -> list[Query]:
        columns = np.r_[: problem.covariate_count, problem.responses]
        initial = np.r_[_get_initial_columns(problem), problem.responses]
        products = CrossProductQuery(initial, columns) if problem.is_wide else CrossProductQuery(columns)
        return [*ColumnMoments.build_queries(problem), products]

    @classmethod
    def request(cls, problem: Problem) -> Rounds[GramMatrix]:
        return cls(problem, (yield from request_aggregates(*cls.build_queries(problem))))

    def __init__(self, problem: Problem, sums: Aggregate) -> None:
        super().__init__(problem, sums)
        count = problem.covariate_count
        self.is_complete = not problem.is_wide
        self.cached_columns = np.arange(count) if self.is_complete else _get_initial_columns(problem)
        left, right = np.r_[self.cached_columns, problem.responses], np.r_[:count, problem.responses]
        correlations = self._standardize(sums["products"], left, right)
        cached_count = len(self.cached_columns)
        self.cross = np.ascontiguousarray(correlations[cached_count:, :count])
        self.response_correlations = correlations[cached_count:, count:].copy()
        self._set_cached_rows(np.ascontiguousarray(correlations[:cached_count, :count]))

    @property
    def is_exact(self) -> bool:
        """Whether the fit projects on all covariates, with no selection among them."""
        allowed = self.problem.allows_exact_projection(self.varying_count, self.df, self.row_fraction)
        return allowed and self.basis is not None

    @cached_property
    def basis(self) -> Basis | None:
        """A basis of the covariates. None with more columns than rows, where any few make one."""
        has_basis = self.is_complete and self.has_rows_for(self.varying_count)
        return find_basis(self.cached_rows) if has_basis else None

    def get_rows(self, covariates: np.ndarray) -> np.ndarray:
        """The Gram rows of cached covariates."""
        return self.cached_rows[self._cache_index[covariates]]

    def multiply_rows(self, coef: np.ndarray) -> np.ndarray:
        """The product of sparse rows, supported on cached covariates, with the Gram matrix."""
        return multiply_sparse(self._select_cached(coef), self.cached_rows)

    def fetch_columns(self, covariates: np.ndarray) -> Rounds[None]:
        """Add these columns to the cache."""
        new = np.unique(covariates[self._cache_index[covariates] < 0])
        if len(new):
            all_covariates = np.arange(self.problem.covariate_count)
            products = (yield from request_aggregates(CrossProductQuery(new, all_covariates)))["products"]
            uncached = self._cache_index[new] < 0  # another stage may have fetched some in the same round
            self.cached_columns = np.r_[self.cached_columns, new[uncached]]
            rows = self._standardize(products[uncached], new[uncached], all_covariates)
            self._set_cached_rows(np.vstack([self.cached_rows, rows]))

    def solve_lasso(
        self, cross: np.ndarray, alpha: np.ndarray, exclude: np.ndarray | None, start: np.ndarray | None
    ) -> Rounds[LassoSolution]:
        """A lasso for each row of `cross`, each at its penalty. `exclude` keeps one covariate out of each."""
        while True:
            solution = solvers.lasso(
                self._block,
                self._select_cached(cross),
                alpha[:, None],
                weights=self.penalty_factor[self.cached_columns],
                exclude=None if exclude is None else self._cache_index[exclude],
                start=None if start is None else self._select_cached(start),
                **self.problem.solver_options,
            )
            if self.is_complete:
                return LassoSolution(solution.coef, solution.gradient, solution.converged)
            start = self._expand_columns(solution.coef)
            gradient = cross - self.multiply_rows(start)
            thresholds = np.maximum(alpha[:, None] * self.penalty_factor, 1e-300)
            if not len(entering := self._find_entering(np.abs(gradient) / thresholds)):
                return LassoSolution(start, gradient, solution.converged)
            yield from self.fetch_columns(entering)

    def complete_supports(
        self, columns: np.ndarray, cross: np.ndarray, support: np.ndarray, exclude: np.ndarray | None
    ) -> Rounds[np.ndarray]:
        """Add to each support of cached covariates, by partial correlation, while t^2 / log q is large.

        A lasso judges a covariate by its covariance with the residual, which is tiny beside a near copy.
        """
        constant = _RESPONSE_THRESHOLD if exclude is None else _NODEWISE_THRESHOLD
        threshold = constant * np.log(max(self.candidate_count, 2))
        thresholds = threshold * self.row_count / self.count_effective_rows(columns)
        excluded = np.full(len(cross), -1) if exclude is None else exclude
        unpenalized = len(self.problem.adjustments)
        # A nodewise regression starts with its neighborhood, and takes no degrees of freedom from the noise.
        limit = unpenalized + (self.df - unpenalized) // 4 if exclude is None else self.df // 2
        max_size = max(int(min(limit, unpenalized + _MAX_FORWARD_SIZE, cross.shape[1])), 0)
        while True:
            support, pending = solvers.select_forward(
                self.cached_rows, self._cache_index, cross, support, excluded, thresholds, self.df, max_size
            )
            if self.is_complete or not pending.any():
                return support
            best = pending.argmax(axis=1)[pending.any(axis=1)]
            yield from self.fetch_columns(np.r_[best, self._find_entering(np.sqrt(pending))])

    def refit_supports(self, cross: np.ndarray, support: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Least squares on each support of cached covariates: the coefficients and the ranks."""
        solution = solvers.refit(self._block, self._select_cached(cross), self._select_cached(support))
        return self._expand_columns(solution.coef), solution.rank

    def _find_entering(self, ratios: np.ndarray) -> np.ndarray:
        """Uncached covariates whose ratio to the entry threshold exceeds 1 or, to save rounds, is near."""
        ratios[:, self.cached_columns] = 0
        ratios = ratios[(ratios > 1).any(axis=1)]
        regression_count = len(self.problem.targets) + len(self.problem.responses)
        count = min(_MAX_FETCHED, self.problem.covariate_count // (5 * regression_count))
        largest = np.argpartition(-ratios, count, axis=1)[:, :count]
        return largest[np.take_along_axis(ratios, largest, axis=1) > _NEARLY_ACTIVE]

    def _standardize(self, products: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        correlations = products * (self.inverse_scale[left, None] / self.row_count)
        correlations *= self.inverse_scale[right]
        return correlations

    def _set_cached_rows(self, rows: np.ndarray) -> None:
        self.cached_rows = rows
        self._block = self._select_cached(rows)
        self._cache_index = np.full(self.problem.covariate_count, -1)
        self._cache_index[self.cached_columns] = np.arange(len(self.cached_columns))

    def _select_cached(self, matrix: np.ndarray) -> np.ndarray:
        return matrix if self.is_complete else matrix.take(self.cached_columns, axis=1)

    def _expand_columns(self, coef: np.ndarray) -> np.ndarray:
        if self.is_complete:
            return coef
        wide = np.zeros((len(coef), self.problem.covariate_count))
        wide[:, self.cached_columns] = coef
        return wide


def _get_initial_columns(problem: Problem) -> np.ndarray:
    return np.union1d(problem.targets, problem.adjustments)
