"""What to fit, by column index: the covariates come first, and then the responses."""

from dataclasses import dataclass, field, replace

import numpy as np

from desparse.losses import Loss
from desparse.protocol.serialization import Message
from desparse.queries.scores import JointTest

_MIN_WIDE_COVARIATES = 1000
_COVARIATES_PER_REGRESSION = 20
_MAX_EXACT_WIDE_COVARIATES = 5000
"""With few targets, the whole Gram matrix is formed for the sake of exact projections only up to here."""
_MIN_RESIDUAL_FRACTION = 0.25
_MIN_RESIDUAL_FRACTION_IN_AVERAGE = 9

type Penalty = float | str | None


@dataclass(frozen=True)
class Mode(Message, tag="mode"):
    """What the parameter `refit` stands for."""

    refit_supports: bool = True
    project_exactly: bool = True
    """Where the rows allow."""
    correct_df: bool = True
    """Subtract the fitted coefficients from the rows, and test with Student's t."""
    check_bias: bool = True
    """Of the strategies that rest on local fits."""
    paper_formulas: bool = False
    """For edges, score derivatives, the weights of an average, and the surrogate's schedule."""

    @classmethod
    def from_refit(cls, refit: bool) -> Mode:
        return cls(refit, refit, refit, refit, not refit)


@dataclass(frozen=True, eq=False)
class Problem(Message, tag="problem"):
    """The columns and settings of a fit. A field named like an estimator's parameter has its meaning."""

    covariate_count: int
    responses: np.ndarray
    targets: np.ndarray
    adjustments: np.ndarray
    tests: tuple[JointTest, ...] = ()
    graph: bool = False
    loss: Loss = field(kw_only=True)
    mode: Mode = field(default_factory=Mode)
    alpha: Penalty = None
    nodewise_alpha: Penalty = None
    graph_alpha: Penalty = None
    standardize: bool = True
    variance: str = "robust"
    fit_intercept: bool | str = True
    max_iter: int | None = None
    tol: float | None = None
    total_row_count: int | None = None
    """For a local fit, the rows of all the sites whose fits are averaged."""
    standalone: bool = False
    """Whether a local fit is used by itself, not in an average."""
    df: int = 0
    """The rows of the whole fit, less its intercepts."""
    group_column: int | None = None
    """The covariate that is 1 in the second of two groups whose networks are compared."""

    def has_rows_to_project(self, column_count: int, df: float, row_fraction: float = 1) -> bool:
        """Whether `df` rows are enough to regress on `column_count` columns.

        A fit with a `row_fraction` under 1 enters an average, which should not pay for those columns at
        every site. It also keeps each site's small-sample bias, which counts for more with more sites.
        """
        in_average = max(_MIN_RESIDUAL_FRACTION_IN_AVERAGE, 2 / row_fraction)
        fraction = _MIN_RESIDUAL_FRACTION if row_fraction == 1 else in_average
        return self.mode.project_exactly and df - column_count >= max(fraction * column_count, 3)

    def allows_exact_projection(self, covariate_count: int, df: float, row_fraction: float = 1) -> bool:
        return not self.nodewise_alpha and self.has_rows_to_project(covariate_count, df, row_fraction)

    @property
    def is_wide(self) -> bool:
        """Whether fetching Gram columns on demand is cheaper than forming them all."""
        count = self.covariate_count
        if count <= _MAX_EXACT_WIDE_COVARIATES and self.allows_exact_projection(count, self.df):
            return False
        regression_count = len(self.targets) + len(self.responses)
        return count >= max(_MIN_WIDE_COVARIATES, _COVARIATES_PER_REGRESSION * regression_count)

    @property
    def solver_options(self) -> dict:
        return {"max_iter": self.max_iter, "tol": self.tol}

    def make_local(self, total_row_count: int | None, standalone: bool = False) -> Problem:
        """The same problem for one site, where a common intercept can only be the site's."""
        local = replace(self, total_row_count=total_row_count, fit_intercept=bool(self.fit_intercept))
        return replace(local, standalone=True) if standalone else local
