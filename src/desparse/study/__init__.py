"""Federated studies: sites exchange files, and the coordinator sees only totals.

The coordinator calls `create`, then `advance` after each exchange. Each site calls `respond`.

>>> import tempfile, numpy as np, pandas as pd, desparse as ds
>>> rng = np.random.default_rng(0)
>>> tables = {site: pd.DataFrame(rng.normal(size=(40, 3)), columns=["x", "z", "y"]) for site in "abc"}
>>> with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as home:
...     status = ds.study.create(directory, ds.DebiasedLasso(), sites=["a", "b", "c"], responses="y")
...     while not status.finished:
...         for site, table in tables.items():
...             _ = ds.study.respond(directory, site, table, home=home)
...         status = ds.study.advance(directory)
...     model = ds.study.results(directory)
>>> status.exchange, model.coef_inference_.estimate.shape
(4, (1, 2))
"""

from desparse.study.coordinator import advance, results
from desparse.study.creation import create
from desparse.study.inspection import inspect
from desparse.study.site import respond
from desparse.study.study_status import Status, status

__all__ = ["Status", "advance", "create", "inspect", "respond", "results", "status"]
