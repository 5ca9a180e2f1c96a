import numpy as np
import pytest

ALL = "all.csv --responses 'y*' --site hospital"


def test_check_output(desparse, patients, tmp_path):
    patients = patients.assign(copy=patients["x3"], same=0.1, sex=np.resize(["f", "m"], 300))
    patients.loc[[3, 150], "x2"] = np.nan
    patients.loc[298:, "hospital"] = "tiny"
    patients.to_csv("all.csv", index=False)
    printed = desparse(f"check {ALL} --missing drop --method owavg --transform y3=asinh --out out").stdout

    def find_line(start):
        return next(line for line in printed.splitlines() if line.strip().startswith(start))

    assert "Rows: 296, at 3 sites." in printed
    assert find_line("'a'") == "  'a': 139 rows, 1 dropped"
    assert "excluded" in find_line("'tiny'")
    assert find_line("'x2'").endswith("2 rows") and find_line("'y3'").endswith("asinh")
    assert "the reference is" in find_line("'sex'") and "constant" in find_line("'same'")
    assert "x3" in find_line("'copy'")
    assert "1 to 2 rounds," in printed and " MB" in printed
    assert [file.name for file in tmp_path.iterdir()] == ["all.csv"]


@pytest.mark.parametrize(
    ("arguments", "model"),
    [
        (ALL, "lasso"),
        (f"graph {ALL}", "graph"),
        (f"{ALL} --method scdl", "huber"),
        (f"{ALL} --tau auto", "huber"),
        (f"{ALL} --graph-alpha 0.1", "graph"),
        (f"{ALL} --no-covariates", "graph"),
    ],
)
def test_model_inference(desparse, patients, arguments, model):
    assert f"A fit of {model}" in desparse(f"check {arguments}").stdout


def test_check_raises_fit_error(desparse, patients):
    patients.assign(y1=patients["y1"] > 0).astype({"y1": int}).to_csv("all.csv", index=False)
    message = desparse(f"huber {ALL} --out out", status=2).stderr
    assert "'y1'" in message and "desparse lasso" in message
    assert message.splitlines()[-1] in desparse(f"check huber {ALL}", status=2).stderr
