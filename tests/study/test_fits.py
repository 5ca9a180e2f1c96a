"""A study equals the in-memory fit to all rows."""

import shutil

import numpy as np
import pytest
from sklearn.base import clone
from study.support import Consortium, assert_same_z, fit_in_memory, make_small_tables, make_tables

import desparse as ds
from desparse import study
from desparse.exceptions import InputError, ParameterError

UNMASKED_METHODS = ("top1", "scdl", "scdl_all")


@pytest.mark.parametrize(
    "estimator",
    [
        *(ds.ConditionalGraph(method) for method in ds.ConditionalGraph.methods),
        *(ds.DebiasedHuber(method) for method in ds.DebiasedHuber.methods),
        ds.DebiasedLasso(fit_intercept="common", targets=["x1", "x4"], adjust_for="x0"),
        ds.DebiasedLasso(variance="model"),
    ],
    ids=repr,
)
def test_methods_with_extreme_scales(tmp_path, estimator):
    tables = make_tables(covariates=8, responses=1 if estimator.model_name == "huber" else 4, scaled=True)
    consortium = Consortium(tmp_path, tables, estimator)
    assert consortium.initial_status.consents == ("unmasked",) * (estimator.method in UNMASKED_METHODS)
    assert_same_z(
        consortium.run_study(allow=consortium.initial_status.consents),
        fit_in_memory(clone(estimator), tables),
    )
    min_count, max_count = consortium.initial_status.expected
    assert study.status(consortium.directory).exchange <= max_count
    assert min_count < max_count or study.status(consortium.directory).exchange == max_count


def test_default_graph_exchanges(tmp_path):
    consortium = Consortium(tmp_path, make_tables(), ds.ConditionalGraph())
    assert consortium.initial_status.expected == (4, 4) and "4 exchanges" in str(consortium.initial_status)
    for exchange in (1, 2, 3, 4):
        assert study.status(consortium.directory).exchange == exchange
        assert consortium.respond("b").waiting_for == ("a", "c")
        assert study.advance(consortium.directory).waiting_for == ("a", "c")
        consortium.respond("c")
        assert "coordinator" in consortium.respond("a").next
        status = study.advance(consortium.directory)
    assert status.finished and status.exchange == 4


def test_clustered_graph_exchanges(tmp_path):
    tables = make_small_tables((60, 45, 30))
    for site, table in tables.items():
        table["family"] = [f"{site}{row // 3}" for row in range(len(table))]
    consortium = Consortium(tmp_path, tables, ds.ConditionalGraph(), clusters="family")
    assert_same_z(consortium.run_study(), fit_in_memory(ds.ConditionalGraph(), tables, "family"))
    assert study.status(consortium.directory).exchange == consortium.initial_status.expected[1] == 5


def test_declared_tests_and_clusters(tmp_path):
    tables = make_small_tables((60, 45, 30))
    for site, table in tables.items():
        table["family"] = [f"{site}{row // 3}" for row in range(len(table))]
        table["arm"] = np.resize(["low", "high"] if site == "c" else ["low", "high", "placebo"], len(table))
    tests = {"arm": ["arm"], "contrast": {"x0": 1, "x1": -1}, "any": ds.AcrossResponses("x4")}
    estimator = ds.DebiasedLasso(tests=tests, keep_sites=True)
    actual = Consortium(tmp_path, tables, estimator, clusters="family").run_study(allow="unmasked")
    expected = fit_in_memory(clone(estimator), tables, "family")
    assert_same_z(actual, expected)
    np.testing.assert_allclose(actual.tests_["statistic"], expected.tests_["statistic"], rtol=1e-6)
    for site in tables:
        z_scores = actual.result_.site_coefficients[site].z, expected.result_.site_coefficients[site].z
        np.testing.assert_allclose(*z_scores, atol=1e-6)


def test_empty_folds(tmp_path):
    tables = make_tables((40, 30, 30, 3), covariates=4, responses=1)
    estimator = ds.DebiasedHuber(threshold="cv", tau=np.inf)
    actual = Consortium(tmp_path, tables, estimator).run_study(min_rows=1)
    np.testing.assert_allclose(
        actual.thresholded_coef_, fit_in_memory(clone(estimator), tables).thresholded_coef_
    )


def test_unmasked_without_screening(tmp_path):
    consortium = Consortium(tmp_path, masked=False, min_differing=0)
    actual = consortium.run_study(allow="unmasked", min_differing=0)
    assert_same_z(actual, fit_in_memory(ds.DebiasedLasso(), consortium.tables))
    assert study.status(consortium.directory).exchange == 3 == consortium.initial_status.expected[1]


def test_separate_directories(tmp_path):
    consortium = Consortium(tmp_path)
    outgoing = consortium.initial_status.written
    while not study.status(consortium.directory).finished:
        (file,) = [path for path in outgoing if not path.name.startswith("total")]
        for site, table in consortium.tables.items():
            inbox = tmp_path / f"inbox-{site}"
            inbox.mkdir(exist_ok=True)
            data = file.read_bytes()
            (inbox / file.name).write_bytes(data.replace(b"\n", b"\r\n") if file.suffix == ".json" else data)
            (reply,) = study.respond(inbox, site, table, home=consortium.get_home(site)).written
            shutil.copy(reply, consortium.directory)
        outgoing = study.advance(consortium.directory).written
    assert_same_z(study.results(consortium.directory), fit_in_memory(ds.DebiasedLasso(), consortium.tables))


def test_column_order(tmp_path):
    tables = make_small_tables()
    shuffled = tables | {"b": tables["b"].iloc[:, ::-1]}
    assert_same_z(Consortium(tmp_path, shuffled).run_study(), fit_in_memory(ds.DebiasedLasso(), tables))


