"""Detection of a spreadsheet's summary rows. As an observation, one would dominate the fit."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from desparse.exceptions import InputError
from desparse.io.row_batch import RowBatch

_TOTAL = re.compile(r"(grand |sub)?totals?", re.IGNORECASE)
_STATISTIC = re.compile(r"sum|mean|average|avg|median", re.IGNORECASE)
_MIN_ROW_COUNT = 8  # among fewer rows, one may be the sum of the others by chance
_RELATIVE_TOLERANCE = 1e-3


def is_summary_label(label: str, may_be_level: bool = False) -> bool:
    """With `may_be_level`, only totals count, since 'Average' is also a common categorical level."""
    label = label.strip(" :.")
    return bool(_TOTAL.fullmatch(label) or (_STATISTIC.fullmatch(label) and not may_be_level))


def check_sum_rows(batches: Iterable[RowBatch]) -> Iterator[RowBatch]:
    """Yield the batches, then reject a first or last row that is the sum of the others in most columns."""
    totals, row_count = np.zeros(1), 0
    ends: list[tuple[np.ndarray, str]] = []
    for batch in batches:
        block = batch.to_block()
        with np.errstate(over="ignore", invalid="ignore"):
            sums = block.sum(axis=1)
            has_nan = np.isnan(sums)
            sums[has_nan] = np.nansum(block[has_nan], axis=1)  # nansum is slower, so only where required
            totals, row_count = totals + sums, row_count + batch.row_count
        ends = (ends[:1] or _find_end_row(batch, block, 1)) + (_find_end_row(batch, block, -1) or ends[1:])
        yield batch
    for values, location in ends if row_count >= _MIN_ROW_COUNT else ():
        with np.errstate(over="ignore", invalid="ignore"):
            match_count = np.sum(abs(totals - 2 * values) < _RELATIVE_TOLERANCE * abs(values))
        if 2 * match_count > max(np.isfinite(values).sum(), 2):
            raise InputError(f"The values in {location} are the sums of the other rows. Delete that row.")


def _find_end_row(batch: RowBatch, block: np.ndarray, step: int) -> list[tuple[np.ndarray, str]]:
    """Return the first (`step` = 1) or last (-1) row with a finite value, and its location, if any."""
    rows = (row for row in range(batch.row_count)[::step] if np.isfinite(block[:, row]).any())
    return [(block[:, row].copy(), batch.locate_row(row)) for row in islice(rows, 1)]
