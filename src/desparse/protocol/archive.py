"""Trees of plain values and arrays as `.npz` bytes, with no pickle."""

import io
import json
import zipfile
from typing import Any

import numpy as np

from desparse.exceptions import InputError

_TREE = "tree"
_ARRAY = "$array"


def pack_archive(tree: Any) -> bytes:
    """Store dicts, lists, numbers, strings and numeric arrays. Tuples become lists."""
    arrays: dict[str, Any] = {}

    def extract_array(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {_ARRAY: name}

    text = json.dumps(tree, default=extract_array)
    arrays[_TREE] = np.frombuffer(text.encode(), np.uint8)
    stream = io.BytesIO()
    np.savez(stream, **arrays)
    return stream.getvalue()


def unpack_archive(data: bytes, name: str = "The archive") -> Any:
    """The tree that `pack_archive` stored. `name` identifies the data in an error message."""
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            # NumPy stops where an array's header says, so a damaged header would go past the checksum.
            if damaged := arrays.zip.testzip():
                raise zipfile.BadZipFile(damaged)
            return json.loads(
                arrays[_TREE].tobytes(),
                object_hook=lambda node: arrays[node[_ARRAY]] if node.keys() == {_ARRAY} else node,
            )
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError, OSError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is damaged, or was not written by desparse. Get a fresh copy.") from error
