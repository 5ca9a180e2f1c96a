"""Each rule of a site's disclosure policy, and that nothing is sent after a rejection."""

from dataclasses import replace

import numpy as np
import pytest
from study.support import Consortium, assert_same_z, fit_in_memory, make_small_tables, make_tables

import desparse as ds
from desparse import study
from desparse.exceptions import DisclosureError, InputError, ParameterError
from desparse.losses.huber import HuberLoss
from desparse.losses.squared import SquaredLoss
from desparse.protocol import Scope
from desparse.queries.derivatives import GradientQuery, Iterate, LossValueQuery
from desparse.queries.moments import CrossProductQuery
from desparse.strategies.registry import is_allowed_query
from desparse.study.aggregates import decode_totals


def assert_rejected(consortium, site, pattern, error_class=DisclosureError, **options):
    before = consortium.read_files()
    with pytest.raises(error_class, match=pattern):
        consortium.respond(site, **options)
    assert consortium.read_files() == before


def make_indicator_tables(one_counts):
    """x4 is 1 in `one_counts[i]` rows of site i."""
    tables = make_small_tables()
    return {
        site: table.assign(x4=1.0 * (table.index < count))
        for (site, table), count in zip(tables.items(), one_counts)
    }


def test_min_rows(tmp_path):
    consortium = Consortium(tmp_path, make_small_tables((40, 10, 9)))
    consortium.respond("b")
    assert_rejected(consortium, "c", " 9 .* 10.*`min_rows`")
    assert_rejected(consortium, "a", " 50.*`min_rows`", min_rows=50)
    assert_rejected(consortium, "a", " 50.*`min_rows`")
    assert consortium.respond("c", min_rows=9).waiting_for == ("a",)


@pytest.mark.parametrize(
    ("sizes", "settings", "consent"),
    [((40, 30, 20), {"masked": False}, "unmasked"), ((40, 30), {}, "two-sites")],
)
def test_join_consent(tmp_path, sizes, settings, consent):
    consortium = Consortium(tmp_path, make_small_tables(sizes), **settings)
    assert f"--allow {consent}" in str(consortium.initial_status)
    assert_rejected(consortium, "a", f"`allow={consent!r}`")
    assert_rejected(consortium, "a", f"`allow={consent!r}`", allow="few-rows")
    consortium.run_exchanges(allow=consent)
    assert_same_z(consortium.run_study(), fit_in_memory(ds.DebiasedLasso(), consortium.tables))


def test_consent_is_per_study(tmp_path):
    first, second = (Consortium(tmp_path / name, masked=False) for name in ("first", "second"))
    first.respond("a", allow="unmasked")
    assert_rejected(second, "a", "`allow='unmasked'`", home=first.get_home("a"))


def test_few_rows_consent(tmp_path):
    consortium = Consortium(tmp_path, make_tables((15, 12, 12), covariates=38, responses=2))
    consortium.run_exchanges()
    assert_rejected(consortium, "a", " 39 .* 40 .*`allow='few-rows'`")
    assert_same_z(
        consortium.run_study(allow="few-rows"), fit_in_memory(ds.DebiasedLasso(), consortium.tables)
    )


def test_single_site_consent(tmp_path):
    consortium = Consortium(tmp_path, estimator=ds.DebiasedLasso("top1"))
    consortium.run_exchanges(2)
    consortium.respond("b")
    consortium.respond("c")
    assert_rejected(consortium, "a", "site 'a'.*`allow='unmasked'`")
    consortium.respond("a", allow="unmasked")
    assert study.advance(consortium.directory).finished


def test_differencing_within_round(tmp_path):
    """With y1 constant at one site, the same sums are requested from all sites and from all but that one."""
    tables = make_small_tables((40, 30, 30, 20))
    tables["d"]["y1"] = 0.0
    consortium = Consortium(tmp_path, tables)
    consortium.run_exchanges(2)
    consortium.respond("a")
    assert_rejected(consortium, "d", "site 'd'.*`allow='unmasked'`")
    consortium.respond("d", allow="unmasked")
    assert "only 'd'" in study.inspect(consortium.directory / "answer-002-site4.npz")
    assert_same_z(consortium.run_study(), fit_in_memory(ds.DebiasedLasso(), tables))


def test_differencing_across_rounds(tmp_path):
    consortium = Consortium(tmp_path, make_small_tables((40, 30, 30, 20)))
    consortium.run_exchanges(3)
    consortium.rewrite_request(
        3, [replace(query, scope=Scope(("a", "b", "c"))) for query in consortium.read_queries(2)]
    )
    assert_rejected(consortium, "d", "site 'd'.*`allow='unmasked'`")


@pytest.mark.parametrize("estimator", [ds.ConditionalGraph(), ds.DebiasedLasso("owavg")], ids=repr)
def test_rare_column_suppressed(tmp_path, estimator):
    """Moving its ones to other rows changes no total, so no total discloses those rows."""
    tables = make_indicator_tables((2, 1, 1))
    moved = {site: table.assign(x4=table["x4"].to_numpy()[::-1]) for site, table in tables.items()}
    first, second = (
        Consortium(tmp_path / "1", tables, estimator),
        Consortium(tmp_path / "2", moved, estimator),
    )
    actual = first.run_study()
    second.run_study()
    for round_number in range(1, study.status(first.directory).exchange):
        assert np.array_equal(
            first.read_message("total", round_number).body["values"],
            second.read_message("total", round_number).body["values"],
        )
    assert (
        np.isnan(actual.coef_inference_.z[:, 4]).all() and np.isfinite(actual.coef_inference_.z[:, :4]).all()
    )
    assert list(study.status(first.directory).left_out) == ["x4"]


