"""Parametrization over estimators and methods, a small simulated study, and shared assertions."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest

from desparse.estimators.registry import ESTIMATORS
from desparse.simulate import make_chain_precision, make_toeplitz

ACTIVE_SET = [0, 10, 20]


def parametrize_methods(*models, skip=()):
    """Parametrize a test by `make`, an estimator factory, for each method of `models`."""
    factories = {
        f"{model}-{method}": partial(ESTIMATORS[model], method)
        for model in models or ESTIMATORS
        for method in ESTIMATORS[model].methods
        if method not in skip
    }
    return pytest.mark.parametrize("make", factories.values(), ids=factories.keys())


@dataclass
class StudyData:
    X: pd.DataFrame
    Y: pd.DataFrame
    sites: np.ndarray

    def fit(self, make, **params):
        return make(**params).fit(self.X, self.Y, sites=self.sites)


def make_study(seed=0, sizes=(200, 100, 60), covariates=30, responses=3):
    """Three slopes of 1 on every response, correlated covariates, and a chain among the responses."""
    rng = np.random.default_rng(seed)
    row_count = sum(sizes)
    X = rng.normal(size=(row_count, covariates)) @ np.linalg.cholesky(make_toeplitz(covariates, 0.5)).T
    noise = rng.normal(size=(row_count, responses))
    noise = noise @ np.linalg.cholesky(np.linalg.inv(make_chain_precision(responses, 0.4))).T
    Y = X[:, ACTIVE_SET].sum(axis=1, keepdims=True) + noise
    sites = np.repeat([chr(ord("a") + site) for site in range(len(sizes))], sizes)
    return StudyData(pd.DataFrame(X).add_prefix("x"), pd.DataFrame(Y).add_prefix("y"), sites)


def get_inferences(model):
    return [model.coef_inference_, *([model.precision_inference_] if model.model_name == "graph" else [])]


def get_z_scores(model):
    """All of a fit's z-scores, by the names of their entries."""
    scores = model.coef_inference_.table().set_index(["response", "covariate"])["z"].to_dict()
    if model.model_name == "graph":
        edges = model.precision_inference_.table()
        scores |= {tuple(sorted(pair)): z for *pair, z in edges[["node_a", "node_b", "z"]].values}
    return pd.Series(scores).sort_index()


def assert_same_z(expected_model, model, tolerance=1e-6):
    """The second fit may have entries that the first lacks."""
    expected = get_z_scores(expected_model)
    np.testing.assert_allclose(get_z_scores(model)[expected.index], expected, atol=tolerance, rtol=0)


def assert_finite_or_noted(model):
    """No output is infinite, and every NaN has a note."""
    for inference in get_inferences(model):
        table = inference.table()
        assert not np.isinf(table.select_dtypes("number")).any(axis=None)
        assert (table["note"][table["z"].isna()] != "").all()
    assert np.isfinite(model.coef_).all()
    assert np.isfinite(model.intercept_).all()


def build_pattern(*terms):
    """A regular expression that matches a message containing every term, in any order."""
    return "(?s)" + "".join(f"(?=.*{term})" for term in terms)


def get_entry(model, covariate, response="y0"):
    """One row of the coefficients' table."""
    return model.coef_inference_.table().set_index(["response", "covariate"]).loc[response, covariate]
