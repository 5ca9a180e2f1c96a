"""The declaration of each estimator parameter, and the registry of estimators.

Validation, docstrings, command-line options and the manual's tables are all derived from this module. It
imports only the standard library, so that `desparse --help` can read it.
"""

import inspect
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple
lazy import textwrap

COLUMNS = "Columns (a PATTERN is a name, a 'glob*' or a range first:last; repeat for more)"
MODEL, TUNING, MACHINES = "Model", "Tuning", "Machines"


class NumberRange(NamedTuple):
    """The numbers of one type within bounds, which are named as in `pydantic.Field`."""

    description: str
    type: type
    ge: float | None = None
    gt: float | None = None
    le: float | None = None
    lt: float | None = None


NON_NEGATIVE = NumberRange("a finite number >= 0", float, ge=0, lt=math.inf)
POSITIVE = NumberRange("a number > 0", float, gt=0)
POSITIVE_INTEGER = NumberRange("an integer >= 1", int, ge=1)


class Flag(NamedTuple):
    """A parameter's command-line option."""

    section: str
    metavar: str | None = None
    """None for a switch, which takes no value."""
    parser: Literal["text", "number", "integer", "size", "patterns", "pairs", "tests"] = "text"
    """The key of the function in `cli/values.py` that parses the option's text."""
    usage: str = ""
    """Help that applies only to the command."""
    name: str | None = None
    """The flag, if it is not the parameter's name with hyphens."""
    spellings: Mapping[str, Any] = {}
    """Case-insensitive words for values. Help shows the first word for each value."""


@dataclass(frozen=True)
class Parameter:
    """The declaration of a parameter. Its help refers to other parameters in backticks."""

    default: Any
    description: str
    flag: Flag
    values: Mapping[Any, str] = field(default_factory=dict)
    """Each allowed constant or `NumberRange`, with its meaning. If empty, the value is checked on use."""
    usage: str = ""
    """Help that applies only to Python."""
    in_study_config: bool = True
    """Whether the coordinator sets it for all parties when it creates a study."""

    def format_value(self, value: Any, for_cli: bool = False) -> str:
        """Format a constant or a `NumberRange` as a user of Python, or of the command, would write it."""
        if isinstance(value, NumberRange):
            return value.description
        spellings = {"auto": None, **self.flag.spellings} if for_cli else {}
        return repr(next((word for word, constant in spellings.items() if constant is value), value))

    def format_help(self, for_cli: bool = False) -> str:
        """Join the description, the meanings of the values, and the usage."""
        values = self.values.items() if self.flag.metavar else ()
        meanings = [self.format_value(value, for_cli) + (text and f": {text}") for value, text in values]
        usage = self.flag.usage if for_cli else self.usage
        sentences = self.description, "; ".join(meanings) + "." if meanings else "", usage
        return " ".join(filter(None, sentences))


_SWITCH = {True: "", False: ""}
_PENALTY = Flag(TUNING, "VALUE", "number")
_PENALTIES = {
    None: "automatic",
    "paper": "the graph paper's rule",
    "paper-local": "that rule with the local row count",
    NON_NEGATIVE: "as in scikit-learn's Lasso, after any standardising",
}
_INTERCEPTS = {"site": True, "true": True, "common": "common", "none": False, "false": False}
_TRANSFORMS = "'log', 'log1p', 'asinh', or 'rank-normal' within each site"
_TEST_SYNTAX = "'a,b' (both are zero), 'contrast(a=1,b=-1)' or 'across(a)' (a affects no response)"
_METHODS = {
    "pooled": "the fit of one machine with all the rows",
    "owavg": "the local fits, averaged in one round with inverse-variance weights",
    "wavg": "the same, weighted by row count",
    "savg": "the same, with equal weights",
    "top1": "the largest site alone",
    "shared": "one fit, debiased at each site, with no matrix over all covariates sent",
    "sadl": "the local fits, averaged in one round",
    "scdl": "the minimum of a surrogate loss, debiased at the largest site",
    "scdl_all": "the same, debiased with every site's nodewise projections",
}

