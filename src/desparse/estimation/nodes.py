"""The responses that can be nodes of a graph, and the correlations of their residuals."""

from dataclasses import dataclass

import numpy as np

from desparse.estimation.collinearity import (
    explain_relations,
    find_basis,
    find_redundant_columns,
    find_sparse_relations,
)
from desparse.estimation.gram import GramMatrix
from desparse.estimation.reasons import Reasons, index_reasons
from desparse.estimation.response_fit import ResponseFit
from desparse.protocol.rounds import Rounds, request_aggregates
from desparse.queries.clusters import ClusterMeanQuery
from desparse.utils.division import divide


@dataclass
class Nodes:
    """Arrays have an entry for every response. One that is outside the graph is correlated with no other.

    Attributes:
        scale: The residuals' standard deviations, in the user's units.
        df: Their degrees of freedom.
        leverage_df: The sum of the squares of a standardized residual, as the sites compute it.
        included: Whether each response is in the graph.
        reasons: Why a response has no edges, by row.
        redundant: Those of them that were removed to break exact relations among responses.
        collinear: By column, every response in such a relation.
        between_weight: The weight of the products of cluster means in the covariance.
        scale_ratio: The residuals' standard deviations, as fractions of those in that covariance.
    """

    gram: GramMatrix
    correlation: np.ndarray
    scale: np.ndarray
    df: np.ndarray
    leverage_df: float
    included: np.ndarray
    reasons: Reasons
    redundant: Reasons
    collinear: Reasons
    between_weight: float
    scale_ratio: np.ndarray

    @property
    def indices(self) -> np.ndarray:
        return np.flatnonzero(self.included)

    @property
    def min_df(self) -> float:
        return float(self.df[self.included].min(initial=self.leverage_df))

    @property
    def effective_row_count(self) -> float:
        """The independent rows behind a typical correlation."""
        gram, columns = self.gram, self.gram.problem.responses[self.included]
        row_counts = gram.count_effective_rows(columns, columns)
        return row_counts.mean() * gram.df / gram.row_count if len(columns) else 1.0


def find_nodes(responses: ResponseFit) -> Rounds[Nodes]:
    """Several intercepts absorb part of any cluster effects. An analysis of variance restores it."""
    gram, covariance = responses.gram, responses.compute_covariance()
    between_weight, scale_ratio = 1.0, np.ones(len(covariance))
    if gram.cluster_size > 1 and gram.intercept_count > 1:
        residuals = responses.build_residual_map(responses.df**-0.5)
        sums = yield from request_aggregates(ClusterMeanQuery(residuals))
        between, absorbed = sums["between"], sums["absorbed"]
        between_weight = float(gram.df / (gram.df - absorbed))
        within = (covariance - between) * (1 - absorbed / (gram.row_count - sums["clusters"]))
        restored = between_weight * (between + within)
        scale_ratio = np.sqrt(np.abs(divide(np.diag(covariance), np.diag(restored), 1.0)))
        covariance = restored

    columns = gram.problem.responses
    indices = np.setdiff1d(np.arange(len(columns)), list(responses.failures))
    relations = _find_relations(responses, indices)
    collinear = explain_relations((columns[indices[row != 0]] for row in relations), "collinear_responses")
    reasons = index_reasons(collinear, columns)
    redundant = {int(row): reasons[row] for row in indices[find_redundant_columns(relations)]}

    included = ~np.isin(np.arange(len(columns)), [*responses.failures, *redundant])
    deviation = np.sqrt(np.where(included, np.diag(covariance), 1.0))
    correlation = covariance * np.outer(included / deviation, included / deviation)
    np.fill_diagonal(correlation, 1.0)
    return Nodes(
        gram,
        correlation,
        deviation * gram.scale[columns],
        responses.df,
        responses.leverage_df,
        included,
        responses.failures | reasons,
        redundant,
        collinear,
        between_weight,
        scale_ratio,
    )


def _find_relations(responses: ResponseFit, indices: np.ndarray) -> np.ndarray:
    """Exact relations among responses, allowing for the covariates where the rows are enough."""
    gram, block = responses.gram, np.ix_(indices, indices)
    full, basis = responses.full_covariance, gram.basis
    if full is not None and basis is not None and gram.has_rows_for(len(basis.whitening) + len(indices)):
        return find_basis(full[block]).find_relations()
    if gram.has_rows_for(len(indices)):
        return find_basis(gram.response_correlations[block]).find_relations()
    return find_sparse_relations(gram.response_correlations[block], gram.df)
