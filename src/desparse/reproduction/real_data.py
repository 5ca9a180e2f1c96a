"""Section 7 of the graph paper, on any real table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from hashlib import sha256
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.special import ndtr

from desparse.data import Selection, merge_schemas, open_tables
from desparse.exceptions import InputError
from desparse.reproduction import competitors, figures, published
from desparse.reproduction.competitors import CompetitorFit, MatrixEstimate, fit_competitors
from desparse.reproduction.experiments import MAIN_COLUMNS, ComparisonTable, Experiment
from desparse.reproduction.store import Record, Scenario
from desparse.results.multiple_testing import adjust_p_values
from desparse.simulate.designs import unbalanced_split

_GLIOBLASTOMA_MICRORNAS = re.compile(r"hsa-mir-(136(-.*)?|376a.*|377(-.*)?)", re.IGNORECASE | re.DOTALL)
_SITE_COUNTS = (1, 3, 5, 10)


@dataclass(frozen=True, eq=False)
class RealTable:
    """Centred rows, since the paper's model has no intercept."""

    X: np.ndarray
    Y: np.ndarray
    nodes: dict[str, int]
    """The responses of Figure 3, and their column indices."""

    @classmethod
    def from_file(cls, path: Path, selection: Selection) -> RealTable:
        """Figure 3 shows the paper's microRNAs if the table has them, or else its first five responses."""
        (table,) = open_tables([path], selection)
        design_spec = merge_schemas(table.get_site_schemas(), selection)
        if not design_spec.covariates or len(design_spec.responses) < 2:
            raise InputError("Section 7 requires at least 1 of `covariates` and 2 `responses`. Select more.")
        rows = np.vstack(list(table.get_rows(design_spec).map_blocks(lambda block: block.columns.T)))
        X, Y = np.hsplit(rows, [len(design_spec.covariates)])
        indices = {name: index for index, name in enumerate(design_spec.responses)}
        nodes = list(filter(_GLIOBLASTOMA_MICRORNAS.fullmatch, indices))
        return cls(X, Y, {name: indices[name] for name in (nodes if len(nodes) > 1 else list(indices)[:5])})

    def limit_columns(self, column_count: int) -> RealTable:
        """Keep the first `column_count` covariates and responses, and the responses of Figure 3."""
        kept = sorted({*range(min(column_count, self.Y.shape[1])), *self.nodes.values()})
        nodes = {name: kept.index(index) for name, index in self.nodes.items()}
        return RealTable(self.X[:, :column_count], self.Y[:, kept], nodes)


def build_real_data_experiments(table: RealTable, n_jobs: int | None = None) -> list[Experiment]:
    """Table 3, Figure 3, the graph without covariates, and the permutation check."""
    # The digest separates the stored records of different tables.
    digest = sha256(table.X.tobytes() + table.Y.tobytes() + repr(table.nodes).encode()).hexdigest()[:12]
    (N, p), q = table.Y.shape, table.X.shape[1]

    def build_scenarios(permuted: bool) -> list[Scenario]:
        name = f"data-{digest}{'-permuted' * permuted}"
        return [
            Scenario(column, f"{name}-K{K}", partial(_run_split, table, column, K, permuted, n_jobs))
            for column in MAIN_COLUMNS
            for K in _SITE_COUNTS
        ]

    plain = [
        Scenario(column, f"data-{digest}-plain", partial(_measure_edge_counts, table, column, n_jobs))
        for column in MAIN_COLUMNS
    ]
    splits, permuted = build_scenarios(permuted=False), build_scenarios(permuted=True)
    index = ["estimator", "K"]
    discoveries = [
        ComparisonTable(f"{key}: entries significant by Bonferroni", index, "measure", 0, {"matrix": key})
        for key in ("Gamma", "Theta")
    ]
    edges = ComparisonTable("Edges", ["graph"], "measure", digits=0)
    false_positives = ComparisonTable(
        "Entries significant by Bonferroni", index, "matrix", digits=1, labels={"measure": "significant"}
    )
    table_title = f"Table 3 (N = {N}, p = {p}, q = {q}; the paper has 9986, 743, 1164)"
    plain_title = "The graph without covariates"
    null_title = "Every column permuted on its own, so that every discovery is false"
    return [
        Experiment("table3", table_title, splits, discoveries, published.get_discovery_records()),
        Experiment("figure3", "Figure 3: a sub-graph", splits, plot_figure=figures.plot_subgraphs),
        Experiment("no-covariates", plain_title, plain, [edges], published.NO_COVARIATE_RECORDS),
        Experiment("permutation", null_title, permuted, [false_positives], published.PERMUTATION_RECORDS),
    ]


