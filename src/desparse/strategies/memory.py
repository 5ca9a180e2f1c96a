"""The memory that a fit needs, estimated before any row is read twice.

The factors are fitted to measured peaks, which `benchmarks/scale.py` prints beside these estimates.
"""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import psutil

from desparse.estimation.problem import Problem
from desparse.exceptions import InputError
from desparse.protocol import Query, SiteQuery
from desparse.queries.moments import CrossProductQuery
from desparse.utils.threads import get_thread_count

_BLOCK_BYTES = 200e6
_CACHED_COLUMNS_PER_REGRESSION = 30
"""An upper estimate of the Gram columns that a wide fit fetches."""


def estimate_memory(problem: Problem, local_fit_count: int) -> int:
    """The approximate peak in bytes, beyond the rows themselves, when so many sites make local fits."""
    covariate_count, response_count = problem.covariate_count, len(problem.responses)
    regression_count, cached_count = len(problem.targets) + response_count, float(covariate_count)
    if problem.is_wide:
        cached_count = min(_CACHED_COLUMNS_PER_REGRESSION * regression_count, covariate_count / 4)
    cells = 4 * (cached_count + response_count) * (covariate_count + response_count)
    cells += 7 * regression_count * covariate_count + 22 * response_count**2 * problem.graph
    if not problem.loss.is_quadratic and problem.allows_exact_projection(covariate_count, problem.df):
        cells += 4 * response_count * covariate_count**2  # a Hessian for each response
    cells += sum(6 * len(test.targets) ** 2 * response_count ** (1 + test.across) for test in problem.tests)
    # Each thread holds one site's fit, beside the total of those that have finished.
    copies = min(local_fit_count, get_thread_count()) + 0.25 if local_fit_count else 1
    return int(8 * cells * copies + _BLOCK_BYTES)


def estimate_site_memory(query: Query) -> int:
    """The approximate peak in bytes of evaluating a query, where that can be large."""
    if isinstance(query, CrossProductQuery):  # one block's products, and their total
        return 2 * 8 * len(query.left) * len(query.left if query.right is None else query.right)
    problem = getattr(query, "problem", None)
    return estimate_memory(problem, 0) if isinstance(query, SiteQuery) and problem else 0


def check_memory(problem: Problem, local_fit_count: int) -> None:
    """Reject a job that exceeds this machine's memory."""
    required, installed = estimate_memory(problem, local_fit_count), psutil.virtual_memory().total
    if required > installed:
        raise InputError(
            f"This fit of {len(problem.responses):,} response(s) on {problem.covariate_count:,} covariates, "
            f"with intervals for {len(problem.targets):,} of them, needs about {required / 1e9:,.1f} GB of "
            f"memory, and this machine has {installed / 1e9:,.1f} GB. It would fit with "
            f"{', or with '.join(_find_remedies(problem, local_fit_count, installed))}."
        )


def _find_remedies(problem: Problem, local_fit_count: int, installed: int) -> list[str]:
    """Each single change that would be enough."""

    def find_max_count(limit: int, estimate: Callable[[int], int]) -> int:
        return bisect_right(range(1, limit), installed, key=estimate)

    def estimate_changed(**changes: Any) -> int:
        return estimate_memory(replace(problem, **changes), local_fit_count)

    remedies = []
    for name in ("targets", "responses"):
        columns = getattr(problem, name)
        if count := find_max_count(len(columns), lambda count: estimate_changed(**{name: columns[:count]})):  # noqa: B023
            remedies.append(f"at most {count:,} `{name}` at a time")
    if estimate_changed(tests=()) <= installed:
        remedies.append("smaller `tests`")
    if count := find_max_count(local_fit_count, lambda count: estimate_memory(problem, count)):
        remedies.append(f"`n_jobs={count}`")
    return remedies or ["both fewer `responses` and fewer `targets`"]
