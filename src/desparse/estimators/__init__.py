"""The scikit-learn estimators: they validate, and choose a strategy and a backend."""

from desparse.estimators.base import DistributedEstimator
from desparse.estimators.graph import ConditionalGraph
from desparse.estimators.huber import DebiasedHuber
from desparse.estimators.linear import DebiasedLasso
from desparse.estimators.outputs import difference
from desparse.estimators.registry import ESTIMATORS
from desparse.estimators.storage import load

__all__ = [
    "ESTIMATORS",
    "ConditionalGraph",
    "DebiasedHuber",
    "DebiasedLasso",
    "DistributedEstimator",
    "difference",
    "load",
]
