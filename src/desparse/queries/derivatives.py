"""The value, gradient and curvature of a loss at given iterates. psi is the score of a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from desparse.data import Block, Rows
from desparse.losses import Loss
from desparse.protocol.query import Aggregate, Arrays, Query, Scope
from desparse.protocol.serialization import Message
from desparse.queries.moments import take_columns

_MAX_BATCH_CELLS = 10_000_000


@dataclass(frozen=True, eq=False)
class Iterate(Message, tag="iterate"):
    """The coefficients of one response, and the loss to evaluate at them."""

    response: int
    support: np.ndarray
    coef: np.ndarray
    intercept: float | None
    """Of the centered columns. With None each site solves for its intercept, so that it keeps no state."""
    loss: Loss


class RowDerivatives:
    """Arrays of shape (iterates, rows), from one pass. They stay in memory while the columns stream.

    Attributes:
        weights: An array for each of `weightings`, which has an argument of `Loss.compute_weights` for
            each iterate.
        sums: For each iterate, the sums that need no covariate.
    """

    def __init__(
        self, iterates: Sequence[Iterate], scope: Scope, rows: Rows, *weightings: Sequence[str]
    ) -> None:
        columns = [iterate.response for iterate in iterates]

        def read_block(block: Block) -> tuple[np.ndarray, ...]:
            responses = block.columns[columns]
            if not iterates[0].loss.is_translation_invariant:
                responses += block.centers[:, columns][block.sites].T
            predictors = np.array([each.coef @ take_columns(block, each.support) for each in iterates])
            return responses, predictors, block.sites

        responses, predictors, sites = (
            np.concatenate(arrays, axis=-1) for arrays in zip(*scope.map_blocks(read_block, rows, keep=True))
        )
        self.score, self.curvature = responses, predictors  # overwritten row by row, which halves the memory
        self.weights = np.empty((len(weightings), *responses.shape))
        records, site_count = [], len(rows.names)
        for index, iterate in enumerate(iterates):
            response, predictor = responses[index], predictors[index]
            if iterate.intercept is None:
                intercepts = iterate.loss.solve_intercepts(response, predictor, sites, site_count)
            else:
                intercepts = np.full(site_count, iterate.intercept)
            predictor += intercepts[sites]
            for weights, names in zip(self.weights, weightings):
                weights[index] = iterate.loss.compute_weights(response, predictor, names[index])
            value, score, curvature = derivatives = iterate.loss.compute_derivatives(response, predictor)
            record = {
                "loss": value.sum(),
                "score_sum": score.sum(),
                "score_squares": score @ score,
                "curvature_sum": curvature.sum(),
                "active_count": np.count_nonzero(curvature > 0),
                "intercept_sum": intercepts @ rows.row_counts,
            }
            records.append(record | iterate.loss.sum_tuning_terms(derivatives))
            self.score[index], self.curvature[index] = score, curvature
        self.sums = {name: np.array([record[name] for record in records]) for name in records[0]}


def get_row_slice(block: Block) -> slice:
    """The indices of a block's rows among all rows."""
    return slice(block.start, block.start + block.columns.shape[1])


def build_features(whitening: np.ndarray, block: Block) -> np.ndarray:
    """A row of ones, and then an orthonormal basis of the covariates."""
    features = np.empty((len(whitening) + 1, block.columns.shape[1]))
    features[0] = 1
    np.matmul(whitening, block.columns, out=features[1:])
    return features


def sum_by_site(values: np.ndarray, sites: np.ndarray, site_count: int) -> np.ndarray:
    """Sum the last axis within each site."""
    if site_count == 1:
        return values.sum(axis=1, keepdims=True)
    return np.array([np.bincount(sites, row, site_count) for row in values])


def _eliminate_intercepts(curvature: np.ndarray, site_sums: np.ndarray) -> None:
    """Center a curvature matrix within sites, in place, given its first row at each site."""
    curvature -= (site_sums / site_sums[0]) @ site_sums.T
    curvature[0] = curvature[:, 0] = 0


