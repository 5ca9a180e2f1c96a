"""Header detection and parsing for rows of text cells, as in text files and workbooks."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from desparse.exceptions import InputError
from desparse.io import cell_parsing, limits
from desparse.io.arrays import ROW_NAMES, find_row_name_columns
from desparse.io.cell_parsing import MISSING, CategoricalColumn, NumberFormat, RowLocator, is_decimal_fraction
from desparse.io.row_batch import RowBatch, Source
from desparse.io.summary_rows import check_sum_rows, is_summary_label

Row = tuple[int, list[str]]  # the number of the row's last line, and its cells
FOOTER_ROW_COUNT = 8  # the rows searched for a summary label, which footnotes may follow


def count_nonblank(cells: Iterable[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


class CellSource(Source):
    """A source whose columns are inferred from its first rows, the `head`."""

    row_term = "line"
    untyped = True
    slow_to_parse = True
    unquoted_commas = False  # whether the separator is a comma and no cell is quoted

    def __init__(self, name: str, head: list[Row]) -> None:
        self.name = name
        head = [row for row in head if count_nonblank(row[1])]
        if not head:
            raise InputError(f"{name} is empty. It requires a header and rows of values.")
        lengths = Counter(len(cells) for _, cells in reversed(head))
        self.cell_count = max(lengths, key=lambda length: length * lengths[length])  # mode, weighted by cells
        limits.check_column_count(self.cell_count, name)
        header_index = _find_header([cells for _, cells in head], self.cell_count)
        self.header_line, header = head[header_index]
        body = [cells for _, cells in head[header_index + 1 :] if len(cells) == self.cell_count]
        self._head: list[Sequence[str]] = list(zip(*body)) or [()] * self.cell_count
        names = self._parse_header(header)
        self.names = [name for name in names if name]
        self.column_indices = {name: index for index, name in enumerate(names) if name}
        self.ignored = find_row_name_columns(self.names)
        self._min_cell_count = max(self.column_indices.values(), default=0) + 1

    def _parse_header(self, header: list[str]) -> list[str]:
        """Return a name for each cell of a row. That of an empty column is empty."""
        names = [cell.strip() for cell in header]
        names[0] = names[0].removeprefix("# ")  # NumPy's header prefix
        location = f"{self.row_term} {self.header_line} of {self.name}"
        if cell_parsing.is_numeric_header(names):
            raise InputError(f"Expected column names, but there are numbers in {location}. Add a header.")
        mismatch = f"There are {len(names)} names in {location}, but {self.cell_count} cells in later rows."
        first = self._head[0]
        has_row_names = len(set(first)) == len(first) and not any(map(is_decimal_fraction, first))
        if len(names) == self.cell_count - 1 and count_nonblank(self._head[-1]) and has_row_names:
            if self.unquoted_commas and all(map(str.isdigit, first)):
                raise InputError(
                    f"{mismatch} If the first column contains row numbers, begin the header with a comma; "
                    "if a number contains a comma, quote it."
                )
            names.insert(0, "")  # R's write.table omits the row names from the header
        if count_nonblank(names[self.cell_count :]):
            raise InputError(f"{mismatch} Give every row a cell for each column.")
        names = names[: self.cell_count] + [""] * (self.cell_count - len(names))
        unnamed = [i for i, name in enumerate(names) if not name and count_nonblank(self._head[i])]
        if unnamed and not any(names[: unnamed[0]]):
            names[unnamed.pop(0)] = ROW_NAMES
        if unnamed:
            raise InputError(
                f"Column {unnamed[0] + 1} has values, but no name in {location}. Name or delete it; "
                "or, if the cells were split incorrectly, set `separator`."
            )
        return names

    def get_head(self, name: str) -> Sequence[str]:
        return self._head[self.column_indices[name]]

    def find_text_columns(self, names: Collection[str]) -> set[str]:
        irregular = self.find_irregular_columns(names)
        return {name for name in irregular if cell_parsing.is_text_column(self.get_head(name))}

    def find_irregular_columns(self, names: Iterable[str], mark: str = ".") -> list[str]:
        """Return the columns whose head has a cell that is neither a float literal nor a missing value."""
        return [name for name in names if not _is_float_column(self.get_head(name), mark)]

    def create_locator(self, lines: Sequence[int] | np.ndarray) -> RowLocator:
        row_term, name = self.row_term, self.name
        return lambda row: f"{row_term} {lines[row]} of {name}"

    def parse_rows(
        self, rows: Iterable[Row], numeric: Sequence[str], labels: Sequence[str], known: NumberFormat | None
    ) -> RowBatch:
        """Parse the non-empty rows. Unless the number format is `known`, it is detected from them."""
        nonempty = [row for row in rows if any(map(str.strip, row[1]))]
        locator, width = self.create_locator(np.array([line for line, _ in nonempty])), self._min_cell_count
        for row, (_, cells) in enumerate(nonempty):
            if not width <= len(cells) <= self.cell_count or count_nonblank(cells[width:]):
                raise InputError(
                    f"There are {len(cells)} cell(s) in {locator(row)}, which begins {cells[0][:40]!r}, but "
                    f"{width} columns. Complete or delete it, and quote cells that contain the separator."
                )
        columns = list(islice(zip(*(cells for _, cells in nonempty)), width)) or [()] * width
        selected = [columns[self.column_indices[name]] for name in numeric]
        known = known or cell_parsing.detect_number_format(chain.from_iterable(selected), None)
        number_format = known or self.get_default_format(selected, locator)
        block = np.empty((len(numeric), len(nonempty)))
        for values, name, column in zip(block, numeric, selected):
            try:
                values[:] = _parse_floats(column, number_format.mark)
            except pa.ArrowInvalid:
                values[:] = encode_labels(column).parse_numbers(name, locator, number_format)
        encoded = {name: encode_labels(columns[self.column_indices[name]]) for name in labels}
        return RowBatch.from_block(block, encoded, locator)

    def read_batches(self, numeric: Sequence[str], labels: Sequence[str]) -> Iterator[RowBatch]:
        batches = self.parse_batches(numeric, labels)
        return check_sum_rows(batches) if numeric and self.rows_are_samples else batches

    def parse_batches(self, numeric: Sequence[str], labels: Sequence[str]) -> Iterator[RowBatch]:
        raise NotImplementedError

    def check_footer(self, rows: Sequence[Sequence[str]], labels: Sequence[str]) -> None:
        """Reject labelled summary rows at the end of a spreadsheet, which would be read as observations."""
        label_indices = {self.column_indices[name] for name in labels}
        for index, head_cells in enumerate(self._head[:3] if self.rows_are_samples else ()):
            footer_cells = [cells[index] for cells in rows if len(cells) > index]
            for cell in footer_cells:
                recurs = footer_cells.count(cell) > 1 or cell in head_cells[: -len(rows)]
                if not recurs and is_summary_label(cell, may_be_level=index in label_indices):
                    raise InputError(
                        f"One of the last rows of {self.name} is labelled {cell!r}, which indicates a "
                        "summary row. Delete it or, if it is an observation, change the label."
                    )


def encode_labels(cells: Sequence[str] | pa.Array) -> CategoricalColumn:
    """Encode text cells, among which strings such as NA are missing values."""
    encoded = (cells if isinstance(cells, pa.Array) else pa.array(cells, pa.string())).dictionary_encode()
    texts = map(cell_parsing.normalize_label, encoded.dictionary.to_pylist())
    return CategoricalColumn.from_codes(encoded.indices.to_numpy(), texts, MISSING)


def _parse_floats(cells: Sequence[str], mark: str) -> np.ndarray:
    text = pc.utf8_trim_whitespace(pa.array(cells, pa.string()))
    text = pc.if_else(pc.is_in(text, pa.array(MISSING)), "nan", text)
    if mark == ",":  # invalidate points first, so that none is parsed as the decimal mark
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    return text.cast(pa.float64()).to_numpy()


def _is_float_column(cells: Sequence[str], mark: str) -> bool:
    try:
        for cell in set(cells).difference(MISSING):
            float(cell if mark == "." else cell.replace(mark, "."))
    except ValueError:
        return False
    return True


def _find_header(rows: list[list[str]], cell_count: int) -> int:
    """Return the index of the most complete row above the values. Titles and comments have fewer cells."""
    width = max(count_nonblank(cells) for cells in rows if len(cells) == cell_count)
    header, header_width = None, 0
    for index, cells in enumerate(rows):
        count = count_nonblank(cells)
        is_comment = cells[0].startswith("#") and len(cells) != cell_count
        if is_comment or not (2 * count > width or (count == width - 1 and not cells[0].strip())):
            continue
        numbers = (any(map(str.isdigit, cell)) and cell_parsing.is_number(cell) for cell in cells)
        if header is not None and len(cells) == cell_count and any(numbers):
            break
        if abs(count - width) < abs(header_width - width) or header is None:
            header, header_width = index, count
        if count == width:
            break
    return header or 0
