"""SCDL, for Huber's loss: a surrogate fit, debiased along the lead site's directions or every site's."""

from dataclasses import replace
from math import ceil, log2

import numpy as np
from scipy.sparse import csr_array, eye_array

from desparse.estimation.directions import Directions, request_directions
from desparse.estimation.estimates import RawFit
from desparse.estimation.loss_debiasing import debias_sparse_fits
from desparse.estimation.moments import ColumnMoments
from desparse.estimation.problem import Problem
from desparse.estimation.proximal_newton import SolverState
from desparse.estimation.sites import SiteSizes
from desparse.estimation.sparse_fit import fit_sparse, request_initial_states
from desparse.protocol.rounds import Rounds, run_concurrently
from desparse.strategies.pooled import fit_pooled
from desparse.strategies.surrogate_descent import SurrogateResult, minimize_surrogate_loss
from desparse.utils.division import divide


def fit_surrogate(problem: Problem, sites: SiteSizes, method: str) -> Rounds[RawFit]:
    """The lead site is the largest or, for "scdl_all", each site that can make a local fit."""
    fittable = sites.select_fittable()
    lead_sites = fittable.names if method == "scdl_all" else (fittable.largest,)

    def select_support(state: SolverState) -> Rounds[SolverState]:
        # With the safeguard, the descent ends at the pooled lasso from any lead site, so one is enough.
        return (yield from minimize_surrogate_loss(state, fittable.largest, None)).state

    if problem.allows_exact_projection(problem.covariate_count, problem.df) and not problem.is_wide:
        return (yield from fit_pooled(problem, sites, select_support))
    if len(sites) > 1:
        sites.select_sites(lead_sites).check_row_counts(problem, method)
    states = yield from request_initial_states(problem)
    if problem.mode.paper_formulas:
        return (yield from _fit_as_printed(states, lead_sites, max(1, ceil(log2(len(sites))))))
    directions = _request_directions(states[0].moments, lead_sites, fittable)
    stages = fit_sparse(states, None, select_support), directions
    return (yield from debias_sparse_fits(*(yield from run_concurrently(stages))))


def _request_directions(
    moments: ColumnMoments, lead_sites: tuple[str, ...], fittable: SiteSizes
) -> Rounds[Directions]:
    """The lead sites' directions, and all sites' for the targets that the lead sites cannot estimate."""
    problem = moments.problem
    lead = yield from request_directions(problem, lead_sites, as_printed=False)
    missing = np.flatnonzero((lead.target_products == 0) & moments.is_varying[problem.targets])
    if not len(missing) or len(lead_sites) == len(fittable):
        return lead
    remaining = replace(problem, targets=problem.targets[missing], tests=())
    others = yield from request_directions(remaining, fittable.names, as_printed=False)
    scatter = eye_array(len(problem.targets), format="csr")[:, missing]
    return replace(
        lead,
        reasons=others.reasons,
        matrix=lead.matrix + scatter @ others.matrix,
        target_products=lead.target_products + scatter @ others.target_products,
        unexplained_fraction=lead.unexplained_fraction + scatter @ others.unexplained_fraction,
    )


def _fit_as_printed(
    states: list[SolverState], lead_sites: tuple[str, ...], step_count: int
) -> Rounds[RawFit]:
    """The mean over lead sites of b + Theta X'psi / N, with the standard error of the mean Theta."""
    moments = states[0].moments
    descents = (
        run_concurrently([minimize_surrogate_loss(state, site, step_count) for site in lead_sites])
        for state in states
    )
    requests = (request_directions(moments.problem, (site,), as_printed=True) for site in lead_sites)
    results, local = yield from run_concurrently([run_concurrently(descents), run_concurrently(requests)])

    factors = [divide(1, each.target_products, 0.0)[:, None] for each in local]
    inverses = [csr_array(each.matrix.multiply(factor)) for each, factor in zip(local, factors)]
    weight = divide(1, sum(each.target_products > 0 for each in local))
    # The mean Theta, times this, has about 1 at the target, as the score query expects of a direction.
    products = np.nan_to_num(weight * sum(each.target_products for each in local))
    matrix = csr_array(sum(inverses[1:], inverses[0]).multiply(np.nan_to_num(weight * products)[:, None]))
    unexplained = np.nan_to_num(weight * sum(each.unexplained_fraction for each in local))
    excluded = set.intersection(*(set(each.reasons) for each in local))
    at_lead_site = len(lead_sites) < moments.site_count
    reasons = {column: local[0].reasons[column]._replace(at_lead_site=at_lead_site) for column in excluded}
    mean = Directions(reasons, all(each.converged for each in local), "lasso", matrix, products, unexplained)
    inlier_fractions = [np.mean([result.inlier_fraction for result in by_site]) for by_site in results]
    fit = yield from debias_sparse_fits(list(map(_average_states, results)), mean, inlier_fractions)
    estimate = [weight * sum(map(_debias_result, by_site, inverses)) for by_site in results]
    masked = np.where(np.isnan(fit.coefficients.estimate), np.nan, estimate)
    return replace(fit, coefficients=replace(fit.coefficients, estimate=masked))


def _debias_result(result: SurrogateResult, inverse: csr_array) -> np.ndarray:
    """Zero where the lead site has no direction."""
    state, moments = result.state, result.state.moments
    score = inverse[:, : len(state.coef)] @ state.sums["gradient"] / moments.row_count
    correction = score / max(result.inlier_fraction, 1 / moments.row_count)
    return (state.coef[moments.problem.targets] + correction) * (abs(inverse).sum(axis=1) > 0)


def _average_states(results: list[SurrogateResult]) -> SolverState:
    states, first = [result.state for result in results], results[0].state
    intercept = float(np.mean([state.intercept or 0.0 for state in states]))
    return replace(
        first,
        coef=np.mean([state.coef for state in states], axis=0),
        loss=replace(first.loss, tau=float(np.mean([state.loss.tau for state in states]))),
        alpha=float(np.mean([state.alpha for state in states])),
        intercept=None if first.intercept is None else intercept,
        converged=all(state.converged for state in states),
        is_exact_fit=any(state.is_exact_fit for state in states),
    )
