"""The loss of least squares."""

from dataclasses import dataclass

import numpy as np

from desparse.losses.base import Derivatives, Loss


@dataclass(frozen=True)
class SquaredLoss(Loss, tag="squared_loss"):
    """r^2 / 2, for a residual r."""

    model_names = ("lasso", "graph")
    is_quadratic = is_translation_invariant = True

    def compute_derivatives(self, response: np.ndarray, predictor: np.ndarray) -> Derivatives:
        residuals = response - predictor
        return Derivatives(residuals**2 / 2, residuals, np.ones_like(residuals))
