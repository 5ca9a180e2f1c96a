"""Confidence intervals, p-values and networks for high-dimensional regression on data split across sites."""

# Imports that are lazy, here and throughout, keep the command's start fast.
lazy from desparse import report, simulate, solvers, study
lazy from desparse.estimators import ConditionalGraph, DebiasedHuber, DebiasedLasso, difference, load
lazy from desparse.exceptions import InputError
lazy from desparse.results import AcrossResponses, Inference

__version__ = "0.1.0"

__all__ = [
    "AcrossResponses",
    "ConditionalGraph",
    "DebiasedHuber",
    "DebiasedLasso",
    "Inference",
    "InputError",
    "difference",
    "load",
    "report",
    "simulate",
    "solvers",
    "study",
]
