"""The immutable result of a fit."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from desparse.data import DesignSpec
from desparse.results.inference import Inference


@dataclass(frozen=True, eq=False)
class FitResult:
    """A finished fit, in the user's units and names. Matrices always have a row for each response."""

    model: str
    settings: dict[str, Any]
    """The estimator's parameters, as JSON values."""
    layout: DesignSpec
    coef: np.ndarray
    intercept: np.ndarray
    coefficients: Inference
    diagnostics: dict[str, Any]
    precision: np.ndarray | None = None
    edges: Inference | None = None
    thresholded_coef: np.ndarray | None = None
    tests: list[dict[str, Any]] = field(default_factory=list)
    """One record for each declared test and response."""
    site_coefficients: dict[str, Inference] = field(default_factory=dict)
    site_edges: dict[str, Inference] = field(default_factory=dict)
    difference: Inference | None = None
    """For a graph of two groups, the change in each partial correlation."""
    single_response: bool = False
    """Whether y was 1-D, in which case the estimator's arrays are 1-D too."""
