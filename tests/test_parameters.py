"""The parameter declarations, and the validation and docstrings that derive from them."""

import inspect
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import desparse as ds
from desparse.estimators import ESTIMATORS
from desparse.exceptions import ParameterError
from desparse.parameters import ALL_OPTIONS, ESTIMATOR_SPECS, document_parameters

NOT_NUMBERS = [True, False, np.True_, "1", b"1", [1], np.array(1.0), np.ones(2), Decimal(1), 1j, np.nan]
PENALTIES = [None, 0, 0.5, np.float32(0.5), np.int64(2), Fraction(1, 2)]

# The model, the parameter, its valid values, and its invalid values.
CASES = [
    ("lasso", "method", ["top1", np.str_("owavg")], ["sadl", None, ["pooled"], b"pooled"]),
    ("huber", "method", ["sadl"], ["owavg"]),
    ("lasso", "alpha", [*PENALTIES, "paper", "paper-local"], [*NOT_NUMBERS, -0.1, np.inf, "auto"]),
    ("huber", "alpha", PENALTIES, ["paper", "paper-local"]),
    ("huber", "nodewise_alpha", [*PENALTIES, "paper"], [*NOT_NUMBERS, -1, np.inf]),
    ("graph", "graph_alpha", [*PENALTIES, "paper-local"], [*NOT_NUMBERS, -1, np.inf]),
    ("lasso", "refit", [True, False], [0, 1, 1.0, "true", None, np.True_]),
    ("lasso", "standardize", [True, False], [0, None]),
    ("lasso", "keep_sites", [True, False], [1, None]),
    ("huber", "variance", ["robust", "model", "printed"], ["sandwich", None]),
    ("lasso", "fit_intercept", [True, False, "common"], [0, 1, "site", None]),
    ("huber", "tau", ["auto", "robust", "adaptive", 1, 0.1, np.inf], [*NOT_NUMBERS, 0, -np.inf, None]),
    ("huber", "threshold", ["holm", "cv", 0, 2.5], [*NOT_NUMBERS, -1, np.inf, None]),
    ("lasso", "max_iter", [None, 1, np.uint8(3)], [*NOT_NUMBERS, 0, -1, 2.0]),
    ("lasso", "n_jobs", [None, 1, -1, np.int32(-1)], [*NOT_NUMBERS, 0, -2, -1.0, 2.0]),
    ("lasso", "tol", [None, 1e-9, 1, np.inf], [*NOT_NUMBERS, 0]),
    ("lasso", "memory", [None, 10**9, np.inf], [*NOT_NUMBERS, 0, "4GB"]),
    ("lasso", "missing", ["error", "drop", "mean"], ["ignore", None]),
]


@pytest.mark.parametrize(("model", "name", "valid_values", "invalid_values"), CASES)
def test_allowed_values(model, name, valid_values, invalid_values):
    for value in valid_values:
        estimator = ESTIMATORS[model](**{name: value})
        estimator.check_parameters()
        assert getattr(estimator, name) is value
    for value in invalid_values:
        with pytest.raises(ParameterError) as error:
            ESTIMATORS[model](**{name: value}).check_parameters()
        assert error.value.parameters == [name]


def test_error_lists_allowed_values():
    with pytest.raises(ParameterError, match="'best'.*None, 'paper', 'paper-local', .* >= 0"):
        ds.DebiasedLasso(alpha="best").check_parameters()


def test_subclass_methods_and_parameters():
    class Subclass(ds.DebiasedLasso):
        methods = {"custom": ds.DebiasedLasso.methods["pooled"]}  # noqa: RUF012

        def __init__(self, method="pooled", undeclared=1):
            self.method, self.undeclared = method, undeclared

    Subclass("custom").check_parameters()
    with pytest.raises(ParameterError, match="'custom'"):
        Subclass().check_parameters()


@pytest.mark.parametrize("model", ESTIMATOR_SPECS)
def test_signature_matches_declarations(model):
    estimator, spec = ESTIMATORS[model], ESTIMATOR_SPECS[model]
    defaults = {name: repr(item.default) for name, item in inspect.signature(estimator).parameters.items()}
    assert defaults == {name: repr(parameter.default) for name, parameter in spec.parameters.items()}
    assert estimator.model_name == model
    assert set(spec.methods) == set(estimator.methods)


@pytest.mark.parametrize("model", ESTIMATOR_SPECS)
def test_shared_flag_and_default(model):
    for name, option in ESTIMATOR_SPECS[model].options.items():
        assert (option.flag, option.default) == (ALL_OPTIONS[name].flag, ALL_OPTIONS[name].default)


@pytest.mark.parametrize("tail", ["", "\n\nAttributes:\n    tau_: Text.\n\n>>> 1\n1\n", "\n\n>>> 1\n1\n"])
def test_document_parameters(tail):
    subclass = type("Subclass", (ds.DebiasedHuber,), {"__doc__": f"Summary.{tail}"})
    docstring = document_parameters(subclass).__doc__
    assert docstring.startswith("Summary.\n\nArgs:\n    method: ") and docstring.endswith(tail)
    assert all(f"\n    {name}: " in docstring for name in subclass().get_params())
    assert "'sadl'" in docstring and "'owavg'" not in docstring


def test_declarations_import_no_dependency():
    code = "import sys, desparse.parameters; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pydantic", "sklearn", "numba", "typer"} & set(modules)
