"""Four insurers ask what drives the cost of a hospital stay, where a few stays cost a fortune.

Each insurer's simulated claims are a Parquet file, which a worker of a local Dask cluster reads. Only sums
reach this process. The rare large bills blur least squares, but not Huber's loss. It needs desparse[dask].
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import desparse as ds

CLAIMS = {"north": 20_000, "south": 12_000, "east": 6000, "west": 2000}
EFFECTS = {"age": 15.0, "surgery": 900.0, "diagnosis_1": 400.0, "diagnosis_2": 150.0}
DIAGNOSES = 60


def simulate_claims(row_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Two of the diagnoses matter, each insurer has its own tariff, and complications have a Pareto tail."""
    diagnoses = rng.random((row_count, DIAGNOSES)) < 0.1
    table = pd.DataFrame(1.0 * diagnoses, columns=range(1, DIAGNOSES + 1)).add_prefix("diagnosis_")
    table["age"] = rng.normal(60, 12, row_count)
    table["surgery"] = 1.0 * (rng.random(row_count) < 0.2 + 0.3 * table["diagnosis_1"])
    tariff, complications = rng.uniform(1000, 3000), 3000 * rng.pareto(2.1, row_count)
    return table.assign(cost=tariff + table[list(EFFECTS)] @ pd.Series(EFFECTS) + complications)


def main() -> None:
    rng = np.random.default_rng(0)
    with (
        tempfile.TemporaryDirectory() as directory,
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        files = {insurer: Path(directory, f"{insurer}.parquet") for insurer in CLAIMS}
        for insurer, path in files.items():
            simulate_claims(CLAIMS[insurer], rng).to_parquet(path)
        for model in (ds.DebiasedLasso(), ds.DebiasedHuber()):
            print_effects(model.fit_sites(files, responses="cost", client=client))


def print_effects(model: ds.DebiasedLasso | ds.DebiasedHuber) -> None:
    """The true effects, and any other covariate that the fit calls significant."""
    table, diagnostics = model.coef_inference_.table(), model.diagnostics_
    table["truth"] = table["covariate"].map(EFFECTS).fillna(0)
    shown = table.query("truth != 0 or p_adjusted < 0.05")
    columns = ["covariate", "truth", "estimate", "ci_low", "ci_high", "p_adjusted"]
    print(
        f"{type(model).__name__}: {diagnostics['rounds']} rounds, "
        f"{diagnostics['bytes_sent'] / 1e3:.0f} kB a site",
        shown[columns].to_string(index=False, float_format="{:.4g}".format),
        sep="\n",
        end="\n\n",
    )


if __name__ == "__main__":  # the workers import this file
    main()
