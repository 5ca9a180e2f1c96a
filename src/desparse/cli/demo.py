"""The command that fits simulated data, whose true parameters are known."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
lazy import numpy as np
lazy import pandas as pd

from desparse.cli.options import OutputOptions
from desparse.cli.terminal import print_summary, print_text, publish_results, show_progress
from desparse.utils.atomic_writes import open_atomic
lazy from desparse.estimators import ConditionalGraph
lazy from desparse.report.result_tables import write_table
lazy from desparse.results import Inference
lazy from desparse.simulate import graph_design

_SITE_SIZES, _GENE_COUNT, _LOCUS_COUNT = (500, 300, 200, 120, 80), 30, 150
_OUT = typer.Option(metavar="DIR", description="Write the results, the report and the data here.")

app = typer.Typer()


@app.command()
def demo(out: Annotated[Path | None, _OUT] = None) -> None:
    """Fit simulated data, and compare with the truth."""
    print_text(
        f"Simulating {sum(_SITE_SIZES):,} patients at {len(_SITE_SIZES)} sites, with {_LOCUS_COUNT} loci and "
        f"{_GENE_COUNT} genes.\nThe first run after installation also compiles the solvers, which is slow.\n"
    )
    with show_progress():
        if out:
            OutputOptions(out).check_values()
        truth = graph_design(_SITE_SIZES, _GENE_COUNT, _LOCUS_COUNT, seed=0, density=0.02, correlation=0.5)
        loci = pd.DataFrame(truth.X, columns=[f"locus{number + 1}" for number in range(_LOCUS_COUNT)])
        genes = pd.DataFrame(truth.Y, columns=[f"gene{number + 1}" for number in range(_GENE_COUNT)])
        model = ConditionalGraph().fit(loci, genes, sites=truth.sites)
    if out:
        publish_results(model.result_, OutputOptions(out))
    else:
        print_summary(model.result_)

    assert truth.precision is not None
    print_text("\nAgainst the truth")
    print_text(_format_recovery("Effects", model.coef_inference_, truth.coef))
    print_text(_format_recovery("Edges", model.precision_inference_, truth.precision))
    if not out:
        print_text("\nFor the tables, the report and the data, run: desparse demo --out demo")
        return
    if not (data := out / "demo_data.csv").exists():
        with open_atomic(data) as stream:
            write_table(pd.concat([pd.Series(truth.sites, name="site"), genes, loci], axis=1), stream, "csv")
    command = ["desparse", "graph", str(data), "--responses", "gene*", "--site", "site", "--out", str(out)]
    print_text(f"\nOpen {out / 'report.html'}. To fit the same data yourself, run:\n  {shlex.join(command)}")


def _format_recovery(title: str, inference: Inference, truth: np.ndarray) -> str:
    entries = np.triu_indices(len(truth), 1) if inference.is_graph else np.s_[:, :]
    low, high = inference.conf_int(0.95)
    covered = ((low <= truth) & (truth <= high))[entries]
    nonzero, significant = (truth != 0)[entries], inference.significant()[entries]
    return (
        f"  {title}: found {np.sum(significant & nonzero)} of the {nonzero.sum()} real ones, and "
        f"{np.sum(significant & ~nonzero)} false. Of {covered.size:,} intervals at 95%, {covered.mean():.1%} "
        "hold the true value."
    )
