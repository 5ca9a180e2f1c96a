"""The coverage of 95% intervals after mean imputation, and how often the bias check rejects the fit.

    python benchmarks/filling.py [--runs 1000]

Two sites of 800 rows have ten covariates, of which x0 alone has an effect, and only x1 correlates with it.
Where `missing="mean"` raises, the script imputes the means itself, to show the bias that the error prevents.
"""

import argparse
from typing import NamedTuple

import numpy as np

import desparse as ds
from desparse.exceptions import InputError

ROWS, COVARIATES = 1600, 10
SITES = np.arange(ROWS) % 2


class Case(NamedTuple):
    missing_count: int
    correlation: float
    slope: float
    lowest: bool = False  # the lowest values are missing, as under a detection limit


CASES = (
    Case(0, 0.5, 0.2),
    Case(10, 0.5, 0.2),
    Case(10, 0.5, 0.2, lowest=True),
    Case(2, 0.9, 0.3),
    Case(2, 0.9, 0.3, lowest=True),
    Case(1, 0.9, 50),
    Case(10, 0.9, 0.1, lowest=True),
    Case(10, 0.9, 0.5),
    Case(10, 0.9, 0.5, lowest=True),
    Case(10, 0.9, 5),
    Case(160, 0.9, 0.5),
)


def run_trial(case: Case, rng: np.random.Generator) -> list[bool]:
    """Whether the fit is rejected, x0 is covered, x1 is covered, and an accepted fit misses x1."""
    X = rng.normal(size=(ROWS, COVARIATES))
    X[:, 1] = case.correlation * X[:, 0] + np.sqrt(1 - case.correlation**2) * X[:, 1]
    y = case.slope * X[:, 0] + rng.normal(size=ROWS)
    X[(np.argsort(X[:, 0]) if case.lowest else np.arange(ROWS))[: case.missing_count], 0] = np.nan
    model, rejected = ds.DebiasedLasso(missing="mean", n_jobs=1), False
    try:
        model.fit(X, y, sites=SITES)
    except InputError:
        means = np.array([np.nanmean(X[site == SITES, 0]) for site in (0, 1)])
        X[:, 0] = np.where(np.isnan(X[:, 0]), means[SITES], X[:, 0])
        model, rejected = model.fit(X, y, sites=SITES), True
    low, high = model.coef_inference_.conf_int()
    covered = low[1] < 0 < high[1]
    return [rejected, low[0] < case.slope < high[0], covered, not (rejected or covered)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    print("| gaps in x0 | correlation | slope | refused | x0 covered | x1 covered | missed, not refused |")
    print("| --- " * 7 + "|")
    for case in CASES:
        rng = np.random.default_rng(0)
        rates = np.mean([run_trial(case, rng) for _ in range(runs)], axis=0)
        label = (
            f"{case.missing_count}, {'the lowest' if case.lowest else 'at random'}"
            if case.missing_count
            else "none"
        )
        cells = [label, case.correlation, case.slope, *(f"{share:.1%}" for share in rates)]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
