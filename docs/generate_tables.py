"""Regenerate the manual's parameter tables from `desparse.parameters`: `python docs/generate_tables.py`."""

import re
from pathlib import Path

from desparse.cli.parameter_references import format_for_cli, get_flag
from desparse.parameters import (
    ALL_OPTIONS,
    COLUMNS,
    ESTIMATOR_SPECS,
    MACHINES,
    MODEL,
    TUNING,
    format_combined_help,
)

PAGES = [Path(__file__).with_name(name) for name in ("python.md", "command.md")]
SECTIONS = {"columns": [COLUMNS], "model": [MODEL, TUNING], "machines": [MACHINES]}
GENERATED_TABLE = re.compile(r"(<!-- generate_tables\.py: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
QUOTED_VALUE = re.compile(r"(?<!\w)'([^' ]+)'")


def format_parameter_row(name):
    text = f"{ALL_OPTIONS[name].default!r} | {format_combined_help(name)}"
    text = re.sub(r"(?<![=`])\b(None|True|False)\b", r"`\1`", QUOTED_VALUE.sub(r'`"\1"`', text))
    return f"| `{name}` | {text} |"


def format_option_row(name):
    option, flag = ALL_OPTIONS[name], get_flag(name)
    if option.flag.metavar is None:
        usage = f"`{flag}`, `--no-{flag[2:]}`" if option.default else f"`{flag}`"
        default = "on" if option.default else "off"
    else:
        usage = f"`{flag} {option.flag.metavar}`"
        default = option.format_value(option.default, for_cli=True) if option.values else ""
    text = f"{default} | {format_for_cli(format_combined_help(name, for_cli=True))}"
    text = re.sub(r"(--[\w-]+)", r"`\1`", QUOTED_VALUE.sub(r"`\1`", text))
    return f"| {usage} | {text} |"


def format_table(kind):
    if kind == "parameters":
        names = {name for spec in ESTIMATOR_SPECS.values() for name in spec.parameters}
        heading, format_row, sections = "parameter", format_parameter_row, [MODEL, TUNING, COLUMNS, MACHINES]
    else:
        names, heading, format_row, sections = ALL_OPTIONS, "option", format_option_row, SECTIONS[kind]
    rows = [
        format_row(name)
        for section in sections
        for name, option in ALL_OPTIONS.items()
        if name in names and option.flag.section == section
    ]
    return "\n".join([f"| {heading} | default | meaning |", "| --- | --- | --- |", *rows])


def render_page(page):
    """Return the text of `page`, with its generated tables up to date."""
    text = page.read_text(encoding="utf-8")
    return GENERATED_TABLE.sub(lambda match: f"{match[1]}\n{format_table(match[2])}\n\n{match[3]}", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(render_page(page), encoding="utf-8")
