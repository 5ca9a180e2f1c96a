"""The command that shows what a fit would do, without fitting."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from desparse.cli.fit import build_estimator, build_source_arguments
from desparse.cli.option_groups import GroupedCommand, create_option, expand_options
from desparse.cli.options import ColumnOptions, DaskOptions, OutputOptions, ReadOptions, SiteColumn
from desparse.cli.parameter_references import format_for_cli
from desparse.cli.terminal import print_text, show_progress
from desparse.exceptions import format_names
from desparse.parameters import ALL_OPTIONS, ESTIMATOR_SPECS
from desparse.report.formatting import format_count, group_by_value

_MAX_LISTED = 100
_DEFAULT_MODEL = "lasso"
_FILES_HELP = f"The files, optionally after the model: {', '.join(ESTIMATOR_SPECS)}."

app = typer.Typer()


@dataclass(frozen=True)
class _CheckOutputOptions(OutputOptions):
    out: Annotated[Path | None, create_option("Output", "DIR", "Checked, not written.")] = None  # type: ignore[assignment]


@app.command(cls=GroupedCommand, no_args_is_help=True)
@expand_options(ALL_OPTIONS)
def check(
    *,
    files: Annotated[list[str], typer.Argument(metavar="FILE", description=_FILES_HELP)],
    columns: ColumnOptions,
    site: SiteColumn = None,
    parameters: dict[str, Any],
    reading: ReadOptions,
    dask: DaskOptions,
    output: _CheckOutputOptions,
) -> None:
    """Show what a fit would use, exclude and need.

    It takes the arguments of a fit, so you can put 'check' before any fit command.
    """
    with show_progress():
        output.check_values()
        model, *files = files if files[0] in ESTIMATOR_SPECS else [_infer_model(parameters), *files]
        estimator, roles = build_estimator(model, parameters, columns)
        inputs = build_source_arguments(files, site, reading) | roles
        inspection = estimator.inspect_sites(**inputs, **dask.to_arguments())
    print_text("\n".join(_format_inspection(inspection, f"{model} with the method {estimator.method}")))


def _infer_model(options: Mapping[str, Any]) -> str:
    """Return the model that accepts the most `options`. In a tie, prefer the default model."""

    def count_mismatches(model: str) -> int:
        spec = ESTIMATOR_SPECS[model]
        return len(options.keys() - spec.options.keys()) + (options.get("method") not in spec.methods)

    return min([_DEFAULT_MODEL, *ESTIMATOR_SPECS], key=count_mismatches)


def _format_inspection(inspection: Mapping[str, Any], fit_description: str) -> Iterator[str]:
    sites = inspection["sites"]
    row_counts = [site["rows"] for site in sites.values() if "excluded" not in site]
    yield f"Rows: {sum(row_counts):,}, at {format_count(len(row_counts), 'site')}."
    for role in ("responses", "covariates"):
        names = [name for name in inspection[role] if name not in inspection["set_aside"]]
        yield f"{role.title()}: {len(names):,}" + (f" ({format_names(names, 5)})." if names else ".")
    missing_counts = sum((Counter(site["missing"]) for site in sites.values()), Counter[str]())
    missing_rows = {column: format_count(count, "row") for column, count in missing_counts.items()}
    sections = {
        "Sites": [_format_site(name, site) for name, site in sites.items()],
        "Missing values": _format_groups(missing_rows),
        "Transformed": _format_groups(inspection["transforms"]),
        "Categories": [
            f"{name!r}: {format_names(levels)}; the reference is {inspection['references'][name]!r}"
            for name, levels in inspection["levels"].items()
        ],
        "Excluded": _format_groups(inspection["set_aside"]),
        "Notes": inspection["notes"],
    }
    for title, lines in sections.items():
        if lines:
            yield f"\n{title}"
            yield from (f"  {format_for_cli(line)}" for line in lines[:_MAX_LISTED])
        if len(lines) > _MAX_LISTED:
            yield f"  and {len(lines) - _MAX_LISTED:,} more"
    min_rounds, max_rounds = inspection["rounds"]
    rounds = (f"{min_rounds} to " if min_rounds < max_rounds else "") + format_count(max_rounds, "round")
    memory = f"{max(inspection['memory_bytes'] / 1e6, 1):,.0f} MB"
    yield f"\nA fit of {fit_description} would take {rounds}, and about {memory} besides the rows."
    yield "Nothing was fitted or written."


def _format_site(name: str, site: Mapping[str, Any]) -> str:
    imputed_count = sum(site["filled"].values())
    counts = {"clusters": site["clusters"], "dropped": site["dropped"], "imputed": imputed_count}
    details = "".join(f", {count:,} {label}" for label, count in counts.items() if count)
    exclusion = f"; excluded, as {site['excluded']}" if "excluded" in site else ""
    return f"{name!r}: {format_count(site['rows'], 'row')}{details}{exclusion}"


def _format_groups(values: Mapping[str, str]) -> list[str]:
    """Return one line for each distinct value, with the columns that have it."""
    return [f"{format_names(names, _MAX_LISTED)}: {value}" for value, names in group_by_value(values).items()]
