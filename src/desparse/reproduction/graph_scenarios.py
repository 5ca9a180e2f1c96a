"""The metrics of the graph paper's simulation, in which K is the number of sites."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from time import perf_counter

import numpy as np
from scipy.special import ndtri

from desparse.estimators import DebiasedLasso
from desparse.reproduction import competitors
from desparse.reproduction.competitors import MatrixEstimate, build_estimator, fit_competitor, fit_competitors
from desparse.reproduction.store import Record
from desparse.simulate.designs import Sample, graph_design, unbalanced_split

BIN_WIDTH = 0.25
_BIN_EDGES = np.arange(-5, 5 + BIN_WIDTH, BIN_WIDTH)
_QUANTILE = ndtri(0.975)


@dataclass(frozen=True)
class GraphDesign:
    row_count: int
    response_count: int = 1100
    covariate_count: int = 550
    density: float = 0.01

    def __str__(self) -> str:
        return f"N{self.row_count}-p{self.response_count}-q{self.covariate_count}-density{self.density}"


@lru_cache(maxsize=1)
def _draw_sample(design: GraphDesign, seed: int) -> Sample:
    """Each replication draws new true parameters. Its splits and columns all use the same rows."""
    shape = design.response_count, design.covariate_count
    return graph_design([design.row_count], *shape, seed=seed, density=design.density)


def measure_accuracy(column: str, design: GraphDesign, K: int, n_jobs: int | None, seed: int) -> list[Record]:
    """The errors, coverages and interval lengths of every competitor."""
    sample, sizes = _draw_sample(design, seed), unbalanced_split(design.row_count, K)
    truths = {"Gamma": sample.coef, "Theta": sample.precision}
    records = []
    for name, fit in fit_competitors(column, sample.X, sample.Y, sizes, n_jobs):
        labels = {"N": design.row_count, "K": K, "estimator": name} | fit.status
        if not fit.matrices:
            records.append(labels | {"value": np.nan})
        for key, matrix in fit.matrices.items():
            metrics = compute_metrics(name, matrix, np.asarray(truths[key]), symmetric=key == "Theta")
            records += [labels | {"matrix": key} | record for record in metrics]
    return records


def compute_metrics(
    name: str, matrix: MatrixEstimate, truth: np.ndarray, symmetric: bool
) -> Iterator[Record]:
    """Compare estimates with the truth, on its non-zero and its zero entries. Theta's diagonal is excluded.

    The Monte Carlo errors come from the variance across responses, so a single replication gives them.
    """
    included = ~np.eye(len(truth), dtype=bool) if symmetric else True
    deviation = matrix.debiased - truth
    z = deviation / matrix.std_error
    multiplicity = 2 if symmetric else 1
    for entries, mask in (("non-zero", (truth != 0) & included), ("zero", (truth == 0) & included)):
        metrics = [
            {"measure": "error"} | _compute_frobenius_norm(deviation, mask, multiplicity),
            {"measure": "coverage"} | _compute_mean(np.abs(z) <= _QUANTILE, mask, multiplicity),
            {"measure": "length"} | _compute_mean(2 * _QUANTILE * matrix.std_error, mask, multiplicity),
        ]
        if name != "owAvg":
            sparse = _compute_frobenius_norm(matrix.sparse - truth, mask, multiplicity)
            metrics.append({"estimator": f"S{name}", "measure": "error"} | sparse)
        if name in ("Full", "owAvg"):
            heights = np.histogram(z[mask], _BIN_EDGES)[0] / (mask.sum() * BIN_WIDTH)
            metrics += [
                {"measure": "density", "z": edge + BIN_WIDTH / 2, "value": height}
                for edge, height in zip(_BIN_EDGES.tolist(), heights.tolist())
            ]
        yield from ({"entries": entries} | record for record in metrics)


def _compute_frobenius_norm(values: np.ndarray, mask: np.ndarray, multiplicity: int) -> Record:
    sums = np.sum(values**2, axis=1, where=mask)
    norm = float(np.sqrt(sums.sum()))
    return {"value": norm, "error": _compute_sum_std_error(sums, multiplicity) / (2 * norm) if norm else 0.0}


def _compute_mean(values: np.ndarray, mask: np.ndarray, multiplicity: int) -> Record:
    mean = float(values[mask].mean())
    excess = np.sum(values - mean, axis=1, where=mask)
    return {"value": mean, "error": _compute_sum_std_error(excess, multiplicity) / int(mask.sum())}


def _compute_sum_std_error(sums: np.ndarray, multiplicity: int) -> float:
    return float(np.sqrt(multiplicity * len(sums) * sums.var(ddof=1)))


def measure_time(column: str, design: GraphDesign, K: int, n_jobs: int | None, seed: int) -> list[Record]:
    """The time of the slowest site, plus that of averaging. Sites after the third have the third's size.

    The penalties depend on each site's row count, as in Figure 2.
    """
    sample, sizes = _draw_sample(design, seed), unbalanced_split(design.row_count, K)
    records = []
    for key in ("Gamma", "Theta"):
        local_fits, seconds = [], []
        for index, size in enumerate(sizes[:3]):
            X, Y = sample.X[:size], sample.Y[:size]
            model = build_estimator(column, X, Y, n_jobs)
            if key == "Gamma":
                model = DebiasedLasso(**{k: v for k, v in model.get_params().items() if k != "graph_alpha"})
            if index == 0:
                fit_competitor(model, X[:100, :10], Y[:100, :10])  # loads the compiled solvers
            start = perf_counter()
            local_fits.append(fit_competitor(model, X, Y))
            seconds.append(perf_counter() - start)
        local_fits += local_fits[-1:] * (K - len(local_fits))
        start = perf_counter()
        if K > 1:
            competitors.average_local_fits("owAvg", local_fits, sizes)
        value = max(seconds) + perf_counter() - start
        records.append({"N": design.row_count, "K": K, "matrix": key, "measure": "seconds", "value": value})
    return records
