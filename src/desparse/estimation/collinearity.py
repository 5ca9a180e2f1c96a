"""Finding columns that other columns determine exactly."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from desparse import solvers
from desparse.estimation.reasons import Reason, Reasons
from desparse.utils.products import multiply_sparse

EXACT_TOLERANCE = 1e-12
"""A relation is exact when it leaves less than this fraction of a variance."""

_MIN_COEFFICIENT = 1e-6
MIN_RESIDUAL_DF = 3
_EXTRA_CANDIDATES = 2


class Basis(NamedTuple):
    """The span of some columns with Gram matrix G.

    Attributes:
        whitening: W, of shape (rank, columns), with W G W' = I.
        remainders: For each varying column outside the basis, that column less its projection on the basis.
        min_pivot: The minimum variance that a column of the basis adds to those before it.
    """

    whitening: np.ndarray
    remainders: np.ndarray
    min_pivot: float

    def compute_regressions(self, cross: np.ndarray, products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slopes of some regressands, and what is left of the mean `products` among them."""
        loadings = cross @ self.whitening.T
        return loadings @ self.whitening, products - loadings @ loadings.T

    def find_relations(self, min_variance: float = EXACT_TOLERANCE, min_weight: float = np.inf) -> np.ndarray:
        """The combinations of varying columns that vanish, a row for each.

        Meaningful only with more rows than columns: otherwise any column is a combination of the others.
        """
        # A partner counts by the variance that it alone brings, which rounding error cannot mimic.
        involved = self.remainders**2 > min_variance * np.sum(self.whitening**2, axis=0)
        # Nearly collinear partners each bring almost none, and count by their weight.
        involved |= np.abs(self.remainders) > min_weight
        return np.where(involved, self.remainders, 0)


def find_basis(gram: np.ndarray, tolerance: float = EXACT_TOLERANCE) -> Basis:
    """By pivoted Cholesky, which stops when no column has a variance above `tolerance` left."""
    if not len(gram) or np.diag(gram).max() <= tolerance:
        return Basis(np.empty((0, len(gram))), np.empty((0, len(gram))), 1.0)
    factor, pivots, rank, _ = linalg.lapack.dpstrf(gram.T, tol=tolerance, lower=True)
    inverse = np.tril(linalg.lapack.dtrtri(factor[:rank, :rank], lower=True)[0])
    whitening = np.zeros((rank, len(gram)))
    whitening[:, pivots[:rank] - 1] = inverse
    remainders = -factor[rank:, :rank] @ whitening
    remainders[np.arange(len(remainders)), pivots[rank:] - 1] = 1
    varying = np.diag(gram)[pivots[rank:] - 1] > 0
    return Basis(whitening, remainders[varying], float(factor[rank - 1, rank - 1] ** 2))


def find_sparse_relations(correlation: np.ndarray, df: float) -> np.ndarray:
    """Exact relations among a few columns each, a row for each, for more columns than rows."""
    diagonal = np.arange(len(correlation))
    support = add_best_candidates(np.zeros(correlation.shape, bool), correlation, diagonal)
    gradient = correlation - multiply_sparse(
        solvers.refit(correlation, correlation, support).coef, correlation
    )
    solved = solvers.refit(correlation, correlation, add_best_candidates(support, gradient, diagonal))
    rows = list(find_exact_fits(solved.coef, solved.rank, correlation, df))
    relations = np.where(np.abs(solved.coef[rows]) > _MIN_COEFFICIENT, -solved.coef[rows], 0)
    relations[np.arange(len(rows)), rows] = 1
    return relations


def find_redundant_columns(relations: np.ndarray) -> np.ndarray:
    """Columns to drop so that no relation is left: those that weigh most in them, whatever their order."""
    if not len(relations):
        return np.arange(0)
    basis = linalg.orth(relations.T, rcond=_MIN_COEFFICIENT).T
    later_on_ties = 1 + 1e-9 * np.arange(relations.shape[1])
    return linalg.qr(basis * later_on_ties, mode="r", pivoting=True)[1][: len(basis)]


def explain_relations(relations: Iterable[np.ndarray], code: str) -> Reasons:
    """For each column in some relation, a reason that names its partners."""
    partners: dict[int, set[int]] = defaultdict(set)
    for relation in relations:
        members = set(relation.tolist())
        for column in members:
            partners[column] |= members - {column}
    return {column: Reason(code, tuple(sorted(others))) for column, others in partners.items()}


def add_best_candidates(support: np.ndarray, gradient: np.ndarray, exclude: np.ndarray | None) -> np.ndarray:
    """Each support, with the columns outside it that correlate most with its residuals."""
    rows = np.arange(len(support))
    magnitudes = np.abs(gradient)
    magnitudes[support] = 0
    if exclude is not None:
        magnitudes[rows, exclude] = 0
    extended = support.copy()
    for _ in range(_EXTRA_CANDIDATES if support.size else 0):
        best = magnitudes.argmax(axis=1)
        extended[rows, best] |= magnitudes[rows, best] > 0
        magnitudes[rows, best] = 0
    return extended


def find_exact_fits(
    coef: np.ndarray, rank: np.ndarray, cross: np.ndarray, df: float
) -> dict[int, np.ndarray]:
    """The fits that are exact though they had residual degrees of freedom, with the columns they use."""
    exact = (1 - np.vecdot(coef, cross) < EXACT_TOLERANCE) & (rank + MIN_RESIDUAL_DF <= df)
    return {int(row): np.flatnonzero(np.abs(coef[row]) > _MIN_COEFFICIENT) for row in np.flatnonzero(exact)}
