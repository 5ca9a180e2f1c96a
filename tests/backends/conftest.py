import logging
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from desparse.backends import logger


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on the loopback address: "north" has one thread, and "south" two."""
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = {
        name: {
            "cls": distributed.Nanny,
            "options": local
            | {
                "nthreads": threads,
                "resources": {name: 1},
                "memory_limit": "4GB",
                "silence_logs": logging.CRITICAL,
            },
        }
        for name, threads in (("north", 1), ("south", 2))
    }
    scheduler = {"cls": distributed.Scheduler, "options": local}
    with (
        # Otherwise the cluster removes a worker that is still restarting 15 s after an earlier death.
        pytest.importorskip("dask").config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.SpecCluster(workers, scheduler, silence_logs=logging.CRITICAL) as running,
    ):
        yield running


@pytest.fixture
def client(cluster):
    """A client with both workers running, even if an earlier test killed one."""
    from distributed import Client

    with Client(cluster, set_as_default=False) as connected:
        connected.wait_for_workers(2, timeout=60)
        yield connected


@pytest.fixture
def get_address(client):
    def find_address(name):
        workers = client.scheduler_info(n_workers=-1)["workers"]
        return next(address for address, info in workers.items() if info["name"] == name)

    return find_address


@pytest.fixture(scope="session")
def make_sites():
    """A factory of sites with different means, heavy-tailed noise, and a categorical column."""

    def make_frames(sizes=(90, 70, 60), seed=0):
        random, sites = np.random.default_rng(seed), {}
        for index, (name, row_count) in enumerate(zip("abcdefghijklmnopqrst", sizes)):
            X = random.normal(size=(row_count, 6)) + index
            noise = random.standard_t(4, size=(row_count, 2))
            frame = pd.DataFrame(X).add_prefix("x")
            frame["arm"] = random.choice(["control", "low", "high"], row_count)
            frame["y0"] = X[:, 0] - X[:, 1] + noise[:, 0] + 3 * index
            frame["y1"] = X[:, 2] + noise.sum(axis=1)
            sites[name] = frame
        return sites

    return make_frames


@pytest.fixture
def write_sites(tmp_path):
    """Save sites as Parquet files, and return their paths."""

    def write_files(sites):
        for name, frame in sites.items():
            frame.to_parquet(tmp_path / f"{name}.parquet")
        return [tmp_path / f"{name}.parquet" for name in sites]

    return write_files


@pytest.fixture
def run_before_round():
    """Call `action` once, just before round `number` of the fit inside the block."""

    @contextmanager
    def install_hook(number, action):
        results = []

        class RoundHandler(logging.Handler):
            def emit(self, record):
                if record.getMessage() == f"Round {number}: the sites compute":
                    results.append(action())

        handler, level = RoundHandler(), logger.level
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        try:
            yield results
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)
        assert len(results) == 1

    return install_hook
