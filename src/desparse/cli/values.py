"""Parsers from the text of an option to its Python value."""

import os
import re
from collections.abc import Callable, Iterable
from typing import Any

from desparse.exceptions import ParameterError
from desparse.parameters import ALL_OPTIONS
lazy from desparse.results import AcrossResponses

_UNITS = {"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "": 1}


def parse_options(**texts: Any) -> dict[str, Any]:
    """Parse the declared options that were given. None, which is spelled 'auto', selects the default.

    >>> parse_options(alpha="auto", tau="2", fit_intercept="None", memory="1.5GB", tol=None)
    {'alpha': None, 'tau': 2.0, 'fit_intercept': False, 'memory': 1500000000.0}
    """
    values = {}
    for name, text in texts.items():
        flag = ALL_OPTIONS[name].flag
        if isinstance(text, str) and text.lower() in flag.spellings:
            values[name] = flag.spellings[text.lower()]
        elif text == "auto" and flag.parser != "text":
            values[name] = None
        elif text is not None:
            values[name] = _PARSERS[flag.parser](text, f"`{name}`")
    return values


def _parse_number(text: str) -> float | str:
    """Text that is not a number is returned unchanged, for validation to accept or reject."""
    try:
        return float(text)
    except ValueError:
        return text


def _parse_integer(text: str, subject: str) -> int:
    if isinstance(number := _parse_number(text), str) or not number.is_integer():
        raise ParameterError(f"{subject} takes an integer, not {text!r}.")
    return int(number)


def _parse_size(text: str, subject: str) -> float:
    if not (match := re.fullmatch(r"(\d+\.?\d*(?:e\d+)?) *([kmgt]?)b?", text.lower())):
        raise ParameterError(f"{subject} takes a size, such as 500MB or 4GB, not {text!r}.")
    return float(match[1]) * _UNITS[match[2]]


def parse_pairs(texts: Iterable[str], subject: str, example: str = "NAME=VALUE") -> dict[str, str]:
    """Parse the values of a repeated `NAME=VALUE` option, which error messages call `subject`."""
    pairs: dict[str, str] = {}
    for text in texts:
        # A level such as ">=65" may contain the separator, and a name may begin with it.
        if not (match := re.fullmatch(r"(.+?)=(.+)", text)):
            raise ParameterError(f"{subject} takes two parts joined by '=', as in {example!r}, not {text!r}.")
        name, value = match[1].strip(), match[2].strip()
        if pairs.setdefault(name, value) != value:
            raise ParameterError(f"{subject} gives {name!r} both {pairs[name]!r} and {value!r}. Keep one.")
    return pairs


def _parse_tests(texts: Iterable[str], subject: str) -> dict[str, Any]:
    """Parse the values of --test.

    >>> _parse_tests(["dose=low,high", "change=contrast(high=1, low=-1)"], "`tests`")
    {'dose': ['low', 'high'], 'change': {'high': 1.0, 'low': -1.0}}
    """
    tests: dict[str, Any] = {}
    for text in texts:
        match = re.fullmatch(r"(?:([^=]+)=)? *(across|contrast)\((.*)\)", text, re.DOTALL)
        match = match or re.fullmatch(r"(?:([^=]+)=)?()(.*)", text, re.DOTALL)
        assert match
        label, kind = (match[1] or text).strip(), match[2]
        if label in tests:
            raise ParameterError(f"More than one {subject} is labelled {label!r}. Use distinct labels.")
        terms = [term.strip() for term in match[3].split(",") if term.strip()]
        if kind == "contrast":
            weights = parse_pairs(terms, f"Each term of a contrast in {subject}", "high=-1")
            tests[label] = {name: _parse_number(weight) for name, weight in weights.items()}
        else:
            tests[label] = AcrossResponses(terms) if kind == "across" else terms
    return tests


def parse_source(text: str, identifier: str | None) -> str | tuple[str, ...]:
    """Return a path, or the paths to join if `text` has the form `a.csv+b.csv`."""
    parts = tuple(text.split("+"))
    # The files may exist only on a cluster's workers, and then only `identifier` indicates a join.
    is_join = identifier is not None or all(map(os.path.exists, parts))
    return parts if len(parts) > 1 and is_join and not os.path.lexists(text) else text


REPEATED_PARSERS = ("patterns", "pairs", "tests")
_PARSERS: dict[str, Callable[[Any, str], Any]] = {
    "text": lambda text, _: text,
    "number": lambda text, _: _parse_number(text),
    "integer": _parse_integer,
    "size": _parse_size,
    "patterns": lambda texts, _: list(texts),
    "pairs": parse_pairs,
    "tests": _parse_tests,
}
