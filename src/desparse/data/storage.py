"""The conversion of dataclasses to and from the JSON objects of studies and saved fits."""

from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar, Self, get_type_hints


def lists_to_tuples(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: lists_to_tuples(entry) for key, entry in value.items()}
    return tuple(map(lists_to_tuples, value)) if isinstance(value, list | tuple) else value


class StoredRecord:
    """A dataclass whose stored fields are declared as `Annotated[type, key]`.

    The keys and their order are part of the file format, and enter a study's digest: a field may be renamed,
    but not moved. `OPTIONAL_KEYS` are omitted if their values are empty.
    """

    OPTIONAL_KEYS: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @cache
    def get_stored_fields(cls) -> dict[str, str]:
        """Map each stored key to the name of its field."""
        hints = get_type_hints(cls, include_extras=True)
        return {hint.__metadata__[0]: name for name, hint in hints.items() if hasattr(hint, "__metadata__")}

    def to_dict(self) -> dict[str, Any]:
        values = {key: getattr(self, name) for key, name in self.get_stored_fields().items()}
        return {key: value for key, value in values.items() if value or key not in self.OPTIONAL_KEYS}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        return cls(**{cls.get_stored_fields().get(key, key): lists_to_tuples(values[key]) for key in values})
