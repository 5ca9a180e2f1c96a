"""A Dask DataFrame as one site. No result may depend on the row order or the partition boundaries."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256

import numpy as np

from desparse.backends.dask.backend import DaskBackend
from desparse.backends.dask.shard import Shard
from desparse.data import Block, DesignSpec, SiteSchema, merge_schemas
from desparse.exceptions import ParameterError
from desparse.protocol import Aggregate, Query, Scope, SiteQuery
from desparse.protocol.query import Arrays, BlockQuery
from desparse.queries.moments import CountQuery, TieCountQuery, take_columns

_DUPLICATE_SAMPLE_MESSAGE = (
    "A sample has rows in more than one partition of the Dask DataFrame. That would narrow the intervals: "
    "remove the duplicates or, if they are repeated measurements, group them with `clusters`."
)

_Votes = dict[int, tuple[float, int]]  # by column: the only candidate for a majority value, and its margin
_Values = dict[int, set[float]]  # by column: up to three of its distinct values


class PartitionedBackend(DaskBackend):
    """Presents the partitions as one site, and computes that site's non-additive statistics."""

    is_partitioned = True

    def get_site_schemas(self) -> list[SiteSchema]:
        parts = super().get_site_schemas()
        if self._selection.identifier and self._selection.cluster is None:
            self._check_split_labels(self._selection.identifier, _DUPLICATE_SAMPLE_MESSAGE)
        design = merge_schemas(parts, self._selection)
        non_empty = [part for part in parts if part.row_count]
        first = non_empty[0]
        # A response that has at most two values in each partition may have many in all.
        binary = _intersect_names([part.binary_responses for part in non_empty])
        columns, scope = [design.column_indices[name] for name in binary], _disable_centering(design)
        collect = partial(_collect_values, columns)
        values = self._reduce_blocks(design, scope, collect, _merge_values) if binary else {}
        counts = {name: len(values[column]) for name, column in zip(binary, columns)}
        schema = replace(
            first,
            site="all",
            row_count=sum(part.row_count for part in parts),
            cluster_count=sum(part.cluster_count for part in parts),
            levels=first.levels | design.levels,
            digest=sha256("".join(part.digest for part in parts).encode()).hexdigest()[:32],
            constant_responses=tuple(name for name in binary if counts[name] == 1),
            binary_responses=tuple(name for name in binary if counts[name] <= 2),
            missing_counts=dict(sum((Counter(part.missing_counts) for part in parts), Counter())),
            intercept_columns=_intersect_names([part.intercept_columns for part in non_empty]),
            dropped_count=sum(part.dropped_count for part in parts),
        )
        return [schema]

    def evaluate_round(self, design: DesignSpec, queries: list[Query]) -> list[Aggregate]:
        if any(map(_requires_local_fit, queries)):
            raise ParameterError(
                "This `method` or `keep_sites` needs local fits, but the partitions of a Dask DataFrame are "
                "not sites: sorted rows would bias them. Use `method='pooled'`, or name a `site` column."
            )
        queries = [
            self._build_mismatch_query(design, query) if isinstance(query, TieCountQuery) else query
            for query in queries
        ]
        aggregates = super().evaluate_round(design, queries)
        for query, aggregate in zip(queries, aggregates):
            if isinstance(query, CountQuery):
                aggregate["sites"] = np.ones(())
        return aggregates

    def _build_mismatch_query(self, design: DesignSpec, ties: TieCountQuery) -> MismatchCountQuery:
        """Find each column's majority candidate, so that counting the other values is additive."""
        scope = _disable_centering(design, ties.scope) if ties.scope.center is None else ties.scope
        columns = ties.columns.tolist()
        votes = self._reduce_blocks(design, scope, partial(_count_votes, columns), _merge_votes)
        return MismatchCountQuery(ties.columns, np.array([votes[index][0] for index in columns]), scope=scope)

    def _reduce_blocks(self, design: DesignSpec, scope: Scope, summarize: Callable, merge: Callable) -> dict:
        return self._map_reduce(Shard.reduce_blocks, (design, scope, summarize, merge), merge)


@dataclass(frozen=True, eq=False)
class MismatchCountQuery(BlockQuery, tag="mismatch_counts"):
    """For each of `columns`, the number of rows that differ from its entry in `values`."""

    description = "how many rows differ from a given value of each column"

    columns: np.ndarray
    values: np.ndarray

    def evaluate_block(self, block: Block) -> Arrays:
        differs = take_columns(block, self.columns) != self.values[:, None]
        return {"differing": np.count_nonzero(differs, axis=1)}


def _intersect_names(groups: list[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(name for name in groups[0] if all(name in group for group in groups))


def _requires_local_fit(query: Query) -> bool:
    is_site_query = isinstance(query, SiteQuery) and not isinstance(query, TieCountQuery)
    return is_site_query or query.scope.sites is not None


def _disable_centering(design: DesignSpec, scope: Scope = Scope()) -> Scope:  # noqa: B008
    """Subtracting each partition's means would make equal values differ between partitions."""
    return replace(scope, center=np.zeros(len(design.column_indices)))


def _count_votes(columns: list[int], block: Block) -> _Votes:
    """The Boyer-Moore majority vote: the value that remains when unequal values cancel in pairs."""
    votes = {}
    for column in columns:
        values = block.columns[column]
        median = float(np.quantile(values, 0.5, method="lower"))
        margin = 2 * int(np.count_nonzero(values == median)) - len(values)
        votes[column] = median, max(margin, len(values) % 2)
    return votes


def _merge_votes(*parts: _Votes) -> _Votes:
    merged: _Votes = {}
    for part in parts:
        for column, (value, margin) in part.items():
            candidate, candidate_margin = merged.get(column, (value, 0))
            total = margin + candidate_margin if value == candidate else margin - candidate_margin
            merged[column] = (value, total) if total >= 0 else (candidate, -total)
    return merged


def _collect_values(columns: list[int], block: Block) -> _Values:
    return {column: set(np.unique(block.columns[column])[:3].tolist()) for column in columns}


def _merge_values(*parts: _Values) -> _Values:
    merged: _Values = {}
    for part in parts:
        for column, values in part.items():
            merged[column] = set(sorted(values | merged.get(column, set()))[:3])
    return merged
