"""The list of commands, and the entry point."""

import atexit
import gc
import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from desparse import __version__
from desparse.cli import check, demo, fit, reproduce, study
from desparse.cli.parameter_references import format_for_cli
from desparse.cli.terminal import print_text
from desparse.exceptions import DesparseError


class _ErrorHandlingGroup(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Exit with status 2 and one message, for errors that the user can correct."""
        try:
            return super().invoke(ctx)
        except DesparseError as error:
            message = format_for_cli(str(error))
        except BrokenPipeError:
            raise
        except OSError as error:
            message = f"{error.strerror}: {str(error.filename)!r}." if error.filename else f"{error}."
        except MemoryError:
            message = "Out of memory. Decrease --memory, or select fewer --targets or --responses."
        print_text(f"Error: {message}", err=True)
        raise typer.Exit(2)


app = typer.Typer(
    cls=_ErrorHandlingGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Plain help starts faster, and a plain error can be searched and pasted.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for module in (demo, fit, check):
    app.add_typer(module.app)
app.add_typer(study.app, name="study")
app.add_typer(reproduce.app, name="reproduce")


def _print_version(requested: bool) -> None:
    if requested:
        print_text(f"desparse {__version__}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, is_eager=True, description="Show the version.")


@app.callback()
def _parse_global_options(version: Annotated[bool, _VERSION] = False) -> None:
    """Confidence intervals, p-values and networks for high-dimensional regression across sites."""


def main() -> None:
    """Run the command line."""
    # Garbage collection over the libraries' objects, during import and at exit, is a tenth of a short run.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The encoding may not cover every name.
    app(prog_name="desparse")
