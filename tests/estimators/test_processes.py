"""A fit's use of threads and of the compilation cache."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import desparse as ds


@pytest.mark.parametrize("n_jobs", [1, 2, 3])
def test_n_jobs_thread_limit(n_jobs):
    X = np.random.default_rng(0).normal(size=(2400, 220))
    initial_count, thread_counts, blas_thread_counts = threading.active_count(), [0], {1}

    def record_thread_counts(*event):
        sys.setprofile(None)
        thread_counts.append(threading.active_count() - initial_count)
        blas_thread_counts.update(
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
        )

    threading.setprofile(record_thread_counts)
    try:
        ds.DebiasedLasso("owavg", n_jobs=n_jobs).fit(X[:, 1:], X[:, 0], sites=np.arange(2400) % 6)
    finally:
        threading.setprofile(None)
    assert 0 < max(thread_counts) <= n_jobs if n_jobs > 1 else max(thread_counts) == 0
    assert blas_thread_counts == {1}


def test_unwritable_numba_cache(tmp_path):
    """Regular files occupy the cache paths, because permissions do not restrict root."""
    package = tmp_path / "desparse"
    shutil.copytree(Path(ds.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "utils" / "__pycache__").touch()
    (tmp_path / "home").touch()
    environment = os.environ | {"NUMBA_CACHE_DIR": "", "PYTHONPATH": str(tmp_path)}
    environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home"))
    script = (
        "from desparse.utils import products; from scipy.sparse import csr_array; import numpy as np;"
        "print(products.__file__, products.multiply_sparse(csr_array([[2.0, 3.0]]), np.ones((2, 1))).item())"
    )
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.strip() == f"{package / 'utils' / 'products.py'} 5.0"
    assert not list(tmp_path.rglob("*.nbi"))
