"""Invariances of the z-scores, for every estimator and method."""

from dataclasses import replace

import numpy as np
import pytest
from cases import assert_finite_or_noted, assert_same_z, make_study, parametrize_methods
from hypothesis import given, settings
from hypothesis import strategies as st

import desparse as ds

seeds = st.integers(0, 2**32 - 1)


@parametrize_methods()
@settings(max_examples=3)
@given(seed=seeds)
def test_affine_and_permutation_invariance(make, seed):
    data, rng = make_study(seed, responses=2), np.random.default_rng(seed)
    rows = rng.permutation(len(data.sites))

    def rescale_and_permute(frame):
        shifts = 100 * rng.normal(size=(3, frame.shape[1]))[np.unique(data.sites, return_inverse=True)[1]]
        frame = (frame + shifts) * 10 ** rng.uniform(-8, 8, frame.shape[1])
        return frame.iloc[rows, rng.permutation(frame.shape[1])]

    renamed = np.vectorize({"a": "z", "b": "m", "c": "d"}.get)(data.sites[rows])
    other = replace(data, X=rescale_and_permute(data.X), Y=rescale_and_permute(data.Y), sites=renamed).fit(
        make
    )
    assert_same_z(data.fit(make), other, 1e-5)
    assert_finite_or_noted(other)


@parametrize_methods()
def test_scale_equivariance(make):
    data = make_study()
    scaled = replace(data, X=data.X * 1e-8, Y=data.Y * 1e3).fit(make)
    np.testing.assert_allclose(scaled.coef_ / 1e11, data.fit(make).coef_, atol=1e-7)


@pytest.mark.parametrize("make", [ds.DebiasedLasso, ds.ConditionalGraph, ds.DebiasedHuber])
@settings(max_examples=4)
@given(seed=seeds, site_count=st.integers(2, 90))
def test_pooled_split_invariance(make, seed, site_count):
    data = make_study(seed)
    split = replace(data, sites=np.random.default_rng(seed).integers(site_count, size=360))
    expected = replace(data, sites=None)
    assert_same_z(expected.fit(make, fit_intercept="common"), split.fit(make, fit_intercept="common"))


@parametrize_methods()
def test_large_offset(make):
    data = make_study()
    data.X["x1"] = (data.X["x1"] + 1e9) - 1e9
    assert_same_z(data.fit(make), replace(data, X=data.X.assign(x1=data.X["x1"] + 1e9)).fit(make), 1e-5)


@parametrize_methods()
def test_narrow_dtypes(make):
    data = make_study()
    narrow = replace(data, X=(data.X * 25).round().astype(np.int8), Y=data.Y.astype(np.float32))
    wide = replace(data, X=narrow.X.astype(float), Y=narrow.Y.astype(float))
    assert_same_z(wide.fit(make), narrow.fit(make), 1e-9)


@parametrize_methods()
def test_n_jobs_invariance(make):
    data = make_study()
    assert_same_z(data.fit(make, n_jobs=1), data.fit(make, n_jobs=2), 1e-9)


@parametrize_methods(skip=["shared"])
def test_targets_subset(make):
    data = make_study()
    assert_same_z(data.fit(make, targets=["x0", "x7"], refit=False), data.fit(make, refit=False))


@pytest.mark.parametrize("make", [ds.DebiasedLasso, ds.DebiasedHuber])
def test_lazy_gram_columns(make):
    data = make_study(sizes=(60, 50), covariates=1200, responses=1)
    targeted = data.fit(make, targets=["x0", "x1", "x500"])
    assert targeted.diagnostics_["bytes_sent"] < 1200**2 * 8 / 4
    assert_same_z(targeted, data.fit(make), 1e-4)


def test_nodewise_batches(monkeypatch):
    data = make_study(covariates=150, sizes=(60, 40))
    data.X["x140"] = data.X["x130"] - data.X["x131"]
    expected = data.fit(ds.DebiasedLasso)
    monkeypatch.setattr("desparse.estimation.gram_lasso._BATCH_CELLS", 1)
    batched = data.fit(ds.DebiasedLasso)
    assert_same_z(expected, batched, 1e-9)
    assert all(name in batched.coef_inference_.note[0, 140] for name in ("x130", "x131"))
