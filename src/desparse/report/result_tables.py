"""The tables of a result, and their CSV and Parquet files."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from desparse.results import FitResult
from desparse.results.inference import check_error_rate
from desparse.results.meta_analysis import build_site_comparison, stack_tables
from desparse.results.wald import add_contrast_interval

FORMATS = ("csv", "parquet")
_OVERALL_TABLES = ("coefficients", "edges", "edge_differences", "tests")
_SITE_TABLES = ("coefficient_agreement", "edge_agreement", "site_coefficients", "site_edges")
TABLES = (*_OVERALL_TABLES, "sparse_coefficients", "sparse_precision", *_SITE_TABLES)
_CONTRAST_KEYS = ["estimate", "std_error", "ci_low", "ci_high"]
_TEST_COLUMNS = ["test", "response", "statistic", "df", "p_value", *_CONTRAST_KEYS, "note", "denominator_df"]


def generate_tables(
    result: FitResult, level: float, adjust: str, family: str, significant_only: bool
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each table of `result` with its name in `TABLES`, one at a time, as they may be large."""
    for kind, overall, sites in (
        ("coefficient", result.coefficients, result.site_coefficients),
        ("edge", result.edges, result.site_edges),
    ):
        if overall is None:
            continue
        yield f"{kind}s", overall.table(level, adjust, family, significant_only)
        if len(sites) < 2 or not overall.estimate.size:
            continue
        comparison = build_site_comparison(result, overall)
        rows, columns = overall.get_entry_indices()
        min_p_value = np.fmin(overall.p_adjusted(adjust, family), comparison.p_adjusted(adjust, family))
        significant = min_p_value[rows, columns] <= check_error_rate(level)
        agreement = comparison.table(level, adjust, family)
        yield f"{kind}_agreement", agreement[significant] if significant_only else agreement
        # Every entry at every site would be gigabytes for a large study. The saved fit has them.
        indices = rows[significant], columns[significant]
        tables = {
            name: site.build_frame(site.compute_statistics(level, "none"), *indices)
            for name, site in sites.items()
        }
        yield f"site_{kind}s", stack_tables("site", tables).drop(columns="p_adjusted")
    if result.difference is not None:
        yield "edge_differences", result.difference.table(level, adjust, family, significant_only)
    if result.tests:
        tests = [add_contrast_interval(test, level) for test in result.tests]
        yield "tests", pd.DataFrame(tests, columns=_TEST_COLUMNS)
    yield "sparse_coefficients", _build_sparse_table(result)
    if result.precision is not None:
        names = np.array(result.layout.responses, object)
        first, second = np.nonzero(np.triu(result.precision))
        entries = {"node_a": names[first], "node_b": names[second], "sparse": result.precision[first, second]}
        yield "sparse_precision", pd.DataFrame(entries)


def _build_sparse_table(result: FitResult) -> pd.DataFrame:
    """The intercepts and the non-zero slopes."""
    slopes = {"sparse": result.coef, "thresholded": result.thresholded_coef}
    matrices = {name: np.c_[result.intercept, coef] for name, coef in slopes.items() if coef is not None}
    present = np.any([matrix != 0 for matrix in matrices.values()], axis=0)
    present[:, 0] = True
    if "thresholded" in matrices:
        matrices["thresholded"][:, 0] = np.nan  # The intercept belongs with the sparse slopes.
    rows, columns = np.nonzero(present)
    names = {
        "response": np.array(result.layout.responses, object)[rows],
        "covariate": np.array(["(intercept)", *result.layout.covariates], object)[columns],
    }
    return pd.DataFrame(names | {name: matrix[rows, columns] for name, matrix in matrices.items()})


def write_table(frame: pd.DataFrame, stream: BinaryIO, format: str) -> None:
    """Write `frame` at full precision. NaN is an empty cell."""
    table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
    if format == "parquet":
        parquet.write_table(table, stream)
        return
    stream.write(",".join(table.column_names).encode() + b"\n")
    cells = pa.table([_escape_formulas(column) for column in table.columns], table.column_names)
    csv.write_csv(cells, stream, csv.WriteOptions(include_header=False))


def _escape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula."""
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    coded = column.combine_chunks().dictionary_encode()
    return pc.replace_substring_regex(coded.dictionary, r"^(\s*[-=+@])", r"'\1").take(coded.indices)
