"""Three hospitals find what drives their patients' markers, and no one sees another's rows or sums.

Here the parties take turns in one process, on simulated patients. In a real study each makes its own call on
its own machine, and only the files of the study directory travel.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import desparse as ds

HOSPITALS = {"north": 400, "south": 250, "west": 120}


def simulate_patients(row_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """The drug lowers marker 1, marker 2 rises with age, and markers 1 and 3 share a cause."""
    age, arm = rng.normal(60, 10, row_count), rng.choice(["control", "drug"], row_count)
    noise = rng.normal(size=(3, row_count))
    return pd.DataFrame(
        {
            "age": age,
            "arm": arm,
            "rare_variant": 1.0 * (np.arange(row_count) == 0),  # one carrier at each hospital
            "marker_1": noise[0] - 0.5 * (arm == "drug"),
            "marker_2": noise[1] + 0.03 * age,
            "marker_3": noise[2] + 0.6 * noise[0],
        }
    )


def main() -> None:
    rng = np.random.default_rng(0)
    tables = {hospital: simulate_patients(row_count, rng) for hospital, row_count in HOSPITALS.items()}
    with tempfile.TemporaryDirectory() as temporary_directory:
        study_directory = Path(temporary_directory, "study")
        status = ds.study.create(
            study_directory, ds.ConditionalGraph(), list(HOSPITALS), responses="marker_*"
        )
        while not status.finished:
            print(f"Exchange {status.exchange}: {status.next}")
            for hospital, table in tables.items():
                ds.study.respond(study_directory, hospital, table, home=Path(temporary_directory, hospital))
            status = ds.study.advance(study_directory)

        print(status, ds.study.inspect(study_directory / "answer-002-site3.npz"), sep="\n\n", end="\n\n")
        model = ds.study.results(study_directory)
    for inference in (model.coef_inference_, model.precision_inference_):
        print(
            inference.table().query("p_adjusted < 0.05").drop(columns="note").to_string(index=False),
            end="\n\n",
        )


if __name__ == "__main__":
    main()
