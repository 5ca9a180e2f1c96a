"""What can and cannot be read from the sites' answers."""

import json
import math
from itertools import combinations

import numpy as np
import pytest
from study.support import Consortium, make_small_tables, make_tables

import desparse as ds
from desparse import study
from desparse.exceptions import InputError, ParameterError
from desparse.study.aggregates import decode_totals
from desparse.study.fixed_point import accumulate_words, to_float


def sum_answer_words(consortium, round_number, sites):
    total, *others = (consortium.read_message("answer", round_number, site).body["words"] for site in sites)
    for words in others:
        accumulate_words(total, words)
    return total


def assert_uniform_bits(words):
    """Each of the 384 bits is uniform. Keys are random, so the bound is seven standard errors."""
    bits = np.unpackbits(words.view(np.uint8), axis=1)
    assert len(bits) > 500
    assert np.abs(bits.mean(axis=0) - 0.5).max() < 7 * 0.5 / np.sqrt(len(bits))


def test_partial_sums_are_uniform(tmp_path):
    consortium = Consortium(tmp_path, make_tables((60, 50, 40, 30)))
    consortium.run_exchanges(2)
    for site in "abc":
        consortium.respond(site)
    assert study.advance(consortium.directory).waiting_for == ("d",)
    assert "total-002.npz" not in consortium.read_files()

    consortium.respond("d")
    for count in (1, 2, 3):
        for sites in combinations("abcd", count):
            assert_uniform_bits(sum_answer_words(consortium, 2, sites))
    assert 180 in to_float(sum_answer_words(consortium, 2, "abcd"))


def test_subset_total_requires_all_sites(tmp_path):
    consortium = Consortium(tmp_path, make_tables((60, 50, 40, 4)), ds.DebiasedLasso("owavg"))
    consortium.run_exchanges(3, min_rows=1)
    assert consortium.read_message("request", 2).body["parts"][0]["sites"] == ["a", "b", "c"]
    assert not consortium.read_message("answer", 2, "d").body["words"].size
    assert_uniform_bits(sum_answer_words(consortium, 2, "abc"))


def test_masks_are_unique(tmp_path):
    """Sums are far below 2^128, so the highest word of an answer is within 1 of its mask's."""
    high_words = []
    for name in ("first", "second"):
        consortium = Consortium(tmp_path / name)
        consortium.run_study()
        for round_number in (1, 2, 3):
            high_words += [
                consortium.read_message("answer", round_number, site).body["words"][:, -1] >> 4
                for site in "abc"
            ]
    assert len(np.unique(np.concatenate(high_words))) == sum(map(len, high_words))


def test_masked_total_is_exact(tmp_path):
    tables = make_tables(scaled=True)
    masked, unmasked = (
        Consortium(tmp_path / "masked", tables),
        Consortium(tmp_path / "plain", tables, masked=False),
    )
    masked.run_exchanges(3)
    unmasked.run_exchanges(3, allow="unmasked")
    site_values = np.array([unmasked.read_message("answer", 2, site).body["values"] for site in tables])
    assert site_values.max() > 1e32 and np.abs(site_values[site_values != 0]).min() < 1e-28
    assert masked.read_message("total", 2).body["values"].tolist() == [
        math.fsum(terms) for terms in site_values.T
    ]


def test_total_cross_products(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.run_exchanges(3)
    centered = np.vstack([table - table.mean() for table in consortium.tables.values()])
    (products,) = [
        total["products"]
        for total in decode_totals(consortium.read_message("total", 2).body)
        if "products" in total
    ]
    np.testing.assert_allclose(products, centered.T @ centered, rtol=1e-12)


@pytest.mark.parametrize(("scale", "message"), [(1e-13, "'x2'.*1e-11"), (1e20, "'a'.*1e8")])
def test_column_out_of_range(tmp_path, scale, message):
    tables = {site: table.assign(x2=table["x2"] * scale) for site, table in make_small_tables().items()}
    with pytest.raises(InputError, match=message):
        Consortium(tmp_path, tables).run_study()


def test_private_key_storage(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.run_study()
    shared_bytes = b"".join(consortium.read_files().values())
    for site in "abc":
        (identity,) = consortium.get_home(site).rglob("identity.json")
        for key in json.loads(identity.read_text())["keys"].values():
            assert key.encode() not in shared_bytes and bytes.fromhex(key) not in shared_bytes
        assert not any(path.stat().st_mode & 0o077 for path in [identity.parent, *identity.parent.iterdir()])


def test_home_inside_study(tmp_path):
    consortium = Consortium(tmp_path)
    (tmp_path / "link").symlink_to(consortium.directory)
    with pytest.raises(ParameterError, match="`home`"):
        consortium.respond("a", home=tmp_path / "link" / "private")
    assert list(consortium.read_files()) == ["study.json"]
