"""Shared helpers: a small data set, and the encoded rows of a source."""

import numpy as np
import pandas as pd

from desparse.data import Selection, merge_schemas, open_tables


def make_sample(row_count=40, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.integers(20, 80, row_count).astype(float),
            "dose": rng.normal(1500, 900, row_count).round(2),
            "x": rng.normal(size=row_count).round(4),
            "y": rng.normal(size=row_count).round(4),
        }
    )


def collect_rows(tables, selection):
    """Return the uncentered rows of `tables` as a data frame, indexed by site."""
    design = merge_schemas([site for table in tables for site in table.get_site_schemas()], selection)
    frames = []
    for rows in (table.get_rows(design) for table in tables):
        for block in rows.map_blocks(lambda block: block, np.zeros(len(design.column_indices))):
            frames.append(
                pd.DataFrame(block.columns.T, np.array(rows.names)[block.sites], list(design.column_indices))
            )
    return pd.concat(frames)


def read_rows(*sources, responses="y", memory=None, **options):
    selection = Selection(responses=responses, **options)
    return collect_rows(open_tables(sources, selection, memory), selection)


def assert_values_equal(actual, expected):
    assert list(actual.columns) == list(expected.columns)
    np.testing.assert_array_equal(actual.to_numpy(), expected.to_numpy(float))
