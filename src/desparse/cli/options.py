"""The options that are not estimator parameters, in groups that `expand_options` expands."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from desparse.cli.option_groups import create_option
from desparse.cli.values import parse_pairs
from desparse.exceptions import ParameterError
from desparse.parameters import COLUMNS, MACHINES
lazy from desparse.report.folder import check_output

_column, _reading = partial(create_option, COLUMNS), partial(create_option, "Reading files")
_output, _machine = partial(create_option, "Output"), partial(create_option, MACHINES)
_SEPARATORS: dict[str | None, str] = {"tab": "\t", "\\t": "\t", "space": " "}

Repeated = list[str] | None
SiteColumn = Annotated[
    str | None, _column("COLUMN", "Names each row's site. By default, each file is a site.", "--site")
]


@dataclass(frozen=True)
class ColumnOptions:
    """The column roles that all estimators have, and that all sites must agree on."""

    responses: Annotated[list[str], _column("PATTERN", "The responses.", "--responses", "--response")]
    covariates: Annotated[Repeated, _column("PATTERN", "The covariates. By default, all others.")] = None
    exclude: Annotated[Repeated, _column("PATTERN", "Columns to exclude.")] = None
    cluster: Annotated[str | None, _column("COLUMN", "Groups dependent rows, such as a family's.")] = None

    def to_arguments(self, no_covariates: bool = False, **roles: Any) -> dict[str, Any]:
        """Return these options and an estimator's extra roles, as arguments of `fit_sites`."""
        if no_covariates and self.covariates:
            raise ParameterError("`covariates` and `no_covariates` contradict each other. Keep one.")
        return roles | {
            "responses": self.responses,
            "covariates": () if no_covariates else self.covariates or None,
            "exclude": self.exclude or (),
            "clusters": self.cluster,
        }


@dataclass(frozen=True)
class FormatOptions:
    """The format of a file, which may differ between sites."""

    samples_as_columns: Annotated[
        bool, _reading(None, "Every file has a row for each variable.", "--samples-as-columns")
    ] = False
    sheet: Annotated[str | None, _reading("NAME", "The sheet to read from a workbook.")] = None
    separator: Annotated[
        str | None, _reading("MARK", "Between cells: tab, space or one of , ; | : By default, detected.")
    ] = None
    decimal: Annotated[str | None, _reading("MARK", "A point or a comma. By default, detected.")] = None
    encoding: Annotated[str, _reading("NAME", "The encoding of text files.")] = "utf-8"

    def to_arguments(self) -> dict[str, Any]:
        """Return the options as fields of a `Selection`."""
        fields = asdict(self) | {"separator": _SEPARATORS.get(self.separator, self.separator)}
        transposed_files = fields.pop("samples_as_columns_in", None)
        return fields | {"samples_as_columns": self.samples_as_columns or transposed_files or False}


@dataclass(frozen=True)
class ReadOptions(FormatOptions):
    """The options for reading several files."""

    samples_as_columns_in: Annotated[
        Repeated, _reading("GLOB", "Only these files have a row for each variable.")
    ] = None
    identifier: Annotated[
        str | None,
        _reading("COLUMN", "Names the samples, to join files and find duplicates.", "--identifier", "--id"),
    ] = None


@dataclass(frozen=True)
class OutputOptions:
    """The arguments of `write_results`."""

    out: Annotated[Path, _output("DIR", "The directory for the results.")]
    level: Annotated[float, _output("NUMBER", "The confidence level. Tests are at one minus this.")] = 0.95
    adjust: Annotated[str, _output("NAME", "For multiple tests: none, bonferroni, holm, bh or by.")] = "holm"
    family: Annotated[str, _output("KIND", "Adjust over 'all' coefficients, or each 'response'.")] = "all"
    format: Annotated[str, _output("KIND", "The tables' format: csv or parquet.")] = "csv"
    significant_only: Annotated[
        bool, _output(None, "Write only the significant coefficients and edges.", "--significant-only")
    ] = False

    def check_values(self) -> None:
        """Raise before the fit what `write_results` would raise after it."""
        if not 0.5 <= self.level < 1:
            raise ParameterError(
                f"`level={self.level:g}` is not a confidence level in [0.5, 1). Use 0.95 for tests at 5%."
            )
        check_output(self.out, self.adjust, self.family, self.format)


@dataclass(frozen=True)
class DaskOptions:
    """A Dask cluster that reads the files."""

    scheduler: Annotated[
        str | None, _machine("ADDRESS", "Fit on the workers of this Dask scheduler, which read the files.")
    ] = None
    pin: Annotated[
        Repeated, _machine("SITE=RESOURCE", "Read a site only on workers with this Dask resource.")
    ] = None

    def to_arguments(self) -> dict[str, Any]:
        """Return the options as arguments of `fit_sites`."""
        return {"client": self.scheduler, "pins": parse_pairs(self.pin or (), "`pins`", "north=disk1")}
