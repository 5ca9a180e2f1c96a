"""Optimisers that take and return arrays."""

from desparse.solvers.forward_selection import select_forward
from desparse.solvers.huber import HuberResult, huber_lasso
from desparse.solvers.lassos import LassoResult, lasso
from desparse.solvers.least_squares import RefitResult, refit
from desparse.solvers.locations import solve_huber_locations
from desparse.solvers.pair_precision import compute_pair_forms
from desparse.solvers.precision import PrecisionResult, graphical_lasso, refit_precision

__all__ = [
    "HuberResult",
    "LassoResult",
    "PrecisionResult",
    "RefitResult",
    "compute_pair_forms",
    "graphical_lasso",
    "huber_lasso",
    "lasso",
    "refit",
    "refit_precision",
    "select_forward",
    "solve_huber_locations",
]
