"""The stored keys and their order, on which digests, signatures and unfinished studies depend."""

import json
from pathlib import Path

import pytest
from study.support import Consortium, make_small_tables

from desparse.protocol.archive import unpack_archive
from desparse.study.config import StudyConfig


@pytest.fixture(scope="module")
def consortium(tmp_path_factory):
    tables = {site: table.assign(x4=1.0 * (table.index == 0)) for site, table in make_small_tables().items()}
    consortium = Consortium(tmp_path_factory.mktemp("keys"), tables)
    consortium.run_study(allow="few-rows", min_rows=7)
    return consortium


def format_keys(mapping):
    return " ".join(mapping)


def test_config_digest():
    path = Path(__file__).parent / "stored" / "format1" / "study.json"
    config = StudyConfig.from_path(path)
    assert config.digest == "c747058e77323c694a104df660dcd123e0bc969802d930dfe5ed62cd38be03d2"
    assert config.to_bytes() == path.read_bytes()


def test_config_keys(consortium):
    assert format_keys(json.loads(consortium.read_files()["study.json"])) == (
        "format protocol written_by id sites model settings selection columns masked min_differing exchanges"
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("join-site1", "keys description"),
        ("request-001", "parts steps joins left_out"),
        ("request-002", "parts steps screening set_aside"),
        ("answer-002-site1", "parts words values request fingerprint set_aside hidden_among"),
        ("total-002", "request answers parts values"),
        ("result", "fit rounds"),
    ],
)
def test_message_keys(consortium, name, expected):
    tree = unpack_archive(consortium.read_files()[f"{name}.npz"])
    assert format_keys(tree) == "format study plan kind round site body"
    assert format_keys(tree["body"]) == expected


def test_nested_keys(consortium):
    assert format_keys(consortium.read_message("join", 0, "a").body["keys"]) == "exchange signing"
    part = consortium.read_message("answer", 2, "a").body["parts"][0]
    assert format_keys(part) == "kind reveals sites masked arrays symmetric notes length"


def test_site_state_keys(consortium):
    state = {path.stem: json.loads(path.read_text()) for path in consortium.get_home("a").rglob("*.json")}
    assert state["rules"] == {"allow": ["few-rows"], "min_rows": 7, "min_differing": 5, "audit": False}
    assert format_keys(state["identity"]) == "plan keys"
    assert format_keys(state["identity"]["keys"]) == "exchange signing"
    record = state["round-002"]
    assert format_keys(record) == "request rare crowds arrangement"
    assert record["request"] == consortium.read_message("request", 2).digest
    assert (record["rare"], record["arrangement"]) == ([4], "")
    assert all(entry == [["a", "b", "c"], True] for entry in record["crowds"].values()) and record["crowds"]
