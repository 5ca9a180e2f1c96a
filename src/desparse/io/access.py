"""Access to a file that may be corrupt, unreadable, or modified between two passes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from desparse.exceptions import InputError
from desparse.io.suffixes import COMPRESSED


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"{name} cannot be read: {cause}. Check the file, or export it again.") from None


class InputFile:
    """A file whose size and modification time must not change between passes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._signature = self._read_signature()

    def _read_signature(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns

    def _check_unchanged(self) -> None:
        if self._read_signature() != self._signature:
            raise InputError(f"{self._path} changed while it was in use. Run again.")

    @contextmanager
    def open_stream(self) -> Iterator[pa.NativeFile]:
        """Open the bytes, decompressed according to the suffix."""
        path, codec = self._path, COMPRESSED.get(self._path.suffix.lower())
        with translate_read_errors(str(path)), pa.input_stream(pa.OSFile(bytes(path)), codec) as stream:
            self._check_unchanged()
            yield stream
            self._check_unchanged()