@dataclass(frozen=True, eq=False)
class LossValueQuery(Query, tag="loss_values"):
    """The loss at each of several iterates, and the sum over rows of its intercepts."""

    description = "how well each of several candidate fits predicts"

    iterates: tuple[Iterate, ...]

    def evaluate(self, rows: Rows) -> Aggregate:
        sums = RowDerivatives(self.iterates, self.scope, rows).sums
        return Aggregate({name: sums[name] for name in ("loss", "intercept_sum")})


@dataclass(frozen=True, eq=False)
class GradientQuery(Query, tag="gradient"):
    """X'psi, `RowDerivatives.sums`, and the majorant's curvature over an intercept and the `working_set`.

    Where each site has an intercept, those are eliminated, and the first row of the curvature is zero.
    """

    description = (
        "the covariance of each covariate with the rows' scores, and weighted covariances among a few"
    )

    iterate: Iterate
    covariate_count: int
    working_set: np.ndarray

    @staticmethod
    def evaluate_batch(queries: Sequence[GradientQuery], rows: Rows) -> list[Aggregate]:
        batches = batched(queries, max(1, _MAX_BATCH_CELLS // int(rows.row_counts.sum())), strict=False)
        return [aggregate for batch in batches for aggregate in _compute_gradients(batch, rows)]


def _compute_gradients(queries: Sequence[GradientQuery], rows: Rows) -> list[Aggregate]:
    iterates = [query.iterate for query in queries]
    derivatives = RowDerivatives(iterates, queries[0].scope, rows, ["majorant"] * len(queries))

    def evaluate_block(block: Block) -> Arrays:
        indices = get_row_slice(block)
        sums = {"gradient": derivatives.score[:, indices] @ block.columns[: queries[0].covariate_count].T}
        for index, query in enumerate(queries):
            columns = np.empty((len(query.working_set) + 1, block.columns.shape[1]))
            columns[0], columns[1:] = 1, block.columns[query.working_set]
            weighted = columns * derivatives.weights[0, index, indices]
            sums[f"curvature{index}"] = weighted @ columns.T
            if query.iterate.intercept is None:
                sums[f"site_sums{index}"] = sum_by_site(weighted, block.sites, len(rows.names))
        return sums

    total = Aggregate.sum_all(queries[0].scope.map_blocks(evaluate_block, rows, keep=True))
    sums = Aggregate(derivatives.sums | {"gradient": total["gradient"]})
    for index, query in enumerate(queries):
        if query.iterate.intercept is None:
            _eliminate_intercepts(total[f"curvature{index}"], total[f"site_sums{index}"])
    return [sums.select_row(i).add({"curvature": total[f"curvature{i}"]}) for i in range(len(queries))]


@dataclass(frozen=True, eq=False)
class FullGradientQuery(Query, tag="full_gradient"):
    """The sums of `GradientQuery` for several iterates, over an orthonormal basis of all covariates."""

    description = (
        "the covariances of the covariates with the rows' scores, and weighted covariances among them"
    )

    iterates: tuple[Iterate, ...]
    whitening: np.ndarray
    weightings: tuple[str, ...]
    """Of each iterate's curvature. If it is empty, no curvature is computed."""

    def evaluate(self, rows: Rows) -> Aggregate:
        weightings = [self.weightings] if self.weightings else []
        derivatives = RowDerivatives(self.iterates, self.scope, rows, *weightings)
        site_intercepts = self.iterates[0].intercept is None

        def evaluate_block(block: Block) -> Arrays:
            indices = get_row_slice(block)
            sums = {"gradient": derivatives.score[:, indices] @ block.columns.T @ self.whitening.T}
            if not self.weightings:
                return sums
            features = build_features(self.whitening, block)
            sums["curvature"] = np.empty((len(self.iterates), len(features), len(features)))
            for index, roots in enumerate(np.sqrt(derivatives.weights[0, :, indices])):
                weighted = features * roots
                np.matmul(weighted, weighted.T, out=sums["curvature"][index])
                if site_intercepts:
                    sums[f"site_sums{index}"] = sum_by_site(weighted * roots, block.sites, len(rows.names))
            return sums

        total = Aggregate.sum_all(self.scope.map_blocks(evaluate_block, rows, keep=True))
        for index, curvature in enumerate(total.get("curvature", ()) if site_intercepts else ()):
            _eliminate_intercepts(curvature, total.pop(f"site_sums{index}"))
        return total.add(derivatives.sums)
