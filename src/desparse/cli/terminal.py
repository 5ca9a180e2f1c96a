"""Terminal output. Results go to standard output; progress, warnings and errors to standard error."""

import logging
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

lazy from rich.console import Console
lazy from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from desparse.cli.parameter_references import format_for_cli
from desparse.report.formatting import escape_control_characters
lazy from desparse.cli.options import OutputOptions
lazy from desparse.report.folder import write_results
lazy from desparse.report.summary import format_summary
lazy from desparse.results import FitResult

_LINE_INTERVAL_SECONDS = 2.0

_logger = logging.getLogger("desparse")


def print_text(text: str, err: bool = False) -> None:
    """Print text literally: names from a file must not act as markup or terminal control codes."""
    escaped = "\n".join(map(escape_control_characters, text.split("\n")))
    print(escaped, file=sys.stderr if err else sys.stdout, flush=True)


class _ProgressHandler(logging.Handler):
    """Prints warnings. Shows stages on `spinner` or, without one, as lines at intervals."""

    def __init__(self, spinner: Progress | None) -> None:
        super().__init__(logging.INFO)
        self.spinner = spinner
        self.start_time = self.last_time = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        stage, now = escape_control_characters(record.getMessage()), time.monotonic()
        if record.levelno > logging.INFO:
            _print_warning(record.getMessage())
        elif self.spinner:
            self.spinner.update(self.spinner.task_ids[0], description=stage)
        elif now - self.last_time >= _LINE_INTERVAL_SECONDS:
            self.last_time = now
            print_text(f"[{now - self.start_time:4.0f} s] {stage}", err=True)


def _print_warning(message: Any, *_: Any, **__: Any) -> None:
    print_text(f"Warning: {format_for_cli(str(message))}", err=True)


def _create_spinner() -> Progress:
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    spinner = Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty())
    spinner.add_task("Starting", total=None)
    return spinner


@contextmanager
def show_progress() -> Iterator[None]:
    """Show the records of the logger "desparse": on one live line in a terminal, or else at intervals."""
    with warnings.catch_warnings(), ExitStack() as stack:
        handler = _ProgressHandler(stack.enter_context(_create_spinner()) if sys.stderr.isatty() else None)
        warnings.showwarning = _print_warning
        stack.callback(_logger.setLevel, _logger.level)
        stack.callback(_logger.removeHandler, handler)
        _logger.setLevel(logging.INFO)
        _logger.addHandler(handler)
        yield


def print_summary(result: FitResult, level: float = 0.95, adjust: str = "holm", family: str = "all") -> None:
    lines = format_summary(result, level, adjust, family).splitlines()
    # Only sentences are rewritten: column names in a table are not quoted, and may contain backticks.
    print_text("\n".join(format_for_cli(line) if line.endswith(".") else line for line in lines))


def publish_results(result: FitResult, output: OutputOptions, inputs: dict[str, Any] | None = None) -> None:
    """Write the output directory, and print the summary. Call it outside `show_progress`."""
    criteria = output.level, output.adjust, output.family
    with show_progress():
        files = write_results(result, output.out, *criteria, output.format, output.significant_only, inputs)
    print_summary(result, *criteria)
    print_text(f"\nWrote to {output.out}: {', '.join(file.name for file in files)}.")
