"""The contract of every loss, and of the generic rounds that minimize it."""

from dataclasses import dataclass

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, special

from desparse.data import Selection, build_array_table, merge_schemas
from desparse.estimation.problem import Problem
from desparse.estimation.sites import SiteSizes
from desparse.losses import Derivatives, Loss
from desparse.protocol import Aggregate, evaluate_queries
from desparse.protocol.rounds import run_rounds
from desparse.protocol.serialization import deserialize_message, serialize_message
from desparse.queries.derivatives import GradientQuery, Iterate
from desparse.strategies.pooled import fit_pooled


@dataclass(frozen=True)
class BernoulliLoss(Loss, tag="test_bernoulli_loss"):
    """Not a function of the residual, so it tests the defaults that the package's losses override."""

    model_names = ()

    def compute_derivatives(self, response, predictor):
        mean = special.expit(predictor)
        return Derivatives(
            np.logaddexp(0, predictor) - response * predictor, response - mean, mean * (1 - mean)
        )


@pytest.fixture(params=Loss.__subclasses__(), ids=lambda loss_class: loss_class.tag)
def loss(request):
    return request.param().initialize(scale=0.6, differing_fraction=1.0)


@pytest.fixture
def sample():
    """X, a response of 0 and 1 that suits every loss, and three sites."""
    rng = np.random.default_rng(0)
    X, sites = rng.normal(size=(600, 4)) + 2, np.arange(600) % 3
    return X, 1.0 * (rng.random(600) < special.expit(X[:, 0] - X[:, 1] + sites / 2)), sites


def open_rows(X, y, sites):
    table = build_array_table(X, y, sites)
    return table.get_rows(merge_schemas(table.get_site_schemas(), Selection()))


def test_numerical_derivatives(loss, sample):
    X, y, _ = sample
    predictor, step = X[:, 2] / 3, 1e-6
    below, center, above = (loss.compute_derivatives(y, predictor + shift) for shift in (-step, 0, step))
    np.testing.assert_allclose(center.score, (below.value - above.value) / (2 * step), atol=1e-6)
    np.testing.assert_allclose(center.curvature, (below.score - above.score) / (2 * step), atol=1e-6)


def test_weights(loss, sample):
    """A majorant has at least the curvature, and a Hessian equals it in the active rows."""
    X, y, _ = sample
    curvature = loss.compute_derivatives(y, X[:, 2] / 3).curvature
    majorant, hessian = (loss.compute_weights(y, X[:, 2] / 3, each) for each in ("majorant", "hessian"))
    assert (majorant >= curvature).all()
    np.testing.assert_array_equal(hessian[curvature > 0], curvature[curvature > 0])


def test_site_intercepts(loss, sample):
    X, y, sites = sample

    def sum_loss(intercept, rows):
        return loss.compute_derivatives(y[rows], X[rows, 2] / 3 + intercept).value.sum()

    expected = [optimize.minimize_scalar(sum_loss, args=(sites == site,)).x for site in range(3)]
    np.testing.assert_allclose(loss.solve_intercepts(y, X[:, 2] / 3, sites, 3), expected, atol=1e-6)


def test_serialization(loss):
    assert deserialize_message(serialize_message(loss)) == loss


def test_splitting_invariance(loss, sample):
    query = GradientQuery(Iterate(4, np.array([0, 2]), np.array([0.3, -0.1]), None, loss), 4, np.arange(3))
    (expected,) = evaluate_queries([query], open_rows(*sample))
    by_site = (open_rows(*(array[sample[2] == site] for array in sample)) for site in range(3))
    actual = Aggregate.sum_all(evaluate_queries([query], rows)[0] for rows in by_site)
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, atol=1e-9)


def test_generic_fit_matches_statsmodels(sample):
    X, y, sites = sample
    problem = Problem(
        4, np.array([4]), np.arange(4), np.arange(0), loss=BernoulliLoss(), alpha=0, df=597, tol=1e-9
    )
    rows, sizes = open_rows(*sample), SiteSizes(dict.fromkeys("012", 200))
    rounds = fit_pooled(problem, sizes)
    fit = run_rounds(rounds, lambda queries: evaluate_queries(queries, rows))
    expected = sm.Logit(y, np.c_[X, np.eye(3)[sites]]).fit(disp=False, cov_type="HC0")
    np.testing.assert_allclose(fit.coefficients.estimate[0], expected.params[:4], atol=1e-7)
    np.testing.assert_allclose(fit.intercept, expected.params[4:].mean(), atol=1e-6)
    np.testing.assert_allclose(
        fit.coefficients.variances["sandwich"].entries[0], expected.bse[:4] ** 2, rtol=0.05
    )
