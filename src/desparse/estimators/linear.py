"""The least-squares estimator."""

from collections.abc import Mapping
from typing import Any

from desparse.estimators.base import DistributedEstimator
from desparse.parameters import document_parameters


@document_parameters
class DebiasedLasso(DistributedEstimator):
    """Intervals and p-values for the coefficients of one or many responses, with rows at several sites.

    Attributes:
        coef_, intercept_: The sparse estimates, which `predict` uses.
        coef_inference_: The debiased estimates, as an `Inference`.
        diagnostics_: Sites, penalties, convergence, excluded columns, rounds and bytes.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(120, 200))
    >>> y = X[:, 7] + rng.normal(size=120)
    >>> model = DebiasedLasso().fit(X, y, sites=np.repeat(["a", "b", "c"], 40))
    >>> np.flatnonzero(model.coef_inference_.significant())
    array([7])
    """

    model_name = "lasso"

    def __init__(
        self,
        method: str = "pooled",
        *,
        alpha: float | str | None = None,
        nodewise_alpha: float | str | None = None,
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
