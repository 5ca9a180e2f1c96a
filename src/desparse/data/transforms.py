"""Transformations of single columns."""

from collections.abc import Mapping, Sequence

import numpy as np
lazy from scipy.special import ndtri
lazy from scipy.stats import rankdata

from desparse.exceptions import InputError
from desparse.io.cell_parsing import RowLocator

RANK_NORMAL = "rank-normal"
# Each function, with the exclusive lower bound of its domain.
_FUNCTIONS: dict[str, tuple[np.ufunc, float]] = {
    "log": (np.log, 0.0),
    "log1p": (np.log1p, -1.0),
    "asinh": (np.arcsinh, -np.inf),
}
TRANSFORMS = (*_FUNCTIONS, RANK_NORMAL)


def apply_transforms(
    block: np.ndarray, names: Sequence[str], transforms: Mapping[str, str], locate_row: RowLocator
) -> None:
    """Transform the finite values of `block` in place. Rank-normal columns are skipped."""
    for values, name in zip(block, names if transforms else ()):
        if transforms.get(name) in _FUNCTIONS:
            function, bound = _FUNCTIONS[transforms[name]]
            finite = np.isfinite(values)
            if (outside := np.flatnonzero(finite & (values <= bound))).size:
                remedy = "log1p or asinh" if values[outside].min() > -1 else "asinh"
                raise InputError(
                    f"Column {name!r} is {values[outside[0]]:g} in {locate_row(outside[0])}, but "
                    f"{transforms[name]} requires values above {bound:g}. Use {remedy}, or correct the value."
                )
            function(values, out=values, where=finite)


def compute_normal_scores(block: np.ndarray) -> np.ndarray:
    """Return Blom's normal scores for each column of one site. Ties get their mean rank."""
    finite = np.isfinite(block)
    ranks = rankdata(np.where(finite, block, np.inf), axis=1)
    counts = finite.sum(axis=1, keepdims=True)
    return ndtri(np.where(finite, (ranks - 0.375) / (counts + 0.25), np.nan))
