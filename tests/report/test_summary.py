"""The findings as text, in a notebook and in the report."""

import html
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cases import make_study, parametrize_methods
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import desparse as ds
from desparse.report.formatting import format_interval, strip_backticks
from desparse.report.html import render_report
from desparse.report.summary import format_summary


@parametrize_methods()
def test_summary_matches_table(make):
    fit = make_study().fit(make, keep_sites=True)
    table = fit.coef_inference_.table(0.9, "bh")
    sentence = (
        f"{(table['p_adjusted'] <= 0.1).sum()} of 90 coefficients are significant (Benjamini-Hochberg, 10%)."
    )
    lines, page = fit.summary(0.9, "bh").splitlines(), render_report(fit.result_, 0.9, "bh")
    assert lines[2].startswith(sentence) and sentence in page
    best = table.loc[table["z"].abs().idxmax()]
    response, covariate, *numbers = re.sub(r"[][,]", "", lines[4]).split()
    assert (response, covariate) == (best["response"], best["covariate"])
    assert list(map(float, numbers[:3])) == pytest.approx(
        best[["estimate", "ci_low", "ci_high"]].tolist(), 5e-3
    )
    assert "false discovery rate of 10% among the 90 coefficients" in page
    assert ("Statistica Sinica" in page) == (fit.model_name == "huber")


def test_exclusion_grouping():
    data = make_study()
    copies = data.X.iloc[:, 2:9].add_prefix("copy of ")
    constants = pd.DataFrame(np.ones((360, 59))).add_prefix("c")
    summary = ds.DebiasedLasso().fit(pd.concat([copies, data.X, constants], axis=1), data.Y).summary()
    first, second = summary.split("Excluded:\n")[1].splitlines()[:2]
    assert first.startswith("  59 columns ('c0', ") and first.endswith("constant.")
    assert second.startswith("  14 columns (") and second.endswith("combination of other columns.")


def test_dropped_rows_and_excluded_sites():
    data = make_study(sizes=(200, 100, 3))
    data.X.iloc[:4, 1] = np.nan
    summary = data.fit(ds.DebiasedLasso, method="owavg", missing="drop").summary()
    assert "296 rows at 2 sites" in summary
    assert summary.count("'c'") == 1  # the note with the code "excluded_sites" is not repeated
    assert "Site 'c' not used" in summary and "4 rows with missing values: dropped" in summary


def test_convergence_warning_order():
    with pytest.warns(ConvergenceWarning):
        fit = make_study().fit(ds.ConditionalGraph, max_iter=1, alpha=1e-4, graph_alpha=1e-4, tol=1e-14)
    for text in (fit.summary(), fit._repr_html_(), render_report(fit.result_)):
        assert text.index("did not converge") < text.index("coefficients are significant")
    assert "`max_iter`" in fit.summary() and "Raise max_iter " in render_report(fit.result_)


def test_no_testable_coefficients():
    fit = ds.DebiasedLasso().fit(np.ones((40, 2)), np.arange(40.0))
    assert "No coefficient could be tested." in fit.summary()
    assert "nothing to plot" in render_report(fit.result_)


def test_control_characters():
    data = make_study()
    summary = ds.DebiasedLasso().fit(data.X.rename(columns={"x0": "\x1b[2J\rx"}), data.Y).summary()
    assert r"\x1b[2J\rx" in summary
    assert summary.replace("\n", "").isprintable()


def test_notebook_escaping(markup_fit):
    shown = markup_fit._repr_mimebundle_()
    assert shown["text/plain"] == repr(markup_fit)
    assert "9 of 87 coefficients are significant" in shown["text/html"]
    assert "negative precision entry" in shown["text/html"]
    assert "<i>pair</i>" in html.unescape(shown["text/html"])
    assert not re.search("<(script|img|b|i|u)[ >]", shown["text/html"])


def test_notebook_unfitted():
    assert "DebiasedLasso" in ds.DebiasedLasso()._repr_mimebundle_()["text/html"]
    with pytest.raises(NotFittedError):
        ds.DebiasedLasso().summary()


