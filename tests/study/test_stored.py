"""Every release must open the stored studies. Never change those files: add a format, with stored/make.py."""

import json
import shutil
from pathlib import Path

import pytest

from desparse import study
from desparse.study.config import FORMAT


@pytest.fixture(params=range(1, FORMAT + 1))
def stored_study(request, tmp_path, monkeypatch):
    """Simulate a later release, with another protocol and none of the study's queries."""
    monkeypatch.setattr("desparse.protocol.serialization._CLASSES_BY_TAG", {})
    monkeypatch.setattr("desparse.study.config.PROTOCOL", -1)
    monkeypatch.delattr("desparse.study.coordinator.replay_fit")
    directory = Path(__file__).parent / "stored" / f"format{request.param}"
    expected = json.loads(directory.with_suffix(".json").read_text())
    return shutil.copytree(directory, tmp_path / "study"), expected


def test_stored_status(stored_study):
    directory, expected = stored_study
    status = study.advance(directory)
    assert status == study.status(directory)
    assert (status.finished, status.exchange, status.sites) == (True, 4, ("north", "south", "west"))
    assert status.fingerprint == expected["fingerprint"]

    for name in ("result.npz", "total-003.npz", "answer-003-site2.npz"):
        (directory / name).unlink()
    assert study.status(directory).waiting_for == ("south",)


def test_stored_messages(stored_study):
    directory, _ = stored_study
    texts = {path.name: study.inspect(path) for path in directory.iterdir()}
    assert len(texts) == 20
    assert "Number of rows: 20." in texts["join-site2.npz"]
    assert "signed with the key that site 'west' joined with" in texts["answer-002-site3.npz"]
    for name in ("request-002.npz", "answer-002-site1.npz", "total-002.npz"):
        assert "the covariances among columns" in texts[name]


def test_stored_results(stored_study):
    directory, expected = stored_study
    fit = study.results(directory)
    assert fit.coef_inference_.estimate.tolist() == expected["estimate"]
    assert fit.coef_inference_.std_error.tolist() == expected["std_error"]
    assert fit.precision_inference_.z[0, 1] == expected["edge_z"]
    assert fit.coef_inference_.table()["covariate"].tolist() == ["dose", "dose"]
