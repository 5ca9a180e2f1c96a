"""The designs of the calibration study. Each draws a `Sample` from a seed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import desparse as ds
from desparse.simulate import (
    Sample,
    graph_design,
    huber_design,
    make_chain_precision,
    make_equicorrelation,
    make_toeplitz,
    unbalanced_split,
)

BASE = (100,) * 20


@dataclass(frozen=True)
class Scenario:
    name: str
    models: tuple[str, ...]
    draw_sample: Callable[[int], Sample]
    run_count: int
    """For each method but the default, which is cheap and gets four times as many."""


def draw_single_response(seed, sizes=BASE, covariates=200, **options):
    return huber_design(sizes, covariates, seed=seed, **options)


def make_spaced_coef(count, size, covariates=200):
    """`count` evenly spaced non-zero slopes, which cycle through `size`."""
    coef = np.zeros(covariates)
    coef[:: covariates // count][:count] = np.resize(size, count)
    return coef


def replace_covariates(sample, X):
    """The same slopes and errors, on other covariates."""
    return replace(sample, X=X, Y=sample.Y + (X - sample.X) @ sample.coef.T)


def draw_heterogeneous_sites(seed):
    sample, rng = draw_single_response(seed), np.random.default_rng([seed, 1])

    def draw_site(row_count):
        root = np.linalg.cholesky(make_toeplitz(200, rng.uniform(0, 0.8)))
        return rng.normal(size=(row_count, 200)) @ root.T * rng.uniform(0.5, 2, 200) + rng.normal(size=200)

    return replace_covariates(sample, np.vstack([draw_site(row_count) for row_count in BASE]))


def draw_binary_covariates(seed, fraction, **options):
    sample = draw_single_response(seed, **options)
    return replace_covariates(
        sample, 1.0 * (np.random.default_rng([seed, 1]).random(sample.X.shape) < fraction)
    )


def build_single_response_scenarios():
    """One change at a time from the base design: t3 errors, 20 sites of 100 rows, 200 covariates."""
    changes = {
        "base": {},
        "normal errors": {"errors": "normal"},
        "Pareto errors": {"errors": "pareto"},
        "chi-square errors": {"errors": "chi2"},
        "lognormal errors": {"errors": "lognormal"},
        "5% shifted by 5": {"outliers": 0.05, "shift": 5},
        "5% shifted by 10": {"outliers": 0.05, "shift": 10},
        "heteroskedastic": {"errors": "heteroskedastic"},
        "slopes of .25": {"coef": make_spaced_coef(5, 0.25)},
        "20 slopes of ±.5": {"coef": make_spaced_coef(20, [0.5, -0.5])},
        "5 sites": {"sizes": (100,) * 5},
        "5 sites of 200, p = 400": {"sizes": (200,) * 5, "covariates": 400},
        "50 sites, p = 400": {"sizes": (100,) * 50, "covariates": 400},
        "Toeplitz .9": {"covariance": make_toeplitz(200, 0.9)},
        "Toeplitz .9, slopes of .25": {
            "covariance": make_toeplitz(200, 0.9),
            "coef": make_spaced_coef(5, 0.25),
        },
        "11 sites of 1000 to 20": {"sizes": (1000, 400, 200, 100, 80, 60, 50, 40, 30, 20, 20)},
        "30 sites of 30": {"sizes": (30,) * 30},
        "equicorrelated .5": {"covariance": make_equicorrelation(200, 0.5)},
    }
    draws = {name: partial(draw_single_response, **options) for name, options in changes.items()}
    draws |= {
        "sites differ": draw_heterogeneous_sites,
        "5% binary": partial(draw_binary_covariates, fraction=0.05),
    }
    return [
        Scenario(name, ("huber", "lasso"), draw_sample, 25 if "50 sites" in name else 100)
        for name, draw_sample in draws.items()
    ]


def add_effects(X, rng, effect_count, noise, sites=None, size=1.0):
    """Effects of `size` noise deviations for each deviation of a covariate, on each column of `noise`."""
    coef = np.zeros((noise.shape[1], X.shape[1]))
    for row, scale in zip(coef, noise.std(axis=0)):
        chosen = rng.choice(X.shape[1], effect_count, replace=False)
        row[chosen] = size * scale * rng.choice([-1, 1], effect_count) / X[:, chosen].std(axis=0)
    return Sample(X, X @ coef.T + noise, sites, coef)


def draw_indicator_effect(seed, nonzero_count, noise_ratio):
    """Ten responses that depend on one indicator, whose rows have `noise_ratio` times the noise."""
    rng = np.random.default_rng(seed)
    X, coef = rng.normal(size=(400, 50)), np.zeros((10, 50))
    X[:, 0], coef[:, 0] = np.arange(400) < nonzero_count, 1
    return Sample(X, X @ coef.T + rng.normal(size=(400, 10)) * (1 + (noise_ratio - 1) * X[:, :1]), None, coef)


def draw_null_indicators(seed, nonzero_count, distribution):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 100))
    X[:, :50] = rng.permuted(np.tile(np.arange(400)[:, None] < nonzero_count, 50), axis=0)
    return Sample(X, getattr(rng, distribution)(size=(400, 100)), None, np.zeros((100, 100)))


def draw_wide_design(seed, covariance, effect_count):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(100, len(covariance))) @ np.linalg.cholesky(covariance).T
    return add_effects(X, rng, effect_count, rng.normal(size=(100, 1)))


def draw_network(seed, sizes, precision, noise_df=None):
    sample = graph_design(sizes, len(precision), 0, seed=seed, precision=precision, noise_df=noise_df)
    return replace(sample, X=None)


def draw_zero_inflated(seed):
    rng = np.random.default_rng(seed)
    Y = (rng.random((5000, 100)) < 0.01) * rng.lognormal(size=(5000, 100))
    return Sample(None, Y, None, np.empty((100, 0)), np.eye(100))


def draw_weak_effects(seed):
    rng = np.random.default_rng([seed, 1])
    coef = (rng.random((80, 150)) < 0.03) * rng.uniform(0.2, 1, (80, 150))
    return graph_design((260,) * 20, 80, 150, seed=seed, precision=make_chain_precision(80), coef=coef)


def build_simulated_scenarios():
    chain = make_chain_precision(100)
    graphs = {
        "chain, 20 sites of 200": partial(draw_network, sizes=(200,) * 20, precision=chain),
        "chain, t6, one site": partial(draw_network, sizes=(4000,), precision=chain, noise_df=6),
        "chain, t6, 50 sites of 80": partial(draw_network, sizes=(80,) * 50, precision=chain, noise_df=6),
        "chain, weak effects, 20 sites of 260": draw_weak_effects,
        "responses 99% zero": draw_zero_inflated,
    }
    paper = partial(graph_design, unbalanced_split(50_000, 20), 400, 200)
    return [
        Scenario("graph paper, p = 400, K = 20", ("graph",), lambda seed: paper(seed=seed), 5),
        *(Scenario(name, ("graph",), draw_sample, 25) for name, draw_sample in graphs.items()),
        *(
            Scenario(
                f"indicator of {nonzero_count} rows{suffix}",
                ("lasso",),
                partial(draw_indicator_effect, nonzero_count=nonzero_count, noise_ratio=noise_ratio),
                50,
            )
            for noise_ratio, suffix in [(1, ""), (2.5, ", 2.5 times the noise")]
            for nonzero_count in (2, 5, 20)
        ),
        *(
            Scenario(
                f"null indicators of {nonzero_count}, {distribution}",
                ("lasso",),
                partial(draw_null_indicators, nonzero_count=nonzero_count, distribution=distribution),
                100,
            )
            for distribution in ("normal", "lognormal")
            for nonzero_count in (1, 3, 10)
        ),
        *(
            Scenario(
                f"100 x 300, {name}, {effect_count} effects",
                ("lasso",),
                partial(draw_wide_design, covariance=matrix, effect_count=effect_count),
                100,
            )
            for name, matrix in [
                ("Toeplitz .9", make_toeplitz(300, 0.9)),
                ("equicorrelated .8", make_equicorrelation(300, 0.8)),
            ]
            for effect_count in (3, 10)
        ),
    ]


@cache
def load_mirna(directory: Path):
    """The first 100 of TCGA's, centred within cancer types."""
    frame = pd.read_parquet(directory / "tcga.parquet")
    values = frame.filter(regex="^hsa-").iloc[:, :100].astype(float)
    return (values - values.groupby(frame["cancer_type"], observed=True).transform("mean")).to_numpy()


