"""The sums behind sandwich variances."""

from dataclasses import dataclass

import numpy as np

from desparse.data import Block
from desparse.protocol.query import Arrays, BlockQuery, LinearMap, apply_map
from desparse.protocol.serialization import Message
from desparse.queries.clusters import sum_by_cluster
from desparse.queries.edge_scores import EdgeScores
from desparse.queries.leverage import Intercepts, Leverage
from desparse.queries.moments import sum_squares
from desparse.utils.products import sum_cluster_score_squares

_MAX_LEVERAGE = 0.99
_MAX_BATCH_CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class JointTest(Message, tag="joint_test"):
    """A test of several coefficients, which needs their covariances."""

    label: str
    targets: np.ndarray
    """Indices into the problem's targets."""
    weights: np.ndarray | None = None
    """Given for a contrast."""
    across: bool = False
    """One test over all responses, in place of one for each."""

    def get_entry_indices(self, response_count: int) -> tuple[np.ndarray, np.ndarray]:
        """The response and the target of each coefficient, with a row for each separate test."""
        response, target = np.meshgrid(np.arange(response_count), self.targets, indexing="ij")
        return (response.reshape(1, -1), target.reshape(1, -1)) if self.across else (response, target)

    def multiply_pairs(self, matrix: np.ndarray) -> np.ndarray:
        """For each separate test, the outer product of its entries of a (responses, targets) matrix."""
        entries = matrix[self.get_entry_indices(len(matrix))]
        return entries[:, :, None] * entries[:, None, :]


def sum_direction_moments(directions: np.ndarray, clusters: np.ndarray | None) -> dict[str, np.ndarray]:
    """The absolute moments of each target's z, which give its effective sample size."""
    squares = sum_by_cluster(directions**2, clusters)
    sums = {"fourths": sum_squares(squares), "absolutes": np.sqrt(squares).sum(axis=1)}
    if clusters is not None:
        # Up to a factor, the variance of a cluster's score if half of the noise is shared within it.
        variances = squares + sum_by_cluster(directions, clusters) ** 2
        sums["cluster_variances"] = variances.sum(axis=1)
        sums["cluster_variance_squares"] = sum_squares(variances)
    return sums


def divide_by_target_leverage(
    directions: np.ndarray, clusters: np.ndarray | None, totals: np.ndarray | float
) -> np.ndarray:
    """z / sqrt(1 - h), where h is the fraction of `totals`, the sum of z^2, in a row or its cluster."""
    leverage = sum_by_cluster(directions**2, clusters) / np.reshape(totals, (-1, 1))
    retained = np.sqrt(1 - np.minimum(leverage, _MAX_LEVERAGE, out=leverage))
    return directions / (retained if clusters is None else np.repeat(retained, np.diff(clusters), axis=1))


def sum_score_products(
    directions: np.ndarray, residuals: np.ndarray, clusters: np.ndarray | None, tests: tuple[JointTest, ...]
) -> dict[str, np.ndarray]:
    """Sums of squares and products of the scores z r, each first added within its cluster."""
    sums = {}
    for index, test in enumerate(tests):
        response, target = test.get_entry_indices(len(residuals))
        batch_count = min(len(response), 1 + response.size * residuals.shape[1] // _MAX_BATCH_CELLS)
        scores = (
            sum_by_cluster(residuals[response[batch]] * directions[target[batch]], clusters)
            for batch in np.array_split(np.arange(len(response)), batch_count)
        )
        sums[f"test{index}"] = np.concatenate([score @ score.mT for score in scores])
    if clusters is None:
        return sums | {"sandwich": residuals**2 @ (directions**2).T}
    return sums | {"sandwich": sum_cluster_score_squares(residuals, directions, clusters)}


@dataclass(frozen=True, eq=False)
class ScoreQuery(BlockQuery, tag="residual_scores"):
    """For residuals that are linear in the columns: the variances of the scores and of any edges."""

    description = "sums of fourth powers of standardised residuals, which give robust standard errors"

    residuals: LinearMap
    """Maps the columns to residuals R."""
    directions: LinearMap
    """Maps the columns to nodewise residuals whose squares add to one."""
    whitening: np.ndarray | None
    """With exact projections, maps the columns to an orthonormal basis of the covariates."""
    row_fraction: float
    """Without them, the fraction of all rows that is in scope, which scales each target's leverage."""
    tests: tuple[JointTest, ...]
    intercept_rows: float | None
    edges: EdgeScores | None

    def evaluate_block(self, block: Block) -> Arrays:
        residuals = apply_map(self.residuals, block.columns)
        directions = apply_map(self.directions, block.columns)
        features = block.columns[:0] if self.whitening is None else self.whitening @ block.columns
        intercepts = Intercepts.from_block(block, self.intercept_rows)
        leverage = Leverage(features, intercepts, block.clusters)
        sums = sum_direction_moments(directions, block.clusters)
        sums["fitted_squares"] = leverage.sum_fitted_squares(directions)
        if self.whitening is None:
            directions = divide_by_target_leverage(directions, block.clusters, 1 / self.row_fraction)
        sums |= sum_score_products(directions, leverage.jackknife(residuals), block.clusters, self.tests)
        if self.edges is None:
            return sums
        return sums | self.edges.sum_products(residuals, features, intercepts, block.clusters)
