"""The leverage of rows and clusters: the fraction of their noise that a fit removes from their residuals."""

from typing import NamedTuple

import numpy as np

from desparse.data import Block

MIN_RETAINED = 1e-6
"""A lower bound on one minus the leverage. Below it, a residual is mostly rounding error."""


class Intercepts(NamedTuple):
    """Each row's intercept, and its value in that intercept's column of unit norm."""

    indices: np.ndarray
    loadings: np.ndarray

    @classmethod
    def from_block(cls, block: Block, intercept_rows: float | None) -> Intercepts:
        """`intercept_rows` share the intercept: None is one intercept for each site, and 0 is none."""
        if intercept_rows is None:
            return cls(block.sites, block.row_counts[block.sites] ** -0.5)
        return cls(block.sites * 0, np.full(len(block.sites), intercept_rows and intercept_rows**-0.5))


class Leverage:
    """The diagonal blocks H_g of a hat matrix, one for each cluster or, without clusters, for each row.

    Args:
        features: The block's rows of an orthonormal basis of the regressors, as (features, rows).
        intercepts: The rest of that basis.
        clusters: The offsets of the clusters.
    """

    def __init__(self, features: np.ndarray, intercepts: Intercepts, clusters: np.ndarray | None) -> None:
        self.diagonal = np.einsum("ij,ij->j", features, features) + intercepts.loadings**2
        self._of_intercepts = Leverage(features[:0], intercepts, clusters) if len(features) else None
        self._batches: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        if clusters is None:
            return
        sizes = np.diff(clusters)
        for size in np.unique(sizes):
            rows = clusters[:-1][sizes == size, None] + np.arange(size)
            basis = np.concatenate([features.T[rows], _build_intercept_columns(intercepts, rows)], axis=2)
            if size <= basis.shape[2]:  # the faster way, but its matrix grows with the square of the size
                eigenvalues, vectors = np.linalg.eigh(basis @ basis.mT)
            else:
                vectors, singular_values, _ = np.linalg.svd(basis, full_matrices=False)
                eigenvalues = singular_values**2
            self._batches.append((rows, vectors, eigenvalues[..., None]))

    def adjust(self, values: np.ndarray, power: float = 0.5) -> np.ndarray:
        """Multiply each of some residuals by (I - H_g)^-power. The default power gives HC2 and CR2."""
        if not self._batches:
            return values * np.maximum(1 - self.diagonal, MIN_RETAINED) ** -power
        adjusted = values.T.copy()
        for rows, vectors, eigenvalues in self._batches:
            growth = np.maximum(1 - eigenvalues, MIN_RETAINED) ** -power - 1
            adjusted[rows] += vectors @ (growth * (vectors.mT @ adjusted[rows]))
        return np.ascontiguousarray(adjusted.T)

    def adjust_for_features(self, values: np.ndarray, power: float = 0.5) -> np.ndarray:
        """`adjust`, without the intercepts' part of H."""
        if self._of_intercepts is None:
            return values
        return self._of_intercepts.adjust(self.adjust(values, power), -power)

    def jackknife(self, values: np.ndarray, power: float = 0.5) -> np.ndarray:
        """`adjust`, but with twice the power for the features' part of H, as in HC3 and CR3.

        HC2 is too small where rows of high leverage are also the noisy ones. HC3 is too large by the factor
        that the features take from the degrees of freedom, which the caller divides out.
        """
        return self.adjust_for_features(self.adjust(values, power), power)

    def sum_fitted_squares(self, values: np.ndarray) -> np.ndarray:
        """For each row v of `values`, the sum of v_g' H_g v_g."""
        if not self._batches:
            return values**2 @ self.diagonal
        total = np.zeros(len(values))
        for rows, vectors, eigenvalues in self._batches:
            total += np.sum(eigenvalues * (vectors.mT @ values.T[rows]) ** 2, axis=(0, 1))
        return total


def _build_intercept_columns(intercepts: Intercepts, rows: np.ndarray) -> np.ndarray:
    """For clusters of one size, a column for each intercept that a cluster's rows have."""
    indices = intercepts.indices[rows]
    order = np.argsort(indices, axis=1)
    ascending = np.take_along_axis(indices, order, axis=1)
    ranks = np.empty_like(order)
    is_new = np.diff(ascending, prepend=ascending[:, :1]) > 0
    np.put_along_axis(ranks, order, np.cumsum(is_new, axis=1), axis=1)
    return (ranks[..., None] == np.arange(ranks.max() + 1)) * intercepts.loadings[rows][..., None]