COMMON_PARAMETERS = {
    "method": Parameter("pooled", "How the sites are combined.", Flag(MODEL, "NAME")),
    "alpha": Parameter(None, "The penalty of each response's lasso.", _PENALTY, _PENALTIES),
    "nodewise_alpha": Parameter(
        None,
        "The penalty of each covariate's regression on the others. If > 0, it rules out exact projections.",
        _PENALTY,
        _PENALTIES,
    ),
    "refit": Parameter(
        True,
        "Project exactly where the rows allow, and otherwise complete and refit each selected support. "
        "`refit=False` gives the papers' formulas as printed.",
        Flag(TUNING),
        _SWITCH,
    ),
    "standardize": Parameter(
        True, "Penalise on the correlation scale. Results are always in your units.", Flag(TUNING), _SWITCH
    ),
    "variance": Parameter(
        "robust",
        "The variance estimator.",
        Flag(TUNING, "KIND"),
        {
            "robust": "the larger of the sandwich and the paper's formula",
            "model": "that formula alone",
            "printed": "also combines sites as the paper does",
        },
    ),
    "fit_intercept": Parameter(
        True,
        "The intercepts.",
        Flag(MODEL, "KIND", spellings=_INTERCEPTS),
        {True: "one for each site", "common": "one for all sites", False: "no intercept"},
    ),
    "targets": Parameter(
        None,
        "The covariates that get intervals, by default all. The others stay in the model.",
        Flag(MODEL, "PATTERN", "patterns"),
        usage="Give names, patterns or positions.",
    ),
    "adjust_for": Parameter(
        None,
        "Covariates that are always in the model, are never penalised, and are outside the family of tests.",
        Flag(MODEL, "PATTERN", "patterns"),
    ),
    "tests": Parameter(
        None,
        "Joint tests and contrasts.",
        Flag(MODEL, "LABEL=TEST", "tests", f"TEST is {_TEST_SYNTAX}.", "--test"),
        usage="A dict from each label to a list of covariates (a joint test), a dict of their weights "
        "(a contrast) or an `AcrossResponses`. The results are in `tests_`.",
    ),
    "keep_sites": Parameter(
        False, "Also fit each site alone, to test whether the sites agree.", Flag(MODEL), _SWITCH
    ),
    "missing": Parameter(
        "error",
        "The handling of missing values.",
        Flag(COLUMNS, "RULE"),
        {"error": "reject them", "drop": "drop the row", "mean": "impute a covariate with its site's mean"},
    ),
    "transforms": Parameter(
        None,
        "Transforms of columns.",
        Flag(COLUMNS, "PATTERN=KIND", "pairs", f"KIND is {_TRANSFORMS}.", "--transform"),
        usage=f"A dict from a pattern to {_TRANSFORMS}.",
    ),
    "categorical": Parameter(
        None,
        "Numeric covariates to treat as categorical. Text covariates always are.",
        Flag(COLUMNS, "PATTERN", "patterns"),
    ),
    "reference": Parameter(
        None,
        "The level of a categorical covariate that its other levels are compared with.",
        Flag(COLUMNS, "COLUMN=LEVEL", "pairs"),
        usage="A dict from a column to a level.",
    ),
    "max_iter": Parameter(
        None,
        "The solvers' limit on iterations. A fit that reaches it warns, and is marked in every table.",
        Flag(TUNING, "N", "integer"),
        {None: "each solver's default", POSITIVE_INTEGER: ""},
    ),
    "tol": Parameter(
        None,
        "The solvers' tolerance.",
        Flag(TUNING, "NUMBER", "number"),
        {None: "each solver's default", POSITIVE: ""},
    ),
    "n_jobs": Parameter(
        None,
        "The limit on all threads, BLAS included.",
        Flag(MACHINES, "N", "integer"),
        {None: "every core", POSITIVE_INTEGER: "", NumberRange("-1", int, ge=-1, le=-1): "every core"},
        in_study_config=False,
    ),
    "memory": Parameter(
        None,
        "The bytes of rows to cache between rounds. The rest is read again.",
        Flag(MACHINES, "SIZE", "size", "SIZE may have a unit, as in '4GB'."),
        {None: "a quarter of the machine's memory", POSITIVE: ""},
        in_study_config=False,
    ),
}

