"""The sums behind the sandwich variances of a graph."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from desparse.protocol.query import LinearMap, apply_map
from desparse.protocol.serialization import Message
from desparse.queries.clusters import sum_by_cluster
from desparse.queries.leverage import MIN_RETAINED, Intercepts, Leverage
from desparse.queries.moments import sum_squares
from desparse.utils.products import sum_cluster_score_squares


@dataclass(frozen=True, eq=False)
class EdgeScores(Message, tag="edge_scores"):
    """Sums of products of A_ab, the total of u_a u_b in a row or cluster. u_a is node a given the others."""

    nodewise: LinearMap
    """Maps the residuals to u, whose squares add to one."""
    between_weight: float
    """The weight of the products of cluster means in the covariance behind u."""
    whitening: np.ndarray | None = None
    """Maps the residuals to the orthonormal regressors that all nodes share."""
    node_regressors: csr_array | None = None
    """Maps the residuals and those regressors to each node's further ones, with the node among them."""
    node_offsets: np.ndarray | None = None

    def sum_products(
        self, residuals: np.ndarray, features: np.ndarray, intercepts: Intercepts, clusters: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        """`features` is an orthonormal basis of the covariates that the residuals are exactly free of."""
        shared = residuals[:0] if self.whitening is None else self.whitening @ residuals
        features = np.vstack([features, shared])
        leverage, nodewise = Leverage(features, intercepts, clusters), apply_map(self.nodewise, residuals)
        sums = {
            "node_squares": sum_squares(nodewise),
            "node_adjusted_squares": sum_squares(leverage.adjust_for_features(nodewise)),
            "node_fitted_squares": leverage.sum_fitted_squares(nodewise),
            "node_fourths": sum_squares(sum_by_cluster(nodewise**2, clusters)),
        }
        u = leverage.jackknife(nodewise, 1 / 4)  # each factor of a product takes half of the adjustment
        if self.node_regressors is not None:
            regressors = apply_map(self.node_regressors, np.vstack([residuals, shared]))
            neighborhood = sum_by_cluster(np.square(regressors, out=regressors).T, self.node_offsets).T
            retained = 1 - neighborhood / np.maximum(1 - leverage.diagonal, MIN_RETAINED)
            u /= np.sqrt(np.maximum(retained, MIN_RETAINED))
        if clusters is None:
            squares = u**2
            return sums | {"edge_squares": squares @ squares.T, "edge_skews": (squares * u) @ u.T}

        sizes = np.diff(clusters)
        cluster_means = sum_by_cluster(u, clusters) / sizes
        u += np.repeat(cluster_means, sizes, axis=1) * (np.sqrt(self.between_weight) - 1)
        squares = sum_by_cluster(u**2, clusters)
        return sums | {
            "edge_squares": sum_cluster_score_squares(u, u, clusters),
            "edge_skews": (u * np.repeat(squares, sizes, axis=1)) @ u.T,
            "node_products": squares @ squares.T,
            "edge_size_products": (u * np.repeat(sizes, sizes)) @ u.T,
        }
