"""A fit command for each registered estimator."""

from typing import Annotated, Any

import typer

from desparse.cli.option_groups import GroupedCommand, expand_options
from desparse.cli.options import ColumnOptions, DaskOptions, OutputOptions, ReadOptions, SiteColumn
from desparse.cli.terminal import publish_results, show_progress
from desparse.cli.values import parse_source
from desparse.exceptions import ParameterError
from desparse.parameters import ESTIMATOR_SPECS
lazy from desparse.estimators import ESTIMATORS, DistributedEstimator
lazy from desparse.estimators.validation import validate_parameters

_READING_PARAMETERS = ("missing", "transforms", "categorical", "reference")
_FILES_HELP = (
    "CSV, TSV, Parquet or Excel files, or directories of Parquet parts. "
    "a.csv+b.csv joins two files that hold different columns of the same samples."
)

app = typer.Typer()


def build_estimator(
    model: str, options: dict[str, Any], columns: ColumnOptions
) -> tuple[DistributedEstimator, dict[str, Any]]:
    """Return the validated estimator for the declared `options`, and the column arguments of `fit_sites`."""
    spec = ESTIMATOR_SPECS[model]
    if unsupported := sorted(options.keys() - spec.options.keys()):
        raise ParameterError(f"`{unsupported[0]}` does not apply to {model}. Remove it.")
    given = {name: value for name, value in options.items() if value is not None}
    roles = {name: given.pop(name) for name in spec.roles if name in given}
    estimator = ESTIMATORS[model](**given)
    validate_parameters(estimator, for_cli=True)
    return estimator, columns.to_arguments(**roles)


def build_source_arguments(files: list[str], site: str | None, reading: ReadOptions) -> dict[str, Any]:
    """Return the arguments of `fit_sites` and `inspect_sites` that say what to read, and how."""
    sources = [parse_source(file, reading.identifier) for file in files]
    return {"sources": sources, "site": site} | reading.to_arguments()


def add_fit_command(model: str) -> None:
    spec = ESTIMATOR_SPECS[model]

    @app.command(model, cls=GroupedCommand, description=spec.purpose, no_args_is_help=True)
    @expand_options(spec.options, model)
    def fit_files(
        *,
        files: Annotated[list[str], typer.Argument(metavar="FILE", description=_FILES_HELP)],
        columns: ColumnOptions,
        site: SiteColumn = None,
        output: OutputOptions,
        parameters: dict[str, Any],
        reading: ReadOptions,
        dask: DaskOptions,
    ) -> None:
        with show_progress():
            output.check_values()
            estimator, roles = build_estimator(model, parameters, columns)
            inputs = build_source_arguments(files, site, reading) | roles
            estimator.fit_sites(**inputs, **dask.to_arguments())
        # The `inputs` of summary.json include the parameters that affect reading.
        inputs |= {name: getattr(estimator, name) for name in _READING_PARAMETERS}
        publish_results(estimator.result_, output, inputs | {"groups": inputs.get("groups")})


for _model in ESTIMATOR_SPECS:
    add_fit_command(_model)
