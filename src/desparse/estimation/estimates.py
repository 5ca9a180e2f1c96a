"""The immutable results of the stages: debiased matrices in the user's units, without names."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from desparse.estimation.covariance import Variance
from desparse.estimation.problem import Problem
from desparse.estimation.reasons import Reasons, index_reasons
from desparse.protocol import Aggregate

PROJECTIONS = ("lasso", "selected", "exact")
"""From the one that assumes the most."""


@dataclass(frozen=True)
class Estimates:
    """A debiased matrix: responses by targets, or nodes by nodes. NaN is an entry with no estimate.

    Attributes:
        sparse: The estimate before debiasing, with a column for every covariate.
        variances: Of each kind in use. The larger is reported.
        projection: As in `Inference.projection`.
        row_variances, column_variances: Of the responses' residuals, and of the targets' nodewise residuals.
        absolute_moments: Sums of [second, fourth, first] absolute powers of [each target, its residual].
        correlation_ratio: For edges, as in `Inference.correlation_ratio`.
        score_derivative: For a loss that is not quadratic, D in the correction U / D.
    """

    estimate: np.ndarray
    sparse: np.ndarray
    variances: dict[str, Variance]
    projection: str = "lasso"
    row_reasons: Reasons = field(default_factory=dict)
    column_reasons: Reasons = field(default_factory=dict)
    row_variances: Any = None
    column_variances: Any = None
    absolute_moments: Any = None
    correlation_ratio: Any = None
    score_derivative: Any = None

    @property
    def variance(self) -> np.ndarray:
        """The variance to report."""
        first, *others = (each.entries for each in self.variances.values())
        return np.maximum(first, *others) if others else first

    def get_df(self, kind: str) -> np.ndarray:
        """The degrees of freedom of one kind of variance, for each entry."""
        return np.broadcast_to(self.variances[kind].df, self.estimate.shape)

    def select_first_columns(self, count: int) -> Estimates:
        """The first `count` targets, which must include those of every joint test."""
        variances = {
            kind: Variance(each.entries[:, :count], self.get_df(kind)[:, :count], each.joint)
            for kind, each in self.variances.items()
        }
        reasons = index_reasons(self.column_reasons, np.arange(count))
        arrays = {name: getattr(self, name)[..., :count] for name in ("estimate", "absolute_moments")}
        return replace(self, variances=variances, column_reasons=reasons, **arrays)

    def mask_entries(self, rows: Reasons, columns: Reasons) -> Estimates:
        """Without the estimates of whole rows and columns."""
        if not rows and not columns:
            return self
        estimate = self.estimate.copy()
        estimate[list(rows)] = estimate[:, list(columns)] = np.nan
        rows, columns = self.row_reasons | rows, self.column_reasons | columns
        return replace(self, estimate=estimate, row_reasons=rows, column_reasons=columns)


@dataclass(frozen=True)
class RawFit:
    """The result of a strategy for some responses.

    Attributes:
        responses, details: Diagnostics of each response, and of the whole fit.
        exclusions: The reasons by column, for targets and others.
        note_codes: What a reader must be told: see `estimators.diagnostics`.
        sums: For a loss that is not quadratic, diagnostics that add over sites: see `loss_debiasing`.
    """

    coefficients: Estimates
    intercept: np.ndarray
    edges: Estimates | None = None
    converged: bool = True
    responses: list[dict[str, Any]] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    exclusions: Reasons = field(default_factory=dict)
    site_notes: dict[str, dict[str, Any]] = field(default_factory=dict)
    note_codes: tuple[str, ...] = ()
    sums: Aggregate = field(default_factory=Aggregate)
    covariate_scale: Any = None
    thresholded: np.ndarray | None = None
    cluster_df: float = np.inf

    def apply_exclusions(self, problem: Problem, exclusions: Reasons) -> RawFit:
        """With these as its exclusions, and with no estimates for them."""
        responses = index_reasons(exclusions, problem.responses)
        # A response that other responses determine has no edges, yet may keep its coefficients.
        rows = {
            row: reason
            for row, reason in responses.items()
            if reason.code != "collinear_responses" or np.isnan(self.coefficients.estimate[row]).all()
        }
        coefficients = self.coefficients.mask_entries(rows, index_reasons(exclusions, problem.targets))
        edges = self.edges and self.edges.mask_entries(responses, responses)
        return replace(self, coefficients=coefficients, edges=edges, exclusions=exclusions)


def get_weakest_projection(projections: Iterable[str]) -> str:
    """The one that describes a result made of several fits."""
    return min(projections, key=PROJECTIONS.index)
