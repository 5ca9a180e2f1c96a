"""Numba compilation options, and the array type that kernels accept.

Numba's cache watches only the file that defines a kernel. So a kernel may call those of its own file and
those of `primitives.py`, whose checksum `compile_kernel` adds to the cache key, and no others.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    # Sums may be reordered, so that they vectorise. Infinity and NaN keep their meaning.
    "fastmath": {"reassoc", "contract"},
}
_CHECKSUM = zlib.crc32(Path(__file__).read_bytes() + Path(__file__).with_name("primitives.py").read_bytes())


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function at its first call, to run without the GIL, and cache the machine code on disk."""
    function.__qualname__ += f"_{_CHECKSUM:08x}"  # the cache's files are named after this
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package directory nor the user's cache is writable
        return numba.njit(**_OPTIONS)(function)


def as_readonly_array(values: ArrayLike, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Return a read-only, C-ordered view of `values`, copied only if the dtype or the order differs.

    Numba compiles a kernel again for each array type, so all inputs are converted to one.
    """
    view = np.ascontiguousarray(values, dtype=dtype).view()
    view.setflags(write=False)
    return view