def _run_split(
    table: RealTable, column: str, site_count: int, permuted: bool, n_jobs: int | None, replication: int
) -> list[Record]:
    """A replication assigns the rows to the sites at random."""
    rng, full = np.random.default_rng(replication), None if permuted else _fit_full(table, column, n_jobs)
    if permuted:
        table = replace(table, X=rng.permuted(table.X, axis=0), Y=rng.permuted(table.Y, axis=0))
    order, sizes = rng.permutation(len(table.Y)), unbalanced_split(len(table.Y), site_count)
    fits = fit_competitors(column, table.X[order], table.Y[order], sizes, n_jobs)
    return [
        {"K": site_count, "estimator": name} | fit.status | record
        for name, fit in ([("Full", full)] if full and site_count == 1 else fits)
        for record in _count_discoveries(fit, full, table.nodes)
    ]


@lru_cache(maxsize=1)
def _fit_full(table: RealTable, column: str, n_jobs: int | None) -> CompetitorFit:
    return dict(fit_competitors(column, table.X, table.Y, [len(table.Y)], n_jobs))["Full"]


def _count_discoveries(
    fit: CompetitorFit, full: CompetitorFit | None, nodes: dict[str, int]
) -> Iterator[Record]:
    if not fit.matrices:
        yield {"value": np.nan}
    for key, matrix in fit.matrices.items():
        significant = find_significant(matrix, key == "Theta")
        yield {"matrix": key, "measure": "significant", "value": int(significant.sum())}
        if full is None or not full.matrices:
            continue
        reference = find_significant(full.matrices[key], key == "Theta")
        percentage = 100 * float(significant[reference].mean()) if reference.any() else np.nan
        yield {"matrix": key, "measure": "% of Full's", "value": percentage}
        for a, b in combinations(nodes, 2) if key == "Theta" else ():
            yield {"measure": "edge", "node_a": a, "node_b": b, "value": int(significant[nodes[a], nodes[b]])}


def find_significant(matrix: MatrixEstimate, symmetric: bool) -> np.ndarray:
    """A mask of the entries that Bonferroni rejects at 5%. If `symmetric`, only those above the diagonal."""
    p_values = 2 * ndtr(-np.abs(matrix.debiased / matrix.std_error))
    if symmetric:
        p_values[np.tril_indices(len(p_values))] = np.nan
    return adjust_p_values(p_values.ravel(), "bonferroni").reshape(p_values.shape) < 0.05


def _measure_edge_counts(table: RealTable, column: str, n_jobs: int | None, replication: int) -> list[Record]:
    model = competitors.build_estimator(column, table.X, table.Y, n_jobs)
    fits = {
        "without covariates": competitors.fit_competitor(model, None, table.Y),
        "with covariates": _fit_full(table, column, n_jobs),
    }
    records: list[Record] = []
    for graph, fit in fits.items():
        counts = [np.nan, np.nan]
        if theta := fit.matrices.get("Theta"):
            masks = np.triu(theta.sparse, 1), find_significant(theta, symmetric=True)
            counts = [int(np.count_nonzero(mask)) for mask in masks]
        for measure, count in zip(("lasso edges", "significant"), counts):
            records.append({"graph": graph, "measure": measure, "value": count} | fit.status)
    return records