def test_missing_column_rejoin(tmp_path):
    consortium = Consortium(tmp_path)
    complete = consortium.tables["b"]
    consortium.tables["b"] = complete.drop(columns="x3")
    with pytest.raises(InputError, match="'b'.*'x3'"):
        consortium.run_exchanges()
    consortium.tables["b"] = complete
    consortium.respond("b", rejoin=True)
    assert_same_z(consortium.run_study(), fit_in_memory(ds.DebiasedLasso(), consortium.tables))


def test_common_columns(tmp_path):
    tables = make_small_tables()
    mismatched = tables | {"b": tables["b"].drop(columns="x3"), "c": tables["c"].assign(extra=np.arange(20))}
    consortium = Consortium(tmp_path, mismatched, columns="common")
    expected = fit_in_memory(
        ds.DebiasedLasso(), {site: table.drop(columns="x3") for site, table in tables.items()}
    )
    assert_same_z(consortium.run_study(), expected)
    status = study.status(consortium.directory)
    assert set(status.left_out) == {"x3", "extra"}
    assert "'b'" in status.left_out["x3"] and f"'x3' ({status.left_out['x3']})" in str(status)


def test_duplicate_column_names(tmp_path):
    consortium = Consortium(tmp_path)
    with pytest.raises(InputError, match=r"\bb\b.*'x1'"):
        consortium.respond("b", consortium.tables["b"].rename(columns={"x2": "x1"}))


@pytest.mark.parametrize("method", ["pooled", "owavg"])
def test_tiny_sites(tmp_path, method):
    tables = make_small_tables((40, 30, 20, 1, 5))
    actual = Consortium(tmp_path, tables, ds.DebiasedLasso(method)).run_study(min_rows=1)
    assert_same_z(actual, fit_in_memory(ds.DebiasedLasso(method), tables))
    excluded_sites = {
        site for site, diagnostics in actual.diagnostics_["sites"].items() if "excluded" in diagnostics
    }
    assert excluded_sites == ({"d", "e"} if method == "owavg" else set())


@pytest.mark.parametrize("method", ["pooled", "owavg"])
def test_unbalanced_sites(tmp_path, method):
    tables, estimator = make_tables((5000, 50), responses=1), ds.DebiasedLasso(method)
    actual = Consortium(tmp_path, tables, estimator).run_study(allow="two-sites")
    single_site = fit_in_memory(clone(estimator), {"a": tables["a"]})
    assert actual.coef_inference_.std_error.mean() <= single_site.coef_inference_.std_error.mean()
    assert_same_z(actual, fit_in_memory(clone(estimator), tables))


def test_duplicate_site_data(tmp_path):
    tables = make_small_tables()
    with pytest.raises(InputError, match="'a'.*'c'"):
        Consortium(tmp_path, tables | {"c": tables["a"].iloc[::-1]}).run_exchanges()


def test_result_round_trip(tmp_path, monkeypatch):
    tables = {site: table.assign(y0=table["y0"] * 1e-6) for site, table in make_small_tables().items()}
    fits, set_attributes = [], ds.DebiasedLasso._set_fitted_attributes
    monkeypatch.setattr(
        ds.DebiasedLasso,
        "_set_fitted_attributes",
        lambda self, fit: (fits.append(fit), set_attributes(self, fit)),
    )
    actual = Consortium(tmp_path, tables).run_study()
    assert 5e-7 < actual.coef_[0, 0] < 2e-6
    assert actual.coef_inference_.estimate.tobytes() == fits[0].coefficients.estimate.tobytes()
    assert actual.result_ is not fits[0]


def test_path_like_site_names(tmp_path):
    names = ["../../up", "/etc/x", "A: b*"]
    consortium = Consortium(tmp_path / "deep" / "er", dict(zip(names, make_small_tables().values())))
    assert list(consortium.run_study().diagnostics_["sites"]) == names
    assert {path.name for path in consortium.root.iterdir()} == {"study", "home0", "home1", "home2"}
    assert not [path for path in tmp_path.rglob("*") if any(word in path.name for word in ("up", "etc", "*"))]


@pytest.mark.parametrize(
    ("arguments", "parameter"),
    [
        ({"sites": ["a"]}, "sites"),
        ({"sites": ["a", "a"]}, "sites"),
        ({"sites": ["a", "b\n"]}, "sites"),
        ({"columns": "some"}, "columns"),
        ({"site": "hospital"}, "site"),
        ({"min_differing": -1}, "min_differing"),
    ],
)
def test_invalid_settings(tmp_path, arguments, parameter):
    defaults = {"estimator": ds.DebiasedLasso(), "sites": ["a", "b", "c"], "responses": "y"}
    with pytest.raises(ParameterError) as error:
        study.create(tmp_path / "study", **defaults | arguments)
    assert error.value.parameters == [parameter]
    assert not (tmp_path / "study").exists()


def test_invalid_method(tmp_path):
    with pytest.raises(InputError, match="'best'"):
        study.create(tmp_path / "study", ds.DebiasedLasso("best"), ["a", "b", "c"], responses="y")
    assert not (tmp_path / "study").exists()


def test_create_is_idempotent(tmp_path):
    first = Consortium(tmp_path)
    files = first.read_files()
    assert Consortium(tmp_path).initial_status.study == first.initial_status.study
    with pytest.raises(InputError, match="'settings'"):
        Consortium(tmp_path, estimator=ds.DebiasedLasso("owavg"))
    assert first.read_files() == files
