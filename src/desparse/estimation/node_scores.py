"""The robust variances of products of nodewise residuals u, as ratios to those for normal rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from desparse.estimation.nodes import Nodes
from desparse.estimation.pair_regressions import PairRegressions
from desparse.protocol import Aggregate
from desparse.queries.edge_scores import EdgeScores
from desparse.utils.division import divide
from desparse.utils.products import compress_rows


@dataclass(frozen=True)
class NodeScores:
    """A request for sums of powers of u, and the terms that interpret its aggregate.

    Attributes:
        correlation: The correlations c among u, which are about the partial correlations with the other sign.
        shared_df: The rows, less the regressors that all nodes share.
        node_df: For each node, that less its further regressors.
    """

    nodes: Nodes
    request: EdgeScores
    correlation: np.ndarray
    shared_df: float
    node_df: np.ndarray

    @classmethod
    def from_nodewise(cls, nodes: Nodes, nodewise: np.ndarray, covariance: np.ndarray) -> NodeScores:
        """For u = `nodewise` R, where R is the standardized residuals and u has this covariance."""
        inverse_deviation = np.sqrt(divide(1, np.diag(covariance), 0.0))
        mapping = nodewise * inverse_deviation[:, None] * _get_normalization(nodes)
        dense = np.count_nonzero(mapping) > mapping.size / 2
        request = EdgeScores(mapping if dense else compress_rows(mapping), nodes.between_weight)
        correlation = covariance * np.outer(inverse_deviation, inverse_deviation)
        return cls(nodes, request, correlation, nodes.leverage_df, np.full(len(mapping), nodes.leverage_df))

    @classmethod
    def from_pairs(cls, nodes: Nodes, pairs: PairRegressions) -> NodeScores:
        """With the leverage of the regressors behind each u."""
        count, indices, shared_count = len(nodes.scale), nodes.indices, len(pairs.whitening)
        nodewise, whitening = np.zeros((count, count)), np.zeros((shared_count, count))
        nodewise[np.ix_(indices, indices)], whitening[:, indices] = pairs.nodewise, pairs.whitening
        covariance = nodewise @ nodes.correlation @ nodewise.T if pairs.node_regressors else nodewise
        scores, normalization = cls.from_nodewise(nodes, nodewise, covariance), _get_normalization(nodes)
        request = replace(scores.request, whitening=whitening * normalization)
        sizes = np.zeros(count, np.intp)
        if pairs.node_regressors:
            matrix, sizes = _stack_node_regressors(nodes, pairs)
            matrix.data *= np.r_[normalization, np.ones(shared_count)][matrix.indices]
            request = replace(request, node_regressors=matrix, node_offsets=np.r_[0, np.cumsum(sizes)])
        shared_df = nodes.leverage_df - shared_count
        return cls(nodes, request, scores.correlation, shared_df, np.maximum(shared_df - sizes, 1))

    @property
    def _gain(self) -> np.ndarray:
        """Makes the squares of u_a u_b add to one for uncorrelated normal nodes: see `jackknife`."""
        return np.outer(self.node_df, self.node_df / self.nodes.gram.df)

    def compute_entry_ratio(self, sums: Aggregate) -> np.ndarray:
        """For u_a u_b about its mean, which in a cluster is in proportion to the rows."""
        gram = self.nodes.gram
        if gram.cluster_size == 1:
            return self._gain * sums["edge_squares"] - self.correlation**2
        centering = sums["edge_size_products"] ** 2 / (gram.cluster_size * gram.row_count)
        return self._gain * (sums["edge_squares"] - centering)

    def compute_fisher_ratio(self, sums: Aggregate) -> np.ndarray:
        """For the influence of arctanh(c), which is (u_a u_b - c (u_a^2 + u_b^2) / 2) / (1 - c^2)."""
        c, products = self.correlation, sums.get("node_products", sums["edge_squares"])
        diagonal, skews = np.diag(products), sums["edge_skews"]
        fourths = diagonal + diagonal[:, None] + 2 * products
        squares = sums["edge_squares"] - c * (skews + skews.T) + c**2 * fourths / 4
        return divide(self._gain * np.maximum(squares, 0), (1 - c**2) ** 2, 1.0)

    def compute_df(self, sums: Aggregate) -> np.ndarray:
        """The geometric mean of the degrees of freedom that each of two nodes would have as a covariate."""
        node_df = np.maximum(divide(1 - sums["node_fitted_squares"], sums["node_fourths"], 1.0), 1)
        return np.sqrt(np.outer(node_df, node_df))


def _get_normalization(nodes: Nodes) -> np.ndarray:
    """Converts the sites' standardized residuals to ones whose squares add to one."""
    return nodes.scale_ratio / np.sqrt(nodes.leverage_df)


def _stack_node_regressors(nodes: Nodes, pairs: PairRegressions) -> tuple[csr_array, np.ndarray]:
    """`EdgeScores.node_regressors`, and how many rows each node has in it: at least one, if only of zeros."""
    count, indices = len(nodes.scale), nodes.indices
    shared = count + np.arange(len(pairs.whitening))
    blocks = [(shared[:0], np.zeros((1, 0)))] * count
    for node, (members, regressors) in zip(indices, pairs.node_regressors):
        if len(regressors):
            blocks[node] = np.r_[indices[members], shared], regressors
    sizes = np.array([len(regressors) for _, regressors in blocks])
    starts = np.r_[0, np.cumsum(np.repeat([len(columns) for columns, _ in blocks], sizes))]
    data = np.concatenate([regressors.ravel() for _, regressors in blocks])
    columns = np.concatenate([np.tile(columns, len(regressors)) for columns, regressors in blocks])
    return csr_array((data, columns, starts), shape=(sizes.sum(), count + len(shared))), sizes
