"""The state that a fit leaves in its process and in the compilation cache."""

import os
import subprocess
import sys

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

FIT = "graph all.csv --responses y1:y3 --site hospital --out out"


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_thread_limits_restored(desparse, patients, n_jobs):
    desparse(FIT)  # loads every library that has threads
    with threadpool_limits(2):
        before = threadpool_info()
        desparse(f"{FIT} --n-jobs {n_jobs}")
        assert threadpool_info() == before


def test_numba_cache(desparse, patients):
    desparse(FIT)
    environment = os.environ | {"NUMBA_DEBUG_CACHE": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-m", "desparse", *FIT.split()], env=environment, text=True
    )
    assert "data loaded from" in printed and "data saved to" not in printed
