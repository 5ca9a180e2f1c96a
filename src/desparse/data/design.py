"""The columns of the design matrix, which all sites share, and the encoding of rows into them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from numbers import Integral
from typing import Annotated, Any

import numpy as np

from desparse.data.storage import StoredRecord
from desparse.data.transforms import RANK_NORMAL, apply_transforms
from desparse.exceptions import InputError, format_names
from desparse.io.arrays import ArraySource, get_library_name
from desparse.io.cell_parsing import CategoricalColumn
from desparse.io.column_names import ColumnIndex, Names, NameTuple, check_unique_columns
from desparse.io.row_batch import RowBatch

_UNKNOWN_LEVEL = -2


def format_indicator_name(column: str, level: str) -> str:
    return f"{column}[{level}]"


@dataclass(frozen=True)
class DesignSpec(StoredRecord):
    """The columns of every block: `covariates`, with categorical ones as indicators, then `responses`."""

    covariates: Annotated[NameTuple, "covariates"]
    responses: Annotated[NameTuple, "responses"]
    levels: Annotated[dict[str, NameTuple], "levels"] = field(default_factory=dict)  # by categorical column
    # The level that has no indicator. Without an intercept, one categorical covariate has no such level.
    references: Annotated[dict[str, str], "references"] = field(default_factory=dict)
    excluded_columns: Annotated[dict[str, str], "left_out"] = field(default_factory=dict)  # with the reasons
    transforms: Annotated[dict[str, str], "transforms"] = field(default_factory=dict)
    source_columns: Annotated[NameTuple, "sources"] = ()  # the columns from which the covariates derive
    input_columns: Annotated[NameTuple, "inputs"] = ()  # all columns of the fitted X; empty for tables
    empty_sites: Annotated[NameTuple, "empty_sites"] = ()  # the sites whose rows were all dropped

    def __hash__(self) -> int:
        return hash((self.covariates, self.responses))

    @cached_property
    def column_indices(self) -> dict[str, int]:
        """The index in a block of each covariate and response."""
        return {name: index for index, name in enumerate((*self.covariates, *self.responses))}

    def get_indicator_indices(self, column: str) -> list[int]:
        """Return the index in a block of each level's indicator, or -1 for the reference level."""
        reference = self.references.get(column)
        return [
            -1 if level == reference else self.column_indices[format_indicator_name(column, level)]
            for level in self.levels[column]
        ]

    def get_covariate_indices(self, patterns: str | int | Iterable[str | int]) -> np.ndarray:
        """Resolve patterns and indices, in order and without duplicates. A category gives all its indicators.

        >>> DesignSpec(("age", "cn_1", "cn_2"), ("y",)).get_covariate_indices(["cn_*", 0])
        array([1, 2, 0])
        """
        covariates, sources = ColumnIndex(self.covariates), ColumnIndex(self.source_columns)
        count = len(self.covariates)
        indices: list[int] = []
        items = patterns if isinstance(patterns, Iterable) and not isinstance(patterns, str) else [patterns]
        for item in items:
            if isinstance(item, str):
                matched = [] if covariates.find_index(item) is not None else sources.match_pattern(item)
                matches = self.get_source_indices(self.source_columns[source] for source in matched)
                if not (matches := matches or covariates.match_pattern(item)):
                    reason = self.excluded_columns.get(item)
                    advice = f"That column {reason}." if reason else covariates.format_suggestion(item)
                    raise InputError(f"No covariate matches {item!r}. {advice}")
                indices += matches
            elif isinstance(item, Integral) and not isinstance(item, bool) and -count <= int(item) < count:
                indices.append(int(item) % count)
            else:
                raise InputError(f"{item!r} is neither a name nor the index of one of {count} covariates.")
        return np.array(list(dict.fromkeys(indices)), dtype=np.intp)

    def get_source_indices(self, sources: Iterable[str]) -> list[int]:
        """Return the indices in a block of the covariates that derive from the columns `sources`."""
        indices, numeric = [], self.column_indices
        for name in sources:
            indices += self.get_indicator_indices(name) if name in self.levels else [numeric[name]]
        return [index for index in indices if index >= 0]

    def encode_batch(
        self, batch: RowBatch, rows: np.ndarray, columns: Names, indices: np.ndarray, labels: dict[str, str]
    ) -> np.ndarray:
        """Encode `rows` of `batch` as a new, uncentered block of the design's leading `columns`.

        `indices` has the index in the block of each numeric column of the batch, or -1.
        `labels` maps the batch's categorical columns to their names in the design.
        """
        block = np.empty((len(columns), len(rows)))
        batch.copy_rows(block, rows, indices)
        for local_name, name in labels.items():
            column = batch.labels[local_name]
            self._set_indicators(block, name, CategoricalColumn(column.codes[rows], column.levels))
        apply_transforms(block, columns, self.transforms, lambda row: batch.locate_row(rows[row]))
        return block

    def _set_indicators(self, block: np.ndarray, name: str, labels: CategoricalColumn) -> None:
        indices, levels = self.get_indicator_indices(name), ColumnIndex(self.levels[name])
        lookup = [_UNKNOWN_LEVEL if i is None else indices[i] for i in map(levels.find_index, labels.levels)]
        targets = np.array([*lookup, _UNKNOWN_LEVEL])[labels.codes]
        if (unknown := labels.codes[targets == _UNKNOWN_LEVEL]).size:
            level = repr(labels.levels[unknown[0]]) if unknown[0] >= 0 else "a missing value"
            raise InputError(f"Column {name!r} has {level}; the fit has levels {format_names(levels.names)}.")
        block[[index for index in indices if index >= 0]] = 0.0
        nonzero = np.flatnonzero(targets >= 0)
        block[targets[nonzero], nonzero] = 1.0

    def encode_rows(self, X: Any) -> np.ndarray:
        """Encode new rows as a (rows, covariates) array. Data frames match by name, and arrays by index."""
        if ranked := [name for name in self.source_columns if self.transforms.get(name) == RANK_NORMAL]:
            raise InputError(
                f"{format_names(ranked)} was ranked within each site, and ranks are undefined for new rows. "
                "To predict, transform the column before the fit."
            )
        source = ArraySource("X")
        local_names = self._match_sources(source.add_columns(X, "X"), X)
        numeric = [name for name in self.source_columns if name not in self.levels]
        categorical = {local_names[name]: name for name in self.levels}
        batch = next(source.read_batches([local_names[name] for name in numeric], list(categorical)))
        indices = np.array([self.column_indices[name] for name in numeric], dtype=np.intp)
        block = self.encode_batch(batch, np.arange(batch.row_count), self.covariates, indices, categorical)
        if (missing := ~np.isfinite(block)).any():
            raise InputError(
                f"X has {missing.sum()} missing or infinite value(s) (NaN or inf), in the column(s) "
                f"{format_names(compress(self.covariates, np.any(missing, axis=1).flat))}. The first is in "
                f"{batch.locate_row(int(missing.any(axis=0).argmax()))}. Impute them, or drop those rows."
            )
        return block.T

    def _match_sources(self, names: tuple[str, ...], X: Any) -> dict[str, str]:
        """Map each source column to its name in X."""
        inputs = self.input_columns or self.source_columns
        if get_library_name(X) and list(getattr(X, "columns", ())) != list(range(len(names))):
            local_names = ColumnIndex(names).map_names(self.source_columns)
            if not (missing_names := [name for name in self.source_columns if name not in local_names]):
                check_unique_columns("X", names, set(local_names.values()))
                return local_names
            if local_names or inputs != tuple(f"x{index}" for index in range(len(inputs))):
                raise InputError(f"X lacks the column(s) {format_names(missing_names)}, which the fit uses.")
        for expected in (inputs, self.source_columns):
            if len(names) == len(expected):
                return dict(zip(expected, names))
        raise InputError(  # in the form that scikit-learn's estimator checks match
            f"X has {len(names)} features, but desparse is expecting {len(inputs)} features as input: "
            f"{format_names(inputs)}."
        )
