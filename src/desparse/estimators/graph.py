"""The estimator of a conditional graph."""

from collections.abc import Mapping
from typing import Any, Self

from desparse.estimators.base import DistributedEstimator
from desparse.parameters import document_parameters


@document_parameters
class ConditionalGraph(DistributedEstimator):
    """Which covariates drive which responses, and which responses still depend on each other afterwards.

    It has the attributes of `DebiasedLasso`, and these as well.

    Attributes:
        precision_: The sparse precision matrix of the noise.
        precision_inference_: Its debiased entries. A positive partial correlation is a negative entry.
        difference_inference_: With `groups`, the change in each partial correlation.

    >>> import numpy as np
    >>> Y = np.random.default_rng(0).normal(size=(300, 4))
    >>> Y[:, 1] += Y[:, 0]
    >>> edges = ConditionalGraph().fit(None, Y).precision_inference_.table()
    >>> edges.query("p_adjusted < 0.05")[["node_a", "node_b"]].values.tolist()
    [['y0', 'y1']]
    """

    model_name = "graph"

    def __init__(
        self,
        method: str = "pooled",
        *,
        alpha: float | str | None = None,
        nodewise_alpha: float | str | None = None,
        graph_alpha: float | str | None = None,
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

    def fit(self, X: Any, y: Any, sites: Any = None, clusters: Any = None, *, groups: Any = None) -> Self:
        """As for `DebiasedLasso`, but X may be None.

        `groups`, of shape (rows,), gives each row one of two labels. The fit then allows for the groups'
        means, and also compares their networks.
        """
        return self._fit_arrays(X, y, sites, clusters, groups)
