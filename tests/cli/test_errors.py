from pathlib import Path

import numpy as np
import pytest

from desparse.cli.parameter_references import format_for_cli

ALL = "all.csv --responses 'y*' --site hospital --out out"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("lasso absent.csv --responses y1 --out out", "absent.csv"),
        ("lasso all.csv --responses Y_1 --out out", "'Y_1'"),
        ("lasso all.csv --responses y1,y2 --out out", "repeat the option"),
        (f"lasso {ALL} --targets x1,x2", "repeat the option"),
        ("lasso all.csv --responses '[/red]' --out out", "'[/red]'"),
        ("lasso all.csv --responses y1 --site clinic --out out", "'clinic'"),
        ("graph all.csv --responses y1 --out out", "desparse lasso"),
        (f"lasso {ALL} --exclude 'x*'", "--covariates"),
        (f"lasso {ALL} --method sadl", "--method sadl"),
        (f"lasso {ALL} --nodewise-alpha much", "--nodewise-alpha much"),
        (f"lasso {ALL} --nodewise-alpha much", "'auto', 'paper'"),
        (f"huber {ALL} --alpha paper", "--alpha paper"),
        (f"lasso {ALL} --max-iter 1.5", "--max-iter"),
        (f"lasso {ALL} --alpha nan", "--alpha nan"),
        (f"huber {ALL} --tau -1", "--tau -1"),
        (f"lasso {ALL} --n-jobs 0", "--n-jobs 0"),
        (f"lasso {ALL} --fit-intercept maybe", "'site', 'common', 'none'"),
        (f"lasso {ALL} --missing ignore", "--missing ignore"),
        (f"lasso {ALL} --memory lots", "--memory"),
        (f"lasso {ALL} --level 95", "--level"),
        (f"lasso {ALL} --level 0.05", "--level"),
        (f"lasso {ALL} --adjust fdr", "--adjust"),
        (f"lasso {ALL} --family each", "--family"),
        (f"lasso {ALL} --format xlsx", "--format"),
        (f"lasso {ALL} --transform log", "--transform"),
        (f"lasso {ALL} --transform x1=log", "'x1'"),
        (f"lasso {ALL} --transform x1=asinh --transform x1=log1p", "both 'asinh' and 'log1p'"),
        (f"lasso {ALL} --test a=x1 --test a=x2", "--test"),
        (f"lasso {ALL} --test 'contrast(x1,x2)'", "'high=-1'"),
        (f"lasso {ALL} --test 'contrast(x1=one)'", "'x1'"),
        (f"lasso {ALL} --test empty=", "'empty'"),
        (f"lasso {ALL} --targets x9", "'x9'"),
        (f"lasso {ALL} --pin a=disk", "--scheduler"),
        (f"graph {ALL} --covariates x1 --no-covariates", "--no-covariates"),
        (f"check lasso {ALL} --tau 2", "--tau"),
        (f"check huber {ALL} --groups x1", "--groups"),
        ("lasso all.csv --responses y1 --out all.csv/results", "'all.csv'"),
    ],
)
def test_invalid_input(desparse, patients, line, cause):
    outcome = desparse(line, status=2)
    (message,) = [line for line in outcome.stderr.splitlines() if not line.startswith("[")]
    assert message.startswith("Error: ") and cause in message
    assert not outcome.stdout and not Path("out").exists()


def test_missing_value_remedy(desparse, patients):
    patients.assign(x2=patients["x2"].where(patients.index != 7, np.nan)).to_csv("all.csv", index=False)
    message = desparse(f"lasso {ALL}", status=2).stderr
    assert "'x2'" in message and "--missing drop" in message


def test_pattern_hint_once(desparse, patients):
    assert desparse(f"lasso {ALL} --exclude x1,x2", status=2).stderr.count("repeat the option") == 1


def test_coordinator_option_hint(desparse, patients):
    patients.assign(x2=patients["x2"].where(patients.index != 7, np.nan)).to_csv("all.csv", index=False)
    desparse("study create study lasso --sites a,b,c --responses y1")
    message = desparse("study respond study --site a --data all.csv --home home", status=2).stderr
    assert "--missing drop" in message and "'study create'" in message


def test_unknown_flag(desparse, patients):
    assert "--tau" in desparse(f"lasso {ALL} --tau 2", status=2).stderr


@pytest.mark.parametrize(
    ("python", "command"),
    [
        ("Or use `fit_intercept='common'`.", "Or use --fit-intercept common."),
        ("Try `fit_intercept=False`, or `refit=False`.", "Try --fit-intercept none, or --no-refit."),
        ("`graph_alpha=0` needs more rows.", "--graph-alpha 0 needs more rows."),
        ("`tol=1e-08` is too small.", "--tol 1e-08 is too small."),
        ("Increase `memory`, or use `alpha=None`.", "Increase --memory, or use --alpha auto."),
        ("Use `exclude`, `categorical` or `transforms`.", "Use --exclude, --categorical or --transform."),
        ("Use `keep_sites=False` and `targets=None`.", "Use no --keep-sites and no --targets."),
        ("Use `keep_sites=True` and `masked=False`.", "Use --keep-sites and --unmasked."),
        (
            "The site's '`n_jobs`' and the site's `max_iter`.",
            "The site's '`n_jobs`' and the site's --max-iter.",
        ),
    ],
)
def test_parameter_references(python, command):
    assert format_for_cli(python) == command


@pytest.mark.parametrize(
    "message",
    [
        "Column 'level=3' and \"it's n_jobs\" differ.",
        "data/site=a/n_jobs.csv and max_iter.csv lack a header.",
        "site=a/part.parquet is empty.",
        "--level is wrong, and so is --tau=2.",
    ],
)
def test_user_text_unchanged(message):
    assert format_for_cli(message) == message
