import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=20)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """Load one of the saved inputs or outputs of the R packages."""
    return lambda name: np.loadtxt(Path(__file__).parent / "reference" / f"{name}.csv", delimiter=",")


@pytest.fixture(scope="session")
def real_data():
    """The directory of third-party data sets, which are not distributed with the project."""
    directory = Path(os.environ.get("DESPARSE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("the public data sets are absent: set DESPARSE_DATA to their directory")
    return directory
