"""Opening a saved fit."""

import os
from pathlib import Path

from desparse.estimators.base import DistributedEstimator
from desparse.estimators.registry import ESTIMATORS
from desparse.estimators.settings import decode_parameter
from desparse.results import FitResult
from desparse.results.persistence import deserialize_result


def load(path: str | os.PathLike[str]) -> DistributedEstimator:
    """The fitted estimator that `save` stored. The file holds no code, so opening it runs none.

    >>> import tempfile, numpy as np, desparse as ds
    >>> X = np.random.default_rng(0).normal(size=(100, 5))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     ds.DebiasedLasso(alpha=0.1).fit(X[:, 1:], X[:, 0]).save(f"{directory}/fit.npz")
    ...     ds.load(f"{directory}/fit.npz")
    DebiasedLasso(alpha=0.1)
    """
    return build_estimator(deserialize_result(Path(path).read_bytes(), repr(str(path))))


def build_estimator(result: FitResult) -> DistributedEstimator:
    """An estimator with a result's settings, and that result as its fit."""
    settings = {name: decode_parameter(value) for name, value in result.settings.items()}
    estimator = ESTIMATORS[result.model](**settings)
    estimator._set_fitted_attributes(result)
    return estimator
