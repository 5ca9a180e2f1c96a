"""The column of `groups`. It is the last covariate during a fit, and no covariate in the result."""

from dataclasses import replace
from typing import Any

import numpy as np

from desparse.data import DesignSpec
from desparse.estimation.problem import Problem
from desparse.exceptions import ParameterError
from desparse.results import FitResult, Inference


def add_group_column(problem: Problem, method: str) -> Problem:
    """Adjust for the group, so that a shift in the nodes' means between the groups makes no edge."""
    if not problem.graph:
        raise ParameterError("`groups` compares two networks, so it needs ConditionalGraph (desparse graph).")
    if method != "pooled":
        raise ParameterError(f"`groups` requires `method='pooled'`, not `method={method!r}`.")
    if not problem.fit_intercept:
        raise ParameterError("`groups` fits the means of each group, which `fit_intercept=False` rules out.")
    count = problem.covariate_count
    return replace(
        problem,
        covariate_count=count + 1,
        responses=problem.responses + 1,
        adjustments=np.r_[problem.adjustments, count],
        group_column=count,
    )


def remove_group_column(result: FitResult, row_counts: list[int]) -> FitResult:
    """The intercept becomes the mean over both groups, as it is over the sites."""
    layout = result.layout
    name, indicator = layout.source_columns[-1], layout.covariates[-1]
    levels = sorted(layout.levels[name], key=lambda level: level != layout.references[name])
    diagnostics: dict[str, Any] = result.diagnostics | {"groups": dict(zip(levels, row_counts))}
    for record in (diagnostics, *diagnostics["sites"].values()):
        for key in ("set_aside", "set_aside_codes"):
            record.get(key, {}).pop(indicator, None)
    for record, slope in zip(diagnostics["responses"].values(), result.coef[:, -1]):
        record["support"] -= bool(slope)
    by_site = {site: _remove_last_covariate(each) for site, each in result.site_coefficients.items()}
    return replace(
        result,
        layout=remove_last_source(layout),
        coef=result.coef[:, :-1].copy(),
        intercept=result.intercept + result.coef[:, -1] * row_counts[1] / sum(row_counts),
        coefficients=_remove_last_covariate(result.coefficients),
        site_coefficients=by_site,
        diagnostics=diagnostics,
    )


def remove_last_source(layout: DesignSpec) -> DesignSpec:
    """The layout without the groups' column."""
    name = layout.source_columns[-1]
    return replace(
        layout,
        covariates=layout.covariates[:-1],
        source_columns=layout.source_columns[:-1],
        input_columns=tuple(column for column in layout.input_columns if column != name),
        levels={column: levels for column, levels in layout.levels.items() if column != name},
        references={column: level for column, level in layout.references.items() if column != name},
    )


def _remove_last_covariate(inference: Inference) -> Inference:
    arrays = ("estimate", "std_error", "df", "note", "listed", "tested")
    fields = {name: getattr(inference, name)[..., :-1].copy() for name in arrays}
    return replace(inference, column_names=inference.column_names[:-1], **fields)
