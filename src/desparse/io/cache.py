"""Repeated passes over a source within a memory budget."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from desparse.exceptions import InputError, StorageError
from desparse.io.cell_parsing import CategoricalColumn
from desparse.io.limits import MemoryBudget
from desparse.io.row_batch import RowBatch, concatenate_batches
from desparse.io.spill_file import SpillFile

_SpilledBatch = tuple[int, RowBatch, dict[str, tuple[str, ...]]]  # offset, batch without data, and levels
_SpillIndex = list[_SpilledBatch] | None  # None if spilling is disabled or has failed


class BatchCache:
    """Serves later passes from memory, else from the spill file if `spill` is set, else from the source."""

    def __init__(self, read: Callable[[], Iterable[RowBatch]], budget: MemoryBudget, spill: bool) -> None:
        self._read, self._budget, self._spill = read, budget, spill
        self._entries: Iterable[RowBatch | _SpilledBatch] | None = None

    def record_batches(self) -> Iterator[RowBatch]:
        """Make the first pass."""
        batches, retained = iter(self._read()), deque[RowBatch]()
        for batch in batches:
            retained.append(batch)
            yield batch
            if not self._budget.reserve_bytes(batch, batch.nbytes, "files", required=False):
                break
        else:
            self._entries = retained
            return
        spilled: _SpillIndex = [] if self._spill else None
        while retained:
            spilled = self._spill_batch(retained.popleft(), spilled)
        for batch in batches:
            spilled = self._spill_batch(batch, spilled)
            yield batch
        self._entries = spilled

    def _spill_batch(self, batch: RowBatch, spilled: _SpillIndex) -> _SpillIndex:
        if spilled is None:
            return None
        codes = np.array([column.codes for column in batch.labels.values()], np.int32)
        try:
            offset = self._budget.spill_file.write_arrays([batch.to_block(), codes])
        except StorageError:  # later passes parse the source again
            return None
        levels = {name: column.levels for name, column in batch.labels.items()}
        spilled.append((offset, replace(batch, views=[], labels={}), levels))
        return spilled

    def clear(self) -> None:
        self._entries = None

    def __iter__(self) -> Iterator[RowBatch]:
        if self._entries is None:
            return iter(self._read())
        return (_load_batch(entry, self._budget.spill_file) for entry in self._entries)


def _load_batch(entry: RowBatch | _SpilledBatch, file: SpillFile) -> RowBatch:
    if isinstance(entry, RowBatch):
        return entry
    offset, batch, levels = entry
    block = np.empty((batch.column_count, batch.row_count))
    codes = np.empty((len(levels), batch.row_count), np.int32)
    file.read_arrays(offset, [block, codes])
    labels = {name: CategoricalColumn(column, levels[name]) for name, column in zip(levels, codes)}
    return RowBatch.from_block(block, labels, batch.locate_row, batch.parts)


def load_source(batches: Iterable[RowBatch], operation: str, name: str, budget: MemoryBudget) -> RowBatch:
    """Concatenate all batches of the source `name`, for an `operation` that requires them in memory."""
    nonempty, byte_count = [], 0
    for batch in batches:
        nonempty += [batch] if batch.row_count else []
        byte_count += batch.nbytes
        if byte_count > budget.memory:
            raise InputError(
                f"{operation} requires all of {name} in memory, which exceeds the budget of "
                f"{budget.memory / 1e6:,.1f} MB. Increase `memory`, or select fewer columns."
            )
    if not nonempty:
        raise InputError(f"{name} has no rows.")
    batch = concatenate_batches(nonempty)
    budget.reserve_bytes(batch, byte_count, "files", required=True)
    return batch
