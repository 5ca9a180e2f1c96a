"""The estimates of a graph's edges, and their variances."""

from dataclasses import dataclass, replace

import numpy as np

from desparse.estimation.covariance import Variance
from desparse.estimation.estimates import Estimates
from desparse.estimation.node_scores import NodeScores
from desparse.estimation.nodes import Nodes
from desparse.estimation.pair_regressions import regress_on_all_nodes, regress_on_components
from desparse.estimation.reasons import Reason
from desparse.protocol import Aggregate
from desparse.utils.division import divide
from desparse.utils.products import compress_rows, multiply_sparse

_MIN_PAIR_DF = 3


@dataclass(frozen=True)
class Edges:
    """Precision entries in the user's units, with the model variance, and the request for their sandwich.

    Attributes:
        unit_variance: An entry's variance, if the variance of u_a u_b were the product of theirs.
    """

    estimates: Estimates
    scores: NodeScores
    unit_variance: np.ndarray

    def add_sandwich(self, sums: Aggregate) -> Estimates:
        """The estimates, with the variances of the entries' scores and of the partial correlations'."""
        estimates, scores = self.estimates, self.scores
        entry_ratio, fisher_ratio = scores.compute_entry_ratio(sums), scores.compute_fisher_ratio(sums)
        model = estimates.variances["model"]
        sandwich = Variance(self.unit_variance * entry_ratio, scores.compute_df(sums))
        variances = {"model": model, "sandwich": sandwich}
        estimates = replace(estimates, variances=variances)
        if estimates.correlation_ratio is None:
            ratio = divide(fisher_ratio * (1 + scores.correlation**2), entry_ratio, 1.0)
            return replace(estimates, correlation_ratio=ratio)
        ratio = divide(np.maximum(fisher_ratio, 1) * model.entries, estimates.variance, 1.0)
        # Rows with large noise have large leverage too, so the degrees of freedom undercount what they lose.
        squares = sums["node_squares"] * scores.nodes.gram.df / scores.shared_df
        roots = np.sqrt(divide(squares, sums["node_adjusted_squares"], 1.0))
        factors = np.outer(roots, roots)
        variances = {kind: each.scale_estimates(factors) for kind, each in variances.items()}
        estimate, ratio = estimates.estimate * factors, estimates.correlation_ratio * ratio
        return replace(estimates, estimate=estimate, variances=variances, correlation_ratio=ratio)


def debias_precision(nodes: Nodes, precision: np.ndarray) -> Edges:
    """The paper's 2T - T S T, with variance (T_aa T_bb + T_ab^2) / n."""
    sparse = compress_rows(precision)
    covariance = multiply_sparse(sparse, multiply_sparse(sparse, nodes.correlation).T)
    covariance = (covariance + covariance.T) / 2
    units = np.outer(1 / nodes.scale, 1 / nodes.scale)
    variance_units = units**2 / np.sqrt(np.outer(nodes.df, nodes.df))
    model = (np.outer(np.diag(precision), np.diag(precision)) + precision**2) * variance_units
    estimates = _build_estimates(nodes, (2 * precision - covariance) * units, Variance(model))
    unit_variance = np.outer(np.diag(covariance), np.diag(covariance)) * variance_units
    return Edges(estimates, NodeScores.from_nodewise(nodes, precision, covariance), unit_variance)


def regress_pairs(nodes: Nodes, precision: np.ndarray) -> Edges:
    """From the regression of each pair on all other nodes or, with few rows, on a summary of them."""
    count, indices, df = len(nodes.scale), nodes.indices, nodes.min_df
    block = np.ix_(indices, indices)
    exact = len(indices) < 3 or nodes.gram.problem.has_rows_to_project(len(indices), df)
    if exact:
        pairs = regress_on_all_nodes(nodes.correlation[block], df)
    else:
        row_count = nodes.effective_row_count
        pairs = regress_on_components(nodes.correlation[block], precision[block], df, row_count)

    partial, pair_df, root = np.zeros((count, count)), np.full((count, count), np.nan), np.zeros(count)
    partial[block], pair_df[block] = pairs.partial, np.where(pairs.df >= _MIN_PAIR_DF, pairs.df, np.nan)
    root[indices] = np.sqrt(np.maximum(pairs.diagonal, 0)) / nodes.scale[indices]
    scales = np.outer(root, root)
    model = scales**2 * (1 + partial**2) / (pair_df - 2)
    estimates = replace(
        _build_estimates(nodes, -partial * scales, Variance(model, pair_df)),
        projection="exact" if exact else "selected",
        correlation_ratio=1 - 2 / pair_df,  # arctanh(r) has the variance 1 / df
    )
    if np.isnan(pair_df).all():
        estimates = estimates.mask_entries(dict.fromkeys(indices.tolist(), Reason("no_residual_df")), {})
    scores = NodeScores.from_pairs(nodes, pairs)
    return Edges(estimates, scores, model / (1 + scores.correlation**2))


def _build_estimates(nodes: Nodes, estimate: np.ndarray, model: Variance) -> Estimates:
    variances = nodes.scale**2 * nodes.included
    estimates = Estimates(
        estimate, np.empty(0), {"model": model}, row_variances=variances, column_variances=variances
    )
    return estimates.mask_entries(nodes.reasons, nodes.reasons)
