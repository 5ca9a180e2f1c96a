"""The default 95% intervals against a simulated truth."""

from functools import partial

import numpy as np
import pytest

import desparse as ds
from desparse.simulate import graph_design, make_chain_precision, unbalanced_split

draw_chain = partial(
    graph_design, (200,) * 20, 100, 25, precision=make_chain_precision(100), coef=np.tile(np.eye(25), (4, 1))
)
DESIGNS = {
    "paper": ("owavg", partial(graph_design, unbalanced_split(10_000, 20), 100, 50, density=0.03), 12),
    "chain": ("owavg", draw_chain, 16),
    "chain with t6 noise": ("pooled", partial(draw_chain, noise_df=6), 16),
}


@pytest.mark.parametrize(("method", "draw_sample", "run_count"), DESIGNS.values(), ids=DESIGNS)
def test_default_coverage(method, draw_sample, run_count):
    """With 1,500 entries the Monte Carlo error is .0056, so each bound is 3.5 errors from .95."""
    pairs, coefficients, edges = np.triu_indices(100, 1), [], []
    for seed in range(run_count):
        sample = draw_sample(seed=seed)
        model = ds.ConditionalGraph(method).fit(sample.X, sample.Y, sites=sample.sites)
        coefficients.append(np.array([*model.coef_inference_.conf_int(), sample.coef]).reshape(3, -1))
        edges.append([matrix[pairs] for matrix in (*model.precision_inference_.conf_int(), sample.precision)])
    for low, high, truth in (np.hstack(coefficients), np.hstack(edges)):
        for group in (truth == 0, truth != 0):
            assert group.sum() >= 1500
            assert 0.93 <= np.mean(((low <= truth) & (truth <= high))[group]) <= 0.97
