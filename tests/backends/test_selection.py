import subprocess
import sys

import pytest

import desparse as ds
from desparse.exceptions import InputError


def test_pins_without_client(make_sites):
    with pytest.raises(InputError, match="`pins`.*`client`"):
        ds.DebiasedLasso().fit_sites(make_sites(), "y*", pins={"a": "north"})


@pytest.mark.parametrize("pins", [["north"], "north", {"a": {"north": 1}}])
def test_invalid_pins(make_sites, pins):
    with pytest.raises(InputError, match="`pins`.*'disk1'"):
        ds.DebiasedLasso().fit_sites(make_sites(), "y*", pins=pins)


def test_dask_not_installed(make_sites, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"desparse\[dask\]"):
        ds.DebiasedLasso().fit_sites(make_sites(), "y*", client=object())


def test_lazy_dask_import():
    code = "import sys, desparse.backends; sys.exit('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_fit_rejects_dask_frame():
    import dask.dataframe
    import pandas as pd

    frame = dask.dataframe.from_pandas(pd.DataFrame({"x": range(20), "y": range(20)}), npartitions=2)
    with pytest.raises(ds.InputError, match="fit_sites"):
        ds.DebiasedLasso().fit(frame[["x"]], frame["y"])
