"""Null rejection rates and coverage of partial correlations, differences and site comparisons.

    python benchmarks/analysis.py [--runs 1000]

A rate is the mean over runs and over the entries named. Tests should reject .035 to .065 of the time,
and intervals cover between .93 and .97.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

import desparse as ds

NODES, COVARIATES, WIDE = 8, 20, 400
SITE_ROWS = (100, 150, 200, 250, 300)
SLOPES = np.r_[1.0, -0.5, 0.25, np.zeros(COVARIATES - 3)]
# A weak chain of six nodes, and one strong pair.
PARTIAL = np.diag([0.4, -0.3, 0.2, 0.3, -0.4, 0, 0.9], 1)
PARTIAL += PARTIAL.T
PAIRS = np.triu(np.ones((NODES, NODES), bool), 1)
SITES = np.repeat(np.arange(len(SITE_ROWS)), SITE_ROWS)

Events = Iterator[tuple[str, np.ndarray]]


def draw_nodes(
    rng: np.random.Generator, row_count: int, tails: str = "normal", partial: np.ndarray = PARTIAL
) -> np.ndarray:
    """Rows with these partial correlations, and a precision matrix whose diagonal is one."""
    shocks = rng.normal(size=(row_count, NODES))
    if tails == "t(8) rows":
        shocks /= np.sqrt(rng.chisquare(8, size=(row_count, 1)) / 8)
    elif tails == "mixed shocks":
        shocks[:, ::2] = rng.laplace(scale=0.5**0.5, size=(row_count, NODES // 2))
    return shocks @ np.linalg.cholesky(np.linalg.inv(np.eye(NODES) - partial)).T


def draw_regression(rng: np.random.Generator, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Covariates whose neighbours correlate at 0.5, and a response. Each row has its own `slopes`."""
    X = rng.normal(size=slopes.shape)
    for column in range(1, X.shape[1]):
        X[:, column] = 0.5 * X[:, column - 1] + 0.75**0.5 * X[:, column]
    return X, (X * slopes).sum(axis=1) + rng.normal(size=len(X))


def check_coverage(inference: ds.Inference, truth: np.ndarray) -> np.ndarray:
    low, high = inference.conf_int()
    return (low <= truth) & (truth <= high)


def simulate_partial_correlations(rng: np.random.Generator) -> Events:
    for tails in ("normal", "t(8) rows"):
        fits = [
            ds.ConditionalGraph().fit(None, draw_nodes(rng, row_count, tails)) for row_count in (300, 400)
        ]
        yield from _check_graph_coverage(fits[0], tails)
        yield f"difference of precisions rejects, {tails}", ds.difference(*fits).p_value[PAIRS] < 0.05
        difference = ds.difference(*(fit.partial_correlation_inference_ for fit in fits))
        yield f"difference of partial correlations rejects, {tails}", difference.p_value[PAIRS] < 0.05


def simulate_mixed_tails(rng: np.random.Generator) -> Events:
    """Every other node has Laplace shocks. The intervals assume equal tails at an edge's two nodes."""
    fit = ds.ConditionalGraph().fit(None, draw_nodes(rng, 300, "mixed shocks"))
    yield from _check_graph_coverage(fit, "mixed shocks")


