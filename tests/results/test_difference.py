import numpy as np
import pytest
import statsmodels.api as sm
from cases import make_study
from factories import make_inference
from scipy import stats

import desparse as ds


def test_matches_ols_welch_test():
    groups = [make_study(seed, sizes=(150,), covariates=21) for seed in (0, 1)]
    exact = ds.DebiasedLasso(alpha=0, nodewise_alpha=0, variance="model")
    difference = ds.difference(*(exact.fit(group.X, group.Y["y0"]).coef_inference_ for group in groups))
    one, other = (sm.OLS(group.Y["y0"], sm.add_constant(group.X)).fit() for group in groups)
    z = ((one.params - other.params) / np.sqrt(one.bse**2 + other.bse**2)).to_numpy()[1:]
    np.testing.assert_allclose(difference.z, z, atol=1e-5)
    welch_df = (128 * (one.bse**2 + other.bse**2) ** 2 / (one.bse**4 + other.bse**4)).to_numpy()[1:]
    np.testing.assert_allclose(difference.p_value, 2 * stats.t.sf(abs(z), welch_df), atol=1e-5)


@pytest.mark.parametrize(("row_count", "refit"), [(30, True), (200, False)])
def test_inexact_graph_projections(row_count, refit):
    Y = np.random.default_rng(0).normal(size=(200 + row_count, 40))
    fits = ds.ConditionalGraph().fit(None, Y[:200]), ds.ConditionalGraph(refit=refit).fit(None, Y[200:])
    for pair in (fits, [fit.partial_correlation_inference_ for fit in fits]):
        with pytest.raises(ds.InputError, match="`groups"):
            ds.difference(*pair)


def test_alignment_by_name():
    first = make_inference([[1.0, 2.0, 3.0, 4.0]], 3.0, column_names=tuple("abcd"))
    second = make_inference([[10.0, np.nan, 30.0, 40.0]], 4.0, column_names=tuple("cdea"))
    table = ds.difference(first, second).table(adjust="bonferroni").set_index("covariate")
    assert table["estimate"].dropna().to_dict() == {"a": -39, "c": -7}
    assert table["std_error"].dropna().tolist() == [5, 5]
    assert table.loc["c", "p_adjusted"] == pytest.approx(2 * table.loc["c", "p_value"])
    assert table["note"][["b", "e"]].str.contains("only one of the two").all()
    assert table.loc["d", "note"] == "not estimable: constant"


def test_network_difference_scale_invariance():
    before, after = np.random.default_rng(0).normal(size=(2, 1000, 5))
    before[:, 1] += before[:, 0]
    after[:, 1] += after[:, 0]
    after[:, 3] += after[:, 2]
    first, second, rescaled = (ds.ConditionalGraph().fit(None, Y) for Y in (before, after, 10 * after))
    for difference in (
        ds.difference(first, second),
        ds.difference(first.partial_correlation_inference_, rescaled.partial_correlation_inference_),
    ):
        assert difference.table(0.999, only_significant=True)[["node_a", "node_b"]].values.tolist() == [
            ["y2", "y3"]
        ]
        assert "partial_correlation" not in difference.table()


def test_invalid_operands():
    data = make_study()
    fit = data.fit(ds.ConditionalGraph, keep_sites=True)
    for other, message in [
        (fit.coef_inference_, "same fit"),
        (fit.precision_inference_, "precision from coefficients"),
        (fit.compare_sites().random_effects, "t intervals"),
        (make_inference([[1.0]], row_names=("other",)), "no response in common"),
        (fit.coef_, "not ndarray"),
    ]:
        with pytest.raises(ds.InputError, match=message):
            ds.difference(fit.coef_inference_, other)


def test_encoding_mismatch():
    fits = []
    for seed, level in enumerate("ab"):
        data = make_study(seed)
        fits.append(ds.DebiasedLasso(reference={"arm": level}).fit(data.X.assign(arm=data.sites), data.Y))
    with pytest.raises(ds.InputError, match="'arm'.*`reference`"):
        ds.difference(*fits)
