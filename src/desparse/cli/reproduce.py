"""The commands that rerun the two papers."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from desparse.cli.option_groups import GroupedCommand, create_option, expand_options
from desparse.cli.options import FormatOptions, Repeated
from desparse.cli.terminal import print_text, show_progress
from desparse.exceptions import ParameterError
lazy from desparse.data import Selection
lazy from desparse.reproduction.experiments import Experiment
lazy from desparse.reproduction.graph_paper import FULL_SIZE, QUICK_SIZE, build_graph_experiments
lazy from desparse.reproduction.huber_paper import build_huber_experiments
lazy from desparse.reproduction.real_data import RealTable, build_real_data_experiments
lazy from desparse.reproduction.runner import run_experiments, select_experiments, write_report

app = typer.Typer(description="Rerun the papers' experiments, beside our defaults.", no_args_is_help=True)

_QUICK_COLUMN_COUNT = 60
_option, _real_data = partial(create_option, None), partial(create_option, "Section 7, on a real table")


@dataclass(frozen=True)
class RunOptions:
    """The experiments to run, and where to store them."""

    out: Annotated[Path | None, _option("DIR", "Reuse it to resume. By default, reproduce-PAPER.")] = None
    quick: Annotated[bool, _option(None, "A small run, of about a minute.", "--quick")] = False
    replications: Annotated[int | None, _option("N", "Of each design. 0 shows what is stored.", ge=0)] = None
    only: Annotated[Repeated, _option("NAME", "Only this table or figure. Repeat for more.")] = None
    column: Annotated[
        list[Literal["printed", "inverse", "default"]] | None,
        _option(None, "Compute only this column. The stored ones are still shown."),
    ] = None
    redo: Annotated[
        bool, _option(None, "First delete the stored replications of what is to be computed.", "--redo")
    ] = False
    n_jobs: Annotated[int | None, _option("N", "The limit on threads. By default, every core.", ge=1)] = None

    def run_experiments(self, paper: str, experiments: list[Experiment], default_replications: int) -> None:
        """Compute the missing replications, and report all that are stored."""
        directory = self.out or Path(f"reproduce-{paper}")
        selected = select_experiments(experiments, self.only or ())
        replications = default_replications if self.replications is None else self.replications
        if self.redo and not replications:
            raise ParameterError("`redo` with `replications=0` would only delete results. Remove one.")
        with show_progress():
            run_experiments(selected, directory, replications, self.column or (), self.redo, self.n_jobs)
            report = write_report(selected, directory)
        print_text(f"{report}\n\nWrote the tables, their numbers and the figures to {directory}.")


@app.command(cls=GroupedCommand)
@expand_options()
def graph(
    run: RunOptions,
    reading: FormatOptions,
    data: Annotated[Path | None, _real_data("FILE", "Run section 7 on this.")] = None,
    responses: Annotated[Repeated, _real_data("PATTERN", "Its responses.")] = None,
    covariates: Annotated[Repeated, _real_data("PATTERN", "By default, every other column.")] = None,
    exclude: Annotated[Repeated, _real_data("PATTERN", "Columns to exclude.")] = None,
    missing: Annotated[str, _real_data("RULE", "error, drop or mean.")] = "error",
) -> None:
    """The conditional graph paper, by Nezakati and Pircalabelu.

    Makes table1, table2, inverse1, figure1, table4, table5, inverse4 and figure2, from one replication. With
    --data, makes table3, figure3, no-covariates and permutation instead, from three random splits.
    """
    if (data is None and (responses or covariates or exclude)) or (data is not None and not responses):
        raise ParameterError("Section 7 needs both `data` and `responses`. Give both, or no columns at all.")
    if data is None:
        size = QUICK_SIZE if run.quick else FULL_SIZE
        run.run_experiments("graph", build_graph_experiments(size, run.n_jobs), 1)
    else:
        roles: dict[str, Any] = {"responses": responses, "covariates": covariates or None, "exclude": exclude}
        table = RealTable.from_file(data, Selection(**roles, **reading.to_arguments(), missing=missing))
        table = table.limit_columns(_QUICK_COLUMN_COUNT) if run.quick else table
        run.run_experiments("graph", build_real_data_experiments(table, run.n_jobs), 3)
    if run.quick:
        print_text("--quick is smaller than the paper's design, so its numbers will not match the paper's.")


@app.command()
@expand_options()
def huber(run: RunOptions) -> None:
    """The supplement of the Huber paper, by Ma, Gao, Wang and Lian.

    Makes figureS1 to figureS7, trends, tableS1 and tableS2, from 50 replications, or from one with --quick.
    """
    run.run_experiments("huber", build_huber_experiments(run.n_jobs), 1 if run.quick else 50)
