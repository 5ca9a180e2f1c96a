"""The check that mean imputation preserves the coverage of the intervals.

An imputed value biases the covariates that correlate with its column, always in the same direction. With m of
n values imputed, in a column with z-score z and variance inflation factor v, another coefficient shifts by up
to (m / n) |z| sqrt(v (v - 1)) standard errors, and an edge by about (m / n) |z z'| v / sqrt(n).

That assumes values missing at random. Both shifts grow with the mean square of the missing values, which is
unobserved, and large under a detection limit. So for a selected column, the most extreme values are assumed.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from desparse.data import DesignSpec, SiteSchema
from desparse.data.imputation import IMPUTATION_REMEDY, count_imputed_values
from desparse.estimation.estimates import Estimates
from desparse.estimation.problem import Problem
from desparse.exceptions import InputError, format_names

_MAX_SHIFT = 0.35  # in standard errors: a 95% interval then has 93.6% coverage


def _compute_tail_variance(fraction: np.ndarray) -> np.ndarray:
    """Return the fraction of a normal variance that is due to the most extreme `fraction` of values.

    >>> _compute_tail_variance(np.array([0, 0.05, 1])).round(3)
    array([0.   , 0.279, 1.   ])
    """
    quantile = -ndtri(np.where(fraction > 0, fraction / 2, 0.5))
    return fraction + np.sqrt(2 / np.pi) * quantile * np.exp(-(quantile**2) / 2)


def check_imputation_bias(
    schemas: Sequence[SiteSchema], layout: DesignSpec, problem: Problem, fit: Estimates
) -> None:
    """Reject a fit whose estimates the imputed values may have shifted by more than `_MAX_SHIFT`.

    A single imputed value is accepted, since the sandwich variance accounts for the influence of one row.
    """
    imputed, row_count = count_imputed_values(schemas, layout), sum(site.row_count for site in schemas)
    counts, targets = np.array([imputed[name] for name in layout.covariates]), problem.targets
    if len(non_targets := np.setdiff1d(np.flatnonzero((counts > 1) & fit.sparse.any(axis=0)), targets)):
        raise InputError(
            f"{format_names(layout.covariates[i] for i in non_targets)} has an effect and imputed values, "
            f"whose bias can be bounded only for `targets`. Add it there. Otherwise: {IMPUTATION_REMEDY}"
        )
    fraction = np.where(counts > 1, counts, 0)[targets] / row_count
    fraction = np.where(fit.sparse[:, targets] != 0, _compute_tail_variance(fraction), fraction)
    with np.errstate(divide="ignore", invalid="ignore"):  # a target that is not estimable contributes zero
        z_scores = np.nan_to_num(np.abs(fit.estimate) / np.sqrt(fit.variance), posinf=0)
        inflation = np.maximum(np.nan_to_num(np.divide(*fit.absolute_moments[0]), posinf=1), 1)
    squares = (fraction * z_scores) ** 2 * inflation * (inflation - 1)
    shift, contributions = np.sqrt(squares.sum(axis=1).max()), np.sqrt(squares.max(axis=0, initial=0))
    if problem.graph and len(z_scores) > 1:
        weights = z_scores * np.sqrt(fraction * inflation / np.sqrt(row_count))
        if (edge_shift := np.triu(weights @ weights.T, 1).max()) > shift:
            shift, contributions = edge_shift, np.sort(weights, axis=0)[-2:].prod(axis=0)
    if shift > _MAX_SHIFT:
        largest = [i for i in np.argsort(-contributions) if contributions[i] > contributions.max() / 3]
        raise InputError(
            f"The effect of {format_names(layout.covariates[i] for i in targets[largest])} is too strong for "
            f"`missing='mean'`: estimates could shift by {shift:.2f} standard errors. {IMPUTATION_REMEDY}"
        )
