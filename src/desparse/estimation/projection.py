"""Exact projections: least squares on all covariates, where the rows allow it."""

from dataclasses import dataclass

import numpy as np

from desparse.estimation.collinearity import Basis, find_basis
from desparse.estimation.gram import GramMatrix
from desparse.protocol.rounds import Rounds, request_aggregates
from desparse.queries.moments import MappedProductQuery

_ILL_CONDITIONED = 1e-6
"""Where a covariate keeps less of its variance than this given the others, a Gram matrix loses digits."""
_REFINED_EXACT = 1e-18
"""`EXACT_TOLERANCE` for cross-products of columns that the sites have already made nearly orthogonal."""
_MIN_RELATION_WEIGHT = 1e-4


@dataclass(frozen=True)
class ExactProjection:
    """On the correlation scale.

    Attributes:
        whitening: W, of shape (rank, covariates), with W G W' = I. W'W is an inverse of the Gram matrix G.
        relations: The combinations of covariates that vanish, a row for each.
        coef: The least-squares slopes of each response.
        covariance: The mean products of the responses' residuals.
    """

    whitening: np.ndarray
    relations: np.ndarray
    coef: np.ndarray
    covariance: np.ndarray

    @property
    def rank(self) -> int:
        return len(self.whitening)

    def compute_inverse_rows(self, covariates: np.ndarray) -> np.ndarray:
        """Some rows of the inverse of the Gram matrix."""
        return self.whitening[:, covariates].T @ self.whitening


def compute_projection(gram: GramMatrix) -> Rounds[ExactProjection | None]:
    """None if the fit is not to be exact. An ill-conditioned design takes one more round."""
    if not gram.is_exact:
        return None
    assert gram.basis is not None
    if gram.basis.min_pivot > _ILL_CONDITIONED:
        coef, covariance = gram.basis.compute_regressions(gram.cross, gram.response_correlations)
        return ExactProjection(gram.basis.whitening, gram.basis.find_relations(), coef, covariance)

    # The sites remove what the Gram matrix shows accurately, and the rest is measured at its own scale.
    coarse = find_basis(gram.cached_rows, _ILL_CONDITIONED)
    transform = np.vstack([coarse.whitening, coarse.remainders])
    coarse_coef, _ = coarse.compute_regressions(gram.cross, gram.response_correlations)
    mapping = np.vstack([gram.build_map(transform), gram.build_residual_map(coarse_coef)])
    products = (yield from request_aggregates(MappedProductQuery(mapping)))["products"] / gram.row_count
    count = len(transform)
    fine = find_basis(products[:count, :count], _REFINED_EXACT)
    coef, covariance = fine.compute_regressions(products[count:, :count], products[count:, count:])
    basis = Basis(fine.whitening @ transform, fine.remainders @ transform, fine.min_pivot)
    relations = basis.find_relations(100 * _REFINED_EXACT, _MIN_RELATION_WEIGHT)
    return ExactProjection(basis.whitening, relations, coarse_coef + coef @ transform, covariance)
