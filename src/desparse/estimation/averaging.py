"""Weighted averages of local estimates, as sums that can be masked."""

from itertools import compress
from typing import Any

import numpy as np

from desparse.estimation.covariance import Variance
from desparse.estimation.estimates import PROJECTIONS, Estimates, get_weakest_projection
from desparse.protocol import Aggregate
from desparse.queries.scores import JointTest
from desparse.utils.division import divide


def compute_weighted_sums(
    local: Estimates, weight: Any, sparse_weight: Any, tests: tuple[JointTest, ...]
) -> dict[str, np.ndarray]:
    """One site's terms of an average. An entry that it cannot estimate has no weight."""
    estimable = np.isfinite(local.estimate) & (local.variances["model"].entries > 0) & (weight > 0)
    inestimable = np.flatnonzero(~estimable)

    def zero_inestimable(terms: np.ndarray) -> np.ndarray:
        terms.flat[inestimable] = 0
        return terms

    weight = zero_inestimable(np.full(estimable.shape, weight, float))
    sums = {
        "weight": weight,
        "estimate": zero_inestimable(weight * local.estimate),
        "sparse_weight": np.broadcast_to(sparse_weight, local.sparse.shape).astype(float),
        "sparse": sparse_weight * local.sparse,
        "projections": np.equal(PROJECTIONS, local.projection),
    }
    for kind, variance in local.variances.items():
        entries, df, joint = variance.scale_estimates(weight, tests)
        sums[f"variance.{kind}"] = zero_inestimable(entries)
        for index, (test, covariance) in enumerate(zip(tests, joint)):
            sums[f"test{index}.{kind}"] = np.where(test.multiply_pairs(weight) > 0, covariance, 0.0)
        if np.ndim(df):
            # Satterthwaite's rule has the powers 2 and 1, which would leave the range of masked sums. Both
            # add the sites' degrees of freedom where these match their weights, and keep a dominant one's.
            sums[f"inverse_df.{kind}"] = zero_inestimable(sums["variance.model"] ** 1.5 / np.sqrt(df))
    if local.absolute_moments is not None:
        sums["absolute_moments"] = local.absolute_moments * estimable.any(axis=0)
    if local.correlation_ratio is not None:
        sums["correlation_ratio"] = zero_inestimable(weight * local.correlation_ratio)
    return sums


def compute_average(sums: Aggregate, tests: tuple[JointTest, ...]) -> Estimates:
    """The average, with the variance sum(w^2 v) / sum(w)^2 of each kind."""
    inverse, variances = divide(1, sums["weight"]), {}
    for kind, entries in sums.get_section("variance").items():
        inverse_df = sums.get(f"inverse_df.{kind}")
        df = np.inf if inverse_df is None else divide(sums["variance.model"] ** 1.5, inverse_df, np.inf) ** 2
        joint = tuple(sums[f"test{index}.{kind}"] for index in range(len(tests)))
        variances[kind] = Variance(entries, df, joint).scale_estimates(inverse, tests)
    return Estimates(
        sums["estimate"] * inverse,
        divide(sums["sparse"], sums["sparse_weight"], 0.0),
        variances,
        get_weakest_projection(compress(PROJECTIONS, sums["projections"] > 0.5)),
        absolute_moments=sums.get("absolute_moments"),
        correlation_ratio=sums["correlation_ratio"] * inverse if "correlation_ratio" in sums else None,
    )
