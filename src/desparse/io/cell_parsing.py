"""Parsing of a cell's text as a number, a label or a missing value."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
lazy import pandas as pd

from desparse.exceptions import InputError

type RowLocator = Callable[[int], str]  # formats a row index for a message, as 'line 6 of a.csv'

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N", ".")
DECIMAL_REMEDY = "Specify the decimal mark: `decimal='.'` or `decimal=','`."
NUMERIC_REMEDY = "Correct or clear such cells, `exclude` the column, or add it to `categorical`."
_LITERALS = {word.casefold(): np.nan for word in MISSING} | {"true": 1.0, "false": 0.0}
_LITERALS |= {sign + word: np.inf for sign in ("", "+", "-") for word in ("inf", "infinity")}
# Digits with optional separators, signs, comparison operators and units.
_NUMBER_LIKE = re.compile(r"[-+\u2212(<>=~'$€£¥\s]*[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?[-)%*$€£¥\s]*")
_UNGROUPED = {mark: re.compile(rf"[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?") for mark in ".,"}
_THOUSANDS = {".": ",", ",": "."}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{thousands}'\u2019\s]\d{{3}})+([{mark}]\d*)?")
    for mark, thousands in _THOUSANDS.items()
}
_INTEGRAL_FLOAT = re.compile(r"(-?\d+)\.0+")


class NumberFormat(NamedTuple):
    """The decimal mark, and whether the other mark may separate thousands."""

    mark: str = "."
    grouped: bool = False

    def parse_cell(self, cell: str) -> float | None:
        """Return the number, NaN for a missing value, or None for other text.

        >>> [NumberFormat(",").parse_cell(cell) for cell in ("1 234,5", "1.234")]
        [1234.5, None]
        >>> NumberFormat(",", grouped=True).parse_cell("1.234")
        1234.0
        """
        cell = cell.strip().replace("\u2212", "-")
        if _UNGROUPED[self.mark].fullmatch(cell):
            return float(cell.replace(self.mark, "."))
        if _GROUPED[self.mark].fullmatch(cell) and (self.grouped or _THOUSANDS[self.mark] not in cell):
            return float(re.sub(rf"[^-\d{self.mark}]", "", cell).replace(self.mark, "."))
        return _LITERALS.get(cell.casefold())


def detect_number_format(cells: Iterable[str], decimal: str | None) -> NumberFormat | None:
    """Use `decimal`, or else the first unambiguous cells: 0,5 is unambiguous, and 1,234 is not."""
    if decimal is not None:
        return NumberFormat(decimal, grouped=True)
    candidates = ((cell, _find_valid_marks(cell)) for cell in cells if "." in cell or "," in cell)
    unambiguous = list(islice(((cell, marks[0]) for cell, marks in candidates if len(marks) == 1), 200))
    if not unambiguous:
        return None
    mode = Counter(mark for _, mark in unambiguous).most_common(1)[0][0]
    return NumberFormat(mode, any(mark == mode and _THOUSANDS[mode] in cell for cell, mark in unambiguous))


def _find_valid_marks(cell: str) -> list[str]:
    return [mark for mark in ".," if NumberFormat(mark, grouped=True).parse_cell(cell) is not None]


def is_number(cell: str) -> bool:
    """Test whether a cell parses with either decimal mark."""
    return NumberFormat().parse_cell(cell.replace(",", ".")) is not None


def is_text_column(cells: Iterable[str]) -> bool:
    """Test whether most distinct values are not number-like, so that a few invalid cells do not count."""
    distinct = {cell.strip() for cell in cells}.difference(MISSING)
    is_numeric = (bool(_NUMBER_LIKE.fullmatch(cell)) or cell.casefold() in _LITERALS for cell in distinct)
    return 2 * sum(is_numeric) < len(distinct)


def is_decimal_fraction(cell: str) -> bool:
    return re.fullmatch(r"[-+]?\d+[.,]\d+([eE][-+]?\d+)?", cell.strip()) is not None


def is_numeric_header(names: Sequence[str]) -> bool:
    """Test whether most names are decimal fractions, which are almost certainly values."""
    return 2 * sum(map(is_decimal_fraction, names[:100])) > len(names[:100])


def normalize_label(value: Any) -> str:
    """Map 1, 1.0 and ' 1' to one string, and a missing value to the empty string."""
    if value is None or (isinstance(value, float | np.floating) and not np.isfinite(value)):
        return ""
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    match = _INTEGRAL_FLOAT.fullmatch(text)
    return match[1] if match else unicodedata.normalize("NFC", text).replace("\xa0", " ")


@dataclass(frozen=True)
class CategoricalColumn:
    """A column of labels, as indices into its distinct levels. The code of a missing label is -1."""

    codes: np.ndarray
    levels: tuple[str, ...]

    @classmethod
    def from_codes(cls, codes: np.ndarray, texts: Iterable[str], missing: Sequence[str] = ("",)) -> Self:
        """Build a column from indices into `texts`, which may contain duplicates and `missing` strings."""
        levels: dict[str, int] = {}
        missing_texts = set(missing)
        lookup = [-1 if text in missing_texts else levels.setdefault(text, len(levels)) for text in texts]
        return cls(np.array([*lookup, -1])[codes], tuple(levels))

    @classmethod
    def from_values(cls, values: Any) -> Self:
        """Encode a NumPy, pandas or Arrow column."""
        if isinstance(values, np.ndarray) and values.dtype.kind in "biufUS":
            distinct, codes = np.unique(values, return_inverse=True)
        elif hasattr(values, "dictionary_encode"):
            array = values.cast(getattr(values.type, "value_type", values.type))
            encoded = (array.combine_chunks() if hasattr(array, "chunks") else array).dictionary_encode()
            distinct, codes = encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()
        else:
            codes, distinct = pd.factorize(values)
        return cls.from_codes(codes, map(normalize_label, distinct))

    def map_codes(self, level_codes: dict[str, int], missing_code: int = -1) -> np.ndarray:
        """Return each row's code in `level_codes`, to which new levels are added."""
        lookup = [level_codes.setdefault(level, len(level_codes)) for level in self.levels]
        return np.array([*lookup, missing_code])[self.codes]

    def to_strings(self) -> np.ndarray:
        return np.array([*self.levels, ""], object)[self.codes]

    def parse_numbers(
        self, name: str, locate_row: RowLocator, number_format: NumberFormat | None = None
    ) -> np.ndarray:
        """Convert the labels to floats. `number_format` is None for a source with typed columns."""
        values = list(map((number_format or NumberFormat()).parse_cell, self.levels))
        if None not in values:
            return np.array([*values, np.nan])[self.codes]
        row = int(np.array([value is None for value in values] + [False])[self.codes].argmax())
        cell, remedy = self.levels[self.codes[row]], NUMERIC_REMEDY
        if _find_valid_marks(cell):
            remedy = DECIMAL_REMEDY if number_format else "Convert the column from text to numbers."
        raise InputError(f"Column {name!r} is numeric, but has {cell[:60]!r} in {locate_row(row)}. {remedy}")
