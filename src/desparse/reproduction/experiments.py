"""The experiments of a paper, and tables that compare their records with the published values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from desparse.reproduction.store import RECORD_DEFAULTS, Record, Scenario

COLUMNS = ("printed", "inverse", "default")
"""The paper's formulas, the same with an exact inverse instead of the nodewise lasso, and our defaults."""
MAIN_COLUMNS = ("printed", "default")


@dataclass(frozen=True)
class ComparisonTable:
    """A row for each combination of `index`, and a column group for each value of `group_by`.

    It shows the records that match `labels`, as in `filter_records`, after any `transform` of them.
    """

    caption: str
    index: list[str]
    group_by: str
    digits: int = 3
    labels: Record = field(default_factory=dict)
    transform: Callable[[pd.DataFrame], pd.DataFrame] | None = None

    def build_frame(self, records: pd.DataFrame) -> pd.DataFrame:
        records = filter_records(records, **self.labels)
        summary = summarize_records(self.transform(records) if self.transform else records)
        summary["text"] = [
            _format_published(value) if column == "paper" else _format_with_error(value, error, self.digits)
            for column, value, error in zip(summary["column"], summary["value"], summary["error"])
        ]
        keys = summary[self.index].map(lambda label: f"{label:g}" if isinstance(label, float) else str(label))
        summary[self.index] = keys
        table = summary.pivot(index=self.index, columns=[self.group_by, "column"], values="text")
        columns = product(summary[self.group_by].unique(), ("paper", *COLUMNS))
        order = keys.drop_duplicates().set_index(self.index).index
        return table.loc[order, [pair for pair in columns if pair in table]].fillna("-")


@dataclass(frozen=True)
class Experiment:
    """One table or figure of a paper. `plot_figure` takes the records of its scenarios."""

    name: str
    title: str
    scenarios: Sequence[Scenario]
    tables: Sequence[ComparisonTable] = ()
    published: Sequence[Record] = ()
    plot_figure: Callable[[pd.DataFrame], Figure] | None = None


def summarize_records(records: pd.DataFrame) -> pd.DataFrame:
    """The means over replications. Their errors use the larger of the between and within variances."""
    labels = [name for name in records if name not in ("replication", *RECORD_DEFAULTS)]
    summary = (
        records.assign(within=records["error"] ** 2)
        .groupby(labels, dropna=False, sort=False)
        .agg(
            value=("value", "mean"),
            between=("value", "var"),
            within=("within", "mean"),
            replications=("value", "count"),
        )
    )
    summary["error"] = np.sqrt(np.fmax(summary["between"], summary["within"]) / summary["replications"])
    return summary[["value", "error", "replications"]].reset_index()


def filter_records(records: pd.DataFrame, **labels: object) -> pd.DataFrame:
    """The records that have these labels. A tuple matches any of its elements."""
    for name, expected in labels.items():
        actual = records[name] if name in records else pd.Series(None, records.index, object)
        records = records[actual.isin(expected if isinstance(expected, tuple) else [expected])]
    return records


def _format_published(value: float) -> str:
    return f"{value:.2f}" if value % 1 and value == round(value, 2) else f"{value:g}"


def _format_with_error(value: float, error: float, digits: int) -> str:
    suffix = "" if np.isnan(error) else f" ±{error:.{digits}f}".replace("±0.", "±.")
    return "-" if np.isnan(value) else f"{value:.{digits}f}{suffix}"
