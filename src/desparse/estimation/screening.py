"""Finding the columns, and the sites of a response, that hold too little information to use."""

from dataclasses import replace

import numpy as np

from desparse.estimation.estimates import RawFit
from desparse.estimation.problem import Problem
from desparse.estimation.reasons import Reason
from desparse.estimation.sites import MIN_LOCAL_ROWS, SiteSizes

_MIN_EFFECTIVE_ROWS = 2.5
_MIN_CLUSTER_DF = 2
_CONSTANT_SITE_LEVEL = 1e-4


def find_rare_columns(differing_counts: np.ndarray, min_differing: int) -> list[int]:
    """The columns that vary, but in fewer than `min_differing` rows."""
    counts = np.round(differing_counts)
    return np.flatnonzero((counts > 0) & (counts < min_differing)).tolist()


def find_constant_sites(
    problem: Problem, sites: SiteSizes, constant_at: dict[int, list[str]]
) -> dict[int, list[str]]:
    """For each response that varies somewhere, the sites of `constant_at` that are large enough to test."""
    if problem.fit_intercept is not True:  # a site is then only a label
        return {}
    return {
        response: large
        for response, names in constant_at.items()
        if len(names) < len(sites)
        and (large := [name for name in names if sites.row_counts[name] >= MIN_LOCAL_ROWS])
    }


def find_unmeasured_sites(names: list[str], differing_count: float, sites: SiteSizes) -> tuple[str, ...]:
    """Those of `names` at which a response is constant beyond chance, as if it was not measured there.

    Counting such rows would bias the slopes towards zero. But a rare outcome is often constant at a small
    site by chance, and excluding that site would bias the slopes away from zero.
    """
    comparison_count = sites.total_row_count - len(sites)

    def compute_p_value(name: str) -> float:
        count = sites.row_counts[name] - 1
        return max(1 - differing_count / (comparison_count - count), 0) ** count

    return tuple(sorted(name for name in names if compute_p_value(name) < _CONSTANT_SITE_LEVEL / len(sites)))


def exclude_low_support_entries(fit: RawFit, problem: Problem, suppressed: tuple[int, ...]) -> RawFit:
    """Exclude the entries that rest on one or two rows or clusters: no variance is valid there."""
    second, fourth, first = fit.coefficients.absolute_moments
    # k spikes on a constant give first^2 / second = 4k at most. One outlier in a full column gives more.
    spikes = (second**2 < _MIN_EFFECTIVE_ROWS * fourth) & (first**2 < 4 * _MIN_EFFECTIVE_ROWS * second)
    rare = dict.fromkeys(problem.targets[spikes.any(axis=0)].tolist(), Reason("few_rows"))
    exclusions = rare | fit.exclusions | dict.fromkeys(suppressed, Reason("suppressed"))
    fit = fit.apply_exclusions(problem, exclusions)
    if fit.edges is None or fit.cluster_df >= _MIN_CLUSTER_DF:
        return fit
    # Two clusters cannot show the variance of a product of their effects.
    reasons = dict.fromkeys(range(len(fit.edges.estimate)), Reason("few_rows")) | fit.edges.row_reasons
    return replace(fit, edges=fit.edges.mask_entries(reasons, reasons))
