"""The Huber estimator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from desparse.estimators.base import DistributedEstimator
from desparse.losses.huber import HuberLoss
from desparse.parameters import document_parameters
from desparse.results import FitResult
from desparse.strategies.registry import Strategy, wrap_strategy
from desparse.strategies.threshold import fit_with_threshold, zero_rejected


@document_parameters
class DebiasedHuber(DistributedEstimator):
    """Intervals and p-values for slopes when the errors have heavy tails, with rows at several sites.

    The slopes are Huber's at the reported tau. They are those of the mean when the errors are symmetric, or
    do not depend on the covariates.

    Attributes:
        tau_: The tau of each response. `diagnostics_["responses"]` says why, and what the slopes mean.
        thresholded_coef_: The debiased estimates, with the small ones set to zero.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 50))
    >>> y = X[:, 7] + rng.standard_t(2, size=300)
    >>> model = DebiasedHuber().fit(X, y, sites=np.repeat(["a", "b", "c"], 100))
    >>> np.flatnonzero(model.thresholded_coef_)
    array([7])
    """

    model_name = "huber"

    def __init__(
        self,
        method: str = "pooled",
        *,
        alpha: float | None = None,
        nodewise_alpha: float | str | None = None,
        tau: float | str = "auto",
        threshold: float | str = "holm",
        refit: bool = True,
        standardize: bool = True,
        variance: str = "robust",
        fit_intercept: bool | str = True,
        targets: Any = None,
        adjust_for: Any = None,
        tests: Mapping[str, Any] | None = None,
        missing: str = "error",
        transforms: Mapping[str, str] | None = None,
        categorical: Any = None,
        reference: Mapping[str, str] | None = None,
        keep_sites: bool = False,
        max_iter: int | None = None,
        tol: float | None = None,
        n_jobs: int | None = None,
        memory: float | None = None,
    ) -> None:
        self._store_parameters(locals())

    @property
    def tau_(self) -> Any:
        """The tau of each response."""
        taus = np.array([response["tau"] for response in self.diagnostics_["responses"].values()])
        return taus[0] if self.result_.single_response else taus

    def _build_loss(self) -> HuberLoss:
        return HuberLoss.from_parameters(self.tau, self.refit)

    def _extend_strategy(self, strategy: Strategy) -> Strategy:
        if self.threshold == "holm":
            return strategy
        return wrap_strategy(strategy, fit_with_threshold, threshold=self.threshold)

    def _finalize_result(self, result: FitResult) -> FitResult:
        if self.threshold != "holm":
            return result
        kept = result.coefficients.significant() | ~result.coefficients.tested
        thresholded = zero_rejected(kept, result.coefficients.estimate, result.coef)
        return replace(result, thresholded_coef=thresholded)
