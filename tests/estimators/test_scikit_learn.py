"""The estimators conform to scikit-learn's API."""

import numpy as np
import pytest
from cases import make_study
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import desparse as ds


def get_expected_failures(estimator):
    reason = "with no covariates, it is a plain graphical model"
    return {"check_estimators_empty_data_messages": reason} if estimator.model_name == "graph" else {}


@parametrize_with_checks(
    [ds.DebiasedLasso(), ds.DebiasedHuber(), ds.ConditionalGraph()],
    expected_failed_checks=get_expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [ds.DebiasedLasso, ds.DebiasedHuber, ds.ConditionalGraph])
def test_pipeline_with_sites(estimator):
    data = make_study()
    standalone = data.fit(estimator)
    pipeline = clone(make_pipeline(StandardScaler(), estimator()))
    pipeline.fit(data.X, data.Y, **{f"{estimator.__name__.lower()}__sites": data.sites})
    np.testing.assert_allclose(pipeline.predict(data.X), standalone.predict(data.X), atol=1e-6)
    # Three unit slopes beside noise of variance 1.25 or more explain at most 0.71.
    assert 0.5 < cross_val_score(pipeline, data.X, data.Y, cv=3).mean() < 0.75
