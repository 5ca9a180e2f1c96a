"""Usage: skglm_huber.py FOLDER TOLERANCE... Time skglm on each `*.problem.npz` (X, y, tau, alpha) there.

`*.fit.npz` receives, for each tolerance, the minimum processor time and the coefficients, intercept last.
"""

import sys
import time
from pathlib import Path

import numpy as np
from skglm.datafits import Huber
from skglm.penalties import L1
from skglm.solvers import AndersonCD


def measure_fit(X, y, tau, alpha, tol):
    """The minimum time of three runs, which excludes compilation, and the solution."""
    times = []
    for _ in range(3):
        start_time = time.process_time()
        solution = AndersonCD(tol=tol, fit_intercept=True, max_iter=1000).solve(X, y, Huber(tau), L1(alpha))[
            0
        ]
        times.append(time.process_time() - start_time)
    return min(times), solution


for path in Path(sys.argv[1]).glob("*.problem.npz"):
    with np.load(path) as problem:
        inputs = np.asfortranarray(problem["X"]), problem["y"], float(problem["tau"]), float(problem["alpha"])
    seconds, solutions = zip(*(measure_fit(*inputs, float(tol)) for tol in sys.argv[2:]))
    np.savez(path.with_name(path.name.replace("problem", "fit")), seconds=seconds, solutions=solutions)
