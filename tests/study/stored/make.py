"""Store a tiny finished study in the current format: `python tests/study/stored/make.py`.

Run it once for each new format, and never again for a format that has been released.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import desparse as ds
from desparse.study.config import FORMAT


def main():
    study_directory = Path(__file__).parent / f"format{FORMAT}"
    study_directory.mkdir()
    random = np.random.default_rng(0)
    tables = {}
    for site, rows in {"north": 30, "south": 20, "west": 10}.items():
        dose, shared, noise = random.normal(size=(3, rows))
        tables[site] = pd.DataFrame({"dose": dose, "y1": dose + shared, "y2": shared + noise})

    status = ds.study.create(study_directory, ds.ConditionalGraph(), list(tables), responses="y*")
    with tempfile.TemporaryDirectory() as home:
        while not status.finished:
            for site, table in tables.items():
                ds.study.respond(study_directory, site, table, home=home)
            status = ds.study.advance(study_directory)

    fit = ds.study.results(study_directory)
    expected = {
        "fingerprint": status.fingerprint,
        "estimate": fit.coef_inference_.estimate.tolist(),
        "std_error": fit.coef_inference_.std_error.tolist(),
        "edge_z": fit.precision_inference_.z[0, 1],
    }
    study_directory.with_suffix(".json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    main()
