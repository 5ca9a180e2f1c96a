"""Helpers that the Dask tests share."""

import time

import numpy as np
import pandas as pd

import desparse as ds

ESTIMATORS = (ds.DebiasedLasso, ds.ConditionalGraph, ds.DebiasedHuber)


def fit_in_memory(model, sites, **arguments):
    rows = pd.concat(sites, names=["site", "row"]).reset_index(level="site").reset_index(drop=True)
    return model.fit(rows.filter(regex="^(x|arm)"), rows.filter(regex="^y"), sites=rows["site"], **arguments)


def assert_same_fit(actual, expected):
    for name in ("coef_inference_", "precision_inference_"):
        if hasattr(expected, name):
            z = getattr(expected, name).z
            assert np.isfinite(z).mean() >= 0.5
            np.testing.assert_allclose(getattr(actual, name).z, z, rtol=0, atol=1e-6)
    np.testing.assert_allclose(actual.intercept_, expected.intercept_, atol=1e-6)
    assert actual.diagnostics_["rows"] == expected.diagnostics_["rows"]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
