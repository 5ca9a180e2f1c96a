"""Cluster labels, groups, and aggregates that could disclose individual rows."""

from dataclasses import replace

import numpy as np
import pytest
from study.support import Consortium, assert_same_z, fit_in_memory, make_small_tables

import desparse as ds
from desparse.exceptions import DisclosureError, ParameterError
from desparse.queries.derivatives import FullGradientQuery


def test_cluster_labels_stay_local(tmp_path):
    tables = {
        site: table.assign(family=np.arange(len(table)) // 2) for site, table in make_small_tables().items()
    }
    actual = Consortium(tmp_path, tables, clusters="family").run_study()
    distinct = {
        site: table.assign(family=site + table["family"].astype(str)) for site, table in tables.items()
    }
    expected = fit_in_memory(ds.DebiasedLasso(), distinct, "family")
    assert_same_z(actual, expected)
    assert "cluster labels" in actual.summary().lower() and "cluster labels" not in expected.summary().lower()


def test_levels_without_intercept(tmp_path):
    tables = {
        site: table.assign(arm=np.resize(["a", "b"], len(table)))
        for site, table in make_small_tables().items()
    }
    actual = Consortium(tmp_path, tables, ds.DebiasedLasso(fit_intercept=False)).run_study()
    assert actual.coef_inference_.column_names[-2:] == ("arm[a]", "arm[b]")
    assert_same_z(actual, fit_in_memory(ds.DebiasedLasso(fit_intercept=False), tables))


def test_groups_rejected(tmp_path):
    with pytest.raises(ParameterError, match="`groups`"):
        Consortium(tmp_path, estimator=ds.ConditionalGraph(), groups="x0")


def test_group_query_rejected(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.run_exchanges(2)
    queries = [
        replace(query, scope=replace(query.scope, group=(0, 1.0))) for query in consortium.read_queries(2)
    ]
    consortium.rewrite_request(2, queries)
    with pytest.raises(DisclosureError, match="subset"):
        consortium.respond("a")


@pytest.mark.parametrize(("row_count", "tau"), [(150, "auto"), (3000, "adaptive"), (3000, "auto")])
def test_curvature_difference_rank(monkeypatch, row_count, tau):
    """A low-rank difference from the Gram matrix would span, and so disclose, the clipped rows."""
    rng, matrices, answer = np.random.default_rng(0), [], FullGradientQuery.evaluate

    def record_curvature(query, rows):
        total = answer(query, rows)
        matrices.extend(np.copy(total.get("curvature", ())))
        return total

    monkeypatch.setattr(FullGradientQuery, "evaluate", record_curvature)
    model = ds.DebiasedHuber(tau=tau, fit_intercept="common")
    model.fit(rng.normal(size=(row_count, 60)), rng.standard_t(3, row_count))
    assert model.diagnostics_["converged"]
    ranks = {np.linalg.matrix_rank(np.eye(60) - matrix[1:, 1:], tol=1e-3) for matrix in matrices}
    assert ranks == {0 if tau == "adaptive" else 60}
