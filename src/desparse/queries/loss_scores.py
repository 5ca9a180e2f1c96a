"""The sums that debias the iterates of a loss, and give their variances. z is a nodewise residual."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from desparse.data import Block, Rows
from desparse.protocol.query import Aggregate, Arrays, LinearMap, Query, Scope, apply_map
from desparse.queries.clusters import sum_by_cluster
from desparse.queries.derivatives import Iterate, RowDerivatives, build_features, get_row_slice, sum_by_site
from desparse.queries.leverage import Intercepts, Leverage
from desparse.queries.moments import sum_squares, take_columns
from desparse.queries.scores import (
    JointTest,
    divide_by_target_leverage,
    sum_direction_moments,
    sum_score_products,
)

_HIGH_LEVERAGE = 25
"""As a multiple of a target's mean leverage."""
_INACTIVE_ROOT = 1e-4
"""Stands for zero in W^1/2 (I - H_g)^-1 W^-1/2, the symmetric form of the correction for leverage."""


def _sum_scores(derivatives: RowDerivatives, tests: tuple[JointTest, ...]) -> Aggregate:
    """The sums that need no covariate."""
    names = "active_count", "curvature_sum", "score_squares", "intercept_sum"
    sums = {name: derivatives.sums[name] for name in names}
    if any(test.across for test in tests):
        sums["score_products"] = derivatives.score @ derivatives.score.T
    return Aggregate(sums)


def _sum_directions(
    z: np.ndarray, clusters: np.ndarray | None, mean_squares: np.ndarray, tests: tuple[JointTest, ...]
) -> dict[str, np.ndarray]:
    """The sums that need no response. `mean_squares` approximates the mean of z^2 over all sites."""
    squares = z**2
    high_leverage = squares > _HIGH_LEVERAGE * mean_squares[:, None]
    sums = {
        "squares": squares.sum(axis=1),
        "high_leverage_count": np.count_nonzero(high_leverage, axis=1),
        "high_leverage_squares": squares.sum(axis=1, where=high_leverage),
    }
    for index, test in enumerate(tests):
        sums[f"directions{index}"] = z[test.targets] @ z[test.targets].T
    return sums | sum_direction_moments(z, clusters)


@dataclass(frozen=True, eq=False)
class SparseScoreQuery(Query, tag="sparse_scores"):
    """For each response and target: U = sum z psi, the sum of z^2 times the curvature, and U's variance."""

    description = "products of the rows' scores and covariates, which give estimates and standard errors"

    iterates: tuple[Iterate, ...]
    targets: np.ndarray
    directions: LinearMap
    """Maps the columns to each target's z."""
    total_squares: np.ndarray
    """Approximates the sum of z^2 over all sites, which scales the leverage."""
    total_row_count: float
    intercept_rows: float | None
    tests: tuple[JointTest, ...]

    def evaluate(self, rows: Rows) -> Aggregate:
        return self.sum_scores(rows, self.scope)

    def sum_scores(self, rows: Rows, covariate_scope: Scope) -> Aggregate:
        """`covariate_scope` centers the covariates as their directions assume."""
        derivatives = RowDerivatives(self.iterates, self.scope, rows)

        def evaluate_block(block: Block) -> Arrays:
            indices, z = get_row_slice(block), apply_map(self.directions, block.columns)
            psi = derivatives.score[:, indices]
            sums = _sum_directions(z, block.clusters, self.total_squares / self.total_row_count, self.tests)
            sums["score"] = psi @ z.T
            sums["curvature_squares"] = derivatives.curvature[:, indices] @ (z**2).T
            sums["target_products"] = np.vecdot(z, take_columns(block, self.targets))
            intercepts = Intercepts.from_block(block, self.intercept_rows)
            psi = Leverage(block.columns[:0], intercepts, block.clusters).adjust(psi)
            z = divide_by_target_leverage(z, block.clusters, self.total_squares)
            return sums | sum_score_products(z, psi, block.clusters, self.tests)

        total = Aggregate.sum_all(covariate_scope.map_blocks(evaluate_block, rows, keep=True))
        return total.add(_sum_scores(derivatives, self.tests))


