"""One round, for any loss: each site makes a debiased local fit, and the fits are averaged."""

from dataclasses import dataclass, replace

import numpy as np

from desparse.data import Rows
from desparse.estimation.averaging import compute_average, compute_weighted_sums
from desparse.estimation.bias_check import replace_biased_averages, sum_variance_ratios
from desparse.estimation.covariance import Variance
from desparse.estimation.directions import Directions, fit_local_directions
from desparse.estimation.estimates import Estimates, RawFit
from desparse.estimation.full_fit import fit_all_covariates
from desparse.estimation.gram import GramMatrix
from desparse.estimation.gram_fit import fit_from_gram
from desparse.estimation.loss_debiasing import (
    build_response_diagnostics,
    debias_full_fits,
    debias_sparse_fits,
)
from desparse.estimation.moments import ColumnMoments
from desparse.estimation.problem import Problem
from desparse.estimation.projection import compute_projection
from desparse.estimation.proximal_newton import SolverState, fit_lasso, rescale_coefficients
from desparse.estimation.reasons import encode_reasons, intersect_reasons
from desparse.estimation.sites import SiteSizes
from desparse.estimation.sparse_fit import build_initial_queries, fit_sparse, initialize_states
from desparse.protocol import Aggregate, Scope, SiteQuery
from desparse.protocol.query import Arrays, add_prefix
from desparse.protocol.rounds import (
    Rounds,
    apply_scope,
    get_local_scope,
    request_aggregates,
    run_concurrently,
    run_locally,
)
from desparse.utils.division import divide


@dataclass(frozen=True, eq=False)
class LocalFitQuery(SiteQuery, tag="local_fits"):
    """A site's debiased fit, weighted for the average.

    Attributes:
        weighting: By 1 / variance ("owavg"), rows ("wavg"), 1 ("savg") or the score's derivative ("sadl"),
            which adds the sites' scores before dividing. As printed, "sadl" has equal weights.
        check_bias: Whether to send what `bias_check` needs, which includes the cross-products.
    """

    description = "a weighted average of the sites' estimates and variances, and the columns' covariances"

    problem: Problem
    weighting: str
    check_bias: bool

    def evaluate_site(self, site: Rows) -> Aggregate:
        problem, scope = self.problem, get_local_scope(site, self.problem.fit_intercept, self.scope)
        moments_class = GramMatrix if problem.loss.is_quadratic else ColumnMoments
        first = run_locally(site, request_aggregates(*build_initial_queries(problem, moments_class)), scope)
        moments = moments_class(problem, first)
        if isinstance(moments, GramMatrix):
            fit = run_locally(site, fit_from_gram(moments), scope)
        else:
            directions = fit_local_directions(site, problem, problem.mode.paper_formulas, self.scope)
            fit = run_locally(site, _fit_loss(initialize_states(moments, first), directions), scope)
        if not self.check_bias:
            first.pop("products", None)

        notes = {"converged": fit.converged, "set_aside": encode_reasons(fit.exclusions)} | fit.details
        sums = Aggregate(add_prefix("moments", first), {site.names[0]: notes})
        is_varying, row_count = moments.is_varying, moments.row_count
        varying = np.outer(is_varying[problem.responses], is_varying[: problem.covariate_count])
        sums.add(add_prefix("coefficients", self._apply_weights(fit.coefficients, row_count, varying)))
        if fit.edges is not None:
            sums.add(add_prefix("edges", self._apply_weights(fit.edges, row_count, 1.0)))
        usable = ~np.isin(problem.responses, list(fit.exclusions))
        by_response = {name: array * usable for name, array in fit.sums.get_section("response").items()}
        return sums.add(add_prefix("diagnostics", fit.sums | add_prefix("response", by_response)))

    def _apply_weights(self, local: Estimates, row_count: float, varying: np.ndarray | float) -> Arrays:
        problem, model = self.problem, local.variances["model"].entries
        weighting = "savg" if self.weighting == "sadl" and problem.mode.paper_formulas else self.weighting
        size = 1.0 if weighting == "savg" else row_count
        weight = local.score_derivative if weighting == "sadl" else size
        if weighting == "owavg":
            weight = divide(1, model, 0.0)
        sums = compute_weighted_sums(local, weight, size * varying, problem.tests)
        estimable = sums["weight"] > 0
        if problem.variance == "printed" and self.weighting in ("wavg", "savg"):
            sums["unit_variance"] = np.where(estimable, row_count * model, 0.0)
            sums |= {"sites": estimable * 1.0, "inverse_rows": estimable / row_count}
        if self.check_bias and "sandwich" in local.variances:
            sums |= sum_variance_ratios(local, estimable, row_count)
        return sums


