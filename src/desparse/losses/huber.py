"""Huber's loss, and the rules that tune tau. An inlier has a residual r with |r| <= tau."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from desparse.exceptions import InputError, format_names
from desparse.losses.base import Derivatives, FitSize, Loss
from desparse.solvers import solve_huber_locations

_PROPOSAL_2 = 0.3926
"""E min(r^2 / tau^2, 1) for normal errors at tau = 1.345 sigma."""
_TAU_TOLERANCE = 0.01
_MAX_TUNING_ROUNDS = 30
_MIN_ROWS_TO_REJECT_BINARY = 50
"""In fewer rows, such as a small fold, a count may have two values by chance."""
_OUTLIER_WEIGHT = 0.01
"""Of an outlier in a Hessian, times psi / r. At zero, a direction with no inlier is singular."""
_OUTLIERS_PER_COLUMN_FOR_STEP = 4
_OUTLIERS_PER_COLUMN_FOR_HESSIAN = 1.5
_MIN_OUTLIERS_FOR_HESSIAN = 10
_MIN_MEAN_SQUARE_FOR_SMOOTHING = 0.1
"""Of psi / tau. Below it, the typical row's smooth weight is so near 1 that the outliers' stand out."""

_RULE_REASONS = {
    "given": "it was given",
    "infinite": "it was given: this is least squares",
    "robust": "the robust rule clips at about 1.345 robust standard deviations",
    "adaptive": "the adaptive rule lets tau grow with the rows",
    "tied": "over half of the responses are tied, which would drive a robust tau to zero",
}
_HUBER_SLOPES = (
    "Huber slopes at this tau. They equal the slopes of the mean when the errors are symmetric, "
    "or do not depend on the covariates."
)


@dataclass(frozen=True)
class HuberLoss(Loss, tag="huber_loss"):
    """r^2 / 2 for an inlier, and linear beyond. `rule` is a key of `_RULE_REASONS`; "tied" is adaptive."""

    model_names = ("huber",)
    is_translation_invariant = True
    tuning_names = ("tau",)

    rule: str = "robust"
    tau: float = np.inf

    @classmethod
    def from_parameters(cls, tau: float | str, refit: bool) -> Self:
        if not isinstance(tau, str):
            return cls("given" if np.isfinite(tau) else "infinite", float(tau))
        return cls(tau if tau != "auto" else "robust" if refit else "adaptive")

    def compute_derivatives(self, response: np.ndarray, predictor: np.ndarray) -> Derivatives:
        residuals = response - predictor
        psi = np.minimum(np.maximum(residuals, -self.tau), self.tau)
        return Derivatives(psi * (residuals - psi / 2), psi, (psi == residuals).astype(float))

    def compute_weights(self, response: np.ndarray, predictor: np.ndarray, weighting: str) -> np.ndarray:
        """The "majorant" is psi / r. "smooth" averages the inlier indicator over residuals within tau."""
        magnitudes, weights = np.abs(response - predictor), np.ones_like(response)
        if weighting != "equal":
            np.divide(self.tau, magnitudes, out=weights, where=magnitudes > self.tau)
        if weighting == "hessian":
            weights[weights < 1] *= _OUTLIER_WEIGHT
        if weighting == "smooth":
            return np.maximum(1 - magnitudes / (2 * self.tau), _OUTLIER_WEIGHT * weights)
        return weights

    def choose_weighting(
        self, sums: Mapping[str, Any], row_count: float, column_count: int, previous: Mapping[str, Any] | None
    ) -> str | None:
        """A matrix that differs from the Gram matrix in fewer rows than columns would disclose those rows."""
        outlier_count = row_count - sums.get("active_count", -np.inf)
        if previous is not None:
            # The count must hold in the next round too, so it must not be falling fast.
            previous_count = row_count - previous.get("active_count", -np.inf)
            safe = outlier_count > max(_OUTLIERS_PER_COLUMN_FOR_STEP * column_count, previous_count / 2)
            return "majorant" if safe and not self.is_adaptive else None
        if outlier_count >= max(_OUTLIERS_PER_COLUMN_FOR_HESSIAN * column_count, _MIN_OUTLIERS_FOR_HESSIAN):
            return "hessian"
        mean_square = sums["score_squares"] / (row_count * self.tau**2)
        return "smooth" if mean_square >= _MIN_MEAN_SQUARE_FOR_SMOOTHING else "equal"

    def solve_intercepts(
        self, response: np.ndarray, predictor: np.ndarray, sites: np.ndarray, site_count: int
    ) -> np.ndarray:
        return solve_huber_locations(response - predictor, sites, site_count, self.tau)

    def validate_responses(self, binary_responses: Sequence[str], row_count: int) -> Sequence[str]:
        if self.rule == "infinite":
            return ()
        if binary_responses and row_count >= _MIN_ROWS_TO_REJECT_BINARY:
            raise InputError(
                f"The response {format_names(binary_responses)} has only two values, so Huber's loss would "
                "clip one as outliers. Use DebiasedLasso (desparse lasso), a linear probability model."
            )
        return binary_responses

    @property
    def is_adaptive(self) -> bool:
        return self.rule in ("adaptive", "tied")

    @property
    def is_tuned(self) -> bool:
        return self.rule not in ("given", "infinite")

    @property
    def requires_tie_counts(self) -> bool:
        return self.rule == "robust"

    def initialize(self, scale: float, differing_fraction: float) -> Self:
        """tau starts at the root mean square deviation, because medians do not add over sites."""
        rule = "tied" if self.rule == "robust" and differing_fraction < 1 / 2 else self.rule
        return replace(self, rule=rule, tau=scale) if self.is_tuned else self

    def sum_tuning_terms(self, derivatives: Derivatives) -> dict[str, float]:
        return {"inlier_squares": (derivatives.score * derivatives.curvature) @ derivatives.score}

    def tune(self, sums: Mapping[str, Any], size: FitSize, round_index: int) -> Self:
        """A step towards the root of sum min(r^2 / tau^2, 1) = target."""
        if not self.is_tuned:
            return self
        target = _PROPOSAL_2 * size.residual_df
        if self.is_adaptive:
            target = min(target, np.log(size.row_count * size.candidate_count))
        inlier_target, tau = target - (size.row_count - sums["active_count"]), 2 * self.tau
        if inlier_target > 0:
            tau = float(np.clip(np.sqrt(sums["inlier_squares"] / inlier_target), self.tau / 100, tau))
        change = tau / self.tau - 1
        # The limit on rounds prevents cycles, but a tau that keeps falling is approaching an exact fit.
        expired = round_index >= _MAX_TUNING_ROUNDS and change > -0.1
        return self if expired or abs(change) < _TAU_TOLERANCE else replace(self, tau=tau)

    def summarize_tuning(self, row_count: float) -> dict[str, Any]:
        return {"tied": self.rule == "tied", "weighted_tau": row_count * self.tau if self.is_tuned else 0.0}

    def build_diagnostics(self, sums: Mapping[str, Any]) -> dict[str, Any]:
        row_count, rule = sums["row_count"], "tied" if sums["tied"] > 0.5 else self.rule
        return {
            "tau": float(sums["weighted_tau"] / max(row_count, 1)) if self.is_tuned else self.tau,
            "tau_rule": rule,
            "tau_reason": _RULE_REASONS[rule],
            "slopes": "Slopes of the mean." if rule == "infinite" else _HUBER_SLOPES,
            "clipped_share": float(1 - sums["active_count"] / row_count) if row_count else 0.0,
        }