@dataclass(frozen=True, eq=False)
class FullScoreQuery(Query, tag="full_scores"):
    """For each fit on all covariates, the variance of H^-1 x psi, with psi corrected for its leverage."""

    description = SparseScoreQuery.description

    iterates: tuple[Iterate, ...]
    whitening: np.ndarray
    """Maps the columns to an orthonormal basis of the covariates."""
    target_loadings: np.ndarray
    """Maps coefficients in that basis to those of the targets."""
    weightings: tuple[str, ...]
    factors: np.ndarray
    """For each response, F with F'F the inverse of its curvature, over the intercept and that basis."""
    intercept_rows: float | None
    total_row_count: float
    tests: tuple[JointTest, ...]

    def evaluate(self, rows: Rows) -> Aggregate:
        hessians = ["hessian"] * len(self.iterates)
        derivatives = RowDerivatives(self.iterates, self.scope, rows, self.weightings, hessians)
        weights, hessian_weights = derivatives.weights
        site_sums = self._sum_by_site(weights, rows) if self.intercept_rows is None else None
        mean_squares = sum_squares(self.target_loadings) / self.total_row_count

        def compute_scores(block: Block, features: np.ndarray) -> Iterator[np.ndarray]:
            for index, factor in enumerate(self.factors):
                indices = index, get_row_slice(block)
                centered, intercept = features, np.zeros(len(block.sites))
                if site_sums is not None:
                    site_weights = site_sums[index, 0]
                    centered = features - (site_sums[index] / site_weights)[:, block.sites]
                    intercept = site_weights[block.sites] ** -0.5
                basis, active = factor @ centered, derivatives.curvature[indices] > 0
                # An inactive row adds no curvature, but its psi does move the fit to the rest of its cluster.
                roots = np.where(active, np.sqrt(weights[indices]), _INACTIVE_ROOT)
                leverage = Leverage(basis * roots, Intercepts(block.sites, intercept * roots), block.clusters)
                psi = leverage.jackknife((derivatives.score[indices] / roots)[None]) * roots
                # It takes the factor 1 / (1 - h) that it would have if it were active.
                psi *= np.where(active, 1, 1 + sum_squares(basis.T))
                yield sum_by_cluster(self.target_loadings @ factor[:, 1:].T @ basis * psi, block.clusters)

        def evaluate_block(block: Block) -> Arrays:
            features = build_features(self.whitening, block)
            z = self.target_loadings @ features[1:]
            sums = _sum_directions(z, block.clusters, mean_squares, self.tests)
            intercepts = Intercepts.from_block(block, self.intercept_rows)
            sums["fitted_squares"] = Leverage(features[1:], intercepts, block.clusters).sum_fitted_squares(z)
            indices, z_squares = get_row_slice(block), (z**2).T
            sums["curvature_squares"] = hessian_weights[:, indices] @ z_squares
            sums["weighted_squares"] = weights[:, indices] @ z_squares
            squares, tested = [], []
            for scores in compute_scores(block, features):
                squares.append(sum_squares(scores))
                tested.append([scores[test.targets] for test in self.tests])
            for index, (test, by_response) in enumerate(zip(self.tests, zip(*tested))):
                stacked = np.vstack(by_response)[None] if test.across else np.array(by_response)
                sums[f"test{index}"] = stacked @ stacked.mT
            return sums | {"sandwich": np.array(squares)}

        total = Aggregate.sum_all(self.scope.map_blocks(evaluate_block, rows, keep=True))
        return total.add(_sum_scores(derivatives, self.tests))

    def _sum_by_site(self, weights: np.ndarray, rows: Rows) -> np.ndarray:
        """For each response, the weighted sums of the features at each site."""

        def evaluate_block(block: Block) -> Arrays:
            features, block_weights = build_features(self.whitening, block), weights[:, get_row_slice(block)]
            sums = [sum_by_site(features * each, block.sites, len(rows.names)) for each in block_weights]
            return {"sums": sums}

        return Aggregate.sum_all(self.scope.map_blocks(evaluate_block, rows, keep=True))["sums"]
