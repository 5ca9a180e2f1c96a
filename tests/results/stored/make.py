"""Store small fits in the current format: `python tests/results/stored/make.py`.

Run it for each new format, and never again for a format that has been released.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import desparse as ds
from desparse.results.persistence import FORMAT_VERSION


def build_fits():
    """Between them they use every field of the format."""
    random = np.random.default_rng(0)
    X = pd.DataFrame({"dose": random.lognormal(size=90), "âge": random.normal(size=90), "constant": 1.0})
    X["arm"] = random.choice(["a", "b", "c"], 90)
    Y = (
        pd.DataFrame(random.normal(size=(90, 3)).cumsum(axis=1))
        .add_prefix("y")
        .add(np.log(X["dose"]), axis=0)
    )
    tests = {"arm": ["arm"], "gap": {"dose": 1, "âge": -1}, "anywhere": ds.AcrossResponses("dose")}
    graph = ds.ConditionalGraph(adjust_for="âge", tests=tests, transforms={"dose": "log"}, keep_sites=True)
    sites = np.repeat(["north", "south"], [50, 40])
    lasso = ds.DebiasedLasso(method="owavg", targets=["dose", "arm"], reference={"arm": "b"})
    return {
        "graph": graph.fit(X, Y, sites, groups=np.arange(90) % 2),
        "huber": ds.DebiasedHuber(tau=np.inf).fit(X, Y["y0"], sites),
        "lasso": lasso.fit(X, Y, sites),
    }


def describe_fit(fit):
    """What a user sees of a fit, as plain values."""
    X = pd.DataFrame({"dose": [2.0], "âge": [-1.0], "constant": [1.0], "arm": ["b"]})
    inferences = {"coefficients": fit.coef_inference_}
    if fit.keep_sites:
        inferences |= {"edges": fit.precision_inference_} | fit.compare_sites().sites
    exact = {
        "class": type(fit).__name__,
        "coef": fit.coef_.tolist(),
        "intercept": fit.intercept_.tolist(),
        "tests": fit.tests_["p_value"].tolist(),
    }
    for name, inference in inferences.items():
        exact[name] = {part: getattr(inference, part).tolist() for part in ("estimate", "std_error", "note")}
    if "groups" in fit.diagnostics_:
        exact["difference"] = {
            part: getattr(fit.difference_inference_, part).tolist() for part in ("estimate", "df")
        }
    return {"exact": exact, "prediction": fit.predict(X).ravel().tolist()}


def main():
    for name, fit in build_fits().items():
        path = Path(__file__).with_name(f"format{FORMAT_VERSION}-{name}.npz")
        fit.save(path)
        path.with_suffix(".json").write_text(json.dumps(describe_fit(fit)) + "\n")


if __name__ == "__main__":
    main()
