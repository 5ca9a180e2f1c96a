"""Block sizes, input limits and memory accounting."""

import threading
import weakref
from functools import cache

lazy import psutil

from desparse.exceptions import InputError
from desparse.io.spill_file import SpillFile

BLOCK_BYTES = 30 * 2**20  # just below the threshold at which malloc maps new pages for every block
BLOCK_ROWS = 2**18
CHUNK_BYTES = 2**22  # of text, parsed at a time
# The caps on optional caching: of rows from files, and of centered copies of arrays.
SMALL_BYTES = {"files": 80 * 2**20, "arrays": 128 * 2**20}

MAX_COLUMNS = 1_000_000
MAX_LEVELS = 1_000
MAX_LINE_BYTES = 32 * 2**20
MAX_MAGNITUDE = 1e30
MIN_RANGE = 1e-30
MIN_DUPLICATE_CELLS = 50  # smaller sites can be equal by chance


def check_column_count(count: int, title: str) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"{title} has {count:,} columns, and the limit is {MAX_COLUMNS:,}. Remove columns.")


def check_level_count(count: int, name: str) -> None:
    if count > MAX_LEVELS:
        remedy = "If it is an identifier, `exclude` it."
        raise InputError(f"Column {name!r} has more than {MAX_LEVELS:,} levels, which is the limit. {remedy}")


def get_block_row_count(column_count: int) -> int:
    return max(1, min(BLOCK_ROWS, BLOCK_BYTES // (8 * max(column_count, 1))))


@cache
def get_default_memory() -> int:
    """Return a quarter of the machine's memory, in bytes."""
    return psutil.virtual_memory().total // 4


class MemoryBudget:
    """The memory shared by `table_count` tables. A pickled copy has one table's fraction of it."""

    def __init__(self, memory: float | None, table_count: int = 1, fraction: float = 1.0) -> None:
        self._memory, self._table_count, self._fraction = memory, table_count, fraction
        self._used = dict.fromkeys(SMALL_BYTES, 0)
        self.spill_file = SpillFile()
        self._lock = threading.RLock()  # garbage collection may release bytes during a reservation

    def __reduce__(self) -> tuple:
        return MemoryBudget, (self._memory, 1, self._fraction / self._table_count)

    @property
    def memory(self) -> int:
        """The total budget, in bytes."""
        return int(self._fraction * (get_default_memory() if self._memory is None else self._memory))

    def reserve_bytes(self, owner: object, byte_count: int, kind: str, required: bool) -> bool:
        """Reserve bytes for the lifetime of `owner` if they fit: within `SMALL_BYTES`, unless `required`."""
        with self._lock:
            is_small = self._used[kind] + byte_count <= SMALL_BYTES[kind] * self._fraction
            if not (required or is_small) or sum(self._used.values()) + byte_count > self.memory:
                return False
            self._used[kind] += byte_count
        weakref.finalize(owner, self._release_bytes, byte_count, kind)
        return True

    def _release_bytes(self, byte_count: int, kind: str) -> None:
        with self._lock:
            self._used[kind] -= byte_count
