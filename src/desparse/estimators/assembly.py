"""From the rounds' results, by column index, to a `FitResult` with names."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from desparse.data import DesignSpec
from desparse.estimation.covariance import compute_reported_df
from desparse.estimation.estimates import Estimates, RawFit, get_weakest_projection
from desparse.estimation.problem import Problem
from desparse.estimators.declared_tests import evaluate_tests
from desparse.report.reasons import format_reason
from desparse.results import FitResult, Inference
from desparse.results.network import DIAGONAL_NOTE, get_inference_class
from desparse.strategies.response_groups import GroupedFit, ResponseGroupFit
from desparse.utils.division import divide

LINEAR_PROBABILITY = "linear probability model: the response has two values"
_NOT_A_TARGET = "not a target"
_NO_INFORMATION = "not estimable: no site has enough information on it"
_NOT_CONVERGED = "not converged: raise max_iter"
_APPROXIMATE_CHANGE = "too few rows to size a large change: rely on the test, not the interval"
_ADJUSTMENT = "adjustment covariate: outside the family of tests"


def build_fit_result(
    problem: Problem, layout: DesignSpec, fit: GroupedFit, diagnostics: dict, model_name: str, settings: dict
) -> FitResult:
    groups, binary = fit.groups, np.array(["note" in each for each in diagnostics["responses"].values()])
    by_site = {
        name: _build_coefficients([ResponseGroupFit(problem, each, problem.responses)], layout, binary)
        for name, each in fit.site_fits.items()
    }
    graph = next((group for group in groups if group.fit.edges is not None), None)
    thresholded = [group.fit.thresholded for group in groups]
    return FitResult(
        model=model_name,
        settings=settings,
        diagnostics=diagnostics,
        layout=layout,
        coef=_stack_responses(groups, [group.fit.coefficients.sparse for group in groups]),
        intercept=_stack_responses(groups, [group.fit.intercept for group in groups]),
        coefficients=_build_coefficients(groups, layout, binary),
        precision=graph.fit.edges.sparse if graph and graph.fit.edges else None,
        edges=_build_edges(graph.fit, layout) if graph else None,
        thresholded_coef=None if thresholded[0] is None else _stack_responses(groups, thresholded),
        tests=evaluate_tests(problem, layout, groups),
        site_coefficients=by_site,
        site_edges={name: _build_edges(each, layout) for name, each in fit.site_fits.items() if each.edges},
        difference=_build_difference(graph, layout) if graph and graph.comparison else None,
    )


def _stack_responses(groups: Sequence[ResponseGroupFit], arrays: Sequence[Any]) -> np.ndarray:
    """Each response's row, from the group that supplies it."""
    if len(groups) == 1:
        return arrays[0]
    stacked = np.concatenate([array[group.response_rows] for group, array in zip(groups, arrays)])
    return stacked[np.argsort(np.concatenate([group.responses for group in groups]))]


def _compute_statistics(estimates: Estimates, fit: RawFit, layout: DesignSpec) -> tuple[np.ndarray, ...]:
    """Estimates, standard errors, degrees of freedom and notes. Every NaN has a note."""
    variance, names = estimates.variance, (*layout.covariates, *layout.responses)
    valid = np.isfinite(estimates.estimate) & np.isfinite(variance) & (variance > 0)
    note = np.empty(valid.shape, object)
    note.fill("" if fit.converged else _NOT_CONVERGED)
    note[~valid] = _NO_INFORMATION
    for column, reason in estimates.column_reasons.items():
        note[:, column] = format_reason(reason, names)
    for row, reason in estimates.row_reasons.items():
        note[row] = format_reason(reason, names)
    arrays = estimates.estimate, variance, compute_reported_df(estimates.variances, fit.cluster_df)
    estimate, variance, df = (np.where(valid, array, np.nan) for array in arrays)
    return estimate, np.sqrt(variance), df, note


def _build_coefficients(
    groups: Sequence[ResponseGroupFit], layout: DesignSpec, binary: np.ndarray
) -> Inference:
    problem, columns = groups[0].problem, np.arange(len(layout.covariates))
    fits = [group.fit for group in groups]
    statistics = [_compute_statistics(fit.coefficients, fit, layout) for fit in fits]
    arrays = [_stack_responses(groups, each) for each in zip(*statistics)]
    listed = np.isin(columns, problem.targets)
    if not listed.all():
        for index, fill_value in enumerate((np.nan, np.nan, np.nan, _NOT_A_TARGET)):
            expanded = np.full((len(layout.responses), len(columns)), fill_value, arrays[index].dtype)
            expanded[:, problem.targets] = arrays[index]
            arrays[index] = expanded
    estimate, error, df, note = arrays
    for entries, remark in ((binary, LINEAR_PROBABILITY), (np.s_[:, problem.adjustments], _ADJUSTMENT)):
        note[entries] = np.where(note[entries] == "", remark, note[entries])
    tested, converged = listed & ~np.isin(columns, problem.adjustments), all(fit.converged for fit in fits)
    fields = estimate, error, note, layout.responses, layout.covariates, listed, tested, converged
    projection = get_weakest_projection(fit.coefficients.projection for fit in fits)
    return Inference("coefficients", *fields, df=df, projection=projection)


def _build_difference(group: ResponseGroupFit, layout: DesignSpec) -> Inference:
    assert group.comparison is not None
    estimates, converged = group.comparison.difference, group.comparison.converged
    fit = replace(group.fit, converged=converged)
    estimate, error, df, note = _compute_statistics(estimates, fit, layout)
    if estimates.projection != "exact":
        note[note == ""] = _APPROXIMATE_CHANGE
    np.fill_diagonal(note, DIAGONAL_NOTE)
    names, all_nodes = layout.responses, np.ones(len(estimate), bool)
    fields = estimate, error, note, names, names, all_nodes, all_nodes, converged
    return Inference("partial_correlation", *fields, df=df, projection=estimates.projection)


def _build_edges(fit: RawFit, layout: DesignSpec) -> Inference:
    edges = fit.edges
    assert edges is not None
    estimate, error, df, note = _compute_statistics(edges, fit, layout)
    diagonal = np.diag(estimate)
    root = np.sqrt(np.where(diagonal > 0, diagonal, np.nan))
    partial = np.clip(divide(-estimate, np.outer(root, root)), -1, 1)
    np.fill_diagonal(partial, root / root)
    names, all_nodes, projection = layout.responses, np.ones(len(estimate), bool), edges.projection
    if projection == "exact" and layout.covariates and fit.coefficients.projection != "exact":
        projection = "selected"  # the residuals keep what the selection of covariates missed
    fields = estimate, error, note, names, names, all_nodes, all_nodes, fit.converged, partial
    inference_class = get_inference_class("precision", projection)
    return inference_class("precision", *fields, edges.correlation_ratio, df=df, projection=projection)
