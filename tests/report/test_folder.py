import base64
import csv
import io
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import desparse as ds
from desparse.exceptions import ParameterError, StorageError
from desparse.report import folder
from desparse.report.folder import write_results
from desparse.report.result_tables import write_table

STATISTIC_COLUMNS = ["estimate", "std_error", "z", "p_value", "p_adjusted", "ci_low", "ci_high", "note"]
FORMULAS = ["=1+1", "+x", "-log(p)", "@SUM(A1)", "\t=2"]
SITES = np.repeat(["../../up", "=site", "a/b"], 80)


@pytest.fixture(scope="module")
def frames():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(240, 7)), columns=[*FORMULAS, 'say "a,b"\né', "constant"])
    Y = pd.DataFrame(random.normal(size=(240, 3)), columns=["y1", "y2", "=y3"])
    Y["y2"] += Y["y1"]
    Y["y1"] += X["+x"]
    return X.assign(constant=1.0), Y


@pytest.fixture(scope="module")
def graph(frames):
    tests = {"=joint": [0, 1], "contrast": {1: 1, 2: -1}}
    return ds.ConditionalGraph(tests=tests, keep_sites=True).fit(*frames, SITES)


@pytest.fixture(scope="module")
def huber(frames):
    return ds.DebiasedHuber("sadl", tau=np.inf).fit(frames[0], frames[1]["y1"], SITES)


def read_directory(path):
    return {file.name: file.read_bytes() if file.is_file() else None for file in path.iterdir()}


def read_csv(path):
    return pd.read_csv(path, engine="pyarrow")


def test_table_columns(graph, tmp_path):
    write_results(graph.result_, tmp_path, level=0.9, adjust="bh")
    coefficients, edges = read_csv(tmp_path / "coefficients.csv"), read_csv(tmp_path / "edges.csv")
    assert list(coefficients) == ["response", "covariate", *STATISTIC_COLUMNS, "df"]
    assert list(edges) == ["node_a", "node_b", *STATISTIC_COLUMNS, "partial_correlation", "df"]
    for table, inference in ((coefficients, graph.coef_inference_), (edges, graph.precision_inference_)):
        np.testing.assert_array_equal(
            table[STATISTIC_COLUMNS[:-1]], inference.table(0.9, "bh")[STATISTIC_COLUMNS[:-1]]
        )
    assert coefficients.query("covariate == 'constant'")["note"].str.contains("constant").all()


def test_contrast_interval_level(graph, tmp_path):
    write_results(graph.result_, tmp_path, level=0.8)
    contrast = read_csv(tmp_path / "tests.csv").query("test == 'contrast'")
    assert len(contrast) == 3
    np.testing.assert_allclose(
        contrast["ci_high"] - contrast["estimate"],
        stats.t.ppf(0.9, contrast["denominator_df"]) * contrast["std_error"],
    )


def test_report_contrast_level(graph, tmp_path):
    write_results(graph.result_, tmp_path, level=0.8)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    content = json.loads(re.search(r'id="tests".*?json">(.*?)</script>', page, re.DOTALL)[1])
    columns = {column["heading"]: column["values"] for column in content["columns"]}
    expected = read_csv(tmp_path / "tests.csv")
    for heading, name in (("80% low", "ci_low"), ("80% high", "ci_high")):
        np.testing.assert_array_equal(np.frombuffer(base64.b64decode(columns[heading])), expected[name])


def test_joint_test_column_types(frames, tmp_path):
    write_results(ds.DebiasedLasso(tests={"joint": [0, 1]}).fit(*frames).result_, tmp_path, format="parquet")
    intervals = pd.read_parquet(tmp_path / "tests.parquet")[["ci_low", "ci_high"]]
    assert intervals.isna().all(axis=None) and (intervals.dtypes == "float64").all()


def test_sparse_tables(graph, huber, tmp_path):
    write_results(graph.result_, tmp_path, format="parquet")
    names = graph.result_.layout
    slopes = pd.read_parquet(tmp_path / "sparse_coefficients.parquet").set_index(["response", "covariate"])
    wide = (
        slopes["sparse"].unstack().reindex(index=names.responses, columns=["(intercept)", *names.covariates])
    )
    np.testing.assert_array_equal(wide.fillna(0), np.c_[graph.intercept_, graph.coef_])
    entries = pd.read_parquet(tmp_path / "sparse_precision.parquet").set_index(["node_a", "node_b"])
    square = entries["sparse"].unstack().reindex(index=names.responses, columns=names.responses)
    np.testing.assert_array_equal(square.fillna(0), np.triu(graph.precision_))

    write_results(huber.result_, tmp_path)
    kept = read_csv(tmp_path / "sparse_coefficients.csv").query("abs(thresholded) > 0")
    assert kept[["covariate", "thresholded"]].values.tolist() == [["'+x", huber.thresholded_coef_[1]]]


def test_saved_fit_and_network(graph, tmp_path):
    write_results(graph.result_, tmp_path)
    np.testing.assert_array_equal(ds.load(tmp_path / "fit.npz").coef_inference_.z, graph.coef_inference_.z)
    assert list(nx.read_graphml(tmp_path / "network.graphml").edges) == [("y1", "y2")]


def test_summary_json(graph, huber, tmp_path):
    write_results(huber.result_, tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_bytes(), parse_constant=pytest.fail)
    assert summary["settings"]["tau"] == "inf" and summary["version"] == ds.__version__
    write_results(graph.result_, tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_bytes(), parse_constant=pytest.fail)
    assert summary["findings"] == {
        "coefficients": {"tested": 18, "significant": 1},
        "edges": {"tested": 3, "significant": 1},
    }


