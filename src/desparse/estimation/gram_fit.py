"""The fit of a quadratic loss, from the Gram matrix and one more round for the sandwich."""

import numpy as np

from desparse.estimation.covariance import (
    Variance,
    compute_model_variance,
    compute_sandwich_df,
    compute_sandwich_variance,
)
from desparse.estimation.debiasing import debias
from desparse.estimation.estimates import Estimates, RawFit
from desparse.estimation.gram import GramMatrix
from desparse.estimation.nodewise import NodewiseFit, fit_nodewise
from desparse.estimation.precision import fit_graph
from desparse.estimation.projection import compute_projection
from desparse.estimation.response_fit import ResponseFit, fit_responses
from desparse.protocol import Aggregate
from desparse.protocol.rounds import Rounds, request_aggregates, run_concurrently
from desparse.utils.division import divide
from desparse.utils.products import multiply_sparse


def fit_from_gram(gram: GramMatrix) -> Rounds[RawFit]:
    """The regressions, their debiasing and, if the problem has one, the graph of their residuals."""
    problem = gram.problem
    projection = yield from compute_projection(gram)
    responses, nodewise = yield from run_concurrently(
        [fit_responses(gram, projection), fit_nodewise(gram, projection)]
    )
    graph, scores = (yield from fit_graph(responses)) if problem.graph else None, None
    if problem.variance == "robust":
        directions = nodewise.build_map(gram, np.sqrt(divide(1, gram.row_count * nodewise.variance, 0.0)))
        edge_scores = None if graph is None else graph.edges.scores.request
        scores = yield from request_aggregates(responses.build_score_query(directions, edge_scores))
        del directions  # frees a dense map

    coefficients, sparse = _debias_responses(responses, nodewise, scores), responses.sparse
    failures = {int(problem.responses[row]): reason for row, reason in responses.failures.items()}
    alphas, sizes = sparse.alpha, sparse.support_size
    fit = RawFit(
        coefficients,
        gram.compute_intercept(coefficients.sparse),
        converged=bool(sparse.converged and nodewise.converged),
        responses=[{"alpha": float(alpha), "support": int(size)} for alpha, size in zip(alphas, sizes)],
        details={
            "alpha": float(np.median(alphas)),
            "nodewise_alpha": nodewise.alpha,
            "support": float(sizes.mean()),
        },
        cluster_df=gram.cluster_df,
    ).apply_exclusions(problem, nodewise.reasons | failures)
    return fit if graph is None else graph.extend_fit(fit, scores)


def _debias_responses(responses: ResponseFit, nodewise: NodewiseFit, scores: Aggregate | None) -> Estimates:
    """B + M X'R / n, where the rows of M are the directions over their mean products with the targets."""
    gram, fits, exact = responses.gram, responses.regressions, responses.projection is not None
    problem, units = gram.problem, gram.slope_units
    inverse = nodewise.directions * divide(1, nodewise.target_products, 0.0)[:, None]
    correction = 0.0 if exact else multiply_sparse(inverse, fits.gradient.T).T * units[:, problem.targets]
    model = _compute_model_variance(responses, nodewise, inverse)
    column_variances = nodewise.variance * gram.scale[problem.targets] ** 2
    sandwich, direction_moments = None, np.zeros((3, len(problem.targets)))
    if scores is not None:
        # The scores have unit variance, so their sums are the ratios of the sandwich to the model variance.
        # For the exact factor, see `Leverage.jackknife`.
        factors = (
            responses.leverage_df / gram.df if exact else gram.compute_cluster_inflation(fits.coef)[:, None]
        )
        df = compute_sandwich_df(scores, 1.0, exact)
        sandwich = compute_sandwich_variance(problem.tests, scores, np.sqrt(model.entries * factors), df)
        squares = column_variances * gram.row_count
        direction_moments[:] = squares, scores["fourths"] * squares**2, scores["absolutes"] * np.sqrt(squares)
    return debias(
        gram,
        fits.coef * units,
        correction,
        model,
        sandwich,
        direction_moments,
        sparse=responses.sparse.coef * units,
        projection=nodewise.projection,
        row_variances=responses.variance * gram.scale[problem.responses] ** 2,
        column_variances=column_variances,
    )


def _compute_model_variance(responses: ResponseFit, nodewise: NodewiseFit, inverse: np.ndarray) -> Variance:
    """(M C M')_jk S_ab / n, for the Gram matrix C and the residuals' covariance S."""
    gram, exact = responses.gram, responses.projection is not None
    problem = gram.problem
    response_scale, target_scale = gram.scale[problem.responses], gram.scale[problem.targets]
    direction_covariances = []
    for test in problem.tests:
        rows, scale = inverse[test.targets], target_scale[test.targets]
        products = rows[:, problem.targets[test.targets]] if exact else gram.multiply_rows(rows) @ rows.T
        direction_covariances.append(products / np.outer(scale, scale) / gram.row_count)
    across = any(test.across for test in problem.tests)
    df = responses.df if exact else np.maximum(responses.df - gram.count_selected(responses.sparse.coef), 1)
    return compute_model_variance(
        problem.tests,
        responses.variance * response_scale**2,
        responses.compute_covariance() * np.outer(response_scale, response_scale) if across else None,
        divide(nodewise.variance, nodewise.target_products**2) / gram.row_count / target_scale**2,
        direction_covariances,
        df[:, None] if problem.mode.correct_df else np.inf,
    )
