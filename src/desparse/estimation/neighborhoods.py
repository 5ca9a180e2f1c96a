"""Covariates that matter to a nodewise regression together, though none passes a threshold alone."""

import numpy as np

from desparse.estimation.gram import GramMatrix

_NEAR_COPY_CORRELATION = 0.9
_MAX_NEAR_COPIES = 50
_MAX_SIBLINGS = 100
_MIN_EXPECTED_OVERLAP = 0.1
"""If fewer rows would hold two indicators by chance, it shows nothing that none does."""


def add_neighborhoods(
    gram: GramMatrix, targets: np.ndarray, cross: np.ndarray, support: np.ndarray
) -> np.ndarray:
    """Extend each target's support, whose Gram rows must be known, to at most 3/8 of the rows.

    It gains the other levels of any category that it or the target has a level of. Otherwise a level would be
    compared with the levels that the selection skipped, and not with the reference. It also gains the
    target's near copies, since smooth sequences such as spectra need them all.
    """
    diagonal = np.arange(len(targets)), targets
    priority = support.astype(float)
    priority[diagonal] = support.shape[1]  # the target's category comes first
    support = priority > 0
    max_size = int(gram.df * 3 / 8)
    _add_top_columns(support, _score_siblings(gram, priority), _MAX_SIBLINGS, max_size)
    near_copies = np.abs(cross) * (np.abs(cross) > _NEAR_COPY_CORRELATION)
    _add_top_columns(support, near_copies, min(_MAX_NEAR_COPIES, int(gram.df / 4)), max_size)
    support[diagonal] = False
    return support


def _score_siblings(gram: GramMatrix, priority: np.ndarray) -> np.ndarray:
    """Positive for each indicator that rarely shares a row with one that has a priority.

    Many rare columns do so by chance. The nearest score highest, as a category's indicators are adjacent.
    """
    # Only two values give kurtosis = skewness^2 + 1, in any coding. Centering within sites blurs that.
    binary = np.flatnonzero((gram.kurtosis > 0) & (gram.skewness**2 + 1 > 0.8 * gram.kurtosis))
    members = binary[priority[:, binary].any(axis=0)]
    # The root of each rarer value's odds, signed by its side. Exclusive ones correlate by minus the product.
    roots = np.copysign(np.hypot(gram.skewness / 2, 1) - np.abs(gram.skewness) / 2, gram.skewness)
    products = np.outer(roots[members], roots[binary])
    exclusive = gram.get_rows(members)[:, binary] / products < -0.6
    exclusive &= gram.row_count * products**2 > _MIN_EXPECTED_OVERLAP
    scores = np.zeros(priority.shape)
    scores[:, binary] = priority[:, members] @ (exclusive / np.maximum(np.abs(members[:, None] - binary), 1))
    return scores


def _add_top_columns(support: np.ndarray, scores: np.ndarray, max_added: int, max_size: int) -> None:
    """Add the columns with the largest positive scores to each support, in place."""
    scores[support] = 0
    for row in np.flatnonzero(scores.any(axis=1)):
        candidates = np.flatnonzero(scores[row])
        added_count = np.clip(max_size - np.count_nonzero(support[row]), 0, max_added)
        # Rounded, so that equal scores tie however the rows were added up.
        order = np.argsort(-scores[row, candidates].round(10), kind="stable")
        support[row, candidates[order[:added_count]]] = True
