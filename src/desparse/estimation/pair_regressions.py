"""The partial correlation of each pair of nodes, given all others or, with few rows, a summary of them."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from desparse import solvers
from desparse.estimation.collinearity import find_basis
from desparse.utils.division import divide
from desparse.utils.products import multiply_sparse

_COMPONENT_FRACTION = 0.25
_NEIGHBOR_FRACTION = 0.125


class PairRegressions(NamedTuple):
    """For standardized nodes.

    Attributes:
        partial: The partial correlations.
        diagonal: An unbiased estimate of the precision matrix's diagonal, for normal rows.
        df: The residual degrees of freedom of each pair's regression.
        nodewise: Maps the nodes to each node's residual on the others, up to a factor.
        whitening: Maps the nodes to the uncorrelated regressors, of unit variance, that all pairs share.
        node_regressors: For each node, the indices of itself and its neighbors, and a map from those nodes
            and the shared regressors to further uncorrelated regressors of unit variance.
    """

    partial: np.ndarray
    diagonal: np.ndarray
    df: np.ndarray
    nodewise: np.ndarray
    whitening: np.ndarray
    node_regressors: list[tuple[np.ndarray, np.ndarray]]


def regress_on_all_nodes(correlation: np.ndarray, df: float) -> PairRegressions:
    """On all other nodes, by the inverse of the correlation matrix."""
    whitening = find_basis(correlation, 0).whitening
    inverse = whitening.T @ whitening
    root, pair_df = np.sqrt(np.diag(inverse)), df - len(correlation) + 1
    partial, diagonal = -inverse / np.outer(root, root), root**2 * (pair_df - 2) / df
    return PairRegressions(partial, diagonal, np.full(correlation.shape, pair_df), inverse, whitening, [])


def regress_on_components(
    correlation: np.ndarray, precision: np.ndarray, df: float, effective_rows: float
) -> PairRegressions:
    """On both nodes' neighbors, and on the leading principal components less the pair's terms.

    The neighbors carry the strong links, and the components the many weak ones. With loadings V, variances
    L, P = I - V V' and C the correlation matrix less its components, the precision matrix of a pair is its
    block of P[:, M] C[M, M]^-1 P[M] + V L^-1 V', where M is the pair and its neighbors.
    """
    count = len(correlation)
    variances, loadings = _find_components(correlation, int(_COMPONENT_FRACTION * min(df, count)))
    support = _find_neighbors(correlation, precision, df, effective_rows) | np.eye(count, dtype=bool)
    remainder = correlation - (loadings * variances) @ loadings.T
    projector, whitening = np.eye(count) - loadings @ loadings.T, (loadings / np.sqrt(variances)).T
    shared = whitening.T @ whitening

    cross, square, rank = solvers.compute_pair_forms(remainder, projector, support)
    square += np.diag(shared)[:, None]
    node_regressors = []
    for members in map(np.flatnonzero, support):
        local_whitening = find_basis(remainder[np.ix_(members, members)]).whitening
        shared_loadings = -local_whitening @ loadings[members] * np.sqrt(variances)
        node_regressors.append((members, np.c_[local_whitening, shared_loadings]))
    pair_df = df - len(variances) - rank + 1
    partial = divide(-(cross + shared), np.sqrt(square * square.T), 0.0)
    diagonal = np.mean(square * (pair_df - 2), axis=1) / df
    nodewise = multiply_sparse(solvers.refit(remainder, projector, support).coef, projector) + shared
    return PairRegressions(partial, diagonal, pair_df, nodewise, whitening, node_regressors)


def _find_components(correlation: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The leading eigenvalues and eigenvectors. The rank is at most the rows, which a factor exploits."""
    factor, pivots, rank, _ = linalg.lapack.dpstrf(correlation.T, tol=1e-12, lower=True)
    root = np.tril(factor[:, :rank])[np.argsort(pivots)]
    vectors, singular_values, _ = np.linalg.svd(root, full_matrices=False)
    count = min(count, rank // 2)  # repeated rows lower the rank
    return singular_values[:count] ** 2, vectors[:, :count]


def _find_neighbors(
    correlation: np.ndarray, precision: np.ndarray, df: float, effective_rows: float
) -> np.ndarray:
    """Each node's strongest links in a sparse precision matrix, completed by forward selection."""
    indices, max_size = np.arange(len(correlation)), int(_NEIGHBOR_FRACTION * df)
    strength = np.abs(precision) / np.sqrt(np.diag(precision))
    np.fill_diagonal(strength, 0)
    links = strength > np.sort(strength, axis=1)[:, [max(len(indices) - 1 - max_size, 0)]]
    thresholds = np.full(len(indices), 2 * np.log(max(len(indices), 2)) * max(df / effective_rows, 1))
    return solvers.select_forward(
        correlation, indices, correlation, links, indices, thresholds, df, max_size
    )[0]
