"""Parquet files, read in batches."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from desparse.io import limits
from desparse.io.access import InputFile
from desparse.io.arrays import ROW_NAMES_REASON, ArraySource, find_row_name_columns, is_numeric_type
from desparse.io.cell_parsing import CategoricalColumn, RowLocator
from desparse.io.row_batch import RowBatch, Source
from desparse.utils.threads import get_thread_count

_HEAD_ROW_COUNT = 1000


def convert_to_block(batch: pa.RecordBatch, names: Sequence[str], parsed: Mapping[str, Any]) -> np.ndarray:
    """Convert the leading columns of `batch`, called `names`. `parsed` replaces the non-numeric ones."""
    indices = [index for index, name in enumerate(names) if name not in parsed]
    if not indices or not len(batch):
        values = np.empty((len(indices), len(batch)))
    else:
        selected = batch if len(indices) == batch.num_columns else batch.select(indices)
        values = selected.to_tensor(null_to_nan=True, row_major=False).to_numpy().T
    if not parsed:
        return values.astype(np.float64, copy=False)
    block = np.empty((len(names), len(batch)))
    block[indices] = values
    for index, name in enumerate(names):
        if name in parsed:
            block[index] = parsed[name]
    return block


class ParquetSource(Source):
    """One file. `partition` has the constant columns from its path, as in site=a/part-0.parquet."""

    def __init__(self, path: Path, partition: Mapping[str, str] | None = None) -> None:
        self.name, self._file = str(path), InputFile(path)
        with self._open_file() as file:
            schema, self._row_count = file.schema_arrow, file.metadata.num_rows
        self._partition = {key: value for key, value in (partition or {}).items() if key not in schema.names}
        self.names = [*schema.names, *self._partition]
        types = schema.types
        tensor_types = {t for t in set(types) if pa.types.is_integer(t) or t in (pa.float32(), pa.float64())}
        self._types_to_convert = {name: t for name, t in zip(self.names, types) if t not in tensor_types}
        self.ignored = find_row_name_columns(self.names)
        index_columns = (schema.pandas_metadata or {}).get("index_columns", ())
        self.ignored |= {name: ROW_NAMES_REASON for name in index_columns if isinstance(name, str)}

    @contextmanager
    def _open_file(self) -> Iterator[pq.ParquetFile]:
        # A small buffer reads page by page. The default would load entire row groups.
        with self._file.open_stream() as stream:
            yield pq.ParquetFile(stream, buffer_size=2**14, pre_buffer=False)

    def _read_arrow_batches(self, names: Sequence[str], batch_size: int) -> Iterator[pa.RecordBatch]:
        stored = [name for name in names if name not in self._partition]
        with self._open_file() as file:
            use_threads = get_thread_count() >= pa.cpu_count()  # Arrow uses its entire pool or none of it
            for batch in file.iter_batches(batch_size, columns=stored, use_threads=use_threads):
                for name in names if self._partition else ():
                    if name in self._partition:
                        batch = batch.append_column(name, pa.repeat(self._partition[name], len(batch)))
                yield batch if batch.schema.names == list(names) else batch.select(names)

    def find_text_columns(self, names: Collection[str]) -> set[str]:
        types = self._types_to_convert
        candidates = [name for name in names if name in types and not is_numeric_type(types[name])]
        partition_columns = {name for name in names if name in self._partition}
        for batch in self._read_arrow_batches(candidates, _HEAD_ROW_COUNT) if candidates else ():
            head = ArraySource(self.name)
            return partition_columns | head.find_text_columns(head.add_columns(batch, self.name))
        return partition_columns

    def read_batches(self, numeric: Sequence[str], labels: Sequence[str]) -> Iterator[RowBatch]:
        to_convert = [name for name in numeric if name in self._types_to_convert or name in self._partition]
        start, width = 0, len(numeric) + len(labels)
        # A batch has an overhead per column, so a wide one is allowed more memory.
        batch_size = limits.get_block_row_count(max(width, min(4 * width, 1000)))
        if 8 * self._row_count * width <= limits.SMALL_BYTES["files"]:
            batch_size = max(self._row_count, 1)
        for batch in self._read_arrow_batches([*numeric, *labels], batch_size):
            locator = partial(_locate_row, self.name, start)
            parsed = {name: _convert_column(batch[name], name, locator) for name in to_convert}
            encoded = {name: CategoricalColumn.from_values(batch[name]) for name in labels}
            yield RowBatch.from_block(convert_to_block(batch, numeric, parsed), encoded, locator)
            start += len(batch)


def _convert_column(column: pa.Array, name: str, locate_row: RowLocator) -> np.ndarray:
    if is_numeric_type(column.type):
        return column.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return CategoricalColumn.from_values(column).parse_numbers(name, locate_row)


def _locate_row(name: str, start: int, row: int) -> str:
    return f"row {start + row + 1} of {name}"
