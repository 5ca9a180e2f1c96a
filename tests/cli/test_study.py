import re
import shlex

import numpy as np
import pandas as pd
import pytest
from study.support import assert_same_z, fit_in_memory, make_small_tables
from typer.testing import CliRunner

import desparse as ds
from desparse.cli import app


@pytest.fixture
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    tables = make_small_tables()
    for site, table in tables.items():
        table.to_csv(f"{site}.csv", index=False)
    return tables


def run_study(line, status=0):
    result = CliRunner().invoke(app, ["study", *shlex.split(line)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def run_round(options="", sites="abc"):
    for site in sites:
        run_study(f"respond s --site {site} --data {site}.csv {options}")
    return run_study("advance s --out results")


def test_status_output(tables):
    created = run_study("create s graph --sites a,b,c --responses 'y*'")
    assert " 4 " in created and re.search("'a', 'b', 'c'.*join", created)
    assert re.search("(?<!'a', )'b', 'c'.*join", run_study("respond s --site a --data a.csv"))
    assert re.search("(?<!'a', )'b', 'c'.*join", run_study("advance s --out results --timeout 0.05"))
    assert "Wrote request-001.npz" in run_round()
    assert "Wrote answer-001-site3.npz" in run_study("respond s --site c --data c.csv")
    assert re.search("'a', 'b' .*request-001.npz", run_study("status s"))
    assert "masked" in run_study("inspect s/answer-001-site3.npz s/request-001.npz")
    run_round()
    run_round()
    assert re.search("Finished.* 4 ", run_round())
    assert "Finished" in run_study("respond s --site a --data a.csv --wait")

    run_study("advance s --out again --adjust bh")
    expected = fit_in_memory(ds.ConditionalGraph(), tables)
    for out in ("results", "again"):
        z_scores = pd.read_csv(f"{out}/edges.csv")["z"]
        np.testing.assert_allclose(z_scores, expected.precision_inference_.table()["z"], atol=1e-6)


def test_site_read_options(tables):
    tables["b"].assign(extra=np.arange(30)).to_csv("b.csv", index=False, sep=";", decimal=",")
    named = tables["c"].set_axis([f"p{row}" for row in range(20)]).rename_axis("patient")
    named[["y0", "y1"]].iloc[::-1].to_csv("outcomes.csv")
    named.drop(columns=["y0", "y1"]).to_csv("c.csv")
    options = "--method owavg --exclude x4 --transform x0=asinh --test both=x1,x2 --columns common"
    run_study(f"create s lasso --sites a,b --sites c --responses 'y*' {options}")
    for _ in range(3):
        run_study("respond s --site c --data c.csv --data outcomes.csv --id patient")
        output = run_round("--separator ';' --decimal ,", "b") + run_round(sites="a")
    assert "'extra'" in output

    estimator = ds.DebiasedLasso("owavg", transforms={"x0": "asinh"})
    expected = fit_in_memory(estimator, {site: table.drop(columns="x4") for site, table in tables.items()})
    assert_same_z(ds.study.results("s"), expected)
    assert set(ds.study.results("s").tests_["test"]) == {"both"}


def test_allow_and_hold(tables):
    run_study("create s lasso --sites a,b --responses y0 --min-differing 3")
    assert "--min-differing 3" in run_study("respond s --site a --data a.csv", 2)
    assert "--allow two-sites" in run_study("respond s --site a --data a.csv --min-differing 3", 2)
    assert "inspect" in run_study("respond s --site a --data a.csv --allow two-sites --hold")
    assert ds.study.status("s").waiting_for == ("a", "b")
    assert "Wrote join-site1.npz" in run_study("respond s --site a --data a.csv")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("status nowhere", "nowhere"),
        ("advance nowhere --out results", "nowhere"),
        ("respond s --site z --data a.csv", "'z'"),
        ("respond s --site a --data absent.csv", "absent.csv"),
        ("respond s --site a --data a.csv --home s/private", "private"),
        ("inspect a.csv", "a.csv"),
        ("create s huber --sites a,b,c --responses y0", "'model'"),
        ("create t lasso --sites a,,c --responses y0", "''"),
        ("create t lasso --sites a,b,c --responses y0 --tau 1", "--tau"),
        ("respond s --site a --data a.csv --n-jobs many", "--n-jobs"),
        ("create a.csv lasso --sites a,b,c --responses y0", "a.csv"),
    ],
)
def test_invalid_input(tables, line, message):
    run_study("create s lasso --sites a,b,c --responses y0")
    output = run_study(line, 2)
    assert message in output and len(output.splitlines()) == 1
