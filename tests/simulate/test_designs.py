import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from desparse.exceptions import ParameterError
from desparse.simulate import (
    ERRORS,
    graph_design,
    huber_design,
    make_chain_precision,
    make_equicorrelation,
    make_toeplitz,
    unbalanced_split,
)
from desparse.simulate.matrices import draw_paper_coef, draw_paper_precision


def compute_errors(sample):
    return sample.Y - 1 - sample.X @ sample.coef


def test_split_paper_sizes():
    assert unbalanced_split(50_000, 20)[:2] == [17_500, 13_000]
    assert max(unbalanced_split(25_000, 10)[2:]) < 1100
    assert max(unbalanced_split(25_000, 20)[2:]) < 550
    assert 550 < max(unbalanced_split(50_000, 20)[2:]) < 1100


@given(st.integers(100, 10**6), st.integers(1, 54))
def test_split_total(row_count, site_count):
    sizes = unbalanced_split(row_count, site_count)
    assert (len(sizes), sum(sizes)) == (site_count, row_count)
    assert site_count < 3 or max(sizes[2:]) - min(sizes[2:]) <= 1


@given(st.integers(1, 40), st.floats(0, 1), st.integers(0, 1000))
def test_precision_positive_definite(size, density, seed):
    precision = draw_paper_precision(size, density, seed=seed)
    assert np.array_equal(precision, precision.T)
    assert np.all(np.diag(precision) == 1)
    assert np.linalg.eigvalsh(precision)[0] > 0


def test_matrix_scale_and_density():
    precision = draw_paper_precision(400, 0.03, seed=0)
    links = precision - np.eye(400)
    assert np.abs(links).sum() / 400 == pytest.approx(2 / 3, rel=0.02)
    coef = draw_paper_coef(precision, 300, 0.03, seed=0)
    assert np.mean(coef != 0) == pytest.approx(0.03, abs=0.002)
    min_magnitude = np.abs(links[links != 0]).min()
    assert (
        stats.kstest(np.abs(coef[coef != 0]), stats.uniform(min_magnitude, 1 - min_magnitude).cdf).pvalue
        > 0.001
    )


@pytest.mark.parametrize(("noise_df", "kurtosis"), [(None, 0), (10, 1)])
def test_graph_distribution(noise_df, kurtosis):
    sample = graph_design(
        [100_000], 4, 3, seed=0, precision=make_chain_precision(4), density=0.5, noise_df=noise_df
    )
    noise = sample.Y - sample.X @ sample.coef.T
    assert np.cov(sample.X.T) == pytest.approx(make_toeplitz(3, 0.9), abs=0.02)
    assert np.linalg.inv(np.cov(noise.T)) == pytest.approx(make_chain_precision(4), abs=0.02)
    assert sample.X.T @ noise / 100_000 == pytest.approx(0, abs=0.02)
    assert stats.kurtosis(noise).mean() == pytest.approx(kurtosis, abs=0.2)


def test_split_invariance():
    single_site, split = graph_design([24], 5, 3, seed=1), graph_design([2] * 12, 5, 3, seed=1)
    assert np.array_equal(single_site.Y, split.Y)
    assert not np.array_equal(single_site.Y, graph_design([24], 5, 3, seed=2).Y)
    assert list(split.sites) == sorted(split.sites)


CDFS = {
    "normal": stats.norm().cdf,
    "t3": stats.t(3).cdf,
    "pareto": stats.pareto(4, scale=2, loc=-8 / 3).cdf,
    "chi2": stats.chi2(3, loc=-3).cdf,
    "lognormal": stats.lognorm(1, loc=-np.exp(0.5)).cdf,
    "mixture": lambda x: (stats.norm.cdf(x) + stats.t.cdf(x, 3)) / 2,
    "cauchy": stats.cauchy().cdf,
}


@pytest.mark.parametrize("distribution", ERRORS)
def test_error_distributions(distribution):
    sample = huber_design([50_000], 2, seed=0, errors=distribution)
    errors, x = compute_errors(sample), sample.X[:, 0]
    if distribution == "heteroskedastic":
        errors, distribution = errors / (0.25 + 0.75 * x**2), "normal"
    elif distribution.endswith("-heteroskedastic"):
        errors, distribution = errors / np.exp(x / 2), distribution.split("-")[0]
    assert stats.kstest(errors, CDFS[distribution]).pvalue > 0.001


def test_outliers():
    clean, contaminated = (
        huber_design([200], 6, seed=0, outliers=fraction, shift=5) for fraction in (0, 0.05)
    )
    assert sorted(contaminated.Y - clean.Y) == pytest.approx([0] * 190 + [5] * 10)


def test_huber_explicit_parameters():
    covariance = make_equicorrelation(3, 0.8)
    sample = huber_design([50_000], 3, seed=0, coef=[0, 2, 0], covariance=covariance, errors=lambda _, X: 0)
    assert np.cov(sample.X.T) == pytest.approx(covariance, abs=0.03)
    assert np.allclose(sample.Y, 1 + 2 * sample.X[:, 1])


@pytest.mark.parametrize(
    ("call", "parameter"),
    [
        (lambda: unbalanced_split(1000, 55), "sites"),
        (lambda: unbalanced_split(10, 20), "rows"),
        (lambda: graph_design(100, 3, 2, seed=0), "sizes"),
        (lambda: graph_design([9], 9, 2, seed=0, precision=make_chain_precision(9, 0.9)), "precision"),
        (lambda: graph_design([9], 3, 2, seed=0, coef=np.ones((2, 3))), "coef"),
        (lambda: graph_design([9], 3, 2, seed=0, noise_df=2), "noise_df"),
        (lambda: graph_design([9], 3, 2, seed=0, density=5), "density"),
        (lambda: huber_design([9], 2, seed=0, errors="t"), "errors"),
        (lambda: huber_design([9], 2, seed=0, outliers=5), "outliers"),
    ],
)
def test_invalid_parameters(call, parameter):
    with pytest.raises(ParameterError) as error:
        call()
    assert error.value.parameters[0] == parameter


def test_error_lists_valid_values():
    with pytest.raises(ParameterError, match="'t3'"):
        huber_design([9], 2, seed=0, errors="t")
    with pytest.raises(ParameterError, match=r"\(3, 2\)"):
        graph_design([9], 3, 2, seed=0, coef=np.ones((2, 3)))


def test_lightweight_import():
    code = "import sys, desparse.simulate; print({'matplotlib', 'pandas', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
