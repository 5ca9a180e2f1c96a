"""From an estimator's parameters to the `Problem` that strategies solve."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from numbers import Real
from typing import Any

import numpy as np

from desparse.data import DesignSpec
from desparse.estimation.problem import Mode, Problem
from desparse.exceptions import InputError, ParameterError, format_names
from desparse.losses import Loss
from desparse.queries.scores import JointTest
from desparse.results import AcrossResponses

_PROBLEM_FIELDS = {field.name for field in fields(Problem)} - {"targets", "tests"}
"""A parameter with the name of a field is passed on as it is."""


def encode_parameter(value: Any) -> Any:
    """A parameter as JSON would hold it. `decode_parameter` undoes it."""
    if isinstance(value, AcrossResponses):
        return {"across_responses": [encode_parameter(value.covariates)]}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: encode_parameter(item) for key, item in value.items()}
        return {"pairs": [[encode_parameter(key), encode_parameter(item)] for key, item in value.items()]}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [encode_parameter(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def decode_parameter(value: Any) -> Any:
    """The parameter that `encode_parameter` wrote."""
    match value:
        case {"across_responses": [covariates]} if len(value) == 1:
            return AcrossResponses(covariates)
        case {"pairs": list(pairs)} if len(value) == 1 and all(isinstance(pair, list) for pair in pairs):
            return dict(pairs)
        case dict():
            return {key: decode_parameter(item) for key, item in value.items()}
    return value


def build_problem(settings: Mapping[str, Any], layout: DesignSpec, loss: Loss, graph: bool) -> Problem:
    """Find the covariates that the parameters name. Those of a test are always targets."""
    count, tests = len(layout.covariates), settings["tests"] or {}
    if not count and not graph:
        raise InputError("No column is left as a covariate. Select at least one with `covariates`.")
    # scikit-learn's tools pass arrays with one response. Selected from a table, it is an error in a pattern.
    if graph and len(layout.responses) < 2 and not layout.input_columns:
        raise InputError("A graph needs at least two responses. For one, use DebiasedLasso (desparse lasso).")
    adjust_for = settings["adjust_for"]
    adjustments = layout.get_covariate_indices([] if adjust_for is None else adjust_for)
    if not isinstance(tests, Mapping):
        raise ParameterError(
            "`tests` must map each label to its covariates, such as {'dose': ['low', 'high']}."
        )
    declared = [_parse_test(str(label), test, layout) for label, test in tests.items()]
    targets = np.arange(count)
    if settings["targets"] is not None:
        if not len(requested := layout.get_covariate_indices(settings["targets"])):
            raise ParameterError("`targets` is empty. Name at least one covariate, or omit it for all.")
        targets = np.unique(np.concatenate([requested, *(test.targets for test in declared)]))
    return Problem(
        covariate_count=count,
        responses=count + np.arange(len(layout.responses)),
        targets=targets,
        adjustments=np.sort(adjustments),
        tests=tuple(replace(test, targets=np.searchsorted(targets, test.targets)) for test in declared),
        graph=graph,
        loss=loss,
        mode=Mode.from_refit(bool(settings["refit"])),
        **{name: encode_parameter(settings[name]) for name in _PROBLEM_FIELDS & settings.keys()},
    )


def _parse_test(label: str, test: Any, layout: DesignSpec) -> JointTest:
    """Its `targets` are columns."""
    across, weights = isinstance(test, AcrossResponses), None
    if isinstance(test, Mapping):
        matches = [layout.get_covariate_indices(pattern) for pattern in test]
        columns = np.concatenate([np.arange(0), *matches])
        if not all(isinstance(weight, Real) and 0 < abs(float(weight)) < np.inf for weight in test.values()):
            raise ParameterError(
                f"The contrast {label!r} in `tests` needs a non-zero number for each of {format_names(test)}."
            )
        weights = np.repeat(np.array(list(test.values()), float), list(map(len, matches)))
    else:
        columns = layout.get_covariate_indices(test.covariates if across else test)
    if not len(columns):
        raise ParameterError(f"The test {label!r} in `tests` names no covariate. Name at least one.")
    return JointTest(label, columns, weights, across)
