"""The rows on which queries are evaluated, one centered block at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from desparse.data.dataset import RowSubset
from desparse.data.encoding import DesignEncoder
from desparse.data.moments import compute_means, find_constant_columns, find_run_offsets, group_by_code
from desparse.io import limits
from desparse.utils import column_kernels as kernels
from desparse.utils.threads import map_in_order

_MIN_PARALLEL_BYTES = 2**22  # below this, a second thread costs more than it saves
_MAX_CACHED_CENTERINGS = 2


@dataclass(frozen=True)
class Block:
    """Consecutive rows, centered."""

    columns: np.ndarray  # read-only, C-ordered float64, of shape (columns, rows)
    sites: np.ndarray  # each row's site, as an index into `Rows.names`
    start: int  # the index of the first row among all rows
    clusters: np.ndarray | None  # the offsets of the clusters, from 0 to the row count
    row_counts: np.ndarray  # of each site, over all blocks
    centers: np.ndarray  # the (sites, columns) array that was subtracted from the rows


class _BlockList(list[Block]):
    """A list that supports weak references, so that it can own a memory reservation."""


@dataclass(eq=False, repr=False)
class Rows:
    """The rows of some sites. The columns are the design's covariates, then its responses."""

    _encoder: DesignEncoder
    _read_subsets: Callable[[], Iterable[RowSubset]]
    names: tuple[str, ...]  # the sites that have rows
    _codes: np.ndarray  # of each site, as in `DataProfile.site_codes`
    row_counts: np.ndarray  # of each site
    means: np.ndarray  # of shape (sites, columns)
    constant: np.ndarray  # whether each column is constant at each site, up to rounding

    def __post_init__(self) -> None:
        self.clustered = self._encoder.dataset.roles.cluster is not None
        self.cache: dict[Any, Any] = {}  # for queries' recomputable results
        self._code_order = np.argsort(self._codes)
        self._cached_blocks: dict[tuple, _BlockList] = {}
        self._selections: dict[Any, Rows] = {}

    @classmethod
    def from_encoder(cls, encoder: DesignEncoder) -> Rows:
        dataset = encoder.dataset
        names = tuple(schema.site for schema in dataset.schemas if schema.row_count)
        codes = np.array([dataset.profile.site_codes[name] for name in names], np.intp)
        counts = np.array([schema.row_count for schema in dataset.schemas if schema.row_count], np.intp)
        means, constant = encoder.means[codes], encoder.constant[codes]
        return cls(encoder, dataset.read_subsets, names, codes, counts, means, constant)

    def map_blocks[Result](
        self,
        function: Callable[[Block], Result],
        center: np.ndarray | None = None,
        *,
        keep: bool = False,
        zeroed_columns: tuple[int, ...] = (),
    ) -> Iterator[Result]:
        """Apply `function` to each block, on threads, and yield the results in row order.

        Args:
            center: The vector to subtract from every row. None subtracts the means of the row's site, and
                sets the columns that are constant at that site to exactly zero.
            keep: Cache the blocks if they fit the memory budget, even above `limits.SMALL_BYTES`.
            zeroed_columns: The indices of columns to set to zero.
        """
        key = (None if center is None else np.asarray(center, np.float64).tobytes(), tuple(zeroed_columns))
        if (blocks := self._cached_blocks.get(key)) is not None:
            yield from map_in_order(function, blocks)
            return
        centers, zero_mask = self.means.copy(), self.constant.copy()
        if center is not None:
            centers[:], zero_mask[:] = center, False
        zero_mask[:, list(zeroed_columns)] = True
        for evicted in list(self._cached_blocks)[: 1 - _MAX_CACHED_CENTERINGS]:
            self._cached_blocks.pop(evicted, None)
        blocks, dataset = _BlockList(), self._encoder.dataset
        byte_count = 8 * int(self.row_counts.sum()) * (self.means.shape[1] + 1)
        kind = "arrays" if dataset.source.in_memory else "files"
        reserved = dataset.budget.reserve_bytes(blocks, byte_count, kind, required=keep)

        def evaluate_subset(task: tuple[int, RowSubset]) -> tuple[Block | None, Result]:
            start, subset = task
            columns, sites = self._encoder.encode_subset(subset), self._get_site_indices(subset.sites)
            kernels.subtract_centers(columns, sites, centers, zero_mask)
            columns.flags.writeable = False
            clusters = None if subset.clusters is None else find_run_offsets(subset.clusters)
            block = Block(columns, sites, start, clusters, self.row_counts, centers)
            return block if reserved else None, function(block)

        for block, result in map_in_order(evaluate_subset, self._split_subsets(self._read_subsets())):
            if block is not None:
                blocks.append(block)
            yield result
        if reserved:
            self._cached_blocks[key] = blocks

    def _get_site_indices(self, codes: np.ndarray) -> np.ndarray:
        return self._code_order[np.searchsorted(self._codes, codes, sorter=self._code_order)]

    def _split_subsets(self, subsets: Iterable[RowSubset]) -> Iterator[tuple[int, RowSubset]]:
        """Yield block-sized subsets and their start indices. The split is independent of the thread count."""
        row_count, column_count, start = int(self.row_counts.sum()), self.means.shape[1], 0
        max_rows = limits.get_block_row_count(column_count)
        if (byte_count := 8 * row_count * column_count) >= _MIN_PARALLEL_BYTES:
            task_count = min(4, 2 * -(-byte_count // (4 * _MIN_PARALLEL_BYTES)))
            max_rows = min(max_rows, -(-row_count // task_count))
        for subset in subsets if self.names else ():
            length = len(subset.rows)
            block_count = -(-length // max_rows)
            bounds = [length * i // block_count for i in range(block_count + 1)] if block_count else []
            if subset.clusters is not None and block_count > 1:
                offsets = find_run_offsets(subset.clusters)
                bounds = np.unique(offsets[np.searchsorted(offsets, bounds)]).tolist()
            for first, last in pairwise(bounds):
                yield start + first, subset.take_rows(slice(first, last))
            start += length

    @cached_property
    def _name_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def _rows_by_site(self) -> tuple[RowSubset, list[np.ndarray]]:
        """The only subset of an in-memory dataset, and the indices in it of each site's rows."""
        (subset,) = self._read_subsets()
        return subset, group_by_code(self._get_site_indices(subset.sites))

    def select_sites(self, names: Iterable[str]) -> Rows:
        """Return the rows of those sites in `names` that are present, in their original order."""
        indices = sorted({self._name_indices[name] for name in names if name in self._name_indices})
        if len(indices) == len(self.names):
            return self
        key = ("sites", *indices)
        if key not in self._selections:
            dataset, codes, read_parent = self._encoder.dataset, self._codes[indices], self._read_subsets
            if len(indices) == 1:  # the other sites will follow, and each would read the entire file
                dataset.load_rows()
            loaded: list[RowSubset] | None = None if indices else []
            if indices and dataset.loaded is not None:
                parent, rows = self._rows_by_site
                loaded = [parent.take_rows(np.sort(np.concatenate([rows[index] for index in indices])))]

            def read_subsets() -> Iterable[RowSubset]:
                if loaded is not None:
                    return loaded
                return (subset.take_rows(np.isin(subset.sites, codes)) for subset in read_parent())

            selected = tuple(self.names[index] for index in indices)
            statistics = self.row_counts[indices], self.means[indices], self.constant[indices]
            self._selections.setdefault(key, Rows(self._encoder, read_subsets, selected, codes, *statistics))
        return self._selections[key]

    def select_fold(self, index: int, fold_count: int, held_out: bool) -> Rows:
        """Return the rows in a fold, or outside it. Each site assigns its rows, or clusters, round-robin."""
        read_parent, site_count = self._read_subsets, len(self._encoder.means)

        def read_subsets() -> Iterator[RowSubset]:
            unit_counts = np.zeros(site_count, np.intp)
            for subset in read_parent():
                in_fold = _enumerate_units(subset, unit_counts) % fold_count == index
                yield subset.take_rows(in_fold == held_out)

        return self._select_rows(("fold", index, fold_count, held_out), read_subsets)

    def select_group(self, column: int, value: float) -> Rows:
        """Return the rows in which `column` equals `value`."""

        def read_subsets() -> Iterator[RowSubset]:
            for _, subset in self._split_subsets(self._read_subsets()):
                yield subset.take_rows(self._encoder.encode_subset(subset)[column] == value)

        return self._select_rows(("group", column, value), read_subsets)

    def _select_rows(self, key: tuple, read_subsets: Callable[[], Iterable[RowSubset]]) -> Rows:
        """Return a selection, cached under `key`, whose counts and means require a pass over its rows."""
        if key in self._selections:
            return self._selections[key]

        def summarize_subset(task: tuple[int, RowSubset]) -> tuple[np.ndarray, np.ndarray]:
            subset = task[1].take_rows(np.argsort(task[1].sites, kind="stable"))
            offsets = find_run_offsets(subset.sites)
            block = self._encoder.encode_subset(subset)
            return self._get_site_indices(subset.sites[offsets[:-1]]), kernels.summarize_block(block, offsets)

        summary = np.zeros((len(self.names), kernels.STATISTIC_COUNT, self.means.shape[1]))
        for indices, partial_summary in map_in_order(summarize_subset, self._split_subsets(read_subsets())):
            kernels.merge_summaries(summary, indices, partial_summary)
        present = np.flatnonzero(summary[:, kernels.COUNT, 0])
        names, summary = tuple(self.names[index] for index in present), summary[present]
        counts, means = summary[:, kernels.COUNT, 0].astype(np.intp), compute_means(summary)
        constant = find_constant_columns(summary)
        selection = Rows(self._encoder, read_subsets, names, self._codes[present], counts, means, constant)
        return self._selections.setdefault(key, selection)


def _enumerate_units(subset: RowSubset, unit_counts: np.ndarray) -> np.ndarray:
    """Return the index within its site of each row, or of its cluster, and advance `unit_counts`."""
    clusters = subset.clusters
    offsets = np.arange(len(subset.rows) + 1) if clusters is None else find_run_offsets(clusters)
    sites = subset.sites[offsets[:-1]]
    order = np.argsort(sites, kind="stable")
    bounds = find_run_offsets(sites[order])
    indices = np.empty(len(sites), np.intp)
    indices[order] = np.arange(len(sites)) - np.repeat(bounds[:-1], np.diff(bounds))
    indices += unit_counts[sites]
    unit_counts[sites[order[bounds[:-1]]]] += np.diff(bounds)
    return np.repeat(indices, np.diff(offsets))
