"""The exception classes, and the conventions of their messages.

A message refers to a parameter in backticks, as `max_iter` or `missing='drop'`, so that the command can show
it as a flag. Text from the user's data is quoted with `repr` or `format_names`, and is never rewritten.
"""

import re
from collections.abc import Iterable

_QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
PARAMETER_REFERENCE = re.compile(rf"`(?P<name>\w+)(?:=(?P<value>{_QUOTED}|[^`]+))?`|{_QUOTED}")
"""Matches a reference, or quoted text, in which case the group `name` is None."""


class DesparseError(Exception):
    """An error whose message names the cause and the remedy."""

    @property
    def parameters(self) -> list[str]:
        """The names of the parameters that the message refers to."""
        return [match["name"] for match in PARAMETER_REFERENCE.finditer(str(self)) if match["name"]]


class InputError(DesparseError, ValueError):
    """The data or the parameters cannot give a valid result."""


class ParameterError(InputError):
    """A parameter has an invalid value, or contradicts another."""


class DisclosureError(InputError):
    """A site's disclosure policy rejects a study or a request. Nothing was sent."""


class WorkerError(DesparseError, RuntimeError):
    """A Dask cluster is unreachable, or its workers keep failing."""


class StorageError(DesparseError, OSError):
    """A file could not be written, as when the disk is full."""


def format_names(names: Iterable[object], limit: int = 8) -> str:
    """Quote the first `limit` names, for a message."""
    quoted = [repr(str(name)) for name in names]
    suffix = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + suffix
