"""The metrics of the Huber supplement's simulation."""

from dataclasses import asdict, dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from desparse.estimators import DebiasedHuber
from desparse.reproduction.competitors import fit_competitor, fit_with_status
from desparse.reproduction.store import Record
from desparse.simulate.designs import Sample, huber_design

ESTIMATORS = {
    "sadl": ("averaged lasso", "SADL"),
    "scdl": ("surrogate lasso", "SCDL"),
    "pooled": ("pooled lasso", "golden"),
}
"""Each method gives two of the supplement's six estimators: one sparse, and one debiased and thresholded."""

_PARAMETERS: dict[str, dict[str, Any]] = {
    "printed": {"refit": False, "variance": "printed", "fit_intercept": "common", "threshold": "cv"},
    "default": {},
}
_AXIS_VALUES = {("p", 100): (200, 300, 400), ("p", 200): (200, 400, 600), ("M", 100): (5, 20, 50)}
_ONE_TARGET: dict[str, Any] = {"targets": [0], "threshold": "holm"}


@dataclass(frozen=True)
class HuberDesign:
    """M sites of n rows, with p covariates. `shift` is added to 5% of the responses."""

    errors: str = "t3"
    n: int = 100
    M: int = 5
    p: int = 200
    shift: int = 0
    loss: str = "Huber"

    def __str__(self) -> str:
        return f"{self.errors}-n{self.n}-M{self.M}-p{self.p}-shift{self.shift}-{self.loss}"

    def draw_sample(self, replication: int) -> Sample:
        """Designs of one shape share their covariates, which reduces the variance of their differences."""
        sizes, seed = [self.n] * self.M, (replication, self.n, self.M, self.p)
        return huber_design(sizes, self.p, seed=seed, errors=self.errors, outliers=0.05, shift=self.shift)


class Panel:
    """A figure's panel, whose designs differ from `base` in the field `axis`, which is "p" or "M"."""

    def __init__(self, base: HuberDesign, axis: str) -> None:
        self.axis, values = axis, _AXIS_VALUES[axis, base.n]
        self.designs = [replace(base, **{axis: value}) for value in values]  # type: ignore[arg-type]
        self.labels = asdict(base) | {axis: values, "measure": ("l2", "l_inf")}
        outliers = f", 5% +{base.shift}" if base.shift else ""
        constant = f"M = {base.M}" if axis == "p" else f"p = {base.p}"
        self.title = f"{base.errors}{outliers}, n = {base.n}, {constant}"


def measure_accuracy(column: str, design: HuberDesign, n_jobs: int | None, replication: int) -> list[Record]:
    """The errors of the slopes, and the counts of true (C) and false (IC) selections."""
    sample, records = design.draw_sample(replication), []
    tau = np.inf if design.loss == "squared" else "auto"
    for method, names in ESTIMATORS.items():
        model = DebiasedHuber(method, tau=tau, n_jobs=n_jobs, **_PARAMETERS[column])
        fit = fit_competitor(model, sample.X, sample.Y, sample.sites)
        if not fit.matrices:
            records.append(asdict(design) | {"estimator": names[1]} | fit.status)
            continue
        for name, slopes in zip(names, (model.coef_, model.thresholded_coef_)):
            measures = {
                "l2": np.linalg.norm(slopes - sample.coef),
                "l_inf": np.abs(slopes - sample.coef).max(),
                # The supplement's C is 6 for five predictors, so we take it to count the intercept.
                "C": np.count_nonzero(slopes[sample.coef != 0]) + (model.intercept_ != 0),
                "IC": np.count_nonzero(slopes[sample.coef == 0]),
            }
            labels = asdict(design) | {"estimator": name} | fit.status
            records += [labels | {"measure": key, "value": float(value)} for key, value in measures.items()]
    return records


def measure_time(column: str, design: HuberDesign, n_jobs: int | None, replication: int) -> list[Record]:
    """The total time of all sites. Every fit debiases, so one target approximates the sparse estimator."""
    sample, records = design.draw_sample(replication), []
    for method, (sparse, debiased) in ESTIMATORS.items():
        for name, params in ((sparse, _ONE_TARGET), (debiased, {})):
            model = DebiasedHuber(method, n_jobs=n_jobs, **_PARAMETERS[column] | params)
            fit_with_status(model, sample.X[:, :10], sample.Y)  # loads the compiled solvers
            start = perf_counter()
            fit_with_status(model, sample.X, sample.Y, sample.sites)
            labels = {"estimator": name, "p": design.p, "M": design.M, "measure": "seconds"}
            records.append(labels | {"value": perf_counter() - start})
    return records