def simulate_linked_pairs(rng: np.random.Generator) -> Events:
    """Pairs at 0.9 whose differences are linked in a chain, which the graphical lasso tends to miss."""
    chain = np.eye(NODES // 2, k=1) + np.eye(NODES // 2, k=-1)
    partial = np.kron(np.eye(NODES // 2), [[0, 0.9], [0.9, 0]]) + np.kron(
        chain, [[-0.18, 0.18], [0.18, -0.18]]
    )
    fit = ds.ConditionalGraph().fit(None, draw_nodes(rng, 2000, partial=partial))
    yield from _check_graph_coverage(fit, "linked pairs", partial)


def _check_graph_coverage(fit: ds.ConditionalGraph, label: str, partial: np.ndarray = PARTIAL) -> Events:
    covered, size = check_coverage(fit.partial_correlation_inference_, partial)[PAIRS], np.abs(partial[PAIRS])
    yield f"partial correlation covers 0, {label}", covered[size == 0]
    yield f"partial correlation covers up to 0.4, {label}", covered[(size > 0) & (size <= 0.4)]
    yield f"partial correlation covers 0.9, {label}", covered[size == 0.9]


def simulate_network_change(rng: np.random.Generator) -> Events:
    other = -0.5 * PARTIAL
    fits = [ds.ConditionalGraph().fit(None, draw_nodes(rng, 300, partial=each)) for each in (PARTIAL, other)]
    changed = PAIRS & (PARTIAL != 0)
    yield (
        "difference of precisions covers a change",
        check_coverage(ds.difference(*fits), other - PARTIAL)[changed],
    )
    difference = ds.difference(*(fit.partial_correlation_inference_ for fit in fits))
    yield (
        "difference of partial correlations covers a change",
        check_coverage(difference, PARTIAL - other)[changed],
    )


def simulate_wide_sites(rng: np.random.Generator) -> Events:
    """More covariates than any site has rows. The first twenty are the targets."""
    slopes = np.r_[SLOPES, np.zeros(WIDE - COVARIATES)]
    X, y = draw_regression(rng, np.tile(slopes, (len(SITES), 1)))
    model = ds.DebiasedLasso(targets=list(range(COVARIATES)), keep_sites=True).fit(X, y, sites=SITES)
    yield from _check_homogeneity(model.compare_sites(), slopes, model.coef_inference_.listed, "wide")


def simulate_homogeneous_sites(rng: np.random.Generator) -> Events:
    X, y = draw_regression(rng, np.tile(SLOPES, (len(SITES), 1)))
    for estimator in (ds.DebiasedLasso, ds.DebiasedHuber):
        sites = estimator(keep_sites=True).fit(X, y, sites=SITES).compare_sites()
        yield from _check_homogeneity(sites, SLOPES, np.ones(COVARIATES, bool), estimator.__name__)


def simulate_homogeneous_networks(rng: np.random.Generator) -> Events:
    graph = ds.ConditionalGraph(keep_sites=True).fit(None, draw_nodes(rng, len(SITES)), sites=SITES)
    yield from _check_homogeneity(graph.compare_sites(), PARTIAL, PAIRS, "partial correlation")


def _check_homogeneity(sites, truth: np.ndarray, entries: np.ndarray, label: str) -> Events:
    difference = ds.difference(sites.sites["3"], sites.sites["4"])
    yield f"difference of two sites rejects, {label}", difference.p_value[entries] < 0.05
    for kind, chosen in (("zeros", entries & (truth == 0)), ("effects", entries & (truth != 0))):
        yield f"Q rejects, {label}, {kind}", sites.p_value[chosen] < 0.05
        yield f"random effects cover, {label}, {kind}", check_coverage(sites.random_effects, truth)[chosen]
        yield f"leave-one-out covers, {label}, {kind}", check_coverage(sites.without("4"), truth)[chosen]


def simulate_heterogeneous_sites(rng: np.random.Generator) -> Events:
    site_slopes = SLOPES + 0.2 * rng.normal(size=(len(SITE_ROWS), COVARIATES)) * (SLOPES != 0)
    sites = (
        ds.DebiasedLasso(keep_sites=True)
        .fit(*draw_regression(rng, site_slopes[SITES]), SITES)
        .compare_sites()
    )
    yield "random effects cover, slopes that vary", check_coverage(sites.random_effects, SLOPES)[:3]
    difference = ds.difference(sites.sites["3"], sites.sites["4"])
    yield (
        "difference of slopes covers a change",
        check_coverage(difference, site_slopes[3] - site_slopes[4])[:3],
    )


EXPERIMENTS = {
    "partial_correlations": simulate_partial_correlations,
    "unlike_tails": simulate_mixed_tails,
    "linked_pairs": simulate_linked_pairs,
    "rewired_networks": simulate_network_change,
    "agreeing_sites": simulate_homogeneous_sites,
    "agreeing_networks": simulate_homogeneous_networks,
    "wide_sites": simulate_wide_sites,
    "differing_sites": simulate_heterogeneous_sites,
}
"""By the name that --only searches."""


def compute_rates(experiment, runs: int) -> dict[str, float]:
    """The mean of each event that an experiment yields."""
    events = defaultdict(list)
    for run in range(runs):
        for name, outcomes in experiment(np.random.default_rng(run)):
            events[name].append(np.mean(outcomes))
    return {name: float(np.mean(rates)) for name, rates in events.items()}


def main(runs: int = 1000, only: str = "") -> None:
    for key, experiment in EXPERIMENTS.items():
        if only in key:
            for name, rate in compute_rates(experiment, runs).items():
                low, high = (0.035, 0.065) if "rejects" in name else (0.93, 0.97)
                print(f"{name:64}{rate:.4f}{'' if low <= rate <= high else '  outside'}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only", default="", help="a part of an experiment's name")
    with threadpool_limits(1):  # The fits are too small to parallelise.
        main(**vars(parser.parse_args()))
