"""Factories of results with chosen values, for the tests of post-fit analysis."""

import numpy as np

import desparse as ds


def make_inference(estimate, std_error=1.0, kind="coefficients", **fields):
    """Responses are y0, y1 and so on, and covariates x0, x1."""
    estimate = np.array(estimate, float)
    row_count, column_count = estimate.shape
    prefix = "x" if kind == "coefficients" else "y"
    defaults = {
        "std_error": np.where(np.isnan(estimate), np.nan, std_error),
        "df": np.full(estimate.shape, np.inf),
        "note": np.where(np.isnan(estimate), "not estimable: constant", "").astype(object),
        "row_names": tuple(f"y{row}" for row in range(row_count)),
        "column_names": tuple(f"{prefix}{column}" for column in range(column_count)),
        "listed": np.ones(column_count, bool),
        "tested": np.ones(column_count, bool),
    }
    return ds.Inference(kind, estimate, **defaults | fields)


def make_precision_inference(partial, row_count=2000):
    """The precision matrix with these partial correlations, with the standard errors of `row_count` rows."""
    precision = np.eye(len(partial)) - partial
    error = np.sqrt((1 + precision**2) / row_count)
    return make_inference(precision, error, "precision", partial_correlation=partial + np.eye(len(partial)))
