"""One shared fit, which each site debiases with its directions, so no message is a full matrix."""

from desparse.estimation.estimates import RawFit
from desparse.estimation.loss_debiasing import debias_sparse_fits
from desparse.estimation.problem import Problem
from desparse.estimation.sites import SiteSizes
from desparse.estimation.sparse_fit import fit_sparse, request_initial_states
from desparse.protocol.rounds import Rounds


def fit_with_local_debiasing(problem: Problem, sites: SiteSizes) -> Rounds[RawFit]:
    sites.select_fittable()
    if len(sites) > 1:
        sites.check_row_counts(problem, "shared")
    states = yield from fit_sparse((yield from request_initial_states(problem)), None)
    return (yield from debias_sparse_fits(states, None))
