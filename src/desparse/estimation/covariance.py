"""Variances, joint covariances and degrees of freedom, as pure functions of sums."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from desparse.protocol import Aggregate
from desparse.queries.scores import JointTest
from desparse.utils.division import divide


class Variance(NamedTuple):
    """One kind of variance: "model" or "sandwich"."""

    entries: np.ndarray
    df: Any = np.inf
    """In a shape that broadcasts to the entries."""
    joint: tuple[np.ndarray, ...] = ()
    """For each joint test, of shape (separate tests, coefficients, coefficients)."""

    def scale_estimates(self, factors: np.ndarray, tests: Sequence[JointTest] = ()) -> Variance:
        """The variance of the estimates times `factors`, which has the shape of the entries."""
        joint = tuple(each * test.multiply_pairs(factors) for test, each in zip(tests, self.joint))
        return Variance(self.entries * factors**2, self.df, joint)


def compute_model_variance(
    tests: Sequence[JointTest],
    noise_variances: np.ndarray,
    noise_covariance: np.ndarray | None,
    direction_variances: np.ndarray,
    direction_covariances: Sequence[np.ndarray],
    df: Any,
) -> Variance:
    """The Kronecker product of the noise's covariance and the directions', as for homoskedastic noise.

    Args:
        noise_variances: Shape (responses,).
        noise_covariance: Shape (responses, responses). Only a test across responses reads it.
        direction_variances: Shape (targets,).
        direction_covariances: For each test, among its targets.
    """
    joint = tuple(
        np.kron(np.asarray(noise_covariance), each)[None]
        if test.across
        else noise_variances[:, None, None] * each
        for test, each in zip(tests, direction_covariances)
    )
    return Variance(np.outer(noise_variances, direction_variances), df, joint)


def compute_sandwich_variance(
    tests: Sequence[JointTest], scores: Aggregate, bread: np.ndarray, df: Any
) -> Variance:
    """The scores' sums of products, with each score times its entry of the (responses, targets) `bread`."""
    joint = tuple(scores[f"test{index}"] for index in range(len(tests)))
    return Variance(scores["sandwich"], df, joint).scale_estimates(bread, tests)


def compute_sandwich_df(scores: Aggregate, squares: np.ndarray | float, exact: bool) -> np.ndarray:
    """For each target, k (1 - h): Bell and McCaffrey's rule, with the cross terms taken from the diagonal.

    k is the effective number of rows or clusters of the nodewise residual z, and h their mean leverage,
    weighted by z^2. Where the other covariates' leverage is not known, h is that of z, which is 1 / k.
    """
    if "cluster_variances" in scores:
        effective_count = divide(scores["cluster_variances"] ** 2, scores["cluster_variance_squares"], 1.0)
    else:
        effective_count = divide(np.square(squares), scores["fourths"], 1.0)
    leverage = divide(scores["fitted_squares"], squares, 0.0) if exact else 1 / effective_count
    return np.maximum(effective_count * (1 - leverage), 1)


def compute_reported_df(variances: Mapping[str, Variance], max_df: float) -> np.ndarray:
    """Satterthwaite's degrees of freedom for the largest of some variances.

    A smaller one still counts, by its noise as a fraction of the largest, so the result is continuous.
    """
    largest = np.max([each.entries for each in variances.values()], axis=0)
    candidates = [each.df * divide(largest, each.entries, np.inf) ** 2 for each in variances.values()]
    return np.minimum(np.min(candidates, axis=0), max_df)
