"""Atomic file writes: a reader sees the old or the new content, never a partial file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO


@contextmanager
def open_atomic(path: str | os.PathLike[str], mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a stream that replaces `path` only if the block exits without an exception."""
    path = Path(path)
    temporary_path = path.with_name(f".{path.name}.{token_hex(4)}.partial")
    try:
        with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: str | os.PathLike[str], data: bytes, mode: int = 0o666) -> None:
    with open_atomic(path, mode) as stream:
        stream.write(data)