def test_formula_and_path_escaping(graph, tmp_path):
    output_directory = tmp_path / "deep" / "down" / "out"
    files = write_results(graph.result_, output_directory)
    assert {file for file in tmp_path.rglob("*") if file.is_file()} == set(files)
    cells = set()
    for file in output_directory.glob("*.csv"):
        with file.open(newline="", encoding="utf-8") as stream:
            next(stream)
            cells.update(cell for row in csv.reader(stream, quoting=csv.QUOTE_NONNUMERIC) for cell in row)
    texts = {cell for cell in cells if isinstance(cell, str)}
    assert {f"'{name}" for name in (*FORMULAS, "=y3", "=joint", "=site")} | {'say "a,b"\né'} <= texts
    assert not [text for text in texts if text.strip().startswith(tuple("=+-@"))]


def test_csv_nan_and_quoting():
    write_table(pd.DataFrame({"name": ["=A1"], "z": [np.nan]}), stream := io.BytesIO(), "csv")
    assert stream.getvalue() == b"""name,z\n"'=A1",\n"""


@pytest.mark.parametrize("parameter", ["adjust", "family", "format"])
def test_invalid_choice(huber, tmp_path, parameter):
    with pytest.raises(ParameterError, match="'xlsx'") as caught:
        write_results(huber.result_, tmp_path, **{parameter: "xlsx"})
    assert caught.value.parameters == [parameter] and not read_directory(tmp_path)


def test_parquet_names(graph, tmp_path):
    write_results(graph.result_, tmp_path, format="parquet")
    assert pd.read_parquet(tmp_path / "coefficients.parquet")["covariate"][:5].tolist() == FORMULAS


def test_significant_only_site_tables(graph, tmp_path):
    write_results(graph.result_, tmp_path, significant_only=True)
    for name in ("coefficients", "coefficient_agreement"):
        assert read_csv(tmp_path / f"{name}.csv").iloc[:, :2].values.tolist() == [["y1", "'+x"]]
    site_edges = read_csv(tmp_path / "site_edges.csv")
    assert site_edges[["node_a", "node_b"]].values.tolist() == [["y1", "y2"]] * 3
    np.testing.assert_array_equal(
        site_edges["estimate"], [site.estimate[0, 1] for site in graph.result_.site_edges.values()]
    )


def test_replace_previous_run(graph, huber, tmp_path):
    write_results(graph.result_, tmp_path, format="parquet")
    (tmp_path / "notes.txt").write_text("mine")
    summary = json.loads((tmp_path / "summary.json").read_bytes())
    summary["files"] += ["notes.txt"]
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    files = write_results(huber.result_, tmp_path)
    assert set(read_directory(tmp_path)) == {"notes.txt", *(file.name for file in files)}


@pytest.mark.parametrize("name", ["summary.json", "edges.csv", "report.html"])
def test_conflicting_file(huber, tmp_path, name):
    (tmp_path / name).write_text("[1]")
    with pytest.raises(ds.InputError, match=name):
        write_results(huber.result_, tmp_path)
    assert read_directory(tmp_path) == {name: b"[1]"}


@pytest.fixture
def sigint_handler():
    """A shell makes its background jobs ignore SIGINT."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("sigint_handler")
def test_interrupt_during_write(graph, huber, tmp_path, monkeypatch):
    write_results(huber.result_, tmp_path)
    before = read_directory(tmp_path)
    monkeypatch.setattr(folder, "render_report", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        write_results(graph.result_, tmp_path)
    assert read_directory(tmp_path) == before


def patch_move(monkeypatch, number, callback):
    """Run `callback` before move `number` of those that replace a run."""
    replace, moves = Path.replace, []

    def replace_with_callback(source, target):
        if source.parent != target.parent:
            moves.append(source)
            if len(moves) == number:
                callback()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_with_callback)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.usefixtures("sigint_handler")
@pytest.mark.parametrize("number", [1, 8])
def test_interrupt_during_move(graph, huber, tmp_path, monkeypatch, number):
    write_results(huber.result_, tmp_path / "out")
    write_results(graph.result_, tmp_path / "whole")
    patch_move(monkeypatch, number, lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        write_results(graph.result_, tmp_path / "out")
    assert read_directory(tmp_path / "out").keys() == read_directory(tmp_path / "whole").keys()


@pytest.mark.parametrize("number", [2, 8])
def test_failed_move_rollback(graph, huber, tmp_path, monkeypatch, number):
    def raise_permission_error():
        raise PermissionError(13, "The file is open in another program")

    write_results(huber.result_, tmp_path)
    before = read_directory(tmp_path)
    patch_move(monkeypatch, number, raise_permission_error)
    with pytest.raises(StorageError, match="open in another program"):
        write_results(graph.result_, tmp_path)
    assert read_directory(tmp_path) == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_disk_full(graph, huber, tmp_path):
    graph.save(tmp_path / "graph.npz")
    write_results(huber.result_, tmp_path / "out")
    before = read_directory(tmp_path / "out")
    script = """
import resource, desparse
from desparse.report.folder import write_results
result = desparse.load("graph.npz").result_
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
write_results(result, "out")
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert re.search("StorageError: .*'out'.*File too large", process.stderr)
    assert read_directory(tmp_path / "out") == before
