"""On random studies with degenerate columns, every entry of every method is finite or has a note."""

import numpy as np
import pandas as pd
from cases import assert_finite_or_noted, assert_same_z, get_z_scores, make_study, parametrize_methods
from hypothesis import example, given, settings
from hypothesis import strategies as st

# Each gives a new column, from a study's rows and a random generator.
EDGE_CASE_COLUMNS = {
    "constant": lambda rows, rng: 0.1,
    "constant_within_sites": lambda rows, rng: pd.factorize(rows.site)[0],
    "constant_at_one_site": lambda rows, rng: rng.normal(size=len(rows)) * (rows.site != "b"),
    "copy": lambda rows, rng: rows.x3,
    "difference": lambda rows, rng: rows.x4 - rows.x5,
    "one_row": lambda rows, rng: np.arange(len(rows)) == 7,
    "rare": lambda rows, rng: rng.permutation(len(rows)) < 12,
    "skewed": lambda rows, rng: rng.lognormal(size=len(rows)),
    "gaps": lambda rows, rng: np.where(rng.random(len(rows)) < 0.03, np.nan, rows.x6**2),
    "text": lambda rows, rng: rng.choice(["low", "mid", "high"], len(rows)),
    "y_exact": lambda rows, rng: 2 * rows.x0 - rows.x1,
    "y_constant_at_one_site": lambda rows, rng: rng.normal(size=len(rows)) * (rows.site != "c"),
}


def draw_sites(seed, column_names, min_row_count):
    """A data frame for each site."""
    data, rng = make_study(seed, (110, 70, 50, min_row_count), 21, 2), np.random.default_rng(seed)
    rows = pd.concat([data.X, data.Y], axis=1).assign(site=data.sites)
    rows = rows.assign(**{name: EDGE_CASE_COLUMNS[name](rows, rng) for name in sorted(column_names)})
    return {site: frame.drop(columns="site") for site, frame in rows.groupby("site")}


def rescale_and_permute(sites, rng):
    """The same study with its columns scaled and shifted, and its rows, columns and sites permuted."""
    numbers = sites["a"].select_dtypes(exclude=["object", "string"]).columns
    units = 10 ** rng.uniform(-8, 8, len(numbers))
    transformed = {}
    for name in rng.permutation(list(sites)):
        rows = sites[name].copy()
        rows[numbers] = (rows[numbers].astype(float) + 10 * rng.normal(size=len(numbers))) * units
        transformed[name] = rows.iloc[rng.permutation(len(rows)), rng.permutation(rows.shape[1])]
    return transformed


@parametrize_methods()
@settings(max_examples=2)
@given(
    seed=st.integers(0, 2**32 - 1),
    column_names=st.sets(st.sampled_from(list(EDGE_CASE_COLUMNS)), min_size=3),
    min_row_count=st.integers(1, 12),
)
@example(seed=0, column_names=set(EDGE_CASE_COLUMNS), min_row_count=2)
def test_edge_case_invariance(make, seed, column_names, min_row_count):
    sites = draw_sites(seed, column_names, min_row_count)
    first, second = (
        make().fit_sites(version, responses="y*", missing="drop")
        for version in (sites, rescale_and_permute(sites, np.random.default_rng(seed)))
    )
    assert_finite_or_noted(first)
    assert_finite_or_noted(second)
    assert get_z_scores(first)["y0", "x10"] > 3
    assert_same_z(first, second, 1e-5)
