"""Every strategy needs only aggregates, is deterministic, and sends only the queries that it declares."""

import numpy as np
import pytest
from cases import assert_same_z, make_study, parametrize_methods

import desparse as ds
from desparse.data import build_array_table
from desparse.protocol import Aggregate, evaluate_queries
from desparse.protocol.archive import pack_archive, unpack_archive
from desparse.protocol.serialization import deserialize_message, serialize_message
from desparse.strategies.registry import is_allowed_query


class SerializingBackend:
    """Sites that share nothing, and see each request only as bytes."""

    is_partitioned = False

    def __init__(self, data):
        self.tables = [
            build_array_table(*(part[data.sites == site] for part in (data.X, data.Y, data.sites)))
            for site in np.unique(data.sites)
        ]
        self.archive, self.queries, self.replaying = [], [], False

    def get_site_schemas(self):
        return [schema for table in self.tables for schema in table.get_site_schemas()]

    def evaluate_round(self, design, queries):
        self.queries += queries
        request = pack_archive(serialize_message(queries))
        if self.replaying:
            stored, totals = self.archive.pop(0)
            np.testing.assert_equal(unpack_archive(request), unpack_archive(stored))
        else:
            aggregates = [
                evaluate_queries(deserialize_message(unpack_archive(request)), table.get_rows(design))
                for table in self.tables
            ]
            totals = pack_archive(
                [(dict(total), total.notes) for total in map(Aggregate.sum_all, zip(*aggregates))]
            )
            self.archive.append((request, totals))
        return [Aggregate(*total) for total in unpack_archive(totals)]


@parametrize_methods()
@pytest.mark.parametrize(
    "settings",
    [
        {"tests": {"pair": ["x0", "x1"], "gap": {"x0": 1, "x10": -1}, "any": ds.AcrossResponses("x5")}},
        {"refit": False, "fit_intercept": "common", "keep_sites": True},
    ],
    ids=["ours", "printed"],
)
def test_serialized_replay(make, settings):
    data = make_study(responses=2)
    backend, direct = SerializingBackend(data), data.fit(make, **settings)
    for backend.replaying in (False, True):
        model = make(**settings)
        model.fit_backend(backend, model.build_selection())
        assert_same_z(direct, model)
        np.testing.assert_allclose(
            model.tests_["statistic"].tolist(), direct.tests_["statistic"].tolist(), 1e-6
        )
    assert not backend.archive
    assert all(is_allowed_query(query, model.model_name, model.get_params()) for query in backend.queries)


@parametrize_methods()
def test_message_size_and_round_count(make):
    # Both sizes have outliers enough for Huber's curvatures, which smaller sites would not send.
    small, large = (make_study(sizes=np.array([200, 100, 60]) * times).fit(make) for times in (4, 40))
    assert large.diagnostics_["bytes_sent"] < 2 * small.diagnostics_["bytes_sent"]
    assert large.diagnostics_["rounds"] <= large.methods[large.method].round_range[1] + (
        large.model_name == "huber"
    )
