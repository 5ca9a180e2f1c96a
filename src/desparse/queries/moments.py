"""Counts, sums, and sums of products of the columns."""

from dataclasses import dataclass

import numpy as np

from desparse.data import Block, Rows
from desparse.protocol.query import Aggregate, Arrays, BlockQuery, Query, SiteQuery
from desparse.queries.clusters import sum_by_cluster


def sum_squares(values: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    return np.vecdot(values, values)


@dataclass(frozen=True, eq=False)
class CountQuery(Query, tag="counts"):
    """The numbers of rows and sites, and each column's sum before centering."""

    description = "the number of rows, and the mean of each column"

    def evaluate(self, rows: Rows) -> Aggregate:
        sums = rows.row_counts @ rows.means
        sums[list(self.scope.zeroed_columns)] = 0
        return Aggregate({"rows": rows.row_counts.sum(), "sites": len(rows.names), "sums": sums})


@dataclass(frozen=True, eq=False)
class ColumnMomentsQuery(BlockQuery, tag="column_moments"):
    """Each column's sum of squares, the covariates' other powers, and the squares of cluster sums."""

    description = "the variance of each column, and the skewness and kurtosis of each covariate"

    covariate_count: int

    def evaluate_block(self, block: Block) -> Arrays:
        covariates = block.columns[: self.covariate_count]
        squared = covariates**2
        sums = {"squares": sum_squares(block.columns), "cubes": np.vecdot(squared, covariates)}
        sums["row_fourths"] = sum_squares(squared)
        squared = sum_by_cluster(squared, block.clusters)
        sums["fourths"] = sums["row_fourths"].copy() if block.clusters is None else sum_squares(squared)
        sums["absolutes"] = np.sqrt(squared, out=squared).sum(axis=1)
        if block.clusters is not None:
            sums["cluster_squares"] = sum_squares(sum_by_cluster(block.columns, block.clusters))
            sums["cluster_size_squares"] = sum_squares(np.diff(block.clusters))
        return sums


@dataclass(frozen=True, eq=False)
class CrossProductQuery(BlockQuery, tag="cross_products"):
    """The sums of products of the `left` columns with the `right` ones, or with themselves."""

    description = "the covariances among columns"

    left: np.ndarray
    right: np.ndarray | None = None

    def evaluate_block(self, block: Block) -> Arrays:
        left = take_columns(block, self.left)
        right = left if self.right is None else take_columns(block, self.right)
        return {"products": left @ right.T}


@dataclass(frozen=True, eq=False)
class MappedProductQuery(BlockQuery, tag="mapped_products"):
    """The sums of products of some combinations of the columns."""

    description = CrossProductQuery.description

    mapping: np.ndarray

    def evaluate_block(self, block: Block) -> Arrays:
        combinations = self.mapping @ block.columns
        return {"products": combinations @ combinations.T}


@dataclass(frozen=True, eq=False)
class TieCountQuery(SiteQuery, tag="tie_counts"):
    """For some columns, how many rows differ from the value that most of their site's rows share.

    The count is exact when that value is the site's minimum or maximum, or fills most of its first block.
    """

    description = "how many rows differ from the commonest value of each column, but no value"

    columns: np.ndarray

    def evaluate_site(self, site: Rows) -> Aggregate:
        def find_quantiles(block: Block) -> np.ndarray:
            return np.quantile(take_columns(block, self.columns), [0, 0.5, 1], axis=1, method="lower")

        quantiles = np.array(list(self.scope.map_blocks(find_quantiles, site)))
        candidates = np.array([quantiles[:, 0].min(axis=0), quantiles[0, 1], quantiles[:, 2].max(axis=0)])

        def count_matches(block: Block) -> np.ndarray:
            return np.count_nonzero(take_columns(block, self.columns) == candidates[..., None], axis=-1)

        tied = np.max(sum(self.scope.map_blocks(count_matches, site)), axis=0)
        return Aggregate({"differing": site.row_counts[0] - tied})


def take_columns(block: Block, indices: np.ndarray) -> np.ndarray:
    """Some columns of a block, without a copy where they are consecutive."""
    if len(indices) and (np.diff(indices) == 1).all():
        return block.columns[indices[0] : indices[-1] + 1]
    return block.columns[indices]
