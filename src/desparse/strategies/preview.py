"""What a fit would exclude, from the first round's moments and with no regression."""

import numpy as np

from desparse.estimation.collinearity import explain_relations, find_sparse_relations
from desparse.estimation.estimates import Estimates, RawFit
from desparse.estimation.gram import GramMatrix
from desparse.estimation.problem import Problem
from desparse.estimation.projection import compute_projection
from desparse.estimation.sites import SiteSizes
from desparse.protocol.rounds import Rounds


def preview_exclusions(problem: Problem, sites: SiteSizes) -> Rounds[RawFit]:
    """A fit with no estimates, but with the reasons for constant and exactly collinear columns."""
    gram = yield from GramMatrix.request(problem)
    if (projection := (yield from compute_projection(gram))) is not None:
        relations = projection.relations
    elif gram.basis is not None:
        relations = gram.basis.find_relations()
    else:
        relations = find_sparse_relations(gram.cached_rows, gram.df) if gram.is_complete else np.empty((0, 0))
    unknown = np.full((len(problem.responses), len(problem.targets)), np.nan)
    collinear = explain_relations(map(np.flatnonzero, relations), "collinear_covariates")
    return RawFit(
        Estimates(unknown, unknown, {}, absolute_moments=gram.absolute_moments[:, None]),
        unknown[:, :0],
        responses=[{} for _ in problem.responses],
        exclusions=collinear | gram.find_constants(),
        note_codes=("sparse_relations_only",) if gram.basis is None else (),
    )
