"""One module for each loss. A module in this package is registered by being here."""

import pkgutil
from importlib import import_module

from desparse.exceptions import InputError
from desparse.losses.base import Derivatives, Loss

__all__ = ["Derivatives", "Loss", "get_loss_class"]

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")


def get_loss_class(model_name: str) -> type[Loss]:
    """The loss of the estimator with this `model_name`."""
    for loss_class in Loss.__subclasses__():
        if model_name in loss_class.model_names:
            return loss_class
    raise InputError(f"The model {model_name!r} is unknown to this release. Upgrade desparse.")
