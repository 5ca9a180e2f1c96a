"""The estimator classes, by the model name that commands and stored files use."""

from pkgutil import resolve_name

from desparse.estimators.base import DistributedEstimator
from desparse.parameters import ESTIMATOR_SPECS

ESTIMATORS: dict[str, type[DistributedEstimator]] = {
    model: resolve_name(spec.class_path) for model, spec in ESTIMATOR_SPECS.items()
}
