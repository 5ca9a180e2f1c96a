"""CSV and its dialects. Arrow parses regular chunks of lines, and the csv module parses irregular ones."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from desparse.exceptions import InputError
from desparse.io import limits
from desparse.io.access import InputFile
from desparse.io.cell_parsing import DECIMAL_REMEDY, MISSING, NumberFormat, RowLocator, detect_number_format
from desparse.io.column_names import Names
from desparse.io.header_detection import FOOTER_ROW_COUNT, CellSource, Row, encode_labels
from desparse.io.options import ReadOptions
from desparse.io.parquet import convert_to_block
from desparse.io.row_batch import RowBatch
from desparse.utils.threads import map_in_order

_SEPARATORS = "\t;|, "  # in increasing order of frequency within cells
_HEAD_LINE_COUNT, _HEAD_CHARACTER_COUNT = 1000, 2**17
_MAX_LINES_PER_CELL = 1000
_MAX_PARALLEL_COLUMNS = 10_000  # Arrow allocates about 8 kB per column on each thread


class _Chunk(NamedTuple):
    data: bytes  # complete lines, in UTF-8
    first_line: int
    line_count: int


class DelimitedSource(CellSource):
    """A text file, which may be compressed."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.name, self._file, self._options = str(path), InputFile(path), options
        csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_BYTES))
        with self._open_text() as stream:
            lines = self._read_head(stream)
            # Arrow receives the raw bytes, unless they need decoding or lines end in a bare CR.
            self._raw = options.encoding.lower() in ("utf-8", "utf8") and stream.newlines in ("\n", "\r\n")
        self._line_length = max(map(len, lines), default=0)
        self._separator = options.separator or _detect_separator(lines)
        limits.check_column_count(max(line.count(self._separator) for line in lines), self.name)  # fail early
        self.unquoted_commas = self._separator == "," and not any('"' in line for line in lines)
        reader = self._create_reader(lines)
        super().__init__(self.name, [(reader.line_num, cells) for cells in reader])

    @contextmanager
    def _open_text(self) -> Iterator[io.TextIOWrapper]:
        try:
            with self._file.open_stream() as raw:
                yield io.TextIOWrapper(io.BufferedReader(raw, 2**16), self._options.encoding)
        except UnicodeError:
            raise self._create_decoding_error() from None

    def _create_decoding_error(self) -> InputError:
        return InputError(
            f"{self.name} is not text in the encoding {self._options.encoding}. Save it as CSV in UTF-8, or "
            "set `encoding`: Excel writes 'cp1252', and 'utf-16' for Unicode text. If it is in another "
            "format, use the suffix .gz, .parquet or .xlsx."
        )

    def _read_line(self, stream: IO[Any]) -> Any:
        line = stream.readline(limits.MAX_LINE_BYTES + 1)
        if len(line) > limits.MAX_LINE_BYTES:
            raise InputError(
                f"{self.name} has a line that exceeds the limit of {limits.MAX_LINE_BYTES:,} characters. "
                "Remove columns, or save it as Parquet."
            )
        return line

    def _read_head(self, stream: IO[str]) -> list[str]:
        lines, total_length, max_length = [self._read_line(stream).removeprefix("\ufeff")], 0, 0
        while len(lines) < _HEAD_LINE_COUNT and total_length < max(_HEAD_CHARACTER_COUNT, 4 * max_length):
            if not (line := self._read_line(stream)):
                break
            lines.append(line)
            total_length, max_length = total_length + len(line), max(max_length, len(line))
        if any("\0" in line for line in lines):
            raise self._create_decoding_error()
        return lines

    def _create_reader(self, lines: Any, strict: bool = False) -> Any:
        return csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=strict)

    def _read_chunks(self, labels: Names) -> Iterator[_Chunk]:
        chunk_size = int(np.clip(512 * self._line_length, limits.CHUNK_BYTES, 4 * limits.CHUNK_BYTES))
        with self._open_text() as text:
            stream: Any = text.buffer if self._raw else text
            encode: Callable[[Any], bytes] = bytes if self._raw else str.encode
            for _ in range(self.header_line):
                self._read_line(stream)
            first_line, footer = self.header_line + 1, list[bytes]()
            while data := encode(stream.read(chunk_size) + self._read_line(stream)):
                parts, quote_count = [data], _count_byte(data, b'"') if b'"' in data else 0
                while quote_count % 2 and len(parts) < _MAX_LINES_PER_CELL:  # inside a quoted cell
                    parts.append(encode(self._read_line(stream)))
                    quote_count += parts[-1].count(b'"')
                data = b"".join(parts)
                line_count = _count_byte(data, b"\n") + (not data.endswith(b"\n"))
                yield _Chunk(data, first_line, line_count)
                first_line, footer = first_line + line_count, (footer + _get_footer(data))[-FOOTER_ROW_COUNT:]
        prefixes = (line.decode(errors="replace").splitlines()[:1] for line in footer)
        self.check_footer([next(self._create_reader(prefix)) for prefix in prefixes], labels)

    def parse_batches(self, numeric: Names, labels: Names) -> Iterator[RowBatch]:
        head_cells = (cell for row in zip(*map(self.get_head, numeric)) for cell in row)
        detected = detect_number_format(head_cells, self._options.decimal)
        number_format = detected or NumberFormat()
        irregular = self.find_irregular_columns(numeric, number_format.mark)  # such as TRUE and FALSE

        def parse_chunk(chunk: _Chunk) -> RowBatch:
            if detected or not (self._separator == ";" and b"." in chunk.data):
                with suppress(pa.ArrowInvalid, InputError):
                    if batch := self._parse_with_arrow(chunk, numeric, labels, irregular, number_format):
                        return batch
            return self.parse_rows(self._split_rows(chunk), numeric, labels, detected)

        map_chunks = map_in_order if self.cell_count <= _MAX_PARALLEL_COLUMNS else map
        return map_chunks(parse_chunk, self._read_chunks(labels))

    def _parse_with_arrow(
        self, chunk: _Chunk, numeric: Names, labels: Names, irregular: Names, number_format: NumberFormat
    ) -> RowBatch | None:
        """Return None unless every line of the chunk is one complete row."""
        if self._separator != " " and b'"' in chunk.data and f'{self._separator} "'.encode() in chunk.data:
            return None  # Arrow would treat these quotes as part of the cell
        keys = {name: str(self.column_indices[name]) for name in (*numeric, *labels)}
        string_types = {keys[name]: pa.string() for name in (*irregular, *labels)}
        all_keys = map(str, range(self.cell_count))
        table = pa.csv.read_csv(
            pa.py_buffer(chunk.data),
            pa.csv.ReadOptions(use_threads=False, block_size=len(chunk.data) + 1, column_names=all_keys),
            pa.csv.ParseOptions(delimiter=self._separator, newlines_in_values=True),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(keys.values(), pa.float64()) | string_types,
                include_columns=list(keys.values()),
                null_values=MISSING,
                decimal_point=number_format.mark,
            ),
        )
        if table.num_rows != chunk.line_count:
            return None
        batch = table.combine_chunks().to_batches()[0]
        locator = self.create_locator(range(chunk.first_line, chunk.first_line + chunk.line_count))
        encoded = {name: encode_labels(batch[keys[name]]) for name in labels}
        texts = {name: encode_labels(batch[keys[name]]) for name in irregular}
        parsed = {name: column.parse_numbers(name, locator, number_format) for name, column in texts.items()}
        block = convert_to_block(batch, numeric, parsed)
        blank = np.isnan(block[:1]).all(axis=0)
        for column in encoded.values():
            blank &= column.codes < 0
        if np.isnan(block[:, blank]).all(axis=0).any():
            return None  # some rows may be empty
        return RowBatch.from_block(block, encoded, locator)

    def _split_rows(self, chunk: _Chunk) -> Iterator[Row]:
        reader = self._create_reader(io.TextIOWrapper(io.BytesIO(chunk.data), "utf-8"), strict=True)
        line_count = 0
        try:
            for cells in reader:
                line_count = reader.line_num
                yield chunk.first_line + line_count - 1, cells
        except UnicodeError:
            raise self._create_decoding_error() from None
        except csv.Error:
            raise InputError(
                f"A quoted cell in line {chunk.first_line + line_count} of {self.name} does not end at a "
                'closing quote. Close it, and escape a quote within a cell as "".'
            ) from None

    def get_default_format(self, columns: Iterable[Iterable[str]], locate_row: RowLocator) -> NumberFormat:
        # In the locales that separate cells by semicolons, 1.234 may be an integer.
        for column in columns if self._separator == ";" else ():
            for row, cell in enumerate(column):
                if re.fullmatch(r"\s*[-+]?\d+\.\d{3}\s*", cell):
                    raise InputError(
                        f"The point of {cell!r} in {locate_row(row)} could be a decimal mark or a thousands "
                        f"separator. {DECIMAL_REMEDY}"
                    )
        return NumberFormat()


def _count_byte(data: bytes, byte: bytes) -> int:
    """Several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte)))


def _get_footer(data: bytes) -> list[bytes]:
    """Return prefixes of the last non-empty lines."""
    lines: list[bytes] = []
    end = len(data)
    while end > 0 and len(lines) < FOOTER_ROW_COUNT:
        start = data.rfind(b"\n", 0, end) + 1
        if (line := data[start : min(end, start + 200)]).strip(b'\r\t,;|" '):
            lines.append(line)
        end = start - 1
    return lines[::-1]


def _detect_separator(lines: list[str]) -> str:
    """Run `csv.Sniffer` on the first lines, or else on lines below any title."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    lines = [line for line in lines if line.strip() and not line.startswith("#")]
    middle, max_length = len(lines) // 2, _HEAD_CHARACTER_COUNT
    for sample in (lines[:10], lines[middle : middle + 10], lines[middle : middle + 1]):
        text = "".join(sample)
        if len(text) > max_length:  # the sniffer is slow, and one long line suffices
            text = next(line for line in sample if len(line) > max_length // 100)[:max_length]
        with suppress(csv.Error):
            return sniffer.sniff(re.sub(r'"[^"]*"|["\']', "x", text), _SEPARATORS).delimiter
    return ","
