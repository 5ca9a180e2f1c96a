"""Rows that are not independent."""

from dataclasses import dataclass

import numpy as np

from desparse.data import Block
from desparse.protocol.query import Arrays, BlockQuery, LinearMap, apply_map


def sum_by_cluster(values: np.ndarray, clusters: np.ndarray | None) -> np.ndarray:
    """Sum the last axis within each cluster. Without clusters, each row is a cluster."""
    return values if clusters is None else np.add.reduceat(values, clusters[:-1], axis=-1)


@dataclass(frozen=True, eq=False)
class ClusterMeanQuery(BlockQuery, tag="cluster_means"):
    """The products of the residuals' cluster means, each counted once for each of its rows."""

    description = "the covariances among the residuals' means over clusters"

    residuals: LinearMap
    """Maps the columns to residuals."""

    def evaluate_block(self, block: Block) -> Arrays:
        assert block.clusters is not None
        sizes = np.diff(block.clusters)
        # A cell is a cluster's rows at one site.
        keys = np.repeat(np.arange(len(sizes)), sizes) * len(block.row_counts) + block.sites
        cells, cell_sizes = np.unique(keys, return_counts=True)
        site_row_counts = block.row_counts[cells % len(block.row_counts)]
        means = apply_map(self.residuals, sum_by_cluster(block.columns, block.clusters)) / np.sqrt(sizes)
        # A site of one cluster retains no cluster effect to restore.
        absorbed = np.sum(cell_sizes * (cell_sizes - 1) / site_row_counts, where=cell_sizes < site_row_counts)
        return {"between": means @ means.T, "clusters": len(sizes), "absorbed": absorbed}
