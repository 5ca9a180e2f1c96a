"""The single pass over a table that computes its sites, missing counts, levels, means and digests."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from desparse.data.moments import find_run_offsets
from desparse.data.roles import Roles
from desparse.data.transforms import apply_transforms
from desparse.io import limits
from desparse.io.column_names import normalize_name
from desparse.io.row_batch import RowBatch
from desparse.utils.column_kernels import COUNT, STATISTIC_COUNT, hash_rows, merge_summaries, summarize_block
from desparse.utils.threads import map_in_order

NO_SITE = "(no site)"
_CPU_CACHE_BYTES = 2**22  # a block of this size is still in the CPU cache when it is summarized


class _ProfileTask(NamedTuple):
    batch: RowBatch
    part: str
    rows: np.ndarray  # grouped by site
    sites: np.ndarray  # for every row of the batch
    seeds: np.ndarray  # the hash of every row's categorical values
    mask: np.ndarray  # shared by the batch's tasks, each of which clears the rows that it drops
    is_last: bool


class _BlockProfile(NamedTuple):
    sites: np.ndarray
    counts: np.ndarray
    summary: np.ndarray
    digests: np.ndarray
    missing_counts: Iterable[tuple[int, np.ndarray]] = ()  # per site code and column, before dropping
    missing_rows: tuple[int, ...] = ()  # the first incomplete row, if any


def compute_label_keys(texts: Iterable[str]) -> np.ndarray:
    """Return a 64-bit hash of each text, which is identical in every process."""
    hashes = (blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(hashes), "<u8").astype(np.uint64)


class DataProfile:
    """A table's statistics by site code. Codes are assigned in order of first occurrence."""

    def __init__(self, batches: Iterable[RowBatch], roles: Roles, default_site: str, missing: str) -> None:
        self.roles, self.missing, self._default_site = roles, missing, default_site
        self.site_codes: dict[str, int] = {}
        self.summary = np.zeros((1, STATISTIC_COUNT, len(roles.numeric)))
        self.raw_row_counts: Counter[int] = Counter()  # before dropping
        self.row_counts: Counter[int] = Counter()
        self.level_counts = {name: defaultdict[int, Counter[str]](Counter) for name in roles.categorical}
        self.missing_counts: dict[int, np.ndarray] = {}  # over `roles.columns`
        self.first_missing_location = ""
        self.digests: dict[tuple[int, str], tuple[int, int]] = {}  # row count and digest, by site and file
        self.masks: list[tuple[int, np.ndarray | None]] = []  # each batch's row count and packed row mask
        self._keys = compute_label_keys(map(normalize_name, roles.numeric))
        self._levels: dict[str, set[str]] = {name: set() for name in roles.categorical}
        self._missing_rows: list[int] = []
        for task, result in map_in_order(self._run_task, self._create_tasks(batches)):
            self._merge_result(task, result)

    def encode_sites(self, batch: RowBatch) -> np.ndarray:
        codes = self.site_codes
        if self.roles.site is None:
            return np.full(batch.row_count, codes.setdefault(self._default_site, 0))
        labels = batch.labels[self.roles.site]
        missing_code = codes.setdefault(NO_SITE, len(codes)) if (labels.codes < 0).any() else -1
        return labels.map_codes(codes, missing_code)

    def _create_tasks(self, batches: Iterable[RowBatch]) -> Iterator[_ProfileTask]:
        width = len(self.roles.numeric)
        step = min(limits.get_block_row_count(width), max(256, _CPU_CACHE_BYTES // (8 * max(width, 1))))
        for batch in batches:
            sites, seeds = self.encode_sites(batch), self._hash_categories(batch)
            mask, start = np.ones(batch.row_count, bool), 0
            for part, row_count in batch.parts or (("", batch.row_count),):
                order = np.arange(start, start + row_count)
                if len(self.site_codes) > step // 16:  # too many sites to summarize each in every block
                    order = order[np.argsort(sites[order], kind="stable")]
                start += row_count
                for first in range(0, row_count, step):
                    rows = order[first : first + step]
                    if len(self.site_codes) > 1:
                        rows = rows[np.argsort(sites[rows], kind="stable")]
                    is_last = start == batch.row_count and first + step >= row_count
                    yield _ProfileTask(batch, part, rows, sites, seeds, mask, is_last)

    def _hash_categories(self, batch: RowBatch) -> np.ndarray:
        seeds = np.zeros(batch.row_count, np.uint64)
        for name in self.roles.categorical:
            labels = batch.labels[name]
            self._levels[name].update(labels.levels)
            limits.check_level_count(len(self._levels[name]), name)
            keys = compute_label_keys(normalize_name(f"{name}\0{level}") for level in (*labels.levels, ""))
            seeds += keys[labels.codes]
        return seeds

    def _run_task(self, task: _ProfileTask) -> tuple[_ProfileTask, _BlockProfile]:
        batch, rows, roles = task.batch, task.rows, self.roles
        block = batch.take_rows(rows)
        apply_transforms(block, roles.numeric, roles.transforms, lambda row: batch.locate_row(rows[row]))
        result = self._profile_block(task, block, rows)
        missing_labels = [batch.labels[name].codes[rows] < 0 for name in roles.labels]
        if result.summary[:, COUNT].sum() == block.size and not any(map(np.any, missing_labels)):
            return task, result
        missing = np.vstack([~np.isfinite(block), *missing_labels])
        if self.missing != "error":
            required = missing
            if self.missing == "mean":  # only responses, site and cluster: validation rejects a missing level
                responses = missing[len(block) - len(roles.responses) : len(block)]
                required = np.vstack([responses, missing[len(block) + len(roles.categorical) :]])
            task.mask[rows] = complete = ~required.any(axis=0)
            result = self._profile_block(task, block.compress(complete, axis=1), rows[complete])
        starts = find_run_offsets(task.sites[rows])[:-1]
        counts = zip(task.sites[rows[starts]].tolist(), np.add.reduceat(missing, starts, 1, np.int64).T)
        return task, result._replace(missing_counts=counts, missing_rows=(int(rows[missing.any(0)].min()),))

    def _profile_block(self, task: _ProfileTask, block: np.ndarray, rows: np.ndarray) -> _BlockProfile:
        sites = task.sites[rows]
        offsets = find_run_offsets(sites)
        digests = hash_rows(block, self._keys, task.seeds[rows], offsets)
        return _BlockProfile(sites[offsets[:-1]], np.diff(offsets), summarize_block(block, offsets), digests)

    def _merge_result(self, task: _ProfileTask, result: _BlockProfile) -> None:
        if (shortfall := len(self.site_codes) - len(self.summary)) > 0:
            padding = np.zeros((max(shortfall, len(self.summary) // 2), *self.summary.shape[1:]))
            self.summary = np.concatenate([self.summary, padding])
        merge_summaries(self.summary, result.sites, result.summary)
        for site, count, value in zip(result.sites.tolist(), result.counts.tolist(), result.digests.tolist()):
            self.row_counts[site] += count
            previous_count, previous_value = self.digests.get((site, task.part), (0, 0))
            self.digests[site, task.part] = (previous_count + count, (previous_value + value) % 2**64)
        for site, counts in result.missing_counts:
            self.missing_counts[site] = self.missing_counts.get(site, 0) + counts
        self._missing_rows += result.missing_rows
        if task.is_last:
            self._finish_batch(task.batch, task.sites, task.mask)

    def _finish_batch(self, batch: RowBatch, sites: np.ndarray, mask: np.ndarray) -> None:
        self.masks.append((batch.row_count, None if mask.all() else np.packbits(mask)))
        self.raw_row_counts.update({site: n for site, n in enumerate(np.bincount(sites).tolist()) if n})
        if self.missing == "error" and self._missing_rows and not self.first_missing_location:
            self.first_missing_location = batch.locate_row(min(self._missing_rows))
        for name in self.roles.categorical:
            labels = batch.labels[name]
            valid, level_count = mask & (labels.codes >= 0), len(labels.levels)
            pairs, counts = np.unique(sites[valid] * level_count + labels.codes[valid], return_counts=True)
            for pair, count in zip(pairs.tolist(), counts.tolist()):
                self.level_counts[name][pair // level_count][labels.levels[pair % level_count]] += count
