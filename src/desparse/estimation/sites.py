"""The sizes of the sites in a fit, and the checks that they are large enough for local fits."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import ceil, inf, log

from desparse.estimation.problem import Problem
from desparse.exceptions import InputError

MIN_LOCAL_ROWS = 10
"""A smaller site makes no local fit."""

_SAFE_LOCAL_ROWS = 60
_SAFE_LOCAL_CLUSTERS = 30


@dataclass(frozen=True)
class SiteSizes:
    """The counts by site name. `cluster_counts` is empty without clusters."""

    row_counts: dict[str, int]
    cluster_counts: dict[str, int] = field(default_factory=dict)
    shared_cluster_count: int = 0
    """How many of the clusters are counted again at another site."""

    def __len__(self) -> int:
        return len(self.row_counts)

    @property
    def total_row_count(self) -> int:
        return sum(self.row_counts.values())

    @property
    def largest(self) -> str:
        """Ties go by name."""
        return min(self.row_counts, key=lambda name: (-self.row_counts[name], name))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(sorted(self.row_counts))

    def select_sites(self, names: Iterable[str]) -> SiteSizes:
        row_counts = {name: self.row_counts[name] for name in names}
        cluster_counts = {name: self.cluster_counts[name] for name in row_counts if self.cluster_counts}
        return SiteSizes(row_counts, cluster_counts, self.shared_cluster_count)

    def exclude_sites(self, names: Iterable[str]) -> SiteSizes:
        excluded = set(names)
        return self.select_sites(name for name in self.row_counts if name not in excluded)

    def select_fittable(self) -> SiteSizes:
        """The sites with enough rows for a local fit."""
        if names := [name for name, count in self.row_counts.items() if count >= MIN_LOCAL_ROWS]:
            return self.select_sites(names)
        raise InputError(
            f"No site has the {MIN_LOCAL_ROWS} rows that a local fit requires. Use `method='pooled'`."
        )

    def check_row_counts(self, problem: Problem, method: str) -> None:
        """Reject local fits whose bias, which no average removes, would be too large."""
        dimension = max(problem.covariate_count, len(problem.responses), 1)
        minimum = min(_SAFE_LOCAL_ROWS, ceil(10 * log(dimension)))
        self._check_counts(problem, method, self.row_counts, minimum, "rows")

    def check_cluster_counts(self, problem: Problem, method: str) -> None:
        """Reject local variances from too few clusters."""
        self._check_counts(problem, method, self.cluster_counts, _SAFE_LOCAL_CLUSTERS, "clusters")

    def _check_counts(
        self, problem: Problem, method: str, counts: dict[str, int], minimum: int, unit: str
    ) -> None:
        small_site_rows = sum(self.row_counts[name] for name, count in counts.items() if count < minimum)
        if problem.mode.check_bias and small_site_rows > self.total_row_count / 2:
            raise InputError(
                f"For these data, `method={method!r}` requires sites of at least {minimum} {unit}, but "
                f"{small_site_rows} rows are at smaller ones. Use `method='pooled'`."
            )

    def count_df(self, problem: Problem) -> int:
        """The rows, less the intercepts."""
        intercept_count = len(self) if problem.fit_intercept is True else bool(problem.fit_intercept)
        return self.total_row_count - intercept_count

    def count_cluster_df(self, problem: Problem) -> float:
        """The degrees of freedom of a clustered variance. Without clusters they are infinite."""
        counts = self.cluster_counts.values()
        if not counts:
            return inf
        if self.shared_cluster_count:  # the intercepts then differ within clusters, and absorb little
            return max(sum(counts) - self.shared_cluster_count, *counts, 2) - 1
        intercept_count = sum(count > 1 for count in counts) * (problem.fit_intercept is True)
        return max(sum(counts) - max(intercept_count, 1), 1)
