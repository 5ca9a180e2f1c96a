"""The commands of a study between institutions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from desparse.cli.fit import build_estimator
from desparse.cli.option_groups import GroupedCommand, create_option, expand_options
from desparse.cli.options import ColumnOptions, OutputOptions, ReadOptions, Repeated
from desparse.cli.parameter_references import format_for_cli
from desparse.cli.terminal import print_text, publish_results, show_progress
from desparse.exceptions import DisclosureError, InputError
from desparse.parameters import ALL_OPTIONS, ESTIMATOR_SPECS
lazy from desparse import study
lazy from desparse.study import Status

app = typer.Typer(
    description="Fit across institutions that exchange files, and show the coordinator only aggregates.",
    no_args_is_help=True,
)
_command = partial(app.command, cls=GroupedCommand, no_args_is_help=True)
_option = partial(create_option, None)
_policy = partial(create_option, "The site's disclosure policy (stored for the study)")
_COLUMN_PARAMETERS = {"covariates", "exclude", "clusters", "missing", "categorical", "transforms"}
_MESSAGES = typer.Argument(metavar="FILE...", description="Messages, or a study directory.")
_AUDIT_HELP = "Replay the method over all sites' answers, and reject any other request."

StudyPath = Annotated[Path, typer.Argument(metavar="DIR", description="The study directory.")]
ModelName: Any = Literal[*ESTIMATOR_SPECS]


@dataclass(frozen=True)
class WaitOptions:
    """Whether a command continues through the rounds."""

    wait: Annotated[bool, _option(None, "Run every round, until the study ends.", "--wait")] = False
    timeout: Annotated[float | None, _option("SECONDS", "Wait, but stop after this idle time.", ge=0)] = None

    def to_argument(self) -> bool | float:
        """Return the `wait` of `respond` and `advance`."""
        return self.wait if self.timeout is None else self.timeout


def _print_new_lines(printed_lines: set[str], status: Status) -> None:
    for line in str(status).splitlines():
        if line not in printed_lines:
            printed_lines.add(line)
            print_text(format_for_cli(line))


@contextmanager
def _explain_coordinator_options() -> Iterator[None]:
    """An error in a site's data may suggest column options, which `respond` does not have."""
    try:
        yield
    except InputError as error:
        if isinstance(error, DisclosureError) or _COLUMN_PARAMETERS.isdisjoint(error.parameters):
            raise
        raise InputError(f"{error} The coordinator sets column options, in 'study create'.") from error


def _split_names(texts: Repeated) -> list[str]:
    return [name.strip() for text in texts or () for name in text.split(",")]


@_command()
@expand_options([name for name, option in ALL_OPTIONS.items() if option.in_study_config])
def create(
    directory: StudyPath,
    model: Annotated[ModelName, typer.Argument(metavar="|".join(ESTIMATOR_SPECS), description="The model.")],
    sites: Annotated[list[str], _option("A,B,C", "The sites' names.")],
    selection: ColumnOptions,
    parameters: dict[str, Any],
    columns: Annotated[str, _option("RULE", "same, or common: the columns that all sites have.")] = "same",
    masked: Annotated[
        bool, _option(None, "Mask each site's aggregates, and reveal only their sum.", "--masked/--unmasked")
    ] = True,
    min_differing: Annotated[
        int, _option("N", "Suppress columns in which fewer rows differ from the rest.")
    ] = 5,
) -> None:
    """Start a study, as its coordinator."""
    estimator, arguments = build_estimator(model, parameters, selection)
    arguments |= {"columns": columns, "masked": masked, "min_differing": min_differing}
    _print_new_lines(set(), study.create(directory, estimator, _split_names(sites), **arguments))


@_command()
@expand_options(["n_jobs", "memory"])
def respond(
    directory: StudyPath,
    site: Annotated[str, _option("NAME", "This site's name in the study.", "--site")],
    data: Annotated[list[str], _option("FILE", "Its table. Repeat it for files that share an --identifier.")],
    waiting: WaitOptions,
    reading: ReadOptions,
    parameters: dict[str, Any],
    hold: Annotated[bool, _option(None, "Hold the message, for a reviewer to inspect.", "--hold")] = False,
    rejoin: Annotated[
        bool, _option(None, "Join again with a corrected table, before the first request.", "--rejoin")
    ] = False,
    home: Annotated[Path | None, _option("DIR", "For keys and state. By default, ~/.desparse.")] = None,
    allow: Annotated[Repeated, _policy("RISK", "unmasked, two-sites, few-rows or many-levels.")] = None,
    min_rows: Annotated[int | None, _policy("N", "The minimum row count to take part. Initially 10.")] = None,
    min_differing: Annotated[
        int | None, _policy("N", "The lowest limit for rare columns to accept. Initially 5.")
    ] = None,
    audit: Annotated[bool | None, _policy(None, _AUDIT_HELP, "--audit/--no-audit")] = None,
) -> None:
    """Join a study as a site, or answer its latest request."""
    print_status, defaults = partial(_print_new_lines, set()), ReadOptions().to_arguments()
    with show_progress(), _explain_coordinator_options():
        status = study.respond(
            directory,
            site,
            data,
            allow=_split_names(allow),
            min_rows=min_rows,
            min_differing=min_differing,
            audit=audit,
            hold=hold,
            rejoin=rejoin,
            wait=waiting.to_argument(),
            on_wait=print_status,
            home=home,
            **parameters,
            **{name: value for name, value in reading.to_arguments().items() if value != defaults[name]},
        )
    print_status(status)


@_command()
@expand_options(["n_jobs"])
def advance(
    directory: StudyPath, output: OutputOptions, waiting: WaitOptions, parameters: dict[str, Any]
) -> None:
    """Sum the sites' answers as the coordinator, and write the next request or the results."""
    print_status = partial(_print_new_lines, set())
    with show_progress():
        output.check_values()
        status = study.advance(directory, wait=waiting.to_argument(), on_wait=print_status, **parameters)
    print_status(status)
    if status.finished:
        print_text("")
        publish_results(study.results(directory).result_, output)


@_command()
def status(directory: StudyPath) -> None:
    """Show a study's status, and who must act next."""
    _print_new_lines(set(), study.status(directory))


@_command()
def inspect(files: Annotated[list[Path], _MESSAGES]) -> None:
    """Describe what a message contains, and what its sum over the sites will reveal."""
    print_text(format_for_cli("\n\n".join(map(study.inspect, files))))
