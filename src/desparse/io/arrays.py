"""Arrays and data frames as a source, without copying their numeric columns."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
lazy import pyarrow as pa
lazy from pyarrow import types

from desparse.exceptions import InputError
from desparse.io import limits
from desparse.io.cell_parsing import CategoricalColumn, is_text_column
from desparse.io.column_names import NameTuple
from desparse.io.row_batch import ColumnView, RowBatch, Source

ROW_NAMES = "row names"
ROW_NAMES_REASON = "holds row names"  # stored in studies, and compared
_UNSUPPORTED = ("complex", "timedelta", "duration", "list", "large_list", "fixed_size_list", "struct", "map")


def get_library_name(data: object) -> str:
    """Return the data frame library that defines the class of `data` or a base class. Imports nothing."""
    packages = (base.__module__.partition(".")[0] for base in type(data).__mro__)
    return next((package for package in packages if package in ("pandas", "polars", "pyarrow")), "")


def find_row_name_columns(names: Sequence[str]) -> dict[str, str]:
    """Return the columns in which R, pandas and polars write row names, as entries of `Source.ignored`."""
    columns = [name for name in names[:2] if name in (ROW_NAMES, "", "Unnamed: 0", "Unnamed: 0.1", "...1")]
    columns += [name for name in names[-4:] if name.startswith("__index_level_")]
    return dict.fromkeys(columns, ROW_NAMES_REASON)


def is_numeric_type(arrow_type: Any) -> bool:
    predicates = (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal, types.is_null)
    return any(predicate(arrow_type) for predicate in predicates)


class ArraySource(Source):
    """The columns of arrays, series and data frames with equal row counts."""

    in_memory = True

    def __init__(self, name: str) -> None:
        self.name, self.ignored = name, {}
        self.names: list[str] = []
        self._row_count: int | None = None
        self._index: Any = None
        self._buffers: list[Any] = []
        self._numeric: dict[str, tuple[int, int]] = {}  # the indices of the buffer, and of the column in it
        self._non_numeric: dict[str, Any] = {}

    def add_columns(self, data: Any, title: str, prefix: str = "x", allow_1d: bool = False) -> NameTuple:
        """Add the columns of `data`, which messages call `title`, and return their names."""
        if hasattr(data, "__dask_graph__"):
            raise InputError(
                f"{title} is a Dask collection, whose rows would all be fetched. Pass one Dask DataFrame to "
                "fit_sites, which leaves them on the workers, or call compute() first."
            )
        if get_library_name(data) == "polars":
            data = (data.to_frame(data.name or f"{prefix}0") if len(data.shape) == 1 else data).to_arrow()
        if get_library_name(data) == "pandas":
            names = self._add_pandas(data, title, prefix)
        elif get_library_name(data) == "pyarrow" and hasattr(data, "column_names"):
            names = self._add_arrow(data, title)
        else:
            array = _to_2d_array(data, title, allow_1d)
            self._check_shape(title, *array.shape)
            names = [f"{prefix}{index}" for index in range(array.shape[1])]
            if array.dtype.kind in "biuf":
                self._add_buffer(array, names)
            else:
                self._non_numeric.update(zip(names, array.T))
        self.names += names
        self.ignored |= find_row_name_columns(names)
        return tuple(names)

    def add_labels(self, labels: Any, name: str) -> None:
        if get_library_name(labels) == "pandas" and hasattr(labels, "iloc"):
            self._check_index(labels.index, name)
        if get_library_name(labels) != "pandas" or labels.ndim != 1:
            columns = _to_2d_array(labels, name, allow_1d=True)
            if columns.shape[1] != 1:
                raise InputError(f"{name} must have one label for each row, but has shape {columns.shape}.")
            labels = columns[:, 0]
        self._check_shape(name, len(labels), 1)
        self.names.append(name)
        self._non_numeric[name] = labels

    def _check_shape(self, title: str, row_count: int, column_count: int) -> None:
        limits.check_column_count(column_count, title)
        if self._row_count not in (None, row_count):
            raise InputError(f"Row counts are inconsistent: {title} has {row_count}, not {self._row_count}.")
        self._row_count = row_count

    def _check_index(self, index: Any, title: str) -> None:
        if self._index is not None and len(index) == len(self._index) and not index.equals(self._index):
            raise InputError(
                f"The index of {title} differs from that of the other inputs, so the rows may be misaligned. "
                "Align them with .loc, or pass arrays to pair the rows by position."
            )
        self._index = index

    def _add_buffer(self, values: Any, names: Sequence[str]) -> None:
        self._numeric.update((name, (len(self._buffers), column)) for column, name in enumerate(names))
        self._buffers.append(values)

    def _add_pandas(self, data: Any, title: str, prefix: str) -> list[str]:
        frame = data.to_frame() if data.ndim == 1 else data
        self._check_shape(title, *frame.shape)
        self._check_index(frame.index, title)
        labels = frame.columns.tolist()
        unnamed = labels == list(range(len(labels)))
        names = [f"{prefix}{label}" if unnamed else str(label) for label in labels]
        mask = np.array([isinstance(t, np.dtype) and t.kind in "biuf" for t in frame.dtypes], bool)
        numeric = frame if mask.all() else frame.iloc[:, mask]
        numeric_names = [name for name, is_numeric in zip(names, mask) if is_numeric]
        if 8 * numeric.size <= limits.BLOCK_BYTES:
            self._add_buffer(numeric.to_numpy(np.float64), numeric_names)
        elif np.may_share_memory(numeric.iloc[:1].to_numpy(), numeric.iloc[:1, 0].to_numpy()):
            self._add_buffer(numeric.to_numpy(), numeric_names)
        else:
            for name, (_, column) in zip(numeric_names, numeric.items()):
                self._add_buffer(column.to_numpy()[:, None], [name])
        self._non_numeric.update((names[index], frame.iloc[:, index]) for index in np.flatnonzero(~mask))
        return names

    def _add_arrow(self, data: Any, title: str) -> list[str]:
        table = pa.table(data)
        self._check_shape(title, *table.shape)
        for name, column in zip(table.column_names, table.columns):
            if not is_numeric_type(column.type):
                self._non_numeric[name] = column
            elif types.is_floating(column.type) or types.is_integer(column.type):
                zero_copy = column.num_chunks == 1 and not column.null_count
                self._add_buffer(column.to_numpy()[:, None] if zero_copy else column, [name])
            else:
                self._add_buffer(column.cast(pa.float64()), [name])
        return table.column_names

    @classmethod
    def from_frame(cls, frame: Any, name: str) -> ArraySource:
        """A pandas index becomes a column of row names, unless it is a RangeIndex."""
        source = cls(name)
        source.add_columns(frame, name)
        index = source._index
        if index is not None and type(index).__name__ != "RangeIndex" and not source.ignored:
            column = ROW_NAMES if index.name is None else str(index.name)
            if column not in source.names:
                source.names.insert(0, column)
                source._non_numeric[column], source.ignored[column] = index, ROW_NAMES_REASON
        return source

    def _locate_row(self, row: int) -> str:
        return f"row {row} (counting from 0) of {self.name}"

    def encode_column(self, name: str) -> CategoricalColumn:
        if name in self._non_numeric:
            return CategoricalColumn.from_values(self._non_numeric[name])
        buffer, column = self._numeric[name]
        values = self._buffers[buffer]
        return CategoricalColumn.from_values(values[:, column] if isinstance(values, np.ndarray) else values)

    def find_text_columns(self, names: Collection[str]) -> set[str]:
        return {name for name in names if name in self._non_numeric and self._is_text(name)}

    def _is_text(self, name: str) -> bool:
        values = self._non_numeric[name]
        dtype = str(values.dtype if hasattr(values, "dtype") else values.type)
        if dtype.startswith(_UNSUPPORTED):
            raise InputError(
                f"Column {name!r} of {self.name} has type {dtype}. Convert it to numbers, or `exclude` it."
            )
        if dtype.startswith(("category", "dictionary")):
            return True
        try:
            return _to_floats(values) is None and is_text_column(self.encode_column(name).levels)
        except TypeError as error:
            raise TypeError(
                f"Each cell of the argument must be a string or a number, unlike column {name!r} ({error})."
            ) from None

    def read_batches(self, numeric: Sequence[str], labels: Sequence[str]) -> Iterator[RowBatch]:
        buffers = list(self._buffers)
        index_pairs: dict[int, list[tuple[int, int]]] = {}
        for target, name in enumerate(numeric):
            if name in self._non_numeric:
                if (values := _to_floats(self._non_numeric[name])) is None:
                    values = self.encode_column(name).parse_numbers(name, self._locate_row)
                buffers.append(values[:, None])
            buffer, column = self._numeric.get(name, (len(buffers) - 1, 0))
            index_pairs.setdefault(buffer, []).append((column, target))
        views = [ColumnView(buffers[i], *np.array(pairs).T.copy()) for i, pairs in index_pairs.items()]
        encoded = {name: self.encode_column(name) for name in labels}
        yield RowBatch(self._row_count or 0, len(numeric), views, encoded, self._locate_row)


def _to_floats(values: Any) -> np.ndarray | None:
    """Convert a column of objects or nullable numbers. Return None if it is not numeric."""
    if not hasattr(values, "dtype") or values.dtype.kind not in "biufO":
        return None
    try:
        if isinstance(values, np.ndarray):
            return values.astype(np.float64)
        return values.to_numpy(np.float64, na_value=np.nan)
    except TypeError, ValueError:
        return None


def _to_2d_array(data: Any, title: str, allow_1d: bool) -> np.ndarray:
    # scikit-learn's estimator checks match parts of these messages.
    if hasattr(data, "toarray"):
        raise InputError(f"{title} is sparse, and sparse input is not supported. Pass {title}.toarray().")
    if isinstance(data, np.ma.MaskedArray):
        missing_value: Any = np.nan if data.dtype.kind in "biuf" else None
        data = np.where(np.ma.getmaskarray(data), missing_value, data.data)
    try:
        array = np.asarray(data)
        if array.dtype.kind == "U" and not isinstance(data, np.ndarray):
            array = np.asarray(data, dtype=object)  # or NumPy would convert NaN to the string 'nan'
    except ValueError:
        raise InputError(f"The rows of {title} differ in length. Give every row the same columns.") from None
    if array.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {title} must contain real numbers.")
    if array.dtype.names:
        raise InputError(f"{title} is a structured array. Pass pandas.DataFrame({title}).")
    if array.ndim != 2 and not (allow_1d and array.ndim == 1):
        raise InputError(
            f"{title} must be two-dimensional, but has shape {array.shape}. "
            "Reshape your data: .reshape(-1, 1) makes one column, and .reshape(1, -1) one row."
        )
    return array[:, None] if array.ndim == 1 else array