@parametrize_methods(skip=("wavg", "savg", "top1", "shared", "scdl_all"))
def test_pipeline(make):
    data = make_study(responses=2)
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), make())
    pipeline.fit(data.X, data.Y, **{f"{pipeline.steps[-1][0]}__sites": data.sites})
    assert pipeline.score(data.X, data.Y) == pytest.approx(r2_score(data.Y, pipeline.predict(data.X)))
    assert "3 sites" in pipeline[-1].summary() and "x20" in pipeline[-1].summary()
    assert cross_val_score(pipeline, data.X, data.Y, cv=2).min() > 0.5


def test_lazy_imports(markup_fit, tmp_path):
    markup_fit.save(tmp_path / "fit.npz")
    script = (
        "import sys, desparse; from desparse.report.folder import write_results;"
        "fit = desparse.load('fit.npz'); fit.report('report.html');"
        "print({'matplotlib', 'networkx'} & set(sys.modules));"
        "write_results(fit.result_, 'out'); print('matplotlib' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.split() == ["set()", "False"]


def test_tcga_report_size(real_data):
    fit = ds.ConditionalGraph().fit_sites([real_data / "tcga.parquet"], "hsa-*", "cn_*", site="cancer_type")
    assert len(render_report(fit.result_).encode()) < 5e6


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ((-0.0372, -0.1181, 0.0442), ("-0.037", "[-0.118, 0.044]")),
        ((1.00031, 1.00012, 1.0005), ("1.00031", "[1.00012, 1.00050]")),
        ((12345.6, 12000.2, 12691.0), ("12,346", "[12,000, 12,691]")),
        ((2e-8, 1e-8, 3e-8), ("2.00e-08", "[1.00e-08, 3.00e-08]")),
        ((1.0, np.nan, np.nan), ("1.00", "-")),
    ],
)
def test_format_interval(numbers, expected):
    assert format_interval(*numbers) == expected


def test_heterogeneity_finding():
    data = make_study(sizes=(200, 150, 150), responses=2)
    data.Y["y0"] += data.X["x5"] * (data.sites == "c")
    assert "The sites differ in 1 of 60 coefficients" in data.fit(ds.DebiasedLasso, keep_sites=True).summary()
    assert "The sites differ" not in data.fit(ds.DebiasedLasso).summary()


def test_constant_response_site(tmp_path):
    data = make_study()
    data.Y.loc[data.sites == "c", "y1"] = 0.0
    data.fit(ds.ConditionalGraph).report(tmp_path / "report.html")
    page = html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "the graph excluded 'c'" in page
    assert "constant at this site, which has no weight for it, nor for the graph" in page


@pytest.mark.parametrize(
    ("row_count", "refit", "projection", "words"),
    [
        (300, True, "exact", ["Projections are exact", "all other nodes", "on all covariates"]),
        (30, True, "selected", ["on selected covariates", "principal components", "forward selection"]),
        (300, False, "lasso", ["nodewise lasso", "debiased graphical lasso", "were debiased"]),
    ],
)
def test_projection_description(row_count, refit, projection, words):
    X, Y = np.random.default_rng(0).normal(size=(2, row_count, 40))
    fit = ds.ConditionalGraph(refit=refit).fit(X, Y)
    assert fit.diagnostics_["fit"]["projection"] == fit.diagnostics_["fit"]["edge_projection"] == projection
    assert words[0] in fit.summary() and words[1] in fit.summary()
    assert words[2] in render_report(fit.result_)


def test_huber_slope_heading():
    fit = make_study().fit(ds.DebiasedHuber)
    assert "Huber slope" in fit.summary().splitlines()[3]
    assert '"heading": "Huber slope"' in render_report(fit.result_)


@pytest.mark.parametrize("row_count", [300, 30])
def test_unknown_model(row_count, monkeypatch):
    monkeypatch.setattr("desparse.losses.huber.HuberLoss.model_names", ("poisson",))
    X = np.random.default_rng(0).normal(size=(row_count, 41))
    result = ds.DebiasedLasso().fit(X[:, 1:], X[:, 0], sites=np.arange(row_count) % 2).result_
    result = replace(result, model="poisson", settings={"method": "pooled", "variance": "printed"})
    page = render_report(result)
    assert "poisson" in format_summary(result).splitlines()[0].lower() and "by poisson regression" in page
    assert not re.search("Huber|least squares|Nezakati|Ma et al|as in the paper", page)


def test_backticks_in_user_text():
    assert strip_backticks("Column '`tol`': use `missing='drop'`.") == "Column '`tol`': use missing='drop'."
