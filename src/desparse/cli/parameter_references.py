"""Parameter references in the library's messages, shown as the command's flags."""

import re

from desparse.exceptions import PARAMETER_REFERENCE
from desparse.parameters import ALL_OPTIONS

_FLAGS = {"clusters": "--cluster", "pins": "--pin", "client": "--scheduler"} | {
    name: option.flag.name for name, option in ALL_OPTIONS.items() if option.flag.name
}
_CONSTANTS = {"None": None, "True": True, "False": False}


def get_flag(name: str) -> str:
    return _FLAGS.get(name, "--" + name.replace("_", "-"))


def format_for_cli(message: str) -> str:
    """Replace each parameter reference in `message` with its flag.

    >>> format_for_cli("Column '`tol`' is empty. Use `missing='drop'`, or increase `max_iter`.")
    "Column '`tol`' is empty. Use --missing drop, or increase --max-iter."
    """
    return PARAMETER_REFERENCE.sub(_format_reference, message)


def _format_reference(match: re.Match) -> str:
    name, value = match["name"], match["value"]
    if name is None:
        return match[0]
    flag, option = get_flag(name), ALL_OPTIONS.get(name)
    if option and option.flag.metavar and option.values and value in _CONSTANTS:
        value = option.format_value(_CONSTANTS[value], for_cli=True)
    if value in (None, "True"):
        return flag
    if value == "None" or (value == "False" and option and not option.default):
        return f"no {flag}"
    if value == "False":
        return "--unmasked" if name == "masked" else f"--no-{flag[2:]}"
    return f"{flag} {re.sub(r"^'([\w.-]+)'$", r'\1', value)}"
