"""The graph paper's competing estimators, fitted to one split of the rows into sites."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from desparse.estimators import ConditionalGraph, DebiasedLasso
from desparse.exceptions import InputError
from desparse.reproduction.store import DEFAULT_STATUS, Record
from desparse.simulate.designs import make_site_labels

PRINTED_PARAMETERS = {"refit": False, "standardize": False, "variance": "printed", "fit_intercept": False}
_TOLERANCE = 1e-4
"""The paper's penalty gives a small site a dense graph, for which a tighter tolerance dominates the time."""
_METHODS = {"owAvg": "owavg", "Top1": "top1", "sAvg": "savg", "wAvg": "wavg"}


@dataclass(frozen=True)
class MatrixEstimate:
    debiased: np.ndarray
    std_error: np.ndarray
    sparse: np.ndarray


@dataclass(frozen=True)
class CompetitorFit:
    """The fields of `DEFAULT_STATUS`, and the estimates of "Gamma" and "Theta" unless the fit raised."""

    status: Record
    matrices: dict[str, MatrixEstimate] = field(default_factory=dict)


def fit_with_status(model: Any, X: Any, Y: Any, sites: Any = None) -> Record:
    """Fit `model`, and return the fields of `DEFAULT_STATUS`."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        diagnostics = model.fit(X, Y, sites).diagnostics_
    failed = not diagnostics["converged"]
    return {
        "note": " ".join(["A solver did not converge."] * failed + diagnostics["notes"]),
        "failed": failed,
        "replaced": any(check["removed"] for check in diagnostics["fit"].get("leftover_bias", {}).values()),
    }


def fit_competitor(model: Any, X: np.ndarray | None, Y: np.ndarray, sites: Any = None) -> CompetitorFit:
    """Fit `model`. An `InputError` is recorded in the status, not raised."""
    try:
        status = fit_with_status(model, X, Y, sites)
    except InputError as error:
        return CompetitorFit(DEFAULT_STATUS | {"note": f"Input error: {error}", "failed": True})
    estimates = {} if X is None else {"Gamma": (model.coef_inference_, model.coef_)}
    if isinstance(model, ConditionalGraph):
        estimates["Theta"] = model.precision_inference_, model.precision_
    matrices = {key: MatrixEstimate(i.estimate, i.std_error, coef) for key, (i, coef) in estimates.items()}
    return CompetitorFit(status, matrices)


def build_estimator(column: str, X: np.ndarray, Y: np.ndarray, n_jobs: int | None) -> Any:
    """The pooled estimator of one of `COLUMNS`, with the paper's penalties for data of this shape."""
    if column == "default":
        return ConditionalGraph(n_jobs=n_jobs)
    q, p = X.shape[1], Y.shape[1]
    alpha, nodewise_alpha, graph_alpha = np.sqrt(np.log([p * q, q, p]) / len(X)).tolist()
    params: dict[str, Any] = PRINTED_PARAMETERS | {"alpha": alpha, "n_jobs": n_jobs}
    if column == "inverse":
        return DebiasedLasso(nodewise_alpha=0, **params)
    return ConditionalGraph(nodewise_alpha=nodewise_alpha, graph_alpha=graph_alpha, tol=_TOLERANCE, **params)


def fit_competitors(
    column: str, X: np.ndarray, Y: np.ndarray, sizes: Sequence[int], n_jobs: int | None
) -> Iterator[tuple[str, CompetitorFit]]:
    """Full if there is one site, or else the four distributed estimators. The first site is the largest."""
    model = build_estimator(column, X, Y, n_jobs)
    if len(sizes) == 1:
        yield "Full", fit_competitor(model, X, Y)
    elif column == "default":
        for name, method in _METHODS.items():
            yield name, fit_competitor(model.set_params(method=method), X, Y, make_site_labels(sizes))
    else:
        # The printed averages share their local fits, which dominate the cost.
        offsets = np.cumsum(sizes)[:-1]
        fits = [fit_competitor(model, x, y) for x, y in zip(np.split(X, offsets), np.split(Y, offsets))]
        for name in _METHODS:
            yield name, fits[0] if name == "Top1" else average_local_fits(name, fits, sizes)


def average_local_fits(name: str, fits: Sequence[CompetitorFit], sizes: Sequence[int]) -> CompetitorFit:
    """owAvg, wAvg or sAvg, with the standard errors of equations (5.10) to (5.12)."""
    status: Record = {flag: any(fit.status[flag] for fit in fits) for flag in ("failed", "replaced")}
    status["note"] = " ".join(dict.fromkeys(fit.status["note"] for fit in fits if fit.status["note"]))
    keys = fits[0].matrices if all(fit.matrices for fit in fits) else {}
    matrices = {key: _average_matrices(name, [fit.matrices[key] for fit in fits], sizes) for key in keys}
    return CompetitorFit(status, matrices)


def _average_matrices(name: str, matrices: Sequence[MatrixEstimate], sizes: Sequence[int]) -> MatrixEstimate:
    """An entry that is not estimable at some site is NaN: the paper does not define its average."""
    row_counts, site_count = np.array(sizes, float), len(sizes)
    fractions = np.full(site_count, 1 / site_count) if name == "sAvg" else row_counts / row_counts.sum()
    weights = [local.std_error**-2 for local in matrices] if name == "owAvg" else list(fractions)
    if name == "owAvg":
        variance = 1 / sum(weights)
    else:
        unit_variance = sum(n * local.std_error**2 for n, local in zip(row_counts, matrices)) / site_count
        variance = unit_variance * np.sum(fractions**2 / row_counts)
    return MatrixEstimate(
        np.average([local.debiased for local in matrices], axis=0, weights=weights),
        np.sqrt(variance),
        np.average([local.sparse for local in matrices], axis=0, weights=fractions),
    )