def build_real_scenarios(directory: Path):
    """Known effects and networks, added to real covariates."""

    @cache
    def load_tcga():
        frame = pd.read_parquet(directory / "tcga.parquet")
        X, Y = (frame.filter(regex=prefix).to_numpy(float) for prefix in ("^cn_", "^hsa-"))
        return X, Y, frame["cancer_type"].to_numpy(str)

    @cache
    def fit_tcga_precision():
        X, Y, sites = load_tcga()
        return ds.ConditionalGraph(variance="model").fit(X, Y[:, :200], sites=sites).precision_

    @cache
    def load_riboflavin():
        return pd.read_parquet(directory / "riboflavin.parquet").drop(columns=["y", "sample"]).to_numpy(float)

    def draw_tcga(seed):
        (X, Y, sites), rng = load_tcga(), np.random.default_rng(seed)
        noise = rng.permuted(Y[:, rng.choice(Y.shape[1], 50, replace=False)], axis=0)
        return add_effects(X, rng, 3, noise, sites, size=0.5)

    def draw_tcga_subset(seed, effect_count, heteroskedastic=False):
        rng = np.random.default_rng(seed)
        X = rng.choice(load_tcga()[0], 300, replace=False)
        sample = add_effects(X, rng, effect_count, noise := rng.normal(size=(300, 1)))
        driver = X[:, np.flatnonzero(sample.coef[0])[:1]]
        return replace(
            sample, Y=sample.Y + heteroskedastic * noise * np.abs(driver - driver.mean()) / driver.std()
        )

    def draw_riboflavin(seed, effect_count):
        rng = np.random.default_rng(seed)
        X = load_riboflavin()[:, rng.choice(4088, 1000, replace=False)]
        return add_effects(X, rng, effect_count, rng.normal(size=(71, 1)))

    splits = {"one site": (9046,), "K = 10": unbalanced_split(9000, 10), "30 sites of 300": (300,) * 30}
    return [
        *(
            Scenario(
                f"TCGA network, {name}",
                ("graph",),
                lambda seed, n=sizes: draw_network(seed, n, fit_tcga_precision()),
                10,
            )
            for name, sizes in splits.items()
        ),
        *(
            Scenario(
                f"TCGA's own covariance, 100 nodes, {name}",
                ("graph",),
                lambda seed, n=sizes: draw_network(seed, n, np.linalg.inv(np.cov(load_mirna(directory).T))),
                10,
            )
            for name, sizes in {"10 sites of 400": (400,) * 10, "300 rows": (300,), "80 rows": (80,)}.items()
        ),
        Scenario("TCGA, 32 sites, shuffled responses", ("lasso",), draw_tcga, 5),
        Scenario(
            "TCGA, 300 rows, uneven noise",
            ("lasso",),
            partial(draw_tcga_subset, effect_count=3, heteroskedastic=True),
            50,
        ),
        *(
            Scenario(
                f"{name}, {effect_count} effects",
                ("lasso",),
                partial(draw_sample, effect_count=effect_count),
                50,
            )
            for name, draw_sample in [("TCGA, 300 rows", draw_tcga_subset), ("riboflavin", draw_riboflavin)]
            for effect_count in (3, 10)
        ),
    ]