def _fit_loss(states: list[SolverState], directions: Directions) -> Rounds[RawFit]:
    """A local fit. Its lasso is rescaled and not refitted, since a refit overfits a small site."""
    moments, problem = states[0].moments, states[0].moments.problem
    if directions.projection == "exact":
        gram = yield from GramMatrix.request(replace(problem, df=int(moments.df)))
        projection = yield from compute_projection(gram)
        assert projection is not None
        stages = fit_all_covariates(gram, projection, states), fit_sparse(states, gram)
        full, sparse = yield from run_concurrently(stages)
        fit = yield from debias_full_fits(full, sparse, directions)
    else:
        states = yield from run_concurrently(map(fit_lasso, states))
        states = yield from run_concurrently(map(rescale_coefficients, states))
        fit = yield from debias_sparse_fits(states, directions)
    names = "alpha", *problem.loss.tuning_names
    medians = {name: float(np.median([each[name] for each in fit.responses])) for name in names}
    support = float(np.mean([each["support"] for each in fit.responses]))
    return replace(fit, details=medians | {"support": support, "projection": directions.projection})


def fit_averaged(problem: Problem, sites: SiteSizes, weighting: str) -> Rounds[RawFit]:
    """See `LocalFitQuery` for the `weighting`."""
    is_average = len(sites) > 1
    check_bias = is_average and problem.loss.is_quadratic and problem.mode.check_bias and not problem.is_wide
    if is_average:
        sites.check_cluster_counts(problem, weighting)
        if not check_bias:
            sites.check_row_counts(problem, weighting)
    local = problem.make_local(sites.total_row_count, standalone=not is_average)
    rounds = _average_local_fits(LocalFitQuery(local, weighting, check_bias))
    return (yield from apply_scope(rounds, sites=sites.names))


def fit_largest_site(problem: Problem, sites: SiteSizes) -> Rounds[RawFit]:
    largest = sites.select_sites([sites.largest])
    if len(sites) > 1:
        largest.check_row_counts(problem, "top1")
    local = problem.make_local(problem.total_row_count or sites.total_row_count, standalone=True)
    fit = yield from _average_local_fits(LocalFitQuery(local, "savg", False, scope=Scope(largest.names)))
    return replace(fit, cluster_df=min(fit.cluster_df, largest.count_cluster_df(local)))


def _average_local_fits(query: LocalFitQuery) -> Rounds[RawFit]:
    problem, sums = query.problem, (yield from request_aggregates(query))
    moments = ColumnMoments(problem, sums.get_section("moments"))
    diagnostics = sums.get_section("diagnostics")
    fit = RawFit(
        _combine_estimates(sums.get_section("coefficients"), query.weighting, problem.tests),
        np.empty(0),
        _combine_estimates(sums.get_section("edges"), query.weighting, ()) if problem.graph else None,
        converged=all(notes["converged"] for notes in sums.notes.values()),
        exclusions=intersect_reasons(sums.notes) | moments.find_constants(),
        site_notes=sums.notes,
        sums=diagnostics,
        covariate_scale=moments.scale[: problem.covariate_count],
        cluster_df=moments.cluster_df,
    )
    if query.check_bias:
        fit = yield from replace_biased_averages(fit, sums, problem, query.weighting)
    return replace(
        fit.apply_exclusions(problem, fit.exclusions),
        intercept=moments.compute_intercept(fit.coefficients.sparse, diagnostics.get("intercept_sum", 0.0)),
        responses=build_response_diagnostics(problem, fit.coefficients, diagnostics),
    )


def _combine_estimates(sums: Aggregate, weighting: str, tests: tuple) -> Estimates:
    estimates = compute_average(sums, tests)
    if "unit_variance" not in sums:
        return estimates
    if weighting == "wavg":  # (5.11) of the graph paper
        entries = divide(sums["unit_variance"], sums["weight"] * sums["sites"])
    else:  # (5.12)
        entries = divide(sums["unit_variance"] * sums["inverse_rows"], sums["sites"] ** 3)
    return replace(estimates, variances={"model": Variance(entries, *estimates.variances["model"][1:])})
