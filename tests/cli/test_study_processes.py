"""Whole studies, in which each party is a process with its own home directory and only its own file."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from study.support import assert_same_z, fit_in_memory, make_tables

from desparse import study
from desparse.estimators import ESTIMATORS

TIMEOUT_SECONDS = 300


class PartyProcess:
    def __init__(self, home, *arguments):
        home.mkdir()
        self.home, self.arguments = (
            home,
            [*map(str, arguments), "--timeout", str(TIMEOUT_SECONDS), "--n-jobs", "1"],
        )

    def start_process(self):
        self.process = subprocess.Popen(
            [sys.executable, "-c", "from desparse.cli import main; main()", "study", *self.arguments],
            cwd=self.home,
            env=os.environ | {"HOME": str(self.home), "USERPROFILE": str(self.home)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def kill_process(self):
        self.process.kill()
        self.process.communicate()


def wait_until(condition, parties):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        for party in parties:
            assert not party.process.poll(), party.process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("model", ESTIMATORS)
def test_study_in_separate_processes(tmp_path, model):
    directory, tables = tmp_path / "study", make_tables(responses=1 if model == "huber" else 10, scaled=True)
    study.create(directory, ESTIMATORS[model](), list(tables), responses="y*")
    parties = [PartyProcess(tmp_path / "coordinator", "advance", directory, "--out", "results")]
    for site, table in tables.items():
        parties.append(
            PartyProcess(tmp_path / site, "respond", directory, "--site", site, "--data", "table.parquet")
        )
        table.to_parquet(tmp_path / site / "table.parquet")

    with ExitStack() as stack:
        for party in parties:
            party.start_process()
            stack.callback(party.kill_process)
        if model == "huber":  # it has enough rounds to be interrupted mid-fit
            for party, name in ((parties[2], "request-003.npz"), (parties[0], "answer-005-site2.npz")):
                wait_until((directory / name).exists, parties)
                party.kill_process()
                party.start_process()
        wait_until(lambda: all(party.process.poll() == 0 for party in parties), parties)
        outputs = [party.process.stdout.read() for party in parties]

    expected = fit_in_memory(ESTIMATORS[model](), tables)
    assert_same_z(study.results(directory), expected)
    coefficients = pd.read_csv(tmp_path / "coordinator" / "results" / "coefficients.csv")
    np.testing.assert_allclose(coefficients["z"], expected.coef_inference_.z.ravel(), rtol=0, atol=1e-6)
    assert all(study.status(directory).fingerprint in text and "Finished" in text for text in outputs)
    keys = {path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("identity.json")}
    assert keys == set(tables)
