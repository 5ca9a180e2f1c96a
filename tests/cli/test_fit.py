import json
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command

import desparse as ds
from desparse.cli import app
from desparse.data import Selection
from desparse.estimators import ESTIMATORS

ALL = "all.csv --responses 'y*' --site hospital --out out"


def read_output(name="coefficients"):
    return pd.read_csv(f"out/{name}.csv")


def fit_in_python(estimator, frame, **arguments):
    return estimator.fit(frame.filter(regex="^x"), frame.filter(regex="^y"), frame["hospital"], **arguments)


@pytest.mark.parametrize(
    ("line", "estimator"),
    [
        ("graph", ds.ConditionalGraph()),
        ("graph --method owavg --graph-alpha 0.2", ds.ConditionalGraph("owavg", graph_alpha=0.2)),
        (
            "lasso --alpha 0.1 --nodewise-alpha paper --no-refit --no-standardize --variance model",
            ds.DebiasedLasso(
                alpha=0.1, nodewise_alpha="paper", refit=False, standardize=False, variance="model"
            ),
        ),
        (
            "lasso --fit-intercept common --targets x1:x3 --adjust-for x2 --max-iter 500 --tol 1e-9",
            ds.DebiasedLasso(
                fit_intercept="common", targets=["x1:x3"], adjust_for=["x2"], max_iter=500, tol=1e-9
            ),
        ),
        (
            "lasso --fit-intercept none --transform 'x*=asinh' --n-jobs 1 --memory 1GB",
            ds.DebiasedLasso(fit_intercept=False, transforms={"x*": "asinh"}, n_jobs=1, memory=1e9),
        ),
        ("huber --method sadl --tau 1.5 --threshold 2", ds.DebiasedHuber("sadl", tau=1.5, threshold=2.0)),
    ],
)
def test_flags_match_parameters(desparse, patients, line, estimator):
    desparse(f"{line} {ALL}")
    model = fit_in_python(estimator, patients)
    np.testing.assert_allclose(read_output()["z"], model.coef_inference_.table()["z"], atol=1e-7)
    assert ds.load("out/fit.npz").get_params() == model.get_params()


def test_every_parameter_has_flag():
    commands = get_command(app).commands
    selection_fields = {field.name for field in fields(Selection)}
    for model, estimator in ESTIMATORS.items():
        names = {option.name for option in commands[model].params}
        assert names >= estimator().get_params().keys() | selection_fields - {"groups"}
    assert {option.name for option in commands["graph"].params} >= selection_fields


def test_auto_selects_default(desparse, patients):
    desparse(f"huber {ALL} --alpha auto --tau auto --threshold auto --max-iter auto --fit-intercept True")
    assert ds.load("out/fit.npz").get_params() == ds.DebiasedHuber().get_params()


@pytest.mark.parametrize(
    "command", [*ESTIMATORS, "check", "study create", "study respond", "study advance", "reproduce graph"]
)
def test_help(desparse, command):
    printed = desparse(f"{command} --help").stdout
    assert "Options:" in printed and "`" not in printed


def test_printed_summary(desparse, patients):
    printed = desparse(f"graph {ALL}").stdout
    rows = [line.split()[:2] for line in printed.splitlines()]
    assert ["y1", "x1"] in rows and ["y1", "y2"] in rows
    assert "edges.csv" in printed


def test_files_as_sites(desparse, patients):
    for name, rows in patients.groupby("hospital"):
        rows.drop(columns="hospital").to_csv(f"{name}.csv", index=False)
    desparse("lasso a.csv b.csv c.csv --responses y1:y3 --out out")
    summary = json.loads(Path("out/summary.json").read_text())
    assert {name: site["rows"] for name, site in summary["diagnostics"]["sites"].items()} == {
        "a": 140,
        "b": 100,
        "c": 60,
    }
    assert summary["inputs"]["sources"] == ["a.csv", "b.csv", "c.csv"]
    assert summary["inputs"].keys() - {"sources", "clusters"} == {
        field.name for field in fields(Selection)
    } - {"cluster"}
    expected = fit_in_python(ds.DebiasedLasso(), patients).coef_inference_.z
    np.testing.assert_allclose(read_output()["z"], expected.ravel(), atol=1e-7)


def test_join_transposed_file(desparse, patients):
    patients.index = pd.Index([f"s{row}" for row in patients.index], name="sample")
    patients.filter(regex="^y").T.rename_axis("sample").to_csv("genes.csv")
    patients.filter(regex="^[xh]")[::-1].to_csv("loci.csv")
    line = "lasso genes.csv+loci.csv --responses 'y*' --site hospital --out out"
    assert "--identifier" in desparse(line, status=2).stderr
    desparse(f"{line} --id sample --samples-as-columns-in 'genes*'")
    expected = fit_in_python(ds.DebiasedLasso(), patients).coef_inference_.z
    np.testing.assert_allclose(read_output()["z"], expected.ravel(), atol=1e-7)


@pytest.mark.parametrize("choice", ["--no-covariates", "--exclude 'x*'"])
def test_graph_without_covariates(desparse, patients, choice):
    desparse(f"graph {ALL} {choice}")
    plain = ds.ConditionalGraph().fit(None, patients.filter(regex="^y"), patients["hospital"])
    np.testing.assert_allclose(read_output("edges")["z"], plain.precision_inference_.table()["z"], atol=1e-7)
    assert read_output().empty


