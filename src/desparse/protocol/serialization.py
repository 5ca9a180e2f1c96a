"""Requests as trees of plain values, which `archive` can store and another process can rebuild."""

from collections.abc import Iterator
from typing import Any, ClassVar

from scipy import sparse

from desparse.exceptions import InputError

_CLASSES_BY_TAG: dict[str, type[Message]] = {}


class Message:
    """A frozen dataclass of numbers, strings, tuples, arrays, sparse matrices and other messages.

    A subclass with a `tag`, its name on the wire, can be deserialized. Changing a tag or a field changes the
    protocol.
    """

    tag: ClassVar[str]

    def __init_subclass__(cls, tag: str | None = None) -> None:
        if tag is not None:
            cls.tag, _CLASSES_BY_TAG[tag] = tag, cls


def get_message_class(tag: str) -> type[Message] | None:
    """None if no imported class has the tag."""
    return _CLASSES_BY_TAG.get(tag)


def serialize_message(value: Any) -> Any:
    """A message, or a sequence of them, as dicts, lists, plain values and arrays."""
    if isinstance(value, Message):
        fields = {name: serialize_message(item) for name, item in vars(value).items()}
        return {"kind": value.tag, "fields": fields}
    if isinstance(value, sparse.csr_array):
        return {"shape": list(value.shape), "sparse": [value.data, value.indices, value.indptr]}
    if isinstance(value, tuple | list):
        return [serialize_message(item) for item in value]
    return value


def deserialize_message(tree: Any) -> Any:
    """The inverse of `serialize_message`. Sequences become tuples."""
    if isinstance(tree, list):
        return tuple(deserialize_message(item) for item in tree)
    if not isinstance(tree, dict):
        return tree
    if "sparse" in tree:
        matrix = sparse.csr_array(tuple(tree["sparse"]), shape=tuple(tree["shape"]))
        matrix.check_format()  # compiled code trusts the indices
        return matrix
    if (message_class := get_message_class(tree["kind"])) is None:
        raise InputError(f"The request {tree['kind']!r} is unknown to this release. Upgrade desparse.")
    return message_class(**{name: deserialize_message(item) for name, item in tree["fields"].items()})


def iterate_values(value: Any) -> Iterator[Any]:
    """Every message, array and scalar in a message or a sequence, at any depth."""
    if not isinstance(value, tuple | list):
        yield value
    if isinstance(value, Message | tuple | list):
        for item in vars(value).values() if isinstance(value, Message) else value:
            yield from iterate_values(item)


def count_message_bytes(message: Any) -> int:
    """The size of the numbers in a message, which is the part that grows with the data."""
    total = 0
    for value in iterate_values(message):
        if isinstance(value, sparse.csr_array):
            total += value.data.nbytes + value.indices.nbytes + value.indptr.nbytes
        elif value is not None and not isinstance(value, Message):
            total += getattr(value, "nbytes", 8)
    return total
