"""The graph of the residuals: its nodes, its sparse precision matrix, and its edges' estimates."""

from dataclasses import dataclass, replace

import numpy as np

from desparse import solvers
from desparse.estimation.edges import Edges, debias_precision, regress_pairs
from desparse.estimation.estimates import RawFit
from desparse.estimation.nodes import Nodes, find_nodes
from desparse.estimation.penalty import GRAPH, compute_penalty, resolve_penalty
from desparse.estimation.response_fit import ResponseFit
from desparse.exceptions import ParameterError
from desparse.protocol import Aggregate
from desparse.protocol.rounds import Rounds


@dataclass
class SparsePrecision:
    """The graphical lasso, on the residuals' correlation scale."""

    matrix: np.ndarray
    alpha: float
    converged: bool
    refitted: bool


@dataclass
class Graph:
    precision: SparsePrecision
    edges: Edges

    def extend_fit(self, fit: RawFit, scores: Aggregate | None) -> RawFit:
        """The fit with the graph of its residuals, whose edges have a sandwich if there are `scores`."""
        nodes, precision = self.edges.scores.nodes, self.precision
        edges = self.edges.estimates if scores is None else self.edges.add_sandwich(scores)
        details = {
            "graph_alpha": precision.alpha,
            "graph_edges": int(np.count_nonzero(np.triu(precision.matrix, 1))),
            "graph_refitted": precision.refitted,
        }
        return replace(
            fit,
            coefficients=fit.coefficients.mask_entries(nodes.redundant, {}),
            edges=replace(edges, sparse=precision.matrix / np.outer(nodes.scale, nodes.scale)),
            converged=fit.converged and precision.converged,
            exclusions=fit.exclusions | nodes.collinear,
            details=fit.details | details,
        )


def fit_graph(responses: ResponseFit) -> Rounds[Graph]:
    """The paper's debiased graphical lasso serves as printed, and in averages, whose bias is then checked."""
    gram, nodes = responses.gram, (yield from find_nodes(responses))
    precision = fit_precision(nodes, nodes.effective_row_count)
    debiased = gram.problem.mode.paper_formulas or gram.row_fraction < 1
    return Graph(precision, (debias_precision if debiased else regress_pairs)(nodes, precision.matrix))


def fit_precision(nodes: Nodes, effective_rows: float) -> SparsePrecision:
    """The graphical lasso, refitted on its graph if the problem says so."""
    gram, count = nodes.gram, len(nodes.indices)
    problem = gram.problem
    alpha = resolve_penalty(gram, problem.graph_alpha, len(nodes.scale))
    if alpha is None:
        alpha = float(compute_penalty(max(count, 1), effective_rows, GRAPH))
    if alpha == 0 and count > 1 and not gram.has_rows_for(count):
        raise ParameterError(
            "`graph_alpha=0` requires more rows than responses. Make it positive, or automatic."
        )
    units = 1.0 if problem.standardize else np.outer(nodes.scale, nodes.scale)
    solved = solvers.graphical_lasso(nodes.correlation * units, alpha, check=False, **problem.solver_options)
    matrix, converged, refitted = solved.precision * units, solved.converged, False
    # With many neighbors for its rows the likelihood may have no maximum, and the lasso is kept.
    if problem.mode.refit_supports and np.count_nonzero(matrix, axis=1).max() <= max(gram.df / 2, 1):
        refit = solvers.refit_precision(nodes.correlation, matrix, **problem.solver_options)
        if refit.converged:
            matrix, refitted = refit.precision, True
    matrix[~nodes.included, ~nodes.included] = 0
    return SparsePrecision(matrix, alpha, bool(converged), refitted)
