"""The difference between two fits to disjoint rows."""

from typing import Any

import numpy as np
lazy import pandas as pd

from desparse.exceptions import InputError, format_names
from desparse.results.inference import Inference
from desparse.results.meta_analysis import RandomEffects
from desparse.results.network import PartialCorrelations
from desparse.utils.correlations import compute_correlation_difference_se
from desparse.utils.student import combine_df

_UNMATCHED_NOTE = "not estimable: only one of the two fits has it"


def subtract_inferences(first: Inference, second: Inference) -> Inference:
    """`first` minus `second`, matched by name, over the union of their names."""
    _check_comparable(first, second)
    rows = tuple(dict.fromkeys(first.row_names + second.row_names))
    columns = tuple(dict.fromkeys(first.column_names + second.column_names))
    one, other = _reindex_arrays(first, rows, columns), _reindex_arrays(second, rows, columns)
    errors = np.array([one["std_error"], other["std_error"]])
    error = np.hypot(*errors)
    if isinstance(first, PartialCorrelations):
        error = compute_correlation_difference_se(np.array([one["estimate"], other["estimate"]]), errors)
    # The reason for a missing estimate takes precedence over any other note.
    from_other = (one["note"] == "") | (np.isfinite(one["std_error"]) & np.isnan(other["std_error"]))
    difference = Inference(
        first.kind,
        np.where(np.isnan(error), np.nan, one["estimate"] - other["estimate"]),
        error,
        np.where(from_other, other["note"], one["note"]),
        rows,
        columns,
        one["listed"] | other["listed"],
        one["tested"] & other["tested"],
        first.converged and second.converged,
        df=combine_df(errors**2, np.array([one["df"], other["df"]])),
    )
    return difference.squeeze_response() if first.estimate.ndim == second.estimate.ndim == 1 else difference


def _check_comparable(first: Inference, second: Inference) -> None:
    if first.kind != second.kind:
        raise InputError(f"Cannot subtract {second.kind} from {first.kind}. Pass two inferences of one kind.")
    if any(isinstance(getattr(side, "fisher", side), RandomEffects) for side in (first, second)):
        raise InputError("Random-effects means have t intervals, which cannot be subtracted. Pass the fits.")
    if first.is_graph and not first.projection == second.projection == "exact":
        raise InputError(
            "The edges of one or both graphs are not from exact projections, which need a pooled fit of this "
            "release with `refit=True`, and more rows than covariates and nodes. Their biases differ, so "
            "their difference would show false changes. Fit both sets of rows at once with "
            "ConditionalGraph and `groups=labels`, and use difference_inference_."
        )
    for noun, names, others in (
        ("response", first.row_names, second.row_names),
        ("covariate", first.column_names, second.column_names),
    ):
        if names and set(names).isdisjoint(others):
            raise InputError(
                f"The fits have no {noun} in common: one has {format_names(names, 3)}, and the other "
                f"{format_names(others, 3) or 'none'}. Entries are matched by name: use the same names."
            )
    if np.isfinite(first.estimate).any() and np.array_equal(first.estimate, second.estimate, equal_nan=True):
        raise InputError("Both sides are the same fit. A difference needs two fits to disjoint rows.")


def _reindex_arrays(inference: Inference, rows: tuple[str, ...], columns: tuple[str, ...]) -> dict[str, Any]:
    """The arrays of `inference` over a superset of its row and column names."""
    row_indices = pd.Index(rows).get_indexer(inference.row_names)
    column_indices = pd.Index(columns).get_indexer(inference.column_names)
    arrays = {}
    for name in ("estimate", "std_error", "df", "note"):
        values, fill_value = getattr(inference, name), _UNMATCHED_NOTE if name == "note" else np.nan
        arrays[name] = np.full((len(rows), len(columns)), fill_value, values.dtype)
        arrays[name][np.ix_(row_indices, column_indices)] = values
    for name in ("listed", "tested"):
        arrays[name] = np.isin(np.arange(len(columns)), column_indices[getattr(inference, name)])
    return arrays
