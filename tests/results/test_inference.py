import dataclasses

import numpy as np
import pytest
from factories import make_inference
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from statsmodels.stats.multitest import multipletests

from desparse.exceptions import ParameterError
from desparse.results.multiple_testing import adjust_p_values

STATSMODELS_METHODS = {"bonferroni": "bonferroni", "holm": "holm", "bh": "fdr_bh", "by": "fdr_by"}
Z = np.random.default_rng(0).normal(scale=2.5, size=(6, 6))


def adjust_with_statsmodels(p_values, adjust):
    return p_values if adjust == "none" else multipletests(p_values, method=STATSMODELS_METHODS[adjust])[1]


@pytest.fixture(params=["none", *STATSMODELS_METHODS])
def adjust(request):
    return request.param


@pytest.fixture(autouse=True)
def disabled_gc(monkeypatch):
    """statsmodels collects garbage in each Holm adjustment, which takes most of the time."""
    monkeypatch.setattr("gc.collect", lambda: 0)


@pytest.mark.parametrize("method", ["none", *STATSMODELS_METHODS])
@given(st.lists(st.floats(0, 1) | st.sampled_from([0.0, 0.01, 1.0, np.nan]), min_size=1, max_size=40))
def test_adjustments_match_statsmodels(method, values):
    p_values = np.array([0.01, *values])
    valid, adjusted = ~np.isnan(p_values), adjust_p_values(p_values, method)
    np.testing.assert_allclose(adjusted[valid], adjust_with_statsmodels(p_values[valid], method), atol=1e-300)
    assert np.isnan(adjusted[~valid]).all()


def test_coefficient_family(adjust):
    z = Z.copy()
    z[2, 3] = z[4] = np.nan
    inference = make_inference(z, tested=np.arange(6) > 0)
    in_family = np.isfinite(z) & inference.tested
    np.testing.assert_allclose(
        inference.p_adjusted(adjust)[in_family], adjust_with_statsmodels(inference.p_value[in_family], adjust)
    )
    assert np.isnan(inference.p_adjusted(adjust)[~in_family]).all()
    assert not inference.significant(0.5, adjust)[~in_family].any()
    for row in (0, 2):
        adjusted = inference.p_adjusted(adjust, family="response")[row, in_family[row]]
        np.testing.assert_allclose(
            adjusted, adjust_with_statsmodels(inference.p_value[row, in_family[row]], adjust)
        )


def test_graph_family(adjust):
    inference, pairs = make_inference(Z + Z.T, kind="precision"), np.triu_indices(6, 1)
    adjusted = inference.p_adjusted(adjust)
    np.testing.assert_allclose(adjusted[pairs], adjust_with_statsmodels(inference.p_value[pairs], adjust))
    np.testing.assert_array_equal(adjusted, adjusted.T)
    assert not inference.significant(0.5, adjust).diagonal().any()


def test_tail_p_values():
    inference = make_inference([[10.0, -10.0, 40.0, -40.0]])
    np.testing.assert_allclose(inference.p_value[0, :2], 1.523970604832105e-23, rtol=1e-12)
    mills = np.log(2 * (1 / 40 - 1 / 40**3 + 3 / 40**5) / np.sqrt(2 * np.pi)) - 40**2 / 2
    np.testing.assert_allclose(inference.log10_p_value[0, 2:], mills / np.log(10), rtol=1e-10)
    assert inference.significant().all()
    assert np.isfinite(inference.table().drop(columns="df").select_dtypes("number")).all(axis=None)


def test_per_entry_df():
    df = np.random.default_rng(0).uniform(1, 50, Z.shape)
    inference = make_inference(Z, 0.3, df=df)
    np.testing.assert_allclose(inference.p_value, 2 * stats.t.sf(np.abs(Z) / 0.3, df))
    np.testing.assert_allclose(inference.conf_int(0.9), stats.t.interval(0.9, df, Z, 0.3))
    np.testing.assert_array_equal(inference.table()["df"], df.ravel())


@pytest.mark.parametrize(("statistic", "df"), [(45, 1e6), (60, 2000), (1e4, 150), (5, 3)])
def test_log_p_value_matches_quadrature(statistic, df):
    peak = stats.t.logpdf(statistic, df)
    tail = integrate.quad(lambda x: np.exp(stats.t.logpdf(statistic + x, df) - peak), 0, np.inf)[0]
    inference = make_inference([[statistic]], df=np.full((1, 1), df)).log10_p_value
    assert inference.item() == pytest.approx((np.log(2 * tail) + peak) / np.log(10), abs=1e-5)


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_normal_intervals(level):
    np.testing.assert_allclose(make_inference(Z, 0.3).conf_int(level), stats.norm.interval(level, Z, 0.3))


def test_table_index():
    inference = make_inference(Z, listed=np.arange(6) != 1)
    table = inference.table().set_index(["response", "covariate"])
    assert len(table) == 30
    assert table.loc[("y4", "x2"), "estimate"] == Z[4, 2]
    assert "x1" not in table.index.levels[1]


def test_table_only_significant(adjust):
    table = make_inference(Z).table(0.9, adjust)
    kept = table[table["p_adjusted"] <= 0.1].reset_index(drop=True)
    assert 0 < len(kept) < len(table)
    assert make_inference(Z).table(0.9, adjust, only_significant=True).equals(kept)


def test_immutability():
    inference = make_inference(Z)
    with pytest.raises(dataclasses.FrozenInstanceError):
        inference.estimate = Z
    for array in (
        inference.estimate,
        inference.std_error,
        inference.z,
        inference.p_value,
        inference.p_adjusted(),
    ):
        with pytest.raises(ValueError, match="read-only"):
            array[0, 0] = 0


@pytest.mark.parametrize(
    ("call", "parameter", "suggestion"),
    [
        (lambda inference: inference.conf_int(95), "level", "0.95"),
        (lambda inference: inference.significant(5), "level", "0.05"),
        (lambda inference: inference.significant(0.95), "level", r"significant\(0.05\)"),
        (lambda inference: inference.significant(adjust="fdr"), "adjust", "'bh'"),
        (lambda inference: inference.table(family="row"), "family", "'response'"),
    ],
)
def test_invalid_parameters(call, parameter, suggestion):
    with pytest.raises(ParameterError, match=suggestion) as caught:
        call(make_inference(Z))
    assert caught.value.parameters == [parameter]
