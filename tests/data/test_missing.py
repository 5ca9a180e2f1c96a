"""Dropping and mean imputation of missing values, and the coverage of intervals after imputation."""

from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from data.reading import assert_values_equal, make_sample, read_rows

import desparse as ds
from desparse.data import DesignSpec, Selection, SiteSchema, open_tables
from desparse.data.imputation import get_max_imputed_count
from desparse.estimation.imputation_bias import check_imputation_bias
from desparse.exceptions import InputError

DATA = make_sample(200).assign(site=["a", "b"] * 100)
DATA.loc[[2, 3, 5], "x"] = np.nan, np.inf, np.nan
DATA.loc[[5, 7], "y"] = np.nan


def test_missing_value_error():
    with pytest.raises(InputError, match="5 missing .* 'x', 'y'.* row 2 "):
        read_rows(DATA, site="site")


def test_missing_in_unused_columns():
    assert len(read_rows(DATA, responses="dose", covariates="age")) == 200


@pytest.mark.parametrize(
    ("missing", "dropped", "imputed"), [("drop", [1, 3], [{}, {}]), ("mean", [0, 2], [{"x": 1}, {"x": 1}])]
)
def test_site_missing_counts(missing, dropped, imputed):
    sites = open_tables(DATA, Selection(responses=("y",), site="site", missing=missing))[0].get_site_schemas()
    assert [site.missing_counts for site in sites] == [{"x": 1}, {"x": 2, "y": 2}]
    assert [site.dropped_count for site in sites] == dropped
    assert [site.imputed_counts for site in sites] == imputed


def test_site_mean_imputation(small_blocks):
    DATA.to_csv("a.csv")
    expected = DATA.replace(np.inf, np.nan).dropna(subset="y")
    expected["x"] = expected.x.fillna(expected.groupby("site").x.transform("mean"))
    np.testing.assert_allclose(read_rows("a.csv", site="site", missing="mean"), expected.drop(columns="site"))


def test_drop_missing_site():
    data = make_sample().assign(site=[None, *["a"] * 39])
    assert_values_equal(read_rows(data, site="site", missing="drop"), make_sample()[1:])


@pytest.mark.parametrize(
    ("column", "missing", "pattern"),
    [
        ([np.nan] * 4 + list(range(196)), "mean", "'c'.* 4 in 200 rows.* 3 "),
        ([None, "u", *["u", "v"] * 99], "mean", "'c'.*`missing='drop'`"),
        ([np.nan] * 200, "drop", "No rows .*`exclude`.* 'c'"),
    ],
)
def test_missing_value_limits(column, missing, pattern):
    with pytest.raises(InputError, match=pattern):
        read_rows(make_sample(200).assign(c=column), missing=missing)


def simulate_imputed_fits(row_count, correlation, slope, imputed_count, run_count=1500, lowest=False):
    """Return whether each least-squares sandwich interval misses, and whether the fit is accepted."""
    rng = np.random.default_rng(0)
    design = DesignSpec(("a", "b"), ("y",))
    site = SiteSchema(
        "s", row_count, 0, design.covariates, design.responses, {}, "", imputed_counts={"a": imputed_count}
    )
    root = np.linalg.cholesky([[1, correlation], [correlation, 1]])
    missed, accepted = np.empty((run_count, 2), bool), np.zeros((run_count, 1), bool)
    for run in range(run_count):
        X = rng.normal(size=(row_count, 2)) @ root.T
        X = X[X[:, 0].argsort()] if lowest else X
        y = slope * X[:, 0] + rng.normal(size=row_count)
        X[:imputed_count, 0] = X[imputed_count:, 0].mean()
        inverse = np.linalg.inv(X.T @ X)
        estimate = inverse @ X.T @ y
        squares = (y - X @ estimate) ** 2
        variance = np.maximum(squares @ (X @ inverse) ** 2, squares.mean() * inverse.diagonal())
        missed[run] = np.abs(estimate - [slope, 0]) > 1.96 * np.sqrt(variance)
        moments = np.array([[(X**2).sum(axis=0), 1 / inverse.diagonal()]])
        fit = SimpleNamespace(
            estimate=estimate[None], sparse=estimate[None], variance=variance, absolute_moments=moments
        )
        with suppress(InputError):
            check_imputation_bias([site], design, SimpleNamespace(targets=np.arange(2), graph=False), fit)
            accepted[run] = True
    return missed, accepted


@pytest.mark.parametrize("lowest", [False, True])
@pytest.mark.parametrize(
    ("correlation", "slope", "imputed_count"), [(0.5, 0.15, get_max_imputed_count(1600)), (0.9, 0.15, 2)]
)
def test_moderate_effect_coverage(correlation, slope, imputed_count, lowest):
    missed, accepted = simulate_imputed_fits(1600, correlation, slope, imputed_count, lowest=lowest)
    assert accepted.mean() > 0.95
    assert (missed.mean(axis=0) < 0.075).all()  # 0.064 at the largest shift allowed, and two standard errors


@pytest.mark.parametrize(("slope", "lowest"), [(5, False), (0.5, True)])
def test_strong_effect_rejected(slope, lowest):
    missed, accepted = simulate_imputed_fits(
        1600, 0.9, slope, get_max_imputed_count(1600), run_count=300, lowest=lowest
    )
    assert (missed.mean(axis=0) > 0.15).all()
    assert not accepted.any()


def test_single_imputation_coverage():
    missed, accepted = simulate_imputed_fits(400, 0.9, 50, 1)
    assert accepted.all()
    assert (missed.mean(axis=0) < 0.075).all()


def make_incomplete_data(slope):
    """Return 3600 rows in which x0, whose correlation with x1 is 0.9, has two missing values."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3600, 3))
    X[:, 1] = 0.9 * X[:, 0] + np.sqrt(0.19) * X[:, 1]
    y = slope * X[:, 0] + rng.normal(size=3600)
    X[:2, 0] = np.nan
    return X, y, np.arange(3600) % 2


@pytest.mark.parametrize(
    "model",
    [
        kind(method=name, missing="mean")
        for kind in (ds.DebiasedLasso, ds.DebiasedHuber)
        for name in kind.methods
    ],
    ids=repr,
)
def test_imputation_check_per_method(model):
    inference = model.fit(*make_incomplete_data(0.2)).coef_inference_
    assert (np.abs(inference.estimate - [0.2, 0, 0]) < 3 * inference.std_error).all()
    with pytest.raises(InputError, match="'x0'.*`missing='mean'`"):
        model.fit(*make_incomplete_data(5))


def test_imputed_non_target():
    X, y, _ = make_incomplete_data(5)
    with pytest.raises(InputError, match="'x0'.*`targets`"):
        ds.DebiasedLasso(missing="mean", targets=[1]).fit(X, y)


def test_imputed_confounder_edge():
    X, y, _ = make_incomplete_data(5)
    other = 5 * np.nan_to_num(X[:, 0]) + np.random.default_rng(1).normal(size=3600)
    ds.DebiasedLasso(missing="mean").fit(X[:, [0, 2]], np.c_[y, other])
    with pytest.raises(InputError, match="'x0'.*`missing='mean'`"):
        ds.ConditionalGraph(missing="mean").fit(X[:, [0, 2]], np.c_[y, other])
