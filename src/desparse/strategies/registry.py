"""Every strategy, by the value of `method` that selects it, and the queries that each may send."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from desparse.estimation.directions import DirectionQuery, LocalDirectionScoreQuery
from desparse.estimation.estimates import RawFit
from desparse.estimation.problem import Problem
from desparse.estimation.sites import SiteSizes
from desparse.exceptions import InputError
from desparse.losses import Loss, get_loss_class
from desparse.losses.huber import HuberLoss
from desparse.protocol import Query
from desparse.protocol.rounds import Rounds
from desparse.protocol.serialization import iterate_values
from desparse.queries.clusters import ClusterMeanQuery
from desparse.queries.derivatives import FullGradientQuery, GradientQuery, LossValueQuery
from desparse.queries.loss_scores import FullScoreQuery, SparseScoreQuery
from desparse.queries.moments import (
    ColumnMomentsQuery,
    CountQuery,
    CrossProductQuery,
    MappedProductQuery,
    TieCountQuery,
)
from desparse.queries.scores import ScoreQuery
from desparse.strategies.averaging import LocalFitQuery, fit_averaged, fit_largest_site
from desparse.strategies.local_debiasing import fit_with_local_debiasing
from desparse.strategies.pooled import fit_pooled
from desparse.strategies.sparsity_check import fit_with_sparsity_check
from desparse.strategies.surrogate import fit_surrogate
from desparse.strategies.surrogate_descent import SurrogateStartQuery, SurrogateStepQuery


@dataclass(frozen=True)
class Strategy:
    """A way to combine sites, and what a backend, a site or a user must know of it beforehand.

    Attributes:
        round_range: The usual number of rounds, with the default settings.
        queries: Those that it may send, beside the counts.
        description: A sentence for the report.
        is_local: Whether it only averages local fits, and so has no use for sites too small to make one.
        requires_unmasked: Whether it requests a single site's aggregate, which no mask can hide.
        sums_local_variances: Whether it so assumes that no cluster spans sites.
    """

    run: Callable[[Problem, SiteSizes], Rounds[RawFit]]
    round_range: tuple[int, int]
    queries: set[type[Query]]
    description: str
    is_local: bool = False
    requires_unmasked: bool = False
    sums_local_variances: bool = False


_GRAM_QUERIES: set[type[Query]] = {ColumnMomentsQuery, CrossProductQuery, MappedProductQuery}
_QUADRATIC_QUERIES = _GRAM_QUERIES | {ClusterMeanQuery, ScoreQuery}
_FULL_FIT_QUERIES = _GRAM_QUERIES | {FullGradientQuery, FullScoreQuery, LossValueQuery}
_LOSS_QUERIES = _FULL_FIT_QUERIES | {GradientQuery, SparseScoreQuery}
_POOLED = "Only sums over each site's rows were combined, which gives the fit to all rows together."
_TOP1 = "Only the largest site was used."


def _build_average(weighting: str, weights: str) -> Strategy:
    description = f"Each site made its own debiased fit, and these were averaged {weights}."
    run, queries = partial(fit_averaged, weighting=weighting), _QUADRATIC_QUERIES | {LocalFitQuery}
    return Strategy(run, (1, 2), queries, description, is_local=True, sums_local_variances=True)


def _build_surrogate(method: str, clause: str) -> Strategy:
    description = f"The sites' gradients were summed into a surrogate loss, whose minimum was {clause}."
    queries = _LOSS_QUERIES | {SurrogateStartQuery, SurrogateStepQuery, DirectionQuery}
    run = partial(fit_surrogate, method=method)
    return Strategy(run, (12, 60), queries, description, requires_unmasked=True)


def wrap_strategy(strategy: Strategy, wrapper: Callable[..., Rounds[RawFit]], **arguments: Any) -> Strategy:
    """The strategy that runs `wrapper(problem, sites, run=strategy.run, **arguments)`."""
    return replace(strategy, run=partial(wrapper, run=strategy.run, **arguments))


def _add_sparsity_checks(**methods: Strategy) -> dict[str, Strategy]:
    return {name: wrap_strategy(each, fit_with_sparsity_check, method=name) for name, each in methods.items()}


_QUADRATIC = {
    "pooled": Strategy(fit_pooled, (2, 2), _QUADRATIC_QUERIES, _POOLED),
    "owavg": _build_average("owavg", "with inverse-variance weights"),
    "wavg": _build_average("wavg", "in proportion to the sites' rows"),
    "savg": _build_average("savg", "with equal weights"),
    "top1": Strategy(fit_largest_site, (1, 1), {LocalFitQuery}, _TOP1, is_local=True, requires_unmasked=True),
}
_GENERAL = {"pooled": Strategy(fit_pooled, (10, 25), _LOSS_QUERIES, _POOLED)} | _add_sparsity_checks(
    shared=Strategy(
        fit_with_local_debiasing,
        (10, 25),
        {ColumnMomentsQuery, GradientQuery, LocalDirectionScoreQuery},
        "The sites shared one fit, and each debiased it with its own directions.",
        sums_local_variances=True,
    ),
    sadl=replace(_build_average("sadl", "in one round"), round_range=(1, 1), queries={LocalFitQuery}),
)
_HUBER = _GENERAL | _add_sparsity_checks(
    scdl=_build_surrogate("scdl", "found and debiased at the largest site"),
    scdl_all=_build_surrogate("scdl_all", "debiased with the mean of every site's directions"),
)


def get_strategies(model_name: str) -> dict[str, Strategy]:
    loss_class = get_loss_class(model_name)
    return _QUADRATIC if loss_class.is_quadratic else _HUBER if loss_class is HuberLoss else _GENERAL


def get_strategy(model_name: str, method: str) -> Strategy:
    if method not in (strategies := get_strategies(model_name)):
        raise InputError(
            f"The method {method!r} of {model_name!r} is unknown to this release. Upgrade desparse."
        )
    return strategies[method]


def get_site_strategy(model_name: str) -> Strategy:
    """The one that gives a single site's estimates."""
    return get_strategy(model_name, "top1" if get_loss_class(model_name).is_quadratic else "sadl")


def uses_folds(settings: Mapping[str, Any]) -> bool:
    return settings.get("threshold") == "cv"


def is_allowed_query(query: Query, model_name: str, settings: Mapping[str, Any]) -> bool:
    """Whether an estimator with these settings may send a query of this class, with the losses in it."""
    allowed = {CountQuery, TieCountQuery} | get_strategy(model_name, settings["method"]).queries
    allowed |= get_site_strategy(model_name).queries if settings["keep_sites"] else set()
    allowed |= {LossValueQuery} if uses_folds(settings) else set()
    loss_classes = {type(value) for value in iterate_values(query) if isinstance(value, Loss)}
    return type(query) in allowed and loss_classes <= {get_loss_class(model_name)}
