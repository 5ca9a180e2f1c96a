import numpy as np
import pytest
from cases import make_study

import desparse as ds


@pytest.fixture(scope="session")
def markup_fit():
    """A graph fit that fills every section of a report, with markup in every kind of name."""
    data = make_study()
    data.X["constant </script>"] = 1.0
    X = data.X.rename(columns={"x0": "<script>", "x10": "</script><img src=x onerror=alert(1)>"})
    Y = data.Y.rename(columns={"y0": "<b>&amp;\"'", "y1": "$\\frac$ <!--"})
    tests = {"<i>pair</i>": ["x1", "x2"], "contrast": {"<script>": 1, "x20": -1}}
    sites = np.char.add("<u>", data.sites)
    return ds.ConditionalGraph(tests=tests, keep_sites=True, adjust_for="x29").fit(X, Y, sites)
