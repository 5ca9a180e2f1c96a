"""The joint tests and contrasts that were declared before a fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from desparse.data import DesignSpec
from desparse.estimation.covariance import Variance, compute_reported_df
from desparse.estimation.problem import Problem
from desparse.results.wald import compute_contrast_test, compute_wald_test
from desparse.strategies.response_groups import ResponseGroupFit

_NOT_TESTABLE = "not testable: a coefficient in it, or their covariance, is not estimable"


def evaluate_tests(
    problem: Problem, layout: DesignSpec, groups: Sequence[ResponseGroupFit]
) -> list[dict[str, Any]]:
    """A record for each test and response, in the order of declaration."""
    records = []
    for group in groups:
        for index, test in enumerate(group.problem.tests):
            differences = _build_differences(layout, group.problem.targets[test.targets])
            for row in [0] if test.across else group.response_rows:
                result = _evaluate_test(group, index, row, differences)
                response = layout.responses[group.problem.responses[row] - problem.covariate_count]
                labels = {"test": test.label, "response": "(all)" if test.across else response}
                note = "" if np.isfinite(result["p_value"]) else _NOT_TESTABLE
                records.append(labels | result | {"note": note})
    order, columns = {test.label: index for index, test in enumerate(problem.tests)}, layout.column_indices
    return sorted(records, key=lambda record: (order[record["test"]], columns.get(record["response"], 0)))


def _build_differences(layout: DesignSpec, covariates: np.ndarray) -> np.ndarray:
    """The combinations that a joint test sets to zero.

    A category with all its levels has means, not effects. Its test is still that the levels do not differ.
    """
    matrix = np.eye(len(covariates))
    for name in layout.levels.keys() - layout.references.keys():
        members = np.flatnonzero(np.isin(covariates, layout.get_indicator_indices(name)))
        if len(members) == len(layout.levels[name]):
            matrix[members, members[0]] -= 1
    return matrix[matrix.any(axis=1)]


def _evaluate_test(group: ResponseGroupFit, index: int, row: int, differences: np.ndarray) -> dict[str, Any]:
    test, estimates, cluster_df = group.problem.tests[index], group.fit.coefficients, group.fit.cluster_df
    covariances = {kind: each.joint[index][row] for kind, each in estimates.variances.items()}
    responses, targets = (indices[row] for indices in test.get_entry_indices(len(group.problem.responses)))
    values = estimates.estimate[responses, targets]
    dfs = {kind: np.minimum(estimates.get_df(kind)[responses, targets], cluster_df) for kind in covariances}
    if test.weights is not None:
        variances = {
            kind: Variance(test.weights @ each @ test.weights, dfs[kind].min())
            for kind, each in covariances.items()
        }
        largest = np.max([each.entries for each in variances.values()])
        df = compute_reported_df(variances, cluster_df)
        return compute_contrast_test(test.weights @ values, largest, float(df))

    response_count, residual_df = len(set(responses)), dfs["model"].min()
    if len(differences) < len(test.targets):
        mapping = np.kron(np.eye(response_count), differences)
        values = mapping @ values
        covariances = {kind: mapping @ each @ mapping.T for kind, each in covariances.items()}
    size = len(values)
    distributions = {"model": (residual_df - response_count + 1, residual_df)}
    if "sandwich" in dfs:
        # The Wishart matrix with the same total variance. Each product of two scores counts every row.
        relative_variance = 2 * np.mean(1 / dfs["sandwich"]) + (size - 1) / residual_df
        wishart_df = (size + 1) / relative_variance if relative_variance else np.inf
        distributions["sandwich"] = wishart_df - size + 1, wishart_df
    return compute_wald_test(values, [*covariances.values()], [distributions[kind] for kind in covariances])
