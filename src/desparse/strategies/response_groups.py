"""A whole analysis: screen the columns, group the responses by their sites, and run the strategy on each."""

from dataclasses import dataclass, replace

import numpy as np

from desparse.estimation.estimates import RawFit
from desparse.estimation.groups import GroupComparison, compare_groups
from desparse.estimation.problem import Problem
from desparse.estimation.reasons import ColumnError
from desparse.estimation.screening import (
    exclude_low_support_entries,
    find_constant_sites,
    find_rare_columns,
    find_unmeasured_sites,
)
from desparse.estimation.sites import SiteSizes
from desparse.protocol.rounds import Rounds, apply_scope, request_aggregates, run_concurrently
from desparse.queries.moments import CountQuery, TieCountQuery
from desparse.strategies.registry import Strategy

_MIN_JOINT_ROW_FRACTION = 0.25


@dataclass(frozen=True)
class ResponseGroupFit:
    """The fit of the responses that share a set of sites. It supplies the coefficients of `responses`."""

    problem: Problem
    fit: RawFit
    responses: np.ndarray
    comparison: GroupComparison | None = None

    @property
    def response_rows(self) -> list[int]:
        """The indices of `responses` in the fit."""
        return np.searchsorted(self.problem.responses, self.responses).tolist()


@dataclass(frozen=True)
class GroupedFit:
    """The result of all rounds. `unmeasured_sites` has, for a response, the sites with no weight for it."""

    groups: list[ResponseGroupFit]
    unmeasured_sites: dict[int, tuple[str, ...]]
    small_sites: set[str]
    site_fits: dict[str, RawFit]


def fit_response_groups(
    problem: Problem,
    sites: SiteSizes,
    strategy: Strategy,
    constant_at: dict[int, list[str]],
    site_strategy: Strategy | None = None,
    min_differing: int = 0,
) -> Rounds[GroupedFit]:
    """`constant_at` lists the sites at which a response is constant. `site_strategy` fits each site alone.

    With `min_differing`, a first round suppresses the columns in which fewer rows differ from the rest.
    """
    column_count = problem.covariate_count + len(problem.responses)
    constant_sites, differing = find_constant_sites(problem, sites, constant_at), np.zeros(column_count)
    screened = np.arange(column_count) if min_differing else np.array(sorted(constant_sites), int)
    if len(screened):
        differing[screened] = np.round((yield from request_aggregates(TieCountQuery(screened)))["differing"])
    suppressed = tuple(find_rare_columns(differing, min_differing))
    unmeasured = {
        response: names
        for response, candidates in constant_sites.items()
        if (names := find_unmeasured_sites(candidates, differing[response], sites))
    }

    center = None if problem.fit_intercept else np.zeros(column_count)
    if problem.fit_intercept == "common" and not strategy.is_local:
        counts = yield from apply_scope(request_aggregates(CountQuery()), zeroed_columns=suppressed)
        center = counts["sums"] / counts["rows"]

    used = sites.select_fittable() if strategy.is_local else sites
    groups = _group_responses(problem, unmeasured, used)
    group_stages = (_fit_group(*group, used, strategy, suppressed) for group in groups)
    stages: list[Rounds] = [run_concurrently(group_stages)]
    names = () if site_strategy is None else sites.select_fittable().names
    if site_strategy is not None:
        local = replace(problem, total_row_count=used.total_row_count, tests=())
        stages += [
            _run_strategy(local, sites.select_sites([name]), site_strategy, suppressed) for name in names
        ]
    rounds = run_concurrently(stages)
    fits, *site_fits = yield from apply_scope(rounds, center=center, zeroed_columns=suppressed)
    return GroupedFit(fits, unmeasured, {*sites.names} - {*used.names}, dict(zip(names, site_fits)))


def _group_responses(
    problem: Problem, unmeasured: dict[int, tuple[str, ...]], sites: SiteSizes
) -> list[tuple[Problem, np.ndarray, tuple[str, ...]]]:
    """A problem for each set of excluded sites. What is joint over responses uses the sites that have all."""
    groups: dict[tuple[str, ...], list[int]] = {}
    for response in problem.responses.tolist():
        groups.setdefault(unmeasured.get(response, ()), []).append(response)
    incomplete = tuple(sorted({name for names in unmeasured.values() for name in names}))
    separate = replace(problem, graph=False, tests=tuple(test for test in problem.tests if not test.across))
    if joint := problem.graph or len(separate.tests) < len(problem.tests):
        groups.setdefault(incomplete, [])
        if sites.exclude_sites(incomplete).total_row_count < _MIN_JOINT_ROW_FRACTION * sites.total_row_count:
            raise _build_row_count_error(sorted(unmeasured))
    return [
        (
            problem if joint and excluded == incomplete else replace(separate, responses=np.array(responses)),
            np.array(responses, int),
            excluded,
        )
        for excluded, responses in groups.items()
    ]


def _fit_group(
    problem: Problem,
    responses: np.ndarray,
    excluded: tuple[str, ...],
    sites: SiteSizes,
    strategy: Strategy,
    suppressed: tuple[int, ...],
) -> Rounds[ResponseGroupFit]:
    if not (remaining := sites.exclude_sites(excluded)):
        raise _build_row_count_error(responses.tolist())
    stages: list[Rounds] = [_run_strategy(problem, remaining, strategy, suppressed)]
    if problem.graph and problem.group_column is not None:
        stages.append(compare_groups(problem))
    rounds = run_concurrently(stages)
    fit, *comparison = yield from apply_scope(rounds, sites=remaining.names) if excluded else rounds
    return ResponseGroupFit(problem, fit, responses, *comparison)


def _run_strategy(
    problem: Problem, sites: SiteSizes, strategy: Strategy, suppressed: tuple[int, ...]
) -> Rounds[RawFit]:
    fit = yield from strategy.run(replace(problem, df=sites.count_df(problem)), sites)
    fit = replace(fit, cluster_df=min(fit.cluster_df, sites.count_cluster_df(problem)))
    return exclude_low_support_entries(fit, problem, suppressed)


def _build_row_count_error(responses: list[int]) -> ColumnError:
    return ColumnError(
        "Too few rows are at sites where all of {columns} vary. "
        "Exclude those responses, or fit the sites that measure them separately.",
        responses,
    )
