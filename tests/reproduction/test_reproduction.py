import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from desparse import ConditionalGraph
from desparse.exceptions import InputError
from desparse.reproduction import huber_scenarios
from desparse.reproduction.competitors import fit_with_status
from desparse.reproduction.experiments import ComparisonTable, Experiment, filter_records, summarize_records
from desparse.reproduction.graph_paper import build_graph_experiments
from desparse.reproduction.graph_scenarios import GraphDesign
from desparse.reproduction.huber_paper import build_huber_experiments
from desparse.reproduction.runner import run_experiments, select_experiments, write_report
from desparse.reproduction.store import Scenario, load_records
from desparse.simulate import graph_design, make_chain_precision


class CountingExperiment:
    """An experiment whose value is the replication's index, and which can be interrupted."""

    def __init__(self, stop_at=None):
        self.calls, self.stop_at = [], stop_at
        scenarios = [Scenario(column, "toy", self.make_runner(column)) for column in ("printed", "default")]
        paper = [{"row": "a", "measure": "mean", "value": 0.5}]
        table = ComparisonTable("Means", ["row"], "measure", digits=2)
        self.experiments = [Experiment("toy", "Toy", scenarios * 2, [table], published=paper)]

    def make_runner(self, column):
        def run_replication(replication):
            if len(self.calls) == self.stop_at:
                raise KeyboardInterrupt
            self.calls.append((column, replication))
            return [{"row": "a", "measure": "mean", "value": replication, "note": "Mind this." * replication}]

        return run_replication


def test_resume(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_experiments(CountingExperiment(stop_at=3).experiments, tmp_path, 3)
    second = CountingExperiment()
    run_experiments(second.experiments, tmp_path, 3)
    assert second.calls == [("default", 1), ("printed", 2), ("default", 2)]
    report = write_report(second.experiments, tmp_path)
    assert "Replications: printed 3, default 3." in report
    assert "| a   | 0.50        | 1.00 ±.58 | 1.00 ±.58 |" in report
    assert "(1 replication(s)): Mind this.\n" in (tmp_path / "toy.md").read_text(encoding="utf-8")


def test_redo_column(tmp_path):
    run_experiments(CountingExperiment().experiments, tmp_path, 3)
    rerun = CountingExperiment()
    run_experiments(rerun.experiments, tmp_path, 1, ["default"], redo=True)
    assert rerun.calls == [("default", 0)]
    assert "Replications: printed 3, default 1." in write_report(rerun.experiments, tmp_path)


@pytest.mark.parametrize(("content", "parameters"), [("{", []), ('{"format": 3, "records": []}', ["out"])])
def test_unreadable_replication(tmp_path, content, parameters):
    experiments = CountingExperiment().experiments
    run_experiments(experiments, tmp_path, 1)
    next(tmp_path.rglob("0.json")).write_text(content)
    with pytest.raises(InputError, match=r"0\.json") as error:
        write_report(experiments, tmp_path)
    assert error.value.parameters == parameters


@pytest.mark.parametrize(
    ("note", "failed", "replaced"),
    [
        ("", False, False),
        ("A solver did not converge.", True, False),
        ("Refused: There are too few rows.", True, False),
        ("The bias was removed: these estimates are those of the summed cross-products.", False, True),
    ],
)
def test_format_1_records(tmp_path, note, failed, replaced):
    counting = CountingExperiment()
    path = tmp_path / "replications" / "default" / "toy" / "0.json"
    path.parent.mkdir(parents=True)
    record = {"row": "a", "measure": "mean", "value": 7, "note": note}
    path.write_text(json.dumps({"format": 1, "records": [record]}))
    run_experiments(counting.experiments, tmp_path, 2, ["default"])
    assert counting.calls == [("default", 1)]
    records = load_records(counting.experiments[0].scenarios, tmp_path)
    assert records[["value", "failed", "replaced"]].values.tolist() == [
        [7, failed, replaced],
        [1, False, False],
    ]
    assert "4.00 ±3.00" in write_report(counting.experiments, tmp_path)


def test_monte_carlo_error():
    records = pd.DataFrame({"row": list("aabb"), "value": [1, 3, 2, 2], "error": [0.1, 0.1, 0.5, 0.5]})
    assert summarize_records(records)["error"].tolist() == pytest.approx([1, 0.5 / np.sqrt(2)])


def test_graph_experiments(tmp_path):
    # With this many entries, one replication's mean coverage has a standard deviation of about 0.01.
    experiments = build_graph_experiments(GraphDesign(3200, 28, 10, density=0.1), n_jobs=1)
    run_experiments(experiments, tmp_path, 1)
    report = write_report(experiments, tmp_path)
    assert "| -  " not in report.split("## Gamma in")[0]
    table = pd.read_csv(tmp_path / "table1.csv")
    errors = filter_records(table, measure="error").groupby("column").size()
    assert errors.to_dict() == {"paper": 92, "printed": 92, "default": 92}
    coverage = filter_records(table, measure="coverage", column="default", entries="zero")["value"]
    assert coverage.mean() == pytest.approx(0.95, abs=0.04)
    assert {path.name for path in tmp_path.glob("*.png")} == {"figure1.png", "figure2.png"}


def test_replaced_average_count(tmp_path):
    sample = graph_design([40] * 15, 20, 2, seed=0, precision=make_chain_precision(20))
    model = ConditionalGraph("owavg")
    status = fit_with_status(model, sample.X, sample.Y, sample.sites)
    assert model.diagnostics_["fit"]["leftover_bias"]["edges"]["removed"]
    assert status["replaced"] and not status["failed"]
    experiments = [Experiment("toy", "Toy", [Scenario("default", "toy", lambda _: [{"value": 0} | status])])]
    run_experiments(experiments, tmp_path, 1)
    assert "1 of them report an average" in write_report(experiments, tmp_path)


def test_huber_metrics():
    design = huber_scenarios.HuberDesign("normal", n=400, M=2, p=10)
    records = pd.DataFrame(huber_scenarios.measure_accuracy("default", design, 1, 0))
    table = records.pivot(index="estimator", columns="measure", values="value")
    assert len(table) == 6 and (table["C"] == 6).all()
    assert ((table["l_inf"] < table["l2"]) & (table["l2"] < 0.3)).all()


def test_trend_ratios():
    (trends,) = select_experiments(build_huber_experiments(), ["Trends"])
    names = [name for pair in huber_scenarios.ESTIMATORS.values() for name in pair]
    records = pd.DataFrame(
        asdict(huber_scenarios.HuberDesign(n=200, p=p))
        | {
            "column": "printed",
            "replication": replication,
            "estimator": name,
            "measure": "l2",
            "value": value,
        }
        for p, values in ((200, (1, 1)), (600, (2, 4)))
        for replication, value in enumerate(values)
        for name in names
    )
    table = trends.tables[0].build_frame(records)
    assert table.iloc[0].tolist() == ["3.00 ±1.00"]
