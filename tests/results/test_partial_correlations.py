import numpy as np
import pytest
import statsmodels.api as sm
from cases import make_study
from factories import make_inference

import desparse as ds
from desparse.results.network import compute_partial_correlations

PAIRS = np.triu_indices(6, 1)


@pytest.fixture(scope="module")
def Y():
    Y = np.random.default_rng(0).normal(size=(2000, 6))
    Y[:, 1] += 3 * Y[:, 0]
    Y[:, 3] -= 0.5 * Y[:, 2]
    return Y


def test_matches_residual_correlations(Y):
    inference = (
        ds.ConditionalGraph(graph_alpha=0, variance="model").fit(None, Y).partial_correlation_inference_
    )
    for pair in zip(*PAIRS):
        others = sm.add_constant(np.delete(Y, pair, axis=1))
        r = np.corrcoef([sm.OLS(Y[:, node], others).fit().resid for node in pair])[0, 1]
        fisher = np.tanh(np.arctanh(r) + np.array([-1.96, 1.96]) / np.sqrt(len(Y) - 7))
        assert inference.estimate[pair] == pytest.approx(r, abs=1e-6)
        assert [end[pair] for end in inference.conf_int()] == pytest.approx(fisher, abs=2e-4)


def test_shared_test_statistic(Y):
    fit = ds.ConditionalGraph().fit(None, Y)
    partial, precision = fit.partial_correlation_inference_, fit.precision_inference_
    assert partial.estimate[0, 1] > 0 > precision.estimate[0, 1]
    assert partial.estimate[2, 3] < 0 < precision.estimate[2, 3]
    np.testing.assert_array_equal(partial.z[PAIRS], -precision.z[PAIRS])
    np.testing.assert_array_equal(partial.significant(), precision.significant())


@pytest.mark.parametrize("level", [0.3, 0.8, 0.95, 0.999999])
def test_interval_test_duality(Y, level):
    inference = ds.ConditionalGraph().fit(None, Y[:25]).partial_correlation_inference_
    low, high = (end[PAIRS] for end in inference.conf_int(level))
    assert (
        (low >= -1) & (low < inference.estimate[PAIRS]) & (inference.estimate[PAIRS] < high) & (high <= 1)
    ).all()
    np.testing.assert_array_equal(low * high > 0, inference.p_value[PAIRS] < 1 - level)


def test_scale_invariance(Y):
    unscaled, scaled = (ds.ConditionalGraph().fit(None, each) for each in (Y, Y * np.logspace(-6, 6, 6)))
    np.testing.assert_allclose(
        scaled.partial_correlation_inference_.conf_int(),
        unscaled.partial_correlation_inference_.conf_int(),
        1e-5,
    )


def test_out_of_range_correlation():
    edges = make_inference([[1, -1.1], [-1.1, 1]], 0.1, "precision", partial_correlation=np.ones((2, 2)))
    row = compute_partial_correlations(edges).table().iloc[0]
    assert np.isnan(row["ci_low"]) and row["note"].startswith("no interval")
    assert row["z"] == pytest.approx(11)


def test_regression_has_no_partial_correlations():
    assert not hasattr(make_study().fit(ds.DebiasedLasso), "partial_correlation_inference_")


@pytest.mark.parametrize("method", ["pooled", "owavg"])
def test_std_error_matches_jackknife(method):
    random = np.random.default_rng(0)
    Y = random.laplace(size=(6000, 1)) * [1, 2] + random.laplace(size=(6000, 2)) * [0, 1]
    inference = (
        ds.ConditionalGraph(method).fit(None, Y, sites=np.arange(6000) % 2).partial_correlation_inference_
    )
    centered = Y - Y.mean(axis=0)
    without = centered.T @ centered - centered[:, :, None] * centered[:, None, :]
    each = without[:, 0, 1] / np.sqrt(without[:, 0, 0] * without[:, 1, 1])
    assert inference.std_error[0, 1] == pytest.approx(each.std() * np.sqrt(6000), rel=0.03)
