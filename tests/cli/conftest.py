import shlex

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from desparse.cli import app


@pytest.fixture
def desparse(tmp_path, monkeypatch):
    """Run a command line in an empty directory, and assert its exit status."""
    monkeypatch.chdir(tmp_path)

    def run_command(line, status=0):
        outcome = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False, prog_name="desparse")
        assert outcome.exit_code == status, outcome.output
        return outcome

    return run_command


@pytest.fixture
def patients(tmp_path):
    """A table in which x1 drives y1, and y1 and y2 share noise. It is saved as all.csv."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        random.normal(size=(300, 9)), columns=["y1", "y2", "y3", "x1", "x2", "x3", "x4", "x5", "x6"]
    )
    frame["y2"] += frame["y1"]
    frame["y1"] += frame["x1"]
    frame["hospital"] = np.repeat(["a", "b", "c"], [140, 100, 60])
    frame.to_csv(tmp_path / "all.csv", index=False)
    return frame
