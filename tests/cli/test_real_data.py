"""The public data sets fit unmodified, and the output names their known irregularities."""

import json
import re
from pathlib import Path
from shlex import quote

import pandas as pd
import pytest

CRIME = (
    "--responses ViolentCrimesPerPop --covariates population:PolicBudgPerPop --site state "
    "--exclude LemasSwornFT:PolicAveOTWorked --exclude PolicCars:LemasGangUnitDeploy "
    "--exclude PolicBudgPerPop --exclude OtherPerCap --missing drop"
)


@pytest.fixture
def fit_file(desparse, real_data):
    def fit_file(command, file, options, status=0):
        return desparse(f"{command} {quote(str(real_data / file))} {options} --out out", status).output

    return fit_file


def read_diagnostics():
    return json.loads(Path("out/summary.json").read_bytes())["diagnostics"]


def test_tcga_loci(fit_file):
    fit_file("graph", "tcga.parquet", "--responses 'hsa-*' --covariates 'cn_*' --site cancer_type")
    table = pd.read_csv("out/coefficients.csv", index_col="covariate", engine="pyarrow")
    loci = {"hsa-mir-25": "cn_chr7_100Mb", "hsa-mir-17": "cn_chr13_92Mb", "hsa-mir-30d": "cn_chr8_136Mb"}
    for response, locus in loci.items():
        response_rows = table[table["response"] == response]
        assert response_rows["z"].idxmax() == locus and response_rows.loc[locus, "p_value"] < 0.05 / 611
    assert len(table) == 385 * 611


def test_crime_invalid_columns(fit_file):
    columns = "--responses ViolentCrimesPerPop --site state"
    assert "'communityname'" in fit_file("huber", "communities_crime.csv", columns, status=2)
    message = fit_file(
        "huber", "communities_crime.csv", f"{columns} --covariates population:PolicBudgPerPop", 2
    )
    assert "'OtherPerCap'" in message and re.search(r"1,?872", message) and re.search(r"2,?215", message)
    assert "'LemasSwornFT'" in message


@pytest.mark.parametrize("command", ["huber", "lasso --method owavg"])
def test_crime_by_state(fit_file, command):
    printed = fit_file(command, "communities_crime.csv", CRIME)
    assert all(detail in printed for detail in ("OwnOccQrange", "RentQrange", "221 rows", "'IL', 'MI'"))
    assert ("excluded" in read_diagnostics()["sites"]["DC"]) == ("owavg" in command)


def test_sachs_site_constant_columns(fit_file):
    printed = fit_file("graph", "sachs.csv", "--responses raf:jnk --site condition --transform raf:jnk=log")
    assert "'cd3_cd28'" in printed and "constant" in read_diagnostics()["set_aside"]["cd3_cd28"]
    assert len(read_diagnostics()["set_aside"]) == 9
    edges = pd.read_csv("out/edges.csv", index_col=["node_a", "node_b"]).query("p_adjusted < 0.05")
    assert {("raf", "mek"), ("erk", "akt"), ("pip2", "pip3"), ("pkc", "p38")} <= set(edges.index)


def test_blogfeedback_tau(fit_file, real_data):
    fit_file("huber", "blogfeedback.parquet", "--responses V281 --site basetime")
    diagnostics = read_diagnostics()
    assert diagnostics["converged"] and diagnostics["responses"]["V281"]["tau"] > 0
    values = pd.read_parquet(real_data / "blogfeedback.parquet").nunique()
    reasons = [diagnostics["set_aside"][name] for name in values.index[values == 1]]
    assert len(reasons) == 59 and all("constant" in reason for reason in reasons)


def test_mice_duplicate_markers(fit_file):
    printed = fit_file("graph", "mice_eqtl.csv", "--responses 1415889_a_at:1460509_at")
    assert "D7Mit56" in printed and "D7Mit76" in printed
    assert "D7Mit76" in read_diagnostics()["set_aside"]["D7Mit56"]


def test_riboflavin_no_collinearity(fit_file):
    assert "'sample'" in fit_file("lasso", "riboflavin.parquet", "--responses y", status=2)
    printed = fit_file("lasso", "riboflavin.parquet", "--responses y --exclude sample --targets 'YXL*'")
    assert "4,088 covariates" in printed and not read_diagnostics()["set_aside"]
    assert pd.read_csv("out/coefficients.csv")["std_error"].gt(0).all()