def test_column_at_threshold_retained(tmp_path):
    consortium = Consortium(tmp_path, make_indicator_tables((2, 2, 1)))
    assert_same_z(consortium.run_study(), fit_in_memory(ds.DebiasedLasso(), consortium.tables))
    assert decode_totals(consortium.read_message("total", 1).body)[0]["differing"][4] == 5


def test_screening_only_counts(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.run_exchanges()
    consortium.rewrite_request(1, [*consortium.read_queries(1), CrossProductQuery(np.arange(7))])
    assert_rejected(consortium, "a", "counts")


@pytest.mark.parametrize("round_number", [2, 3])
def test_site_verifies_suppression(tmp_path, round_number):
    consortium = Consortium(tmp_path, make_indicator_tables((1, 0, 0)))
    consortium.run_exchanges(round_number)
    consortium.rewrite_request(round_number, [CrossProductQuery(np.arange(7))], set_aside=[])
    assert_rejected(consortium, "a", "'x4'")


def test_screening_requires_all_answers(tmp_path):
    consortium = Consortium(tmp_path, make_indicator_tables((1, 0, 0)))
    consortium.run_exchanges(2)
    a, b, _ = consortium.read_message("request", 2).body["screening"]
    consortium.rewrite_request(2, screening=[a, b])
    assert_rejected(consortium, "a", "'screening'", InputError)
    consortium.rewrite_request(2, screening=[a, b, b])
    assert_rejected(consortium, "a", "site 'b'.*site 'c'", InputError)


def test_min_differing_too_low(tmp_path):
    assert_rejected(Consortium(tmp_path / "lax", min_differing=2), "a", "`min_differing=2`")
    assert_rejected(Consortium(tmp_path / "usual"), "a", " 11 .*`min_differing=5`", min_differing=11)


def test_rare_reference_level(tmp_path):
    tables = {
        site: table.assign(blood=np.resize(["B", "O"], len(table)))
        for site, table in make_small_tables().items()
    }
    tables["b"].loc[0, "blood"] = "AB"
    consortium = Consortium(tmp_path / "first", tables)
    with pytest.raises(DisclosureError, match="'AB'.*'blood'.*`reference`"):
        consortium.run_study()
    assert "request-002.npz" not in consortium.read_files()

    corrected = Consortium(tmp_path / "second", tables, ds.DebiasedLasso(reference={"blood": "O"}))
    corrected.run_study()
    assert list(study.status(corrected.directory).left_out) == ["blood[AB]"]


def test_many_levels_consent(tmp_path):
    consortium = Consortium(tmp_path, estimator=ds.DebiasedLasso(categorical="x1"))
    assert_rejected(consortium, "a", "'x1'.*`allow='many-levels'`")


def test_fold_query_rejected(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.run_exchanges(2)
    consortium.rewrite_request(2, [CrossProductQuery(np.arange(7), scope=Scope(fold=0, held_out=True))])
    assert_rejected(consortium, "a", "subset")


def test_other_model_query_rejected(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.run_exchanges(2)
    consortium.rewrite_request(2, [LossValueQuery(())])
    assert_rejected(consortium, "a", "request-002.npz'.*'loss_values'")


@pytest.mark.parametrize(
    ("method", "loss", "allowed"),
    [("pooled", HuberLoss(), True), ("pooled", SquaredLoss(), False), ("sadl", HuberLoss(), False)],
)
def test_allowlist_by_strategy_and_loss(method, loss, allowed):
    query = GradientQuery(Iterate(0, np.arange(0), np.empty(0), None, loss), 1, np.arange(0))
    assert is_allowed_query(query, "huber", {"method": method, "keep_sites": False}) == allowed


def test_column_index_out_of_range(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.run_exchanges(2)
    consortium.rewrite_request(2, [CrossProductQuery(np.array([0, 99]))])
    assert_rejected(consortium, "a", "request-002.npz'.*99", InputError)


def test_false_query_metadata(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.run_exchanges(2)
    parts = consortium.read_message("request", 2).body["parts"]
    consortium.rewrite_request(2, parts=[part | {"reveals": "nothing"} for part in parts])
    assert CrossProductQuery.description in study.inspect(consortium.directory / "request-002.npz")
    for false_fields in ({"kind": "counts"}, {"kind": "unknown"}, {"sites": ["b"]}):
        consortium.rewrite_request(2, parts=[part | false_fields for part in parts])
        assert_rejected(consortium, "a", "metadata")


def test_audit(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.run_exchanges(3, audit=True)
    original = consortium.read_queries(3)
    consortium.rewrite_request(3, [CrossProductQuery(np.arange(7))])
    assert_rejected(consortium, "a", "request-003.npz'.*replay")

    consortium.rewrite_request(3, original)
    answer = consortium.directory / "answer-002-site2.npz"
    answer.rename(tmp_path / "moved")
    assert_rejected(consortium, "a", "round 2.*`audit=False`")
    (tmp_path / "moved").rename(answer)
    assert consortium.run_exchanges().finished


def test_hold(tmp_path):
    consortium = Consortium(tmp_path)
    for _ in range(4):
        before = consortium.read_files()
        held = consortium.respond("a", hold=True).held
        assert consortium.respond("a", hold=True).held == held
        assert consortium.read_files() == before
        assert "site 'a'" in study.inspect(held)
        status = consortium.run_exchanges()
        assert consortium.read_files()[held.name] == held.read_bytes()
    assert status.finished


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"allow": "anything"}, "`allow`.*'anything'"),
        ({"min_rows": 0}, "`min_rows`.* 0"),
        ({"responses": "x0"}, "'responses'"),
        ({"hold": True, "wait": True}, "`hold`.*`wait`"),
    ],
)
def test_invalid_options(tmp_path, options, message):
    assert_rejected(Consortium(tmp_path), "a", message, ParameterError, **options)
