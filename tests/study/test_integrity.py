"""Changed keys, data, settings and messages are rejected, and nothing is counted twice."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from study.support import Consortium, assert_same_z, fit_in_memory, make_small_tables

import desparse as ds
from desparse import study
from desparse.data import SiteSchema
from desparse.exceptions import DisclosureError, InputError
from desparse.study import messages
from desparse.study.directory import StudyDirectory
from desparse.study.keys import PrivateKeys
from desparse.study.participants import encode_join
from desparse.study.site_state import SiteStateStore


@pytest.fixture
def consortium(tmp_path):
    """Every site has answered round 2, and the coordinator has yet to add the answers."""
    consortium = Consortium(tmp_path / "ours")
    consortium.run_exchanges(2)
    consortium.respond_at_all_sites()
    return consortium


def modify_config(consortium, **fields):
    path = consortium.directory / "study.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def encode_join_with_new_keys(consortium, site):
    schema = SiteSchema.from_dict(consortium.read_message("join", 0, site).body["description"])
    return encode_join(StudyDirectory(consortium.directory).config, schema, PrivateKeys.generate())


def test_resend_same_bytes(consortium, monkeypatch):
    files = consortium.read_files()
    monkeypatch.delattr("desparse.study.site_data.compute_aggregates")
    assert consortium.respond("b").written == ()
    (consortium.directory / "answer-002-site2.npz").unlink()
    (consortium.directory / "join-site2.npz").write_bytes(b"half")
    assert len(consortium.respond("b").written) == 2
    assert consortium.read_files() == files


def test_commands_are_idempotent(tmp_path):
    consortium = Consortium(tmp_path)
    for _ in range(5):
        consortium.respond_at_all_sites()
        consortium.run_exchanges()
        files = consortium.read_files()
        assert study.advance(consortium.directory).written == ()
        assert consortium.read_files() == files
    assert_same_z(study.results(consortium.directory), fit_in_memory(ds.DebiasedLasso(), consortium.tables))


@pytest.mark.parametrize("exchanges", [0, 1, 3])
def test_changed_data(tmp_path, exchanges):
    consortium = Consortium(tmp_path)
    consortium.respond_at_all_sites()
    if exchanges:
        consortium.run_exchanges(exchanges)
    table, files = consortium.tables["a"], consortium.read_files()
    perturbed, swapped = table.copy(), table.copy()
    perturbed.iloc[7, 2] = np.nextafter(perturbed.iloc[7, 2], 9)
    swapped.loc[[0, 1], "y0"] = table.loc[[1, 0], "y0"].to_numpy()
    for changed in (perturbed, swapped, table.iloc[1:]):
        with pytest.raises(InputError, match="'a'.*`data`"):
            consortium.respond("a", changed)
    assert consortium.read_files() == files
    consortium.respond("a", table.iloc[::-1])
    assert_same_z(consortium.run_study(), fit_in_memory(ds.DebiasedLasso(), consortium.tables))


def test_changed_clusters(tmp_path):
    tables = {site: table.assign(family=table.index // 2) for site, table in make_small_tables().items()}
    consortium = Consortium(tmp_path, tables, clusters="family")
    consortium.run_exchanges(2)
    with pytest.raises(InputError, match="`data`"):
        consortium.respond("a", tables["a"].assign(family=tables["a"].index % 20))
    assert consortium.respond("a", tables["a"].iloc[::-1]).written


def test_changed_row_order_with_folds(tmp_path):
    consortium = Consortium(tmp_path, estimator=ds.DebiasedHuber(threshold="cv"))
    consortium.run_exchanges(2)
    with pytest.raises(InputError, match="`data`"):
        consortium.respond("a", consortium.tables["a"].iloc[::-1])


def test_rejoin_after_first_request(consortium):
    with pytest.raises(InputError, match="`rejoin`"):
        consortium.respond("a", consortium.tables["a"].iloc[1:], rejoin=True)


def test_second_home(consortium):
    files = consortium.read_files()
    with pytest.raises(InputError, match="join-site1.npz.*`rejoin=True`"):
        consortium.respond("a", home=consortium.root / "elsewhere")
    assert consortium.read_files() == files


def test_changed_keys(consortium):
    (consortium.directory / "join-site3.npz").write_bytes(encode_join_with_new_keys(consortium, "c"))
    for command in (lambda: consortium.respond("a"), lambda: study.advance(consortium.directory)):
        with pytest.raises(InputError, match="join-site3.npz'.*keys"):
            command()


def test_swapped_keys_change_fingerprint(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.run_exchanges()
    original = consortium.respond("a").fingerprint
    joins = consortium.read_message("request", 1).body["joins"]
    joins[2] = np.frombuffer(encode_join_with_new_keys(consortium, "c"), np.uint8)
    consortium.rewrite_request(1, joins=joins)
    (consortium.directory / "join-site3.npz").unlink()
    assert consortium.respond("b").fingerprint not in (original, None)
    with pytest.raises(DisclosureError, match="keys.*'c'"):
        consortium.respond("c")


def test_changed_settings(consortium):
    modify_config(consortium, masked=False)
    with pytest.raises(DisclosureError, match="study.json"):
        consortium.respond("a", allow="unmasked")
    with pytest.raises(InputError, match="study.json"):
        study.advance(consortium.directory)


def test_changed_request(consortium):
    consortium.rewrite_request(2, consortium.read_queries(2)[:1])
    with pytest.raises(DisclosureError, match="request-002.npz'.*'a'"):
        consortium.respond("a")
    with pytest.raises(InputError, match="request-002.npz'.*replay"):
        study.advance(consortium.directory)


@pytest.mark.parametrize(("factor", "accepted"), [(1 + 1e-13, True), (1 + 1e-4, False)])
def test_replay_tolerance(consortium, factor, accepted):
    study.advance(consortium.directory)
    queries = [replace(query, residuals=query.residuals * factor) for query in consortium.read_queries(3)]
    consortium.rewrite_request(3, queries)
    if accepted:
        assert consortium.run_exchanges().finished
    else:
        with pytest.raises(InputError, match="request-003.npz'.*replay"):
            consortium.run_exchanges()


def test_missing_request(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.run_exchanges(2)
    (consortium.directory / "request-002.npz").rename(consortium.directory / "request-003.npz")
    with pytest.raises(InputError, match="request-002.npz'.*missing"):
        consortium.respond("a")


def flip_bit(data, index):
    return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]


def test_invalid_answer(consortium, tmp_path, monkeypatch):
    other = Consortium(tmp_path / "other")
    other.run_exchanges(3)
    files, name, directory = (
        consortium.read_files(),
        "answer-002-site2.npz",
        StudyDirectory(consortium.directory),
    )
    valid, body = files[name], consortium.read_message("answer", 2, "b").body
    site_keys = SiteStateStore(directory, "b", consortium.get_home("b")).keys

    def encode_answer(keys=site_keys, **fields):
        return messages.encode_message(directory.config, "answer", 2, body | fields, "b", keys.sign_digest)

    with monkeypatch.context() as patch:
        patch.setattr(messages, "FORMAT", 2)
        newer = encode_answer()
    cases = [
        (b"", "truncated"),
        (valid[:-1], "truncated"),
        (valid[: len(valid) // 2], "truncated"),
        *((flip_bit(valid, index), "altered|damaged") for index in range(0, len(valid), len(valid) // 20)),
        (valid[:-128] + b"0" * 128, "signed"),
        (encode_answer(PrivateKeys.generate(), words=body["words"] + 1), "signed"),
        (other.read_files()[name], other.initial_status.study),
        (files["answer-001-site2.npz"], "round 1.*round 2"),
        (files["answer-002-site1.npz"], "site 'a'.*site 'b'"),
        (files["request-002.npz"], "request for round 2"),
        (newer, "format version 2"),
        (encode_answer(request="0" * 64), "request-002.npz"),
        (encode_answer(fingerprint="0"), "fingerprint"),
    ]
    for data, mismatch in cases:
        (consortium.directory / name).write_bytes(data)
        with pytest.raises(InputError, match=f"{name}.*({mismatch})"):
            study.advance(consortium.directory)
    (consortium.directory / name).write_bytes(encode_answer(words=body["words"] + 1))
    with pytest.raises(InputError, match="masks.*request-002.npz"):
        study.advance(consortium.directory)

    consortium.respond("b")
    assert consortium.read_files() == files
    assert_same_z(consortium.run_study(), fit_in_memory(ds.DebiasedLasso(), consortium.tables))


def test_invalid_answer_while_waiting(consortium):
    (consortium.directory / "answer-002-site1.npz").unlink()
    (consortium.directory / "answer-002-site3.npz").write_bytes(b"PK")
    with pytest.raises(InputError, match="answer-002-site3.npz'.*truncated"):
        study.advance(consortium.directory)


def test_invalid_request(consortium):
    study.advance(consortium.directory)
    path = consortium.directory / "request-003.npz"
    valid = path.read_bytes()
    for data in (valid[:-300], flip_bit(valid, 900), consortium.read_files()["request-002.npz"]):
        path.write_bytes(data)
        with pytest.raises(InputError, match="request-003.npz'"):
            consortium.respond("a")
    path.unlink()
    study.advance(consortium.directory)
    assert path.read_bytes() == valid


def test_rebuild_totals_and_result(consortium, tmp_path):
    consortium.run_study()
    files = consortium.read_files()
    for path in [*consortium.directory.glob("total*"), consortium.directory / "result.npz"]:
        path.unlink()
    moved = shutil.move(consortium.directory, tmp_path / "moved")
    assert study.advance(moved).finished
    assert {path.name: path.read_bytes() for path in moved.iterdir()} == files


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format": 2}, "format version 2"),
        ({"protocol": 0}, "protocol 0"),
        ({"id": "../x"}, "damaged"),
        ({"model": "unknown"}, "'unknown'"),
    ],
)
def test_incompatible_study(tmp_path, fields, message):
    consortium = Consortium(tmp_path)
    modify_config(consortium, **fields)
    for command in (lambda: consortium.respond("a"), lambda: study.advance(consortium.directory)):
        with pytest.raises(InputError, match=message):
            command()
    assert list(consortium.read_files()) == ["study.json"]
