"""Tables for studies, and a consortium whose parties all run in this process."""

import numpy as np
import pandas as pd

import desparse as ds
from desparse import study
from desparse.protocol.serialization import deserialize_message
from desparse.study.directory import StudyDirectory
from desparse.study.requests import build_request_body


def make_tables(sizes=(200, 100, 60), covariates=30, responses=10, scaled=False, seed=0):
    """Covariates with correlation 0.5^|i-j|, three slopes of 1, and a chain among the responses."""
    rng, row_count = np.random.default_rng(seed), sum(sizes)
    lags = np.abs(np.subtract.outer(np.arange(covariates), np.arange(covariates)))
    X = rng.multivariate_normal(np.zeros(covariates), 0.5**lags, row_count)
    chain = np.eye(responses) + 0.4 * (np.eye(responses, k=1) + np.eye(responses, k=-1))
    Y = rng.multivariate_normal(np.zeros(responses), np.linalg.inv(chain), row_count)
    Y[:, 0] += X[:, :3].sum(axis=1)
    if scaled:
        X, Y = X * np.logspace(-8, 8, covariates), Y * np.logspace(8, -8, responses)
    names = [f"x{column}" for column in range(covariates)] + [f"y{column}" for column in range(responses)]
    chunks = np.split(np.hstack([X, Y]), np.cumsum(sizes)[:-1])
    return {site: pd.DataFrame(chunk, columns=names) for site, chunk in zip("abcdefgh", chunks)}


def make_small_tables(sizes=(40, 30, 20)):
    return make_tables(sizes, covariates=5, responses=2)


def fit_in_memory(estimator, tables, clusters=None):
    complete = pd.concat(tables.values(), ignore_index=True)
    sites = np.repeat(list(tables), [len(table) for table in tables.values()])
    responses = [name for name in complete if name.startswith("y")]
    labels = complete.pop(clusters) if clusters else None
    return estimator.fit(complete.drop(columns=responses), complete[responses], sites=sites, clusters=labels)


def assert_same_z(actual, expected):
    assert np.isfinite(expected.coef_inference_.z).any()
    np.testing.assert_allclose(actual.coef_inference_.z, expected.coef_inference_.z, rtol=0, atol=1e-6)
    if hasattr(expected, "precision_inference_"):
        edges = actual.precision_inference_.z, expected.precision_inference_.z
        np.testing.assert_allclose(*edges, rtol=0, atol=1e-6)


class Consortium:
    def __init__(self, root, tables=None, estimator=None, **settings):
        self.root, self.directory = root, root / "study"
        self.tables = make_small_tables() if tables is None else tables
        estimator = ds.DebiasedLasso() if estimator is None else estimator
        self.initial_status = study.create(
            self.directory, estimator, list(self.tables), responses="y*", **settings
        )

    def get_home(self, site):
        return self.root / f"home{list(self.tables).index(site)}"

    def respond(self, site, data=None, **options):
        data = self.tables[site] if data is None else data
        return study.respond(self.directory, site, data, **{"home": self.get_home(site)} | options)

    def respond_at_all_sites(self, **options):
        for site in self.tables:
            self.respond(site, **options)

    def run_exchanges(self, exchange_count=1, **options):
        """After n exchanges, request n is unanswered."""
        for _ in range(exchange_count):
            self.respond_at_all_sites(**options)
            status = study.advance(self.directory)
        return status

    def run_study(self, **options):
        for _ in range(200):
            if self.run_exchanges(**options).finished:
                return study.results(self.directory)
        raise AssertionError("the study did not finish in 200 exchanges")

    def read_files(self):
        return {path.name: path.read_bytes() for path in self.directory.iterdir()}

    def read_message(self, *header):
        return StudyDirectory(self.directory).read_message(*header)

    def read_queries(self, round_number):
        return list(deserialize_message(self.read_message("request", round_number).body["steps"]))

    def rewrite_request(self, round_number, queries=None, **fields):
        """Simulate a coordinator that violates the protocol."""
        directory = StudyDirectory(self.directory)
        body = directory.read_message("request", round_number).body
        if queries is not None:
            body |= build_request_body(queries, directory.config)
        directory.write_unsigned_message("request", round_number, body | fields)
