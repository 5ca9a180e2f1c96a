import shutil

import numpy as np
import pytest
from study.support import Consortium, make_small_tables

import desparse as ds
from desparse import study
from desparse.exceptions import InputError


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory):
    tables = {
        site: table.assign(arm=np.resize(["drug", "placebo"], len(table)), rare=1.0 * (table.index == 0))
        for site, table in make_small_tables().items()
    }
    consortium = Consortium(tmp_path_factory.mktemp("finished"), tables)
    consortium.run_study()
    return consortium


def test_inspect_join(finished_study):
    text = study.inspect(finished_study.directory / "join-site2.npz")
    assert all(repr(name) in text for name in ["b", *finished_study.tables["b"], "drug", "placebo"])
    assert "Number of rows: 30." in text


@pytest.mark.parametrize("name", ["request-002.npz", "answer-002-site1.npz", "total-002.npz"])
def test_inspect_round(finished_study, name):
    text = study.inspect(finished_study.directory / name)
    assert all(query.description in text for query in finished_study.read_queries(2))
    assert "NOT masked" not in text


def test_inspect_answer(finished_study):
    text = study.inspect(finished_study.directory / "answer-002-site1.npz")
    assert f"{9 * 10 // 2} masked numbers" in text
    assert "read as zero: 'rare'" in text
    assert study.status(finished_study.directory).fingerprint in text
    assert "signed with the key that site 'a' joined with" in text


def test_inspect_standalone_file(finished_study, tmp_path):
    for path in finished_study.directory.iterdir():
        copy = shutil.copy(path, tmp_path / f"attachment{path.suffix}")
        assert study.inspect(path).startswith(study.inspect(copy))
        if path.suffix == ".npz":
            with np.load(copy, allow_pickle=False) as archive:
                assert archive["tree"].tobytes().startswith(b'{"format": 1')


def test_inspect_unmasked_answer(tmp_path):
    consortium = Consortium(tmp_path, estimator=ds.DebiasedLasso("top1"))
    consortium.run_study(allow="unmasked")
    largest, other = (study.inspect(consortium.directory / f"answer-002-site{n}.npz") for n in (1, 2))
    assert "numbers that are NOT masked" in largest and "Notes on the site's local fit" in largest
    assert "No numbers" in other and "NOT masked" not in other


def test_inspect_invalid_path(tmp_path):
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    for path in (tmp_path / "table.csv", tmp_path / "missing", tmp_path):
        with pytest.raises(InputError, match=f"{path.name}'"):
            study.inspect(path)
