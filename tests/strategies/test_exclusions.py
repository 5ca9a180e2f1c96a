"""The order in which exclusions, thresholds and checks apply to a fit."""

import numpy as np
import pytest

import desparse as ds
from desparse.exceptions import InputError


def draw_sample(row_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 4))
    return X, X[:, 0] + rng.normal(size=row_count)


def test_binary_response_threshold():
    """With no debiased estimate, the thresholded coefficients are the sparse ones."""
    X, y = draw_sample(45)
    model = ds.DebiasedHuber(threshold=0.5).fit(X, (y > 0) * 1.0)
    assert np.isnan(model.coef_inference_.estimate).all()
    np.testing.assert_array_equal(model.thresholded_coef_, model.coef_)


def test_imputation_check_of_low_support_target():
    X, y = draw_sample(240)
    X[:, 3] = np.arange(240) == 0
    X[:, 2] += 200 * X[:, 3]
    X[10:12, 3], y[0] = np.nan, 1000
    with pytest.raises(InputError, match="x3.*standard errors"):
        ds.DebiasedLasso(missing="mean").fit(X, y)


def test_site_reason_precedence():
    """A response that is constant at one site, and an exact fit at the other, is not reported as constant."""
    X, _ = draw_sample(160)
    sites = np.repeat(["a", "b"], 80)
    model = ds.DebiasedLasso("wavg", refit=False, fit_intercept="common").fit(
        X, X[:, 1] * (sites == "b"), sites
    )
    assert list(model.diagnostics_["set_aside_codes"].values()) == ["exact_fit"]
