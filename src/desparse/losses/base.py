"""The interface of a loss. Only `compute_derivatives` and `model_names` have no default."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from desparse.protocol.serialization import Message

_MAX_NEWTON_STEPS = 100
_INTERCEPT_TOLERANCE = 1e-12


class Derivatives(NamedTuple):
    """A loss and its derivatives in the linear predictor, each of shape (rows,)."""

    value: np.ndarray
    score: np.ndarray
    """psi, which is minus the first derivative."""
    curvature: np.ndarray
    """The second derivative. A row in which it is positive is *active*."""


class FitSize(NamedTuple):
    """The sizes that a loss may need for tuning."""

    row_count: float
    residual_df: float
    candidate_count: int


@dataclass(frozen=True)
class Loss(Message):
    """A convex loss of a response and a linear predictor. Its fields, if any, are its tuning parameters."""

    model_names: ClassVar[tuple[str, ...]]
    """Of the estimators that minimize it."""
    is_quadratic: ClassVar[bool] = False
    """Whether the Gram matrix determines the fit, which then needs no iteration over rounds."""
    is_translation_invariant: ClassVar[bool] = False
    """Whether it depends on the residual alone. The response is then centered, which preserves digits."""
    tuning_names: ClassVar[tuple[str, ...]] = ()
    """The keys of `build_diagnostics` that a site reports for a local fit."""

    def compute_derivatives(self, response: np.ndarray, predictor: np.ndarray) -> Derivatives:
        raise NotImplementedError

    def compute_weights(self, response: np.ndarray, predictor: np.ndarray, weighting: str) -> np.ndarray:
        """The row weights of a curvature matrix.

        `weighting` is "hessian", "majorant" for a quadratic that lies above the loss, or another result of
        `choose_weighting`. Steps have no line search, so override this if Newton steps can diverge.
        """
        return self.compute_derivatives(response, predictor).curvature

    def choose_weighting(
        self, sums: Mapping[str, Any], row_count: float, column_count: int, previous: Mapping[str, Any] | None
    ) -> str | None:
        """The weighting of a matrix over all columns, given the sums at the current iterate.

        It is for the next step if the `previous` iterate's sums are given, and else for the final Hessian.
        Before the first rounds they are empty. None takes the step with unit weights, and needs no matrix.
        """
        return "hessian" if previous is None else "majorant"

    def solve_intercepts(
        self, response: np.ndarray, predictor: np.ndarray, sites: np.ndarray, site_count: int
    ) -> np.ndarray:
        """The addition to the predictor that minimizes the loss at each site."""
        intercepts = np.zeros(site_count)
        for _ in range(_MAX_NEWTON_STEPS):
            _, score, curvature = self.compute_derivatives(response, predictor + intercepts[sites])
            step = np.bincount(sites, score, site_count) / np.bincount(sites, curvature, site_count)
            intercepts += step
            if np.abs(step).max() < _INTERCEPT_TOLERANCE:
                break
        return intercepts

    def apply_inverse_link(self, predictor: np.ndarray) -> np.ndarray:
        return predictor

    def validate_responses(self, binary_responses: Sequence[str], row_count: int) -> Sequence[str]:
        """Raise for responses that cannot be fitted, and return those that are fitted without intervals."""
        return ()

    @property
    def is_tuned(self) -> bool:
        """Whether `tune` can change it."""
        return False

    @property
    def requires_tie_counts(self) -> bool:
        """Whether `initialize` reads `differing_fraction`, which costs a query."""
        return False

    def initialize(self, scale: float, differing_fraction: float) -> Self:
        """The loss at the first iterate, given the response's scale and the fraction of rows off its mode."""
        return self

    def sum_tuning_terms(self, derivatives: Derivatives) -> dict[str, float]:
        """The sums over rows that `tune` needs beyond the standard ones."""
        return {}

    def tune(self, sums: Mapping[str, Any], size: FitSize, round_index: int) -> Self:
        """The loss for the next round. An equal one means that tuning has converged."""
        return self

    def summarize_tuning(self, row_count: float) -> dict[str, Any]:
        """The tuning of a finished fit, as arrays that add over sites."""
        return {}

    def build_diagnostics(self, sums: Mapping[str, Any]) -> dict[str, Any]:
        """One response's entries of `diagnostics_`, from `summarize_tuning` and the standard sums."""
        return {}