def test_declared_tests(desparse, patients):
    desparse(f"lasso {ALL} --test 'pair=x1, x2' --test 'gap=contrast(x1=1,x2=-1)' --test 'across(x1)'")
    tests = {"pair": ["x1", "x2"], "gap": {"x1": 1, "x2": -1}, "across(x1)": ds.AcrossResponses("x1")}
    expected = fit_in_python(ds.DebiasedLasso(tests=tests), patients).tests_
    pd.testing.assert_frame_equal(read_output("tests").drop(columns="note"), expected.drop(columns="note"))


def test_column_options(desparse, patients):
    patients = patients.assign(family=patients.index // 2, x6=patients.index % 3)
    patients.loc[5, "x2"] = np.nan
    patients.to_csv("all.csv", index=False)
    desparse(f"lasso {ALL} --cluster family --categorical x6 --reference x6=2 --missing drop")
    estimator = ds.DebiasedLasso(categorical="x6", reference={"x6": "2"}, missing="drop")
    expected = fit_in_python(estimator, patients, clusters=patients["family"]).coef_inference_.table()
    assert {"x6[0]", "x6[1]"} < set(read_output()["covariate"])
    np.testing.assert_allclose(read_output()["z"], expected["z"], atol=1e-7)


def test_groups(desparse, patients):
    patients["arm"] = np.resize(["treated", "control"], 300)
    patients["y3"] += 2 * patients["y2"] * (patients["arm"] == "treated")
    patients.to_csv("all.csv", index=False)
    printed = desparse(f"graph {ALL} --groups arm").stdout
    assert re.search(r"'control' \(150 rows\).*'treated' \(150 rows\)", printed)
    expected = fit_in_python(
        ds.ConditionalGraph(), patients, groups=patients["arm"]
    ).difference_inference_.table()
    np.testing.assert_allclose(read_output("edge_differences")["z"], expected["z"], atol=1e-7)
    assert set(read_output()["covariate"]) == {f"x{number}" for number in range(1, 7)}
    assert "Covariates: 6 " in desparse(f"check {ALL} --groups arm").stdout
    assert "'a', 'b', 'c'" in desparse(f"graph {ALL} --groups hospital --exclude arm", status=2).stderr


def test_output_options(desparse, patients):
    desparse(f"lasso {ALL} --level 0.9 --adjust bh --family response --format parquet --significant-only")
    table = fit_in_python(ds.DebiasedLasso(), patients).coef_inference_.table(0.9, "bh", "response")
    expected = table.query("p_adjusted <= 0.1").reset_index(drop=True)
    assert 0 < len(expected) < len(table)
    pd.testing.assert_frame_equal(pd.read_parquet("out/coefficients.parquet"), expected, check_dtype=False)


def test_name_escaping(desparse, patients):
    names = {"x1": "[/bold]:smile:\x1b[31m", "y1": "n_jobs"}
    patients.rename(columns=names).to_csv("all.csv", index=False)
    printed = desparse("lasso all.csv --responses n_jobs --covariates x2 --covariates '*smile*' --out out")
    assert ["n_jobs", r"[/bold]:smile:\x1b[31m"] in [line.split()[:2] for line in printed.stdout.splitlines()]


def test_convergence_warning(desparse, patients):
    outcome = desparse(f"huber {ALL} --max-iter 1")
    assert len(re.findall(r"^Warning: .*converge", outcome.stderr, re.MULTILINE)) == 1
    assert "--max-iter" in outcome.stderr and "max_iter" not in outcome.output


def test_demo(desparse):
    printed = desparse("demo --out out").stdout
    assert "Effects: found" in printed and "Edges: found" in printed
    coverages = [float(word.rstrip("%")) for word in printed.split("truth")[-1].split() if word[-1] == "%"]
    assert len(coverages) == 2 and all(92 < coverage < 98 for coverage in coverages)
    first = read_output("edges")
    desparse(printed.splitlines()[-1].removeprefix("  desparse"))
    np.testing.assert_allclose(read_output("edges")["z"], first["z"], atol=1e-7)


def test_demo_without_output_directory(desparse, tmp_path):
    assert "Against the truth" in desparse("demo").stdout
    assert not list(tmp_path.iterdir())


def test_version(desparse):
    assert desparse("--version").stdout == f"desparse {ds.__version__}\n"


def test_help_imports():
    line = [sys.executable, "-X", "importtime", "-m", "desparse", "graph", "--help"]
    process = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "--graph-alpha" in process.stdout and "typer" in imported
    assert not imported & {"numpy", "pandas", "sklearn", "pyarrow", "numba"}


def test_scheduler_and_pins(desparse, patients):
    distributed = pytest.importorskip("distributed")
    desparse(f"graph {ALL}")
    local = read_output()
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=1, resources={"disk": 1}, worker_dashboard_address="127.0.0.1:0", **loopback
    ) as cluster:
        line = f"graph {ALL} --scheduler {cluster.scheduler_address}"
        desparse(f"{line} --pin all=disk")
        assert "'north'" in desparse(f"check {line} --pin north=disk", status=2).stderr
    np.testing.assert_allclose(read_output()["z"], local["z"], atol=1e-7)