_GRAPH_PARAMETERS = {
    "graph_alpha": Parameter(
        None,
        "The penalty of the graphical lasso of the residuals.",
        _PENALTY,
        _PENALTIES | {NON_NEGATIVE: "as in scikit-learn's graphical_lasso, after any standardising"},
    ),
}
_GRAPH_ROLES = {
    "no_covariates": Parameter(
        False,
        "Ignore the other columns, and fit a plain graph. A table with no other columns gives one too.",
        Flag(COLUMNS),
    ),
    "groups": Parameter(
        None,
        "A column with two labels. The networks of those two groups of rows are compared.",
        Flag(COLUMNS, "COLUMN"),
        in_study_config=False,
    ),
}
_HUBER_PARAMETERS = {
    "alpha": replace(
        COMMON_PARAMETERS["alpha"], values={None: "automatic", NON_NEGATIVE: "in the response's units"}
    ),
    "variance": replace(
        COMMON_PARAMETERS["variance"],
        values={**COMMON_PARAMETERS["variance"].values, "printed": "the plain sandwich"},
    ),
    "tau": Parameter(
        "auto",
        "The residual at which the loss changes from quadratic to linear.",
        Flag(MODEL, "VALUE", "number"),
        {
            "auto": "robust, or adaptive with `refit=False`",
            "robust": "clips about 18% of normal errors",
            "adaptive": "grows with the row count, and targets the mean",
            POSITIVE: "in the response's units, where inf is least squares",
        },
    ),
    "threshold": Parameter(
        "holm",
        "The cutoff of the thresholded estimates.",
        Flag(MODEL, "VALUE", "number"),
        {"holm": "Holm's test at 5%", "cv": "C0 by cross-validation", NON_NEGATIVE: "the constant C0"},
    ),
}


@dataclass(frozen=True)
class EstimatorSpec:
    """What the command must know of an estimator without importing it."""

    class_path: str
    purpose: str
    methods: tuple[str, ...] = ("pooled",)
    """The methods that help lists. Validation uses the class's `methods`."""
    extra_parameters: Mapping[str, Parameter] = field(default_factory=dict)
    """Declarations that add to, or replace, those of `COMMON_PARAMETERS`."""
    roles: Mapping[str, Parameter] = field(default_factory=dict)
    """Options for columns that only this estimator takes. The command passes them to `fit_sites`."""

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The declaration of each parameter of `__init__`."""
        meanings = {name: _METHODS.get(name, "") for name in self.methods}
        method = replace(COMMON_PARAMETERS["method"], values=meanings)
        return {**COMMON_PARAMETERS, "method": method, **self.extra_parameters}

    @cached_property
    def options(self) -> dict[str, Parameter]:
        """The roles and the parameters."""
        return {**self.roles, **self.parameters}


_LEAST_SQUARES_METHODS = ("pooled", "owavg", "wavg", "savg", "top1")

ESTIMATOR_SPECS = {
    "graph": EstimatorSpec(
        "desparse.estimators.graph:ConditionalGraph",
        "Find effects, and the network that remains among the responses.",
        _LEAST_SQUARES_METHODS,
        _GRAPH_PARAMETERS,
        _GRAPH_ROLES,
    ),
    "lasso": EstimatorSpec(
        "desparse.estimators.linear:DebiasedLasso",
        "Find effects on one or many responses.",
        _LEAST_SQUARES_METHODS,
    ),
    "huber": EstimatorSpec(
        "desparse.estimators.huber:DebiasedHuber",
        "Find effects when the errors have heavy tails.",
        ("pooled", "shared", "sadl", "scdl", "scdl_all"),
        _HUBER_PARAMETERS,
    ),
}
"""The estimators, by their `model_name`, which is also the name of their command."""

ALL_OPTIONS = {name: option for spec in ESTIMATOR_SPECS.values() for name, option in spec.options.items()}
"""A declaration of each role and parameter that any estimator takes. Estimators agree on its flag."""


def format_combined_help(name: str, for_cli: bool = False) -> str:
    """Format the help of `name` for all estimators, with the model names where it differs between them."""
    description = ALL_OPTIONS[name].description
    models_by_help: dict[str, list[str]] = {}
    for model, spec in ESTIMATOR_SPECS.items():
        if name in spec.options:
            text = spec.options[name].format_help(for_cli).removeprefix(description)
            models_by_help.setdefault(text, []).append(model)
    if len(models_by_help) > 1:
        variants = (f" For {' and '.join(models)}:{text}" for text, models in models_by_help.items())
        return description + "".join(variants)
    ((text, models),) = models_by_help.items()
    scope = f"Only for {' and '.join(models)}. " if len(models) < len(ESTIMATOR_SPECS) else ""
    return scope + description + text


def document_parameters[T: type](estimator_class: T) -> T:
    """Insert "Args" into a registered estimator's docstring, before "Attributes" or the example."""
    declarations = ESTIMATOR_SPECS[estimator_class.model_name].parameters  # type: ignore[attr-defined]
    section = "\n\nArgs:"
    for name in inspect.signature(estimator_class).parameters:
        entry = f"{name}: {declarations[name].format_help()}"
        section += "\n" + textwrap.fill(entry, 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
    summary, *rest = re.split(r"(?=\n\n(?:Attributes:|>>> ))", estimator_class.__doc__ or "", maxsplit=1)
    estimator_class.__doc__ = summary.rstrip() + section + "".join(rest)
    return estimator_class
