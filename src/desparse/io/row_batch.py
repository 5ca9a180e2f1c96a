"""The interface of a source, and the in-memory form of its rows. A block has shape (columns, rows)."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from desparse.io.cell_parsing import CategoricalColumn, NumberFormat, RowLocator
from desparse.utils.column_kernels import gather_block


class ColumnView(NamedTuple):
    """A zero-copy reference: `columns` of `values` are the batch's numeric columns `targets`."""

    values: Any  # a (rows, columns) array of any numeric type, or one Arrow column
    columns: np.ndarray
    targets: np.ndarray


@dataclass(frozen=True)
class RowBatch:
    """Consecutive rows of a source: numeric columns by index, and label columns by name."""

    row_count: int
    column_count: int
    views: list[ColumnView]
    labels: dict[str, CategoricalColumn]
    locate_row: RowLocator
    parts: tuple[tuple[str, int], ...] = ()  # the name and row count of each file of a concatenated source

    @classmethod
    def from_block(cls, block: np.ndarray, labels: dict[str, CategoricalColumn], *origin: Any) -> RowBatch:
        """Wrap a block. `origin` is `locate_row` and, optionally, `parts`."""
        indices = np.arange(len(block))
        return cls(block.shape[1], len(block), [ColumnView(block.T, indices, indices)], labels, *origin)

    @property
    def nbytes(self) -> int:
        return 8 * self.row_count * (self.column_count + len(self.labels))

    def copy_rows(self, block: np.ndarray, rows: np.ndarray, indices: np.ndarray | None = None) -> None:
        """Copy `rows` of each numeric column j to `block[indices[j]]`, unless that index is negative."""
        for values, columns, targets in self.views if len(rows) else ():
            if indices is not None:
                selected = indices[targets] >= 0
                columns, targets = columns[selected], indices[targets[selected]]
            if not len(targets):
                continue
            if not isinstance(values, np.ndarray):
                first = rows.min()
                block[targets[0]] = values[first : rows.max() + 1].to_numpy()[rows - first]
            elif values.dtype == np.float64 and values.flags.aligned:
                source = values.view()
                source.flags.writeable = False  # Numba would compile a second version for writable arrays
                gather_block(source, rows, columns, targets, block)
            else:
                block[targets] = values[np.ix_(rows, columns)].T

    def take_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the numeric columns of `rows` as a new block."""
        block = np.empty((self.column_count, len(rows)))
        self.copy_rows(block, rows)
        return block

    def to_block(self) -> np.ndarray:
        """Return all numeric columns, without a copy if they already form a block."""
        if len(self.views) == 1:
            values, columns, targets = self.views[0]
            if np.shape(values) == (self.row_count, self.column_count) and np.array_equal(columns, targets):
                return values.T.astype(np.float64, copy=False)
        return self.take_rows(np.arange(self.row_count))


def concatenate_batches(batches: list[RowBatch]) -> RowBatch:
    """Concatenate `batches`, and empty the list incrementally to free their memory."""
    if len(batches) == 1:
        return batches.pop()
    starts = np.cumsum([0, *(batch.row_count for batch in batches)])
    locators = [batch.locate_row for batch in batches]
    parts = tuple(part for batch in batches for part in batch.parts)
    labels = {}
    for name in batches[0].labels:
        levels: dict[str, int] = {}
        codes = np.concatenate([batch.labels[name].map_codes(levels) for batch in batches])
        labels[name] = CategoricalColumn(codes, tuple(levels))
    block = np.empty((batches[0].column_count, starts[-1]))
    for start in starts[:-1]:
        batch = batches.pop(0)
        block[:, start : start + batch.row_count] = batch.to_block()

    def locate_row(row: int) -> str:
        index = np.searchsorted(starts, row, side="right") - 1
        return locators[index](row - starts[index])

    return RowBatch.from_block(block, labels, locate_row, parts)


class Source:
    """Named columns that can be read repeatedly, always as the same batches."""

    name: str
    names: Sequence[str]
    ignored: dict[str, str]  # the columns that only an exact name selects, each with the reason
    in_memory = False  # if set, there is one batch, which allocates no additional memory
    rows_are_samples = True
    untyped = False  # whether column types are inferred from the first rows
    slow_to_parse = False  # whether parsing again is much slower than reading a spill file

    @property
    def row_name_column(self) -> str | None:
        return next(iter(self.ignored), None)

    def find_text_columns(self, names: Collection[str]) -> set[str]:
        raise NotImplementedError

    def get_default_format(self, columns: Iterable[Iterable[str]], locate_row: RowLocator) -> NumberFormat:
        """Return the number format for text `columns` in which no cell determines it."""
        return NumberFormat()

    def read_batches(self, numeric: Sequence[str], labels: Sequence[str]) -> Iterator[RowBatch]:
        """Read the columns `numeric` as floats, and the columns `labels` as categories."""
        raise NotImplementedError
