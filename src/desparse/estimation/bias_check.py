"""Measuring, and removing, the residual bias of an average of small sites' fits.

Noise averages out over sites, but each site's bias does not. The summed cross-products are sent in the same
round and give a fit with the same noise and none of that bias, so the difference measures it, as in
Hausman's test.
"""

from dataclasses import replace

import numpy as np

from desparse.estimation.covariance import Variance
from desparse.estimation.estimates import Estimates, RawFit
from desparse.estimation.gram import GramMatrix
from desparse.estimation.gram_fit import fit_from_gram
from desparse.estimation.problem import Problem
from desparse.protocol import Aggregate
from desparse.protocol.rounds import Rounds
from desparse.utils.division import divide

MAX_SQUARED_BIAS = 0.05
"""In units of variance. It adds 2.5% to the error, and takes 0.006 from the coverage."""
_MAX_KURTOSIS = 3.75
_MAX_SANDWICH_RATIO = 1.03
_MAX_VARIANCE_RATIO = 2
_MIN_SITE_ROWS = 40
"""Smaller sites have variances too noisy to show a bias."""


def sum_variance_ratios(local: Estimates, estimable: np.ndarray, row_count: float) -> dict[str, np.ndarray]:
    """One site's terms of the ratio of the sandwich to the model variance that pooled rows would show."""
    products = np.outer(row_count * local.row_variances, local.column_variances)
    np.multiply(products, local.variances["sandwich"].entries, out=products, where=estimable)
    np.divide(products, local.variances["model"].entries, out=products, where=estimable)
    return {
        "ratio.products": products,
        "ratio.rows": row_count * local.row_variances,
        "ratio.columns": row_count * local.column_variances,
    }


def replace_biased_averages(fit: RawFit, sums: Aggregate, problem: Problem, weighting: str) -> Rounds[RawFit]:
    """Use the pooled coefficients, or edges, where the average's bias would harm the intervals.

    The pooled sandwich takes a second round, unless it can be derived from the sites'.
    """
    moments, row_count = sums.get_section("moments"), float(sums["moments.rows"])
    reference = yield from fit_from_gram(GramMatrix(replace(problem, variance="model"), moments))
    robust, small_sites = problem.variance == "robust", row_count / moments["sites"] < _MIN_SITE_ROWS
    chosen, biases, note_codes, robust_fit = {}, {}, [], None
    for name in ("coefficients", "edges") if problem.graph else ("coefficients",):
        pooled = getattr(reference, name)
        averaged = chosen[name] = getattr(fit, name).mask_entries(pooled.row_reasons, pooled.column_reasons)
        if robust:
            pooled = _derive_sandwich(pooled, averaged, sums.get_section(f"{name}.ratio"), row_count, problem)
        selected = (pooled.sparse if name == "edges" else pooled.sparse[:, problem.targets]) != 0
        bias, harmful = _measure_bias(averaged, pooled, selected)
        # Skewed noise that depends on a covariate correlates a site's estimate with its inverse variance.
        unequal = robust and (weighting, name) == ("owavg", "coefficients") and _is_heteroskedastic(averaged)
        cause = "biased" if harmful else "small_site" if small_sites else "unequal_noise" if unequal else None
        biases[name] = {"standard_errors": bias, "removed": cause is not None}
        if cause is None:
            continue
        note_codes.append(f"{cause}_{name}")
        if unequal or (robust and not _can_derive_sandwich(averaged, pooled, row_count)):
            robust_fit = robust_fit or (yield from fit_from_gram(GramMatrix(problem, moments)))
            chosen[name] = getattr(robust_fit, name)
        else:
            estimate = np.where(np.isnan(averaged.estimate), np.nan, pooled.estimate)
            chosen[name] = replace(pooled, estimate=estimate, absolute_moments=averaged.absolute_moments)
    return replace(
        fit,
        converged=fit.converged and reference.converged,
        exclusions=fit.exclusions | reference.exclusions,
        details={"leftover_bias": biases},
        note_codes=tuple(note_codes),
        **chosen,
    )


def _measure_bias(averaged: Estimates, pooled: Estimates, selected: np.ndarray) -> tuple[float, bool]:
    """The root mean squared bias in standard errors, of the selected entries or the rest, and if it harms."""
    variance = averaged.variance
    squared_differences = divide((averaged.estimate - pooled.estimate) ** 2, variance)
    # Without bias, an efficient estimate less another has the difference of their variances.
    expected = np.abs(1 - divide(pooled.variance, variance))
    finite = np.isfinite(squared_differences + expected)
    max_excess, harmful = 0.0, False
    for group in (finite & selected, finite & ~selected):
        if group.any():
            observed, null = squared_differences[group], expected[group]
            excess, margin = float(observed.mean() - null.mean()), np.sqrt(2 * np.sum(null**2)) / len(null)
            outlying = np.sqrt(observed) > 1 + np.sqrt(2 * np.log(finite.sum()) * (null + MAX_SQUARED_BIAS))
            max_excess = max(max_excess, excess)
            harmful = harmful or excess > MAX_SQUARED_BIAS + margin or outlying.any()
    return float(np.sqrt(max_excess)), bool(harmful)


def _is_heteroskedastic(averaged: Estimates) -> bool:
    """Whether some entry's sandwich exceeds its model variance by more than chance."""
    ratio = divide(averaged.variances["sandwich"].entries, averaged.variances["model"].entries, 0.0)
    quantile = np.sqrt(2 * np.log(max(ratio.size, 1)) + 9)
    return bool((ratio > 1 + quantile * np.sqrt(2 / averaged.get_df("sandwich"))).any())


def _can_derive_sandwich(averaged: Estimates, pooled: Estimates, row_count: float) -> bool:
    """Whether the sites' sandwiches describe the pooled scores.

    A small site's fit hides its largest scores, so they do not if a few rows dominate the directions, or if
    the typical sandwich exceeds the model variance. Nor do they if the pooled variance is much the larger,
    as the sites' projections then missed much of what the pooled ones remove.
    """
    ratio = divide(pooled.variances["model"].entries, averaged.variances["model"].entries)
    finite = np.isfinite(averaged.estimate) & np.isfinite(ratio)
    if not finite.any():
        return False
    light_tails = np.median(averaged.get_df("sandwich")[finite]) > row_count / _MAX_KURTOSIS
    excess = divide(pooled.variances["sandwich"].entries, pooled.variances["model"].entries)
    light_tails &= np.median(excess[finite]) < _MAX_SANDWICH_RATIO
    return bool(light_tails and np.median(ratio[finite]) < _MAX_VARIANCE_RATIO)


def _derive_sandwich(
    pooled: Estimates, averaged: Estimates, sums: Aggregate, row_count: float, problem: Problem
) -> Estimates:
    """The pooled estimates, with a sandwich from the total of `sum_variance_ratios`."""
    model, local = pooled.variances["model"], averaged.variances["sandwich"]
    sandwich_ratio = divide(row_count * sums["products"], np.outer(sums["rows"], sums["columns"]), 1.0)
    entries = model.entries * sandwich_ratio
    joint = local.scale_estimates(np.sqrt(divide(entries, local.entries)), problem.tests).joint
    if averaged.correlation_ratio is not None:
        pooled = replace(pooled, correlation_ratio=pooled.correlation_ratio * averaged.correlation_ratio)
    return replace(pooled, variances={"model": model, "sandwich": Variance(entries, local.df, joint)})
