"""A temporary file for rows that exceed the memory budget and are slow to parse."""

import errno
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from desparse.exceptions import StorageError

_MIN_FREE_BYTES = 2**30


class SpillFile:
    """Arrays in an anonymous file, which no other user can open and which does not outlive a crash."""

    def __init__(self) -> None:
        self._file: Any = None
        self._size = 0
        self._lock = threading.Lock()

    @contextmanager
    def _lock_file(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except OSError as error:
            raise StorageError(f"The spill file failed: {error}. Free disk space, or set TMPDIR.") from error

    def write_arrays(self, arrays: Sequence[np.ndarray]) -> int:
        """Append `arrays` and return their offset. The file uses at most half of the free disk space."""
        with self._lock_file():
            if shutil.disk_usage(tempfile.gettempdir()).free < max(self._size, _MIN_FREE_BYTES):
                raise OSError(errno.ENOSPC, "Insufficient space in the temporary directory")
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="desparse-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(self._size)
            for array in arrays:
                self._file.write(array.ravel().data)
            self._file.flush()
            self._size = self._file.tell()
            return offset

    def read_arrays(self, offset: int, arrays: Sequence[np.ndarray]) -> None:
        """Read into C-ordered `arrays` of the sizes that were written at `offset`."""
        with self._lock_file():
            self._file.seek(offset)
            for array in arrays:
                self._file.readinto(array.ravel().data)
