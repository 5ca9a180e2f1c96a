import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from desparse.cli import app
from desparse.simulate import graph_design, make_chain_precision


def run_reproduce(*arguments):
    return CliRunner().invoke(app, ["reproduce", *map(str, arguments)])


@pytest.fixture
def table(tmp_path):
    """Five true effects and a chain of four edges, with means of 50."""
    sample = graph_design(
        [2000], 5, 5, seed=0, precision=make_chain_precision(5), coef=np.eye(5), correlation=0.3
    )
    frame = pd.DataFrame(np.c_[sample.X, sample.Y] + 50, columns=[f"{c}{i}" for c in "xy" for i in range(5)])
    frame.assign(label="text").to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def test_section_7_recovery(table, tmp_path):
    out, columns = tmp_path / "out", ["--responses", "y*", "--exclude", "label"]
    result = run_reproduce("graph", "--data", table, *columns, "--out", out, "--replications", 1, "--quick")
    assert result.exit_code == 0, result.output
    assert "6564" in result.stdout and "37376" in result.stdout
    records = pd.read_csv(out / "table3.csv").query("column == 'default' and estimator == 'Full'")
    counts = records.query("measure == 'significant'").set_index("matrix")["value"]
    assert counts.to_dict() == {"Gamma": 5, "Theta": 4}
    edges = records.query("measure == 'edge' and value == 1")
    assert edges[["node_a", "node_b"]].values.tolist() == [[f"y{i}", f"y{i + 1}"] for i in range(4)]
    assert pd.read_csv(out / "permutation.csv").query("column != 'paper'")["value"].mean() < 0.5
    assert (out / "figure3.png").read_bytes().startswith(b"\x89PNG")

    other = run_reproduce(
        "graph", "--data", table, *columns, "--exclude", "x0", "--out", out, "--replications", 0
    )
    assert other.stdout.count("Nothing is measured yet") == 4


def test_huber_stored_column(tmp_path):
    options = ["huber", "--only", "figures1", "--only", "trends", "--out", tmp_path]
    first = run_reproduce(*options[:3], *options[5:], "--quick", "--column", "default")
    assert first.exit_code == 0, first.output
    assert "Replications: default 1." in first.stdout and "lognormal, n = 100, M = 5" in first.stdout
    assert (tmp_path / "figureS1.png").exists()
    assert "SADL / golden" in run_reproduce(*options, "--replications", 0).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["graph", "--only", "table9"], "'table1'"),
        (["graph", "--responses", "y*"], "--data"),
        (["graph", "--data", "absent.csv"], "--responses"),
        (["graph", "--data", "absent.csv", "--responses", "y"], "absent.csv"),
        (["huber", "--redo", "--replications", 0], "--redo"),
    ],
)
def test_invalid_options(arguments, cause, tmp_path):
    result = run_reproduce(*arguments, "--out", tmp_path / "out")
    assert result.exit_code == 2
    assert cause in result.stderr
    assert not (tmp_path / "out").exists()
