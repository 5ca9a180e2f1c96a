"""A round's queries as a message body, with metadata that can be read without the query classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from desparse.exceptions import DisclosureError, InputError
from desparse.protocol import Query
from desparse.protocol.serialization import deserialize_message, get_message_class, serialize_message
from desparse.study.config import StudyConfig  # imports the strategies, which registers their queries
from desparse.study.messages import Body, SignedMessage

Part = dict[str, Any]  # the stored metadata of one query in a message

_RELATIVE_TOLERANCE = 1e-6
_ZERO_TOLERANCE = 1e-10
"""A difference below this fraction of an array's largest entry may be the rounding error of a zero."""


def build_part(query: Query, config: StudyConfig) -> Part:
    sites = [site for site in config.sites if query.scope.sites is None or site in query.scope.sites]
    masked = config.masked and len(sites) > 1
    return {"kind": query.tag, "reveals": query.description, "sites": sites, "masked": masked}


def build_request_body(queries: Sequence[Query], config: StudyConfig) -> Body:
    return {"parts": [build_part(query, config) for query in queries], "steps": serialize_message(queries)}


def decode_queries(request: SignedMessage, config: StudyConfig) -> list[Query]:
    """The queries must match their metadata, on which a reviewer may have relied."""
    try:
        queries = list(deserialize_message(request.body["steps"]))
        if all(isinstance(query, Query) for query in queries):
            # The sentence may differ between releases. It cannot mislead, since `get_description` ignores it.
            parts = [part | {"reveals": get_description(part)} for part in request.body["parts"]]
            if parts == [build_part(query, config) for query in queries]:
                return queries
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{request.name} has a query that this release cannot decode ({error}). "
            f"Use desparse {config.package_version}, as the coordinator does."
        ) from error
    raise DisclosureError(f"{request.name} has queries that contradict its metadata. Notify the coordinator.")


def get_description(part: Part) -> str:
    """This release's description of a query, or the stored one if the query is from another release."""
    return getattr(get_message_class(part["kind"]), "description", None) or part["reveals"]


def matches_request(queries: Sequence[Query], request: SignedMessage) -> bool:
    """Compare up to rounding error, since another BLAS changes the last bits."""
    return _is_close(serialize_message(queries), request.body.get("steps"))


def _is_close(expected: Any, stored: Any) -> bool:
    if isinstance(expected, dict):
        has_same_keys = isinstance(stored, dict) and expected.keys() == stored.keys()
        return has_same_keys and all(_is_close(expected[key], stored[key]) for key in expected)
    if isinstance(expected, list):
        has_same_length = isinstance(stored, list) and len(expected) == len(stored)
        return has_same_length and all(map(_is_close, expected, stored))
    expected, stored = np.asarray(expected), np.asarray(stored)
    if np.array_equal(expected, stored):
        return True
    if expected.shape != stored.shape or not expected.dtype.kind == stored.dtype.kind == "f":
        return False
    scale = np.abs(expected).max(initial=0, where=np.isfinite(expected))
    return np.allclose(stored, expected, _RELATIVE_TOLERANCE, _ZERO_TOLERANCE * scale, equal_nan=True)
