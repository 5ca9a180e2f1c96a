"""Argument validation for the solvers. No check allocates an array of the input's size."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from desparse.exceptions import InputError, ParameterError
from desparse.utils.compilation import as_readonly_array


def validate_square(matrix: ArrayLike, name: str) -> np.ndarray:
    """Return a square matrix in C order. It is assumed symmetric, so Fortran order is transposed."""
    array = np.asarray(matrix)
    if array.ndim != 2 or array.shape[0] != array.shape[1]:
        raise InputError(f"`{name}` must be a square matrix, but has shape {array.shape}.")
    return as_readonly_array(array.T if array.flags.f_contiguous else array)


def validate_gram(gram: ArrayLike, cross: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return `gram` with shape (q, q) and `cross` with shape (responses, q)."""
    gram, cross = validate_square(gram, "gram"), as_readonly_array(cross)
    if cross.ndim > 2 or cross.shape[-1] != len(gram):
        raise InputError(
            f"`cross` is Y'X/n, and must have shape ({len(gram)},) or (responses, {len(gram)}) to match "
            f"`gram`, not {cross.shape}."
        )
    return gram, cross if cross.ndim == 2 else cross[None]


def validate_non_negative(values: ArrayLike, name: str) -> np.ndarray:
    """Return an array of at least one dimension. Infinity is valid, and NaN is not."""
    array = as_readonly_array(values)
    if array.size and not (array.item() if array.size == 1 else array.min()) >= 0:
        raise ParameterError(f"`{name}` must be >= 0, but contains {array.min()}.")
    return array


def resolve_limits(max_iter: int | None, tol: float | None, defaults: tuple[int, float]) -> tuple[int, float]:
    """Validate `max_iter` and `tol`, and replace None with the solver's default."""
    if max_iter is not None and not (isinstance(max_iter, Integral) and max_iter >= 1):
        raise ParameterError(f"`max_iter` must be an integer >= 1, not {max_iter!r}.")
    if tol is not None and not tol >= 0:
        raise ParameterError(f"`tol` must be >= 0, not {tol!r}.")
    return defaults[0] if max_iter is None else int(max_iter), defaults[1] if tol is None else float(tol)
