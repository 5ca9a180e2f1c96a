"""Check that a change to the code changes no result.

    python benchmarks/baseline.py record FILE     # before the change
    python benchmarks/baseline.py compare FILE    # after it; the exit status is 1 if a result differs

It fits every estimator, method and variance on seeded data, through the public interface alone.
"""

import argparse
import json
import re
import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np

import desparse as ds

TOLERANCE = 1e-9
METHODS = {
    ds.DebiasedLasso: ("pooled", "owavg", "wavg", "savg", "top1"),
    ds.ConditionalGraph: ("pooled", "owavg", "wavg", "savg", "top1"),
    ds.DebiasedHuber: ("pooled", "shared", "sadl", "scdl", "scdl_all"),
}
SHAPES = {"tall": (900, 8, 3), "square": (240, 230, 3), "wide": (240, 1000, 2)}
"""The numbers of rows, covariates and responses. They give exact, selected and on-demand projections."""
TESTS = {"group": [0, 1], "contrast": {0: 1, 2: -1}, "across": ds.AcrossResponses([1])}
VARIANTS = {
    "robust": {"tests": TESTS},
    "model": {"variance": "model", "tests": TESTS},
    "printed": {"variance": "printed", "refit": False},
    "robust, no refit": {"refit": False},
    "clusters": {"tests": TESTS},
    "common intercept": {"fit_intercept": "common", "adjust_for": [3]},
    "no intercept": {"fit_intercept": False, "standardize": False},
    "given penalties": {"alpha": 0.1, "nodewise_alpha": 0.1, "keep_sites": True},
}
EXTRA_VARIANTS = {
    ds.DebiasedLasso: {"paper": {"alpha": "paper", "nodewise_alpha": "paper-local"}, "degenerate": {}},
    ds.ConditionalGraph: {"groups": {}, "many nodes": {}, "degenerate": {}},
    ds.DebiasedHuber: {
        "adaptive": {"tau": "adaptive", "threshold": 1.0},
        "fixed tau": {"tau": 1.5},
        "infinite tau": {"tau": np.inf},
        "cross-validated": {"threshold": "cv"},
        "degenerate": {},
    },
}


def draw_sample(shape, variant):
    """The arguments of `fit`: three sites, with heavy tails and uneven noise."""
    row_count, covariate_count, response_count = SHAPES[shape]
    response_count = 200 if variant == "many nodes" else response_count
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, covariate_count))
    X[:, 1:] += 0.5 * X[:, :-1]
    noise = rng.standard_t(4, (row_count, response_count)) * (1 + 0.3 * np.abs(X[:, :1]))
    noise[:, 1:] += 0.5 * noise[:, :-1]
    Y = 3 + X[:, :3] @ rng.normal(size=(3, response_count)) + noise
    if variant == "degenerate":  # a constant, a copy, an indicator of one row, and an exact fit
        X[:, 3], X[:, 4], X[:, 5], Y[:, -1] = 1, X[:, 2], np.arange(row_count) == 7, X[:, 0] - X[:, 1]
    rows = np.arange(row_count)
    labels = {"clusters": {"clusters": rows // 2}, "groups": {"groups": rows % 2}}.get(variant, {})
    return {"X": X, "y": Y, "sites": np.digitize(rows / row_count, [0.4, 0.7])} | labels


def collect_results(model):
    """Every number that a fit shows, by name."""
    names = "coef_", "intercept_", "precision_", "thresholded_coef_", "tau_"
    results = {name: getattr(model, name) for name in names if hasattr(model, name)}
    for name in ("coef", "precision", "partial_correlation", "difference"):
        if inference := getattr(model, f"{name}_inference_", None):
            for field in ("estimate", "std_error", "df", "p_value"):
                results[f"{name}.{field}"] = getattr(inference, field)
            results[f"{name}.has_note"] = inference.note != ""
    results["tests"] = model.tests_.drop(columns=["test", "response", "note"]).to_numpy(float)
    if model.keep_sites:
        results["site_comparison"] = model.compare_sites().table().select_dtypes("number").to_numpy(float)
    keys = "rounds", "converged", "fit", "responses", "sites", "leverage"
    diagnostics = json.dumps({key: model.diagnostics_[key] for key in keys}, sort_keys=True)
    results["diagnostics"] = re.findall(r'(?<=": )-?\d[\d.e+-]*', diagnostics)
    return {name: np.asarray(value, float) for name, value in results.items()}


def compute_baseline(pattern):
    """The arrays of every case whose name matches. A rejected case has the single array `error`."""
    for (estimator, methods), shape in product(METHODS.items(), SHAPES):
        for method, (variant, settings) in product(methods, (VARIANTS | EXTRA_VARIANTS[estimator]).items()):
            case = f"{estimator.__name__}/{method}/{shape}/{variant}"
            if not re.search(pattern, case):
                continue
            model = estimator(method, targets=None if shape == "tall" else range(6), n_jobs=1, **settings)
            try:
                with warnings.catch_warnings(action="ignore"):
                    results = collect_results(model.fit(**draw_sample(shape, variant)))
            except ds.InputError:
                results = {"error": np.ones(1)}
            yield from ((f"{case}/{name}", array) for name, array in results.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("file", type=Path, help="an .npz file")
    parser.add_argument("--only", default="", help='searched in "estimator/method/shape/variant"')
    options = parser.parse_args()
    actual = dict(compute_baseline(options.only))
    if options.action == "record":
        np.savez(options.file, **actual)
        return
    stored = np.load(options.file)
    expected = {name: stored[name] for name in stored if re.search(options.only, name.rpartition("/")[0])}
    changed = sorted(
        name
        for name in expected.keys() | actual.keys()
        if name not in expected.keys() & actual.keys()
        or expected[name].shape != actual[name].shape
        or not np.allclose(actual[name], expected[name], TOLERANCE, TOLERANCE, equal_nan=True)
    )
    print(*changed, f"{len(changed)} of {len(expected)} arrays differ.", sep="\n")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
