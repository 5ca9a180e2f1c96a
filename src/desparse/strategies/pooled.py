"""The fit of one machine with all the rows."""

from desparse.estimation.directions import fit_directions
from desparse.estimation.estimates import RawFit
from desparse.estimation.full_fit import fit_all_covariates
from desparse.estimation.gram import GramMatrix
from desparse.estimation.gram_fit import fit_from_gram
from desparse.estimation.loss_debiasing import debias_full_fits, debias_sparse_fits
from desparse.estimation.problem import Problem
from desparse.estimation.projection import compute_projection
from desparse.estimation.proximal_newton import fit_lasso
from desparse.estimation.sites import SiteSizes
from desparse.estimation.sparse_fit import Selector, build_initial_queries, fit_sparse, initialize_states
from desparse.protocol.rounds import Rounds, request_aggregates, run_concurrently


def fit_pooled(problem: Problem, sites: SiteSizes, select: Selector = fit_lasso) -> Rounds[RawFit]:
    """The directions come from the pooled Gram matrix, as does the whole fit of a quadratic loss."""
    if problem.loss.is_quadratic:
        return (yield from fit_from_gram((yield from GramMatrix.request(problem))))
    sums = yield from request_aggregates(*build_initial_queries(problem, GramMatrix))
    gram = GramMatrix(problem, sums)
    del sums["products"]  # frees the raw cross-products
    states, projection = initialize_states(gram, sums), (yield from compute_projection(gram))
    stages = fit_sparse(states, gram, select), fit_directions(gram, projection, problem.mode.paper_formulas)
    if projection is None:
        return (yield from debias_sparse_fits(*(yield from run_concurrently(stages))))
    full_stage = fit_all_covariates(gram, projection, states)
    sparse, directions, full = yield from run_concurrently([*stages, full_stage])
    return (yield from debias_full_fits(full, sparse, directions))
