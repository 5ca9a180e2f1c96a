"""A profiled source. Its rows stay in memory if that is cheap or required, and are streamed otherwise."""

import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from desparse.data.identifiers import read_unique_samples
from desparse.data.moments import group_by_code
from desparse.data.profiling import DataProfile, compute_label_keys
from desparse.data.roles import Roles
from desparse.data.transforms import RANK_NORMAL, compute_normal_scores
from desparse.data.validation import build_site_schemas
from desparse.exceptions import InputError
from desparse.io import limits
from desparse.io.cache import BatchCache, load_source
from desparse.io.cell_parsing import CategoricalColumn
from desparse.io.limits import MemoryBudget
from desparse.io.row_batch import ColumnView, RowBatch, Source, concatenate_batches


class RowSubset(NamedTuple):
    """Row indices into a batch, with the site code and the cluster code of each."""

    batch: RowBatch
    rows: np.ndarray
    sites: np.ndarray
    clusters: np.ndarray | None

    def take_rows(self, selector: np.ndarray | slice) -> RowSubset:
        clusters = None if self.clusters is None else self.clusters[selector]
        return RowSubset(self.batch, self.rows[selector], self.sites[selector], clusters)


class Dataset:
    """The rows of a source that are not dropped, with their profile and site schemas."""

    def __init__(self, source: Source, roles: Roles, site: str, missing: str, budget: MemoryBudget) -> None:
        self.source, self.roles, self.budget = source, roles, budget
        self.loaded: RowSubset | None = None
        self._lock = threading.Lock()
        ranked = RANK_NORMAL in roles.transforms.values()
        self._batches = BatchCache(partial(_read_batches, source, roles), budget, source.slow_to_parse)
        batch = None
        if source.in_memory:
            batch = next(iter(list(self._batches)), None)  # some checks run after the last batch
        elif ranked or roles.cluster:
            operation = "Ranking" if ranked else "Grouping by cluster"
            batch = load_source(self._batches, operation, source.name, budget)
        self.profile = DataProfile([batch] if batch else self._batches.record_batches(), roles, site, missing)
        if batch:
            self.loaded = self._apply_mask(batch, _unpack_mask(*self.profile.masks[0]))
        if ranked and self.loaded:
            build_site_schemas(self.profile, source.name, Counter())  # validates the values before ranking
            batch = self._rank_columns(self.loaded)
            self.profile = DataProfile([batch], roles, site, missing)
            self.loaded = self.loaded._replace(batch=batch)
        self.schemas = build_site_schemas(self.profile, source.name, self._group_clusters())

    def _apply_mask(self, batch: RowBatch, mask: np.ndarray) -> RowSubset:
        return RowSubset(batch, mask.nonzero()[0], self.profile.encode_sites(batch)[mask], None)

    def _rank_columns(self, subset: RowSubset) -> RowBatch:
        """Replace the rank-normal columns by their normal scores among each site's rows in `subset`."""
        batch = subset.batch
        ranked = np.array([self.roles.transforms.get(name) == RANK_NORMAL for name in self.roles.numeric])
        indices = np.flatnonzero(ranked)
        scores = np.empty((len(indices), batch.row_count))
        batch.copy_rows(scores, np.arange(batch.row_count), np.where(ranked, np.cumsum(ranked) - 1, -1))
        for rows in (subset.rows[group] for group in group_by_code(subset.sites)):
            step = limits.get_block_row_count(4 * len(rows))
            for first in range(0, len(scores), step):
                scores[first : first + step, rows] = compute_normal_scores(scores[first : first + step, rows])
        views = [
            ColumnView(values, columns[~ranked[targets]], targets[~ranked[targets]])
            for values, columns, targets in batch.views
        ]
        return replace(batch, views=[*views, ColumnView(scores.T, np.arange(len(indices)), indices)])

    def _group_clusters(self) -> Counter[int]:
        """Sort the loaded rows by cluster, and return the cluster count of each site."""
        if self.roles.cluster is None or self.loaded is None or self.profile.first_missing_location:
            return Counter()
        codes = self._cluster_labels.codes[self.loaded.rows]
        _, first_rows, inverse = np.unique(codes, return_index=True, return_inverse=True)
        clusters, site_count = first_rows[inverse], len(self.profile.site_codes)
        pairs = np.unique(clusters * site_count + self.loaded.sites)
        self.loaded = self.loaded._replace(clusters=clusters).take_rows(np.argsort(clusters, kind="stable"))
        return Counter((pairs % site_count).tolist())

    @cached_property
    def _cluster_labels(self) -> CategoricalColumn:
        """The labels without leading zeros, which a spreadsheet may have stripped from only some files."""
        assert self.loaded is not None and self.roles.cluster is not None
        labels = self.loaded.batch.labels[self.roles.cluster]
        texts = (text.lstrip("0") or "0" if text.isdigit() else text for text in labels.levels)
        return CategoricalColumn.from_codes(labels.codes, texts)

    @cached_property
    def row_keys(self) -> np.ndarray:
        """A hash of each row's cluster label, in block order."""
        if self.loaded is None or self.roles.cluster is None:
            return np.empty(0, np.uint64)
        labels = self._cluster_labels
        return compute_label_keys(labels.levels)[labels.codes[self.loaded.rows]]

    def load_rows(self) -> None:
        """Load the rows into memory, if they fit the budget."""
        with self._lock:
            byte_count = 8 * self.profile.raw_row_counts.total() * len(self.roles.columns)
            if self.loaded is None and self.budget.reserve_bytes(self, byte_count, "files", required=True):
                batch = concatenate_batches([subset.batch for subset in self.read_subsets()])
                mask = np.concatenate([_unpack_mask(*packed) for packed in self.profile.masks])
                self.loaded = self._apply_mask(batch, mask)
                self._batches.clear()

    def read_subsets(self) -> Iterator[RowSubset]:
        """Yield the rows, in the same order on every call."""
        if self.loaded is not None:
            yield self.loaded
            return
        for batch, packed in zip_longest(self._batches, self.profile.masks):
            if batch is None or packed is None or batch.row_count != packed[0]:
                raise InputError(f"{self.source.name} changed while it was in use. Run again.")
            yield self._apply_mask(batch, _unpack_mask(*packed))


def _unpack_mask(row_count: int, bits: np.ndarray | None) -> np.ndarray:
    return np.ones(row_count, bool) if bits is None else np.unpackbits(bits, count=row_count).view(bool)


def _read_batches(source: Source, roles: Roles) -> Iterator[RowBatch]:
    if roles.identifier is None or roles.cluster is not None:
        batches = source.read_batches(roles.numeric, roles.labels)
    else:
        batches = read_unique_samples(source, roles, roles.identifier)
    return (batch for batch in batches if batch.row_count)
