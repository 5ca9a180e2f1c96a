"""Formatting of numbers and names for display."""

import math
from collections import defaultdict
from collections.abc import Mapping

from desparse.exceptions import PARAMETER_REFERENCE

ADJUSTMENT_NAMES = {
    "none": "unadjusted",
    "bonferroni": "Bonferroni",
    "holm": "Holm",
    "bh": "Benjamini-Hochberg",
    "by": "Benjamini-Yekutieli",
}
QUANTITY_NAMES = {
    "coefficients": "coefficient",
    "precision": "precision entry",
    "partial_correlation": "partial correlation",
}


def group_by_value[T](values: Mapping[str, T]) -> dict[T, list[str]]:
    """The names that have each distinct value."""
    groups = defaultdict(list)
    for name, value in values.items():
        groups[value].append(name)
    return groups


def format_count(count: int, noun: str) -> str:
    """Such as "1 site" and "2,500 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_percent(fraction: float) -> str:
    return f"{100 * fraction:.10g}%"


def format_number(value: float) -> str:
    """Three significant digits, or an integer up to a million."""
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 99.95 <= abs(value) < 1e6 else f"{value:#.3g}"


def format_p_value(p_value: float) -> str:
    """A p-value, which is never shown as zero."""
    if math.isnan(p_value):
        return "-"
    if p_value < 1e-300:
        return "<1e-300"
    return f"{p_value:.1e}" if p_value < 1e-3 else f"{p_value:#.2g}"


def format_interval(estimate: float, low: float, high: float) -> tuple[str, str]:
    """An estimate and its interval, with equal decimals and enough of them to distinguish the bounds."""
    if not high > low:
        return format_number(estimate), "-"
    magnitude = math.floor(math.log10(max(abs(low), abs(high))))
    min_digits = 3 if magnitude == 0 else 2  # Rows on either side of 1 then align.
    digits = max(min_digits, 1 + magnitude - math.floor(math.log10(high - low)))
    style = f"z,.{max(digits - magnitude, 0)}f" if -4 <= magnitude < 6 else f".{digits}e"
    return f"{estimate:{style}}", f"[{low:{style}}, {high:{style}}]"


def format_minus_signs(numbers: str) -> str:
    return numbers.replace("-", "\N{MINUS SIGN}")


def escape_control_characters(text: str) -> str:
    """A terminal would interpret them, and XML cannot represent them."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def strip_backticks(message: str) -> str:
    """Remove the backticks of parameter references, for HTML. Quoted user text keeps them."""
    return PARAMETER_REFERENCE.sub(lambda match: match[0][1:-1] if match["name"] else match[0], message)


def truncate_name(name: str, limit: int = 28) -> str:
    """Keep both ends of `name`, as either may distinguish it from similar names."""
    name = escape_control_characters(name)
    return name if len(name) <= limit else f"{name[: limit // 2]}…{name[1 - limit // 2 :]}"
