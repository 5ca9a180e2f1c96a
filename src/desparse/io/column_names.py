"""Column lookup by name, glob or range, insensitive to whitespace and case."""

import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from difflib import get_close_matches
from fnmatch import translate
from functools import cached_property

from desparse.exceptions import InputError, format_names

type Names = Sequence[str]
type NameTuple = tuple[str, ...]


def normalize_name(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def get_natural_sort_key(label: str) -> tuple[float, list, str]:
    """Return a key under which -1 sorts before 0.5, and 'site 2' before 'site 10'."""
    number = float(label) if re.fullmatch(r"-?\d+(\.\d+)?", label) else float("inf")
    parts = re.split(r"(\d{1,18})", label.casefold())
    return number, [int(part) if index % 2 else part for index, part in enumerate(parts)], label


def find_duplicates(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def check_unique_columns(title: str, names: Iterable[str], used: Container[object] | None = None) -> None:
    """Reject duplicates among `names`, or only those of them that are in `used`."""
    if duplicates := [name for name in find_duplicates(names) if used is None or name in used]:
        raise InputError(f"{title} has more than one column named {format_names(duplicates)}. Rename them.")


class ColumnIndex:
    """Maps names to indices. An exact match takes precedence over a match of normalized names."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._indices = {name: index for index, name in enumerate(names)}

    @cached_property
    def _normalized_indices(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for name, index in self._indices.items():
            indices.setdefault(normalize_name(name), []).append(index)
        return indices

    def find_index(self, name: str) -> int | None:
        if name in self._indices:
            return self._indices[name]
        matches = self._normalized_indices.get(normalize_name(name), [])
        if len(matches) > 1:
            candidates = format_names(self.names[index] for index in matches)
            raise InputError(f"{name!r} is ambiguous: it matches {candidates}. Use the exact name.")
        return matches[0] if matches else None

    def find_name(self, name: str) -> str | None:
        """Return the local spelling of `name`."""
        return None if (index := self.find_index(name)) is None else self.names[index]

    def require_name(self, name: str, role: str, title: str) -> str:
        if (local := self.find_name(name)) is None:
            raise InputError(f"{title} has no `{role}` column {name!r}. {self.format_suggestion(name)}")
        return local

    def map_names(self, requested: Names) -> dict[str, str]:
        """Map each requested name that is present to its local spelling. No column matches two names."""
        indices = [self._indices.get(name) for name in requested]
        if None in indices:
            assigned = set(indices)
            unassigned = Counter(normalize_name(name) for name in requested if name not in self._indices)
            for i, name in enumerate(requested):
                if indices[i] is None and unassigned[key := normalize_name(name)] == 1:
                    candidates = set(self._normalized_indices.get(key, ())) - assigned
                    indices[i] = candidates.pop() if len(candidates) == 1 else None
        return {name: self.names[index] for name, index in zip(requested, indices) if index is not None}

    def match_pattern(self, pattern: str) -> list[int]:
        """Return the indices that match a name, a range or a glob, tried in that order."""
        if (index := self.find_index(pattern)) is not None:
            return [index]
        for colon in re.finditer(":", pattern):
            first, last = self.find_index(pattern[: colon.start()]), self.find_index(pattern[colon.end() :])
            if first is not None and last is not None:
                return list(range(min(first, last), max(first, last) + 1))
        glob = re.compile(translate(normalize_name(pattern)))
        return sorted(i for key, group in self._normalized_indices.items() if glob.match(key) for i in group)

    def format_suggestion(self, pattern: str) -> str:
        """Return a sentence to append to the error for a pattern without a match."""
        note = " To give several patterns, pass a list or repeat the option." if "," in pattern else ""
        if similar := get_close_matches(pattern, self.names[:50_000], n=3):
            return f"Did you mean {format_names(similar)}?{note}"
        return f"The columns are {format_names(self.names)}.{note}"
