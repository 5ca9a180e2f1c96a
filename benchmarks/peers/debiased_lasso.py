"""Usage: debiased_lasso.py FOLDER TOOL. Fit each `*.problem.npz` (X, y) there with hidimstat or econml.

`*.fit.npz` receives the estimates, their standard errors and the processor time.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from econml.sklearn_extensions.linear_model import DebiasedLasso
from hidimstat import DesparsifiedLasso
from scipy.special import ndtri


def fit_hidimstat(X, y):
    # Only with this setting does it tune the nodewise lassos.
    model = DesparsifiedLasso(preconfigure_model_x_path=None, random_state=0).fit(X, y)
    estimate = model.importance()
    return estimate, (model.confidence_bound_max_ - estimate) / ndtri(0.975)


def fit_econml(X, y):
    model = DebiasedLasso(random_state=0, n_jobs=1).fit(X, y)
    return model.coef_, model.coef_stderr_


warnings.simplefilter("ignore")
tool = {"hidimstat": fit_hidimstat, "econml": fit_econml}[sys.argv[2]]
for path in Path(sys.argv[1]).glob("*.problem.npz"):
    with np.load(path) as problem:
        X, y = problem["X"], problem["y"]
    start_time, scale = time.process_time(), X.std(axis=0)  # neither tool standardises
    estimate, error = tool(X / scale, y)
    result = {
        "estimate": estimate / scale,
        "std_error": error / scale,
        "seconds": time.process_time() - start_time,
    }
    np.savez(path.with_name(path.name.replace("problem", "fit")), **result)
