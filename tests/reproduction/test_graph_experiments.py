import numpy as np
import pandas as pd
import pytest

from desparse import ConditionalGraph
from desparse.reproduction import published
from desparse.reproduction.competitors import (
    PRINTED_PARAMETERS,
    MatrixEstimate,
    fit_competitor,
    fit_competitors,
)
from desparse.reproduction.experiments import filter_records
from desparse.reproduction.graph_scenarios import compute_metrics
from desparse.reproduction.real_data import find_significant
from desparse.simulate import graph_design, make_toeplitz, unbalanced_split

SIZES = unbalanced_split(600, 5)
SAMPLE = graph_design(SIZES, 12, 8, seed=0, density=0.2)
PAPER = (
    PRINTED_PARAMETERS | dict.fromkeys(["alpha", "nodewise_alpha", "graph_alpha"], "paper") | {"tol": 1e-4}
)


@pytest.mark.parametrize("name", ["Full", "owAvg", "wAvg", "sAvg", "Top1"])
def test_printed_averages(name):
    fit = dict(fit_competitors("printed", SAMPLE.X, SAMPLE.Y, [600] if name == "Full" else SIZES, 1))[name]
    model = ConditionalGraph("pooled" if name == "Full" else name.lower(), **PAPER)
    for key, expected in fit_competitor(model, SAMPLE.X, SAMPLE.Y, SAMPLE.sites).matrices.items():
        for part in ("debiased", "std_error", "sparse"):
            assert getattr(fit.matrices[key], part) == pytest.approx(getattr(expected, part), abs=1e-5)
    assert set(fit.matrices) == {"Gamma", "Theta"}


def test_exact_inverse():
    fit = dict(fit_competitors("inverse", SAMPLE.X, SAMPLE.Y, [600], 1))["Full"]
    assert fit.matrices["Gamma"].debiased == pytest.approx(np.linalg.lstsq(SAMPLE.X, SAMPLE.Y)[0].T, abs=1e-5)


@pytest.mark.parametrize(("row_count", "site_count"), [(50_000, 5), (50_000, 10), (50_000, 20), (25_000, 10)])
def test_published_gamma_errors(row_count, site_count):
    """As the manual explains: at n rows, the variance of least squares scales as 1 / (n - q - 1)."""
    paper = filter_records(
        pd.DataFrame(published.get_simulation_records(row_count)),
        matrix="Gamma",
        measure="error",
        entries="zero",
    )
    error = paper.set_index(["estimator", "K"])["value"]
    sizes = np.array(unbalanced_split(row_count, site_count))
    for name, weights in {
        "Top1": np.eye(site_count)[0],
        "sAvg": 1 / site_count,
        "wAvg": sizes / row_count,
    }.items():
        ratio = np.sqrt(np.sum(weights**2 / (sizes - 551)) * (row_count - 551))
        assert error[name, site_count] / error["Full", 1] == pytest.approx(ratio, rel=0.02)


def test_input_error_recorded():
    fit = fit_competitor(ConditionalGraph(), SAMPLE.X, SAMPLE.Y[:-1])
    assert not fit.matrices
    assert fit.status["failed"] and fit.status["note"]


@pytest.mark.parametrize("symmetric", [False, True])
def test_metrics_known_noise(symmetric):
    rng, truth, metrics = np.random.default_rng(0), make_toeplitz(60, 0.5).round(1), []
    for _ in range(200):
        noise = rng.normal(0, 0.1, truth.shape)
        noise = np.triu(noise) + np.triu(noise, 1).T if symmetric else noise
        metrics += compute_metrics(
            "Top1", MatrixEstimate(truth + noise, np.full(truth.shape, 0.1), truth), truth, symmetric
        )
    records = pd.DataFrame(metrics)
    assert (filter_records(records, estimator="STop1")["value"] == 0).all()
    for entries, count in (("zero", np.sum(truth == 0)), ("non-zero", np.sum(truth != 0) - 60 * symmetric)):
        entry_records = filter_records(records[records["estimator"].isna()], entries=entries)
        assert filter_records(entry_records, measure="length")["value"].mean() == pytest.approx(
            0.392, abs=1e-4
        )
        for measure, expected in (("error", 0.1 * np.sqrt(count)), ("coverage", 0.95)):
            selected = filter_records(entry_records, measure=measure)
            assert selected["value"].mean() == pytest.approx(expected, rel=0.01)
            assert selected["error"].mean() == pytest.approx(selected["value"].std(), rel=0.2)


def test_bonferroni_discoveries():
    model = ConditionalGraph()
    matrices = fit_competitor(model, SAMPLE.X, SAMPLE.Y).matrices
    gamma, theta = find_significant(matrices["Gamma"], False), find_significant(matrices["Theta"], True)
    assert gamma.any() and theta.any()
    assert np.array_equal(gamma, model.coef_inference_.significant(adjust="bonferroni"))
    assert np.array_equal(theta, np.triu(model.precision_inference_.significant(adjust="bonferroni"), 1))
