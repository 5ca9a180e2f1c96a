import numpy as np
import pytest
from cases import make_study, parametrize_methods
from factories import make_inference
from scipy import stats
from statsmodels.stats.meta_analysis import combine_effects
from statsmodels.stats.oneway import anova_generic

import desparse as ds
from desparse.results import SiteComparison

RANDOM = np.random.default_rng(0)
ERRORS = RANDOM.uniform(0.1, 1.0, size=(6, 1, 12))
# The first entries differ by chance alone, and the last by much more.
ESTIMATES = 1 + RANDOM.normal(size=ERRORS.shape) * np.hypot(ERRORS, np.r_[np.zeros(6), 0.3, 0.5, 1, 2, 5, 50])


def make_comparison(estimates=ESTIMATES, errors=ERRORS):
    sites = {name: make_inference(*local) for name, local in zip("abcdef", zip(estimates, errors))}
    return SiteComparison(make_inference(np.ones(estimates.shape[1:])), sites)


def assert_matches_statsmodels(comparison, entry, estimates, errors, inverse_transform=lambda value: value):
    # With a tighter atol, rounding can take its iteration past the root, and it then returns zero.
    with np.errstate(invalid="ignore"):
        reference = combine_effects(estimates, errors**2, method_re="pm", use_t=True, atol=1e-6, maxiter=500)
        interval = reference.conf_int(alpha=0.1, use_t=True)[3]
    random = comparison.random_effects
    assert comparison.q[entry] == pytest.approx(reference.q)
    dfs = np.array([site.df[entry] for site in comparison.sites.values()])
    expected = (
        reference.test_homogeneity()
        if np.isinf(dfs).all()
        else anova_generic(estimates, errors**2 * (dfs + 1), dfs + 1)
    )
    assert comparison.p_value[entry] == pytest.approx(expected.pvalue, rel=1e-6, abs=0)
    assert comparison.i_squared[entry] == pytest.approx(max(reference.i2, 0))
    assert comparison.between_variance[entry] == pytest.approx(reference.tau2)
    assert random.estimate[entry] == pytest.approx(inverse_transform(reference.mean_effect_re))
    assert [end[entry] for end in random.conf_int(0.9)] == pytest.approx(
        inverse_transform(np.array(interval))
    )
    t = reference.mean_effect_re / reference.sd_eff_w_re_hksj
    assert random.p_value[entry] == pytest.approx(2 * stats.t.sf(abs(t), len(errors) - 1))


def test_matches_statsmodels():
    comparison = make_comparison()
    assert 0 < np.count_nonzero(comparison.between_variance) < 12
    for column in range(12):
        assert_matches_statsmodels(comparison, (0, column), ESTIMATES[:, 0, column], ERRORS[:, 0, column])


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_scale_invariance(unit):
    scaled = make_comparison(ESTIMATES * unit, ERRORS * unit)
    np.testing.assert_allclose(scaled.random_effects.z, make_comparison().random_effects.z, rtol=1e-7)


def test_missing_site_estimates():
    estimates = ESTIMATES.copy()
    estimates[:2, 0, 9] = estimates[1:, 0, 0] = estimates[:, 0, 1] = np.nan
    comparison = make_comparison(estimates)
    assert_matches_statsmodels(comparison, (0, 9), ESTIMATES[2:, 0, 9], ERRORS[2:, 0, 9])
    table = comparison.table()
    assert table["sites"][[0, 1, 9]].tolist() == [1, 0, 4]
    assert table.loc[:1, "q":"random_ci_high"].isna().all(axis=None)
    assert table["note"][:2].str.contains("needs two sites").all()
    assert "no other site" in comparison.without("a").note[0, 0]


def test_leave_one_out():
    table = make_comparison().leave_one_out().set_index(["left_out", "covariate"])
    for index, name in enumerate("abcdef"):
        estimates, errors = (np.delete(array[:, 0, 9], index) for array in (ESTIMATES, ERRORS))
        reference, row = combine_effects(estimates, errors**2), table.loc[name, "x9"]
        assert [row["estimate"], row["std_error"]] == pytest.approx(
            [reference.mean_effect_fe, reference.sd_eff_w_fe]
        )
    with pytest.raises(ds.InputError, match="`site='z'`"):
        make_comparison().without("z")


def test_edges_on_fisher_scale():
    comparison = make_study().fit(ds.ConditionalGraph, keep_sites=True).compare_sites("edges")
    local = np.array([(site.estimate[0, 1], site.std_error[0, 1]) for site in comparison.sites.values()]).T
    assert_matches_statsmodels(
        comparison, (0, 1), np.arctanh(local[0]), local[1] / (1 - local[0] ** 2), np.tanh
    )
    assert len(comparison.table()) == 3


@parametrize_methods()
def test_heterogeneous_site(make):
    data = make_study(sizes=(200, 150, 150), responses=2)
    data.Y["y0"] += 1.5 * data.X["x5"] * (data.sites == "c")
    comparison = data.fit(make, keep_sites=True).compare_sites()
    worst = comparison.table().sort_values("q_p_value").iloc[0]
    assert (worst["response"], worst["covariate"]) == ("y0", "x5")
    assert worst["q_p_adjusted"] < 1e-6
    assert abs(comparison.without("c").z[0, 5]) < 4 < comparison.without("a").z[0, 5]
    assert comparison.site_table()["site"].value_counts().to_dict() == dict.fromkeys("abc", 60)


def test_local_fit_independence():
    data = make_study()
    before = data.fit(ds.DebiasedLasso, keep_sites=True).compare_sites().sites
    data.Y.loc[data.sites == "a"] *= -3
    after = data.fit(ds.DebiasedLasso, keep_sites=True).compare_sites().sites
    np.testing.assert_allclose(after["b"].estimate, before["b"].estimate)
    np.testing.assert_allclose(after["a"].estimate, -3 * before["a"].estimate)


@pytest.mark.parametrize(
    ("sizes", "keep_sites", "of", "parameters"),
    [
        ((60, 60), False, None, ["keep_sites"]),
        ((60,), True, None, []),
        ((60, 60), True, "edges", ["of"]),
    ],
)
def test_invalid_comparison(sizes, keep_sites, of, parameters):
    with pytest.raises(ds.InputError) as caught:
        make_study(sizes=sizes).fit(ds.DebiasedLasso, keep_sites=keep_sites).compare_sites(of)
    assert caught.value.parameters == parameters
