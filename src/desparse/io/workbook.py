"""A worksheet of an Excel or OpenDocument workbook."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from desparse.exceptions import InputError, format_names
from desparse.io import limits
from desparse.io.cell_parsing import NumberFormat, detect_number_format, normalize_label
from desparse.io.column_names import ColumnIndex
from desparse.io.header_detection import FOOTER_ROW_COUNT, CellSource, Row, count_nonblank
from desparse.io.options import ReadOptions
from desparse.io.row_batch import RowBatch

_HEAD_CELL_COUNT = 50_000


class WorksheetSource(CellSource):
    """The requested sheet, or else the only visible one with data."""

    row_term = "row"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        try:
            with CalamineWorkbook.from_path(path) as book:
                self._sheet = _select_sheet(book, options.sheet, str(path))
        except (CalamineError, OSError) as error:
            raise InputError(f"{path} cannot be read as a workbook: {error}. Save it again.") from None
        head_row_count = 20 + _HEAD_CELL_COUNT // self._sheet.width
        cells = chain.from_iterable(islice(self._sheet.iter_rows(), head_row_count))
        strings = (cell for cell in cells if isinstance(cell, str))
        self._format = detect_number_format(strings, options.decimal) or NumberFormat()
        super().__init__(str(path), list(islice(self._read_rows(), head_row_count)))

    def _read_rows(self) -> Iterator[Row]:
        return enumerate((list(map(self._format_cell, cells)) for cells in self._sheet.iter_rows()), 1)

    def _format_cell(self, cell: Any) -> str:
        """Convert a cell to text. A float keeps every digit, and gets the decimal mark of the text cells."""
        return normalize_label(cell).replace(".", self._format.mark) if isinstance(cell, float) else str(cell)

    def parse_batches(self, numeric: Sequence[str], labels: Sequence[str]) -> Iterator[RowBatch]:
        rows = (row for row in islice(self._read_rows(), self.header_line, None) if count_nonblank(row[1]))
        footer: list[Row] = []
        while chunk := list(islice(rows, limits.get_block_row_count(8 * self.cell_count))):
            yield self.parse_rows(chunk, numeric, labels, self._format)
            footer = (footer + chunk)[-FOOTER_ROW_COUNT:]
        self.check_footer([cells for _, cells in footer], labels)


def _has_numbers(sheet: Any) -> bool:
    return sheet.width > 1 and any(isinstance(cell, int | float) for row in sheet.iter_rows() for cell in row)


def _select_sheet(book: CalamineWorkbook, requested: str | None, name: str) -> Any:
    if requested is None:
        visible = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        titles = [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == visible]
    elif (title := ColumnIndex(book.sheet_names).find_name(requested)) is not None:
        titles = [title]
    else:
        raise InputError(f"{name} has no `sheet` {requested!r}. Use one of {format_names(book.sheet_names)}.")
    sheets = [book.get_sheet_by_name(title, load_merged_cells=False) for title in titles]
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        raise InputError(f"{name} is empty. It requires a header and rows of values.")
    if len(sheets) > 1 and len(sheets := list(filter(_has_numbers, sheets)) or sheets) > 1:
        raise InputError(f"{name} has the sheets {format_names(s.name for s in sheets)}. Set `sheet` to one.")
    return sheets[0]
