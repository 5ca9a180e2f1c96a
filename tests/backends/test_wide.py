"""Many more columns than rows, and the check of a fit's memory requirement."""

import re
import tracemalloc
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import desparse as ds
from desparse.estimation.problem import Problem
from desparse.exceptions import InputError
from desparse.losses.squared import SquaredLoss
from desparse.queries.scores import JointTest
from desparse.strategies.memory import check_memory, estimate_memory
from desparse.utils.threads import limit_threads


def make_problem(covariates, responses=1, targets=None, **settings):
    targets = np.arange(targets or covariates)
    return Problem(
        covariates, covariates + np.arange(responses), targets, np.arange(0), loss=SquaredLoss(), **settings
    )


@pytest.fixture
def memory_8_gb(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=8 * 10**9))


def test_riboflavin_intervals(real_data):
    model = ds.DebiasedLasso().fit_sites([real_data / "riboflavin.parquet"], "y", exclude="sample")
    low, high = model.coef_inference_.conf_int()
    assert low.size == 4088
    assert np.isfinite(low).all()
    assert (low < high).all()


@pytest.mark.parametrize("estimator", [ds.DebiasedLasso, ds.ConditionalGraph, ds.DebiasedHuber])
def test_few_targets_peak_memory(estimator):
    random = np.random.default_rng(0)
    X = random.normal(size=(100, 10_000))
    Y = 2 * X[:, :2] + random.normal(size=(100, 2))
    tracemalloc.start()
    try:
        model = estimator(targets=range(5)).fit(X, Y, sites=np.arange(100) % 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < estimate_memory(make_problem(10_000, 2, 5), 0) < 8 * 10_000**2 / 2
    assert np.argwhere(model.coef_inference_.significant()).tolist() == [[0, 0], [1, 1]]


def test_memory_error_max_targets(memory_8_gb):
    X = np.random.default_rng(0).normal(size=(10, 30_000))
    with pytest.raises(InputError, match=r"30,000.*\d GB.* 8\.0 GB") as raised:
        ds.DebiasedLasso().fit(X, X.sum(axis=1))
    max_targets = int(re.findall(r"(\d+) `?targets", str(raised.value))[-1])
    check_memory(make_problem(30_000, targets=max_targets), 0)
    with pytest.raises(InputError):
        check_memory(make_problem(30_000, targets=max_targets + 1), 0)


@pytest.mark.parametrize(
    ("problem", "local_fit_count", "remedy"),
    [
        (make_problem(10, 20_000, graph=True), 0, r"GB(?!.*(GB|targets|tests|n_jobs)).*\d `?responses"),
        (make_problem(100, 500, tests=(JointTest("all", np.arange(100), across=True),)), 0, "tests"),
        (make_problem(5000), 20, "n_jobs=3"),
        (make_problem(50_000, 50_000), 0, r"GB\D*responses\D*targets\D*$"),
    ],
)
def test_memory_error_remedies(memory_8_gb, problem, local_fit_count, remedy):
    with limit_threads(16), pytest.raises(InputError, match=remedy):
        check_memory(problem, local_fit_count)


def test_idle_threads_use_no_memory(memory_8_gb):
    with limit_threads(64):
        assert estimate_memory(make_problem(5000), 2) < 8e9
