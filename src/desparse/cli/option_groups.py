"""The expansion of option groups, which are dataclasses or parameter declarations, into Typer's options."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import is_dataclass
from functools import wraps
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from desparse.cli.parameter_references import format_for_cli, get_flag
from desparse.cli.values import REPEATED_PARSERS, parse_options
from desparse.parameters import ALL_OPTIONS, ESTIMATOR_SPECS, format_combined_help

Command = Callable[..., None]


class GroupedCommand(TyperCommand):
    """A command whose plain help has a section for each group of options."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                title = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.title()}s"
                sections[title].append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def create_option(section: str | None, metavar: str | None, text: str, *flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, description=text, rich_help_panel=section, **settings)


def expand_options(names: Collection[str] = (), model: str | None = None) -> Callable[[Command], Command]:
    """Replace each dataclass argument of a command with its fields.

    Its argument `parameters` is replaced with the declared options in `names`, and receives the parsed values
    of those that were given. Their help is that of `model`, or by default that of all estimators.
    """

    def decorate_command(command: Command) -> Command:
        groups: dict[str, tuple[Callable, list[str]]] = {}
        options = []
        for name, argument in inspect.signature(command).parameters.items():
            if name == "parameters":
                options += [_build_option(key, model) for key in names]
                groups[name] = parse_options, list(names)
            elif isinstance(argument.annotation, type) and is_dataclass(argument.annotation):
                fields = inspect.signature(argument.annotation).parameters
                options += fields.values()
                groups[name] = argument.annotation, list(fields)
            else:
                options.append(argument)

        @wraps(command)
        def run_command(**values: Any) -> None:
            for name, (build_group, keys) in groups.items():
                values[name] = build_group(**{key: values.pop(key) for key in keys})
            command(**values)

        keywords = [option.replace(kind=option.KEYWORD_ONLY) for option in options]
        vars(run_command)["__signature__"] = inspect.Signature(keywords)
        run_command.__annotations__ = {option.name: option.annotation for option in keywords}
        return run_command

    return decorate_command


def _build_option(name: str, model: str | None) -> inspect.Parameter:
    declaration = (ESTIMATOR_SPECS[model].options if model else ALL_OPTIONS)[name]
    flag, flag_name, default = declaration.flag, get_flag(name), declaration.default
    text = declaration.format_help(for_cli=True) if model else format_combined_help(name, for_cli=True)
    value_type = bool if flag.metavar is None else list[str] if flag.parser in REPEATED_PARSERS else str
    if flag.metavar is None and default:
        flag_name, text = f"{flag_name}/--no-{flag_name[2:]}", f"{text} [default: on]"
    elif flag.metavar and declaration.values:
        text += f" [default: {declaration.format_value(default, for_cli=True)}]"
    option = create_option(flag.section, flag.metavar, format_for_cli(text), flag_name)
    # None marks an option that was not given, so that the estimator's default applies.
    annotation = Annotated[value_type | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
