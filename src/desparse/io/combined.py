"""Concatenation of sources, and joins on an identifier."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from desparse.exceptions import InputError, format_names
from desparse.io.cache import load_source
from desparse.io.cell_parsing import CategoricalColumn
from desparse.io.column_names import ColumnIndex, check_unique_columns, find_duplicates
from desparse.io.limits import MemoryBudget
from desparse.io.options import ReadOptions
from desparse.io.row_batch import RowBatch, Source

type _Versions = list[tuple[CategoricalColumn, np.ndarray]]  # each part's labels, and their rows in the join


class ConcatenatedSource(Source):
    """The rows of several sources, with columns matched by name."""

    def __init__(self, name: str, parts: Sequence[Source]) -> None:
        if duplicates := find_duplicates(part.name for part in parts):
            raise InputError(f"{duplicates[0]} is given twice, which would narrow the intervals. Remove one.")
        self.name, self._parts = name, parts
        self.slow_to_parse = any(part.slow_to_parse for part in parts)
        self.untyped = any(part.untyped for part in parts)
        self.names = list(parts[0].names)
        for part in parts[1:]:
            if part.names != self.names:
                matched = ColumnIndex(self.names).map_names(part.names)
                self.names += [name for name in part.names if name not in matched]
        self.ignored = {name: reason for part in parts for name, reason in part.ignored.items()}

    def _get_local_names(self, part: Source, names: Collection[str]) -> list[str]:
        if part.names == self.names:
            return list(names)
        spellings = ColumnIndex(part.names).map_names(self.names)
        if missing_names := [name for name in names if name not in spellings]:
            raise InputError(
                f"{part.name} lacks the column(s) {format_names(missing_names)}, which other files have. "
                "Add or `exclude` them."
            )
        local_names = [spellings[name] for name in names]
        check_unique_columns(part.name, part.names, set(local_names))
        return local_names

    def find_text_columns(self, names: Collection[str]) -> set[str]:
        text_by_part = []
        for part in self._parts:
            global_names = dict(zip(self._get_local_names(part, names), names))
            text_by_part.append({global_names[name] for name in part.find_text_columns(global_names)})
        text = set().union(*text_by_part)
        for part, local_text in zip(self._parts, text_by_part):
            if text != local_text:
                raise InputError(
                    f"{format_names(sorted(text - local_text))} is text in other files, but numeric in "
                    f"{part.name}. Use one encoding everywhere, `exclude` it, or add it to `categorical`."
                )
        return text

    def read_batches(self, numeric: Sequence[str], labels: Sequence[str]) -> Iterator[RowBatch]:
        for part in self._parts:
            local_labels = self._get_local_names(part, labels)
            for batch in part.read_batches(self._get_local_names(part, numeric), local_labels):
                renamed = {name: batch.labels[local] for name, local in zip(labels, local_labels)}
                yield replace(batch, labels=renamed, parts=batch.parts or ((part.name, batch.row_count),))


class JoinedSource(Source):
    """The columns of several sources, with rows matched by identifier. Unmatched rows have missing values."""

    in_memory = True

    def __init__(self, parts: Sequence[Source], options: ReadOptions, budget: MemoryBudget) -> None:
        self.name = " + ".join(part.name for part in parts)
        self._parts, self._options, self._budget = parts, options, budget
        self.untyped = any(part.untyped for part in parts)
        self._keys = [_find_join_key(part, options.identifier) for part in parts]
        identifier = options.identifier or self._keys[0]
        self.names, self._owners = [identifier], {identifier: -1}  # the index of each column's part, or -1
        self.ignored = {name: reason for part in parts for name, reason in part.ignored.items()}
        self._shared: list[dict[str, str]] = []  # each part's local names of the shared columns
        for owner, (part, key) in enumerate(zip(parts, self._keys)):
            spellings = {name: ColumnIndex(part.names).find_name(name) for name in options.shared_columns}
            shared = {name: local for name, local in spellings.items() if local is not None}
            self._shared.append(shared | {identifier: key})
            skipped = {*self._shared[-1].values(), *self._owners.keys() & part.ignored.keys()}
            new_shared = dict.fromkeys((name for name in shared if name not in self._owners), -1)
            exclusive = [name for name in part.names if name not in skipped]
            self.names += [*new_shared, *exclusive]
            self._owners |= new_shared | dict.fromkeys(exclusive, owner)

    def _filter_columns(self, owner: int, names: Collection[str]) -> list[str]:
        return [name for name in names if self._owners[name] == owner]

    def find_text_columns(self, names: Collection[str]) -> set[str]:
        parts = enumerate(self._parts)
        return set().union(*(part.find_text_columns(self._filter_columns(i, names)) for i, part in parts))

    def read_batches(self, numeric: Sequence[str], labels: Sequence[str]) -> Iterator[RowBatch]:
        sample_indices: dict[str, int] = {}
        batches, rows = [], []
        versions: dict[str, _Versions] = {name: [] for name in labels}
        for owner, (part, key) in enumerate(zip(self._parts, self._keys)):
            local_names = {name: name for name in self._filter_columns(owner, labels)}
            local_names |= {name: local for name, local in self._shared[owner].items() if name in labels}
            local_labels = list(dict.fromkeys([key, *local_names.values()]))
            stream = part.read_batches(self._filter_columns(owner, numeric), local_labels)
            batches.append(load_source(stream, "Joining", part.name, self._budget))
            self._check_identifiers(batches[-1], key, part.name)
            rows.append(batches[-1].labels[key].map_codes(sample_indices))
            for column, local in local_names.items():
                versions[column].append((batches[-1].labels[local], rows[-1]))
        samples, name = list(sample_indices), self.name
        block = np.full((len(numeric), len(samples)), np.nan)
        for owner, (batch, local_rows) in enumerate(zip(batches, rows)):
            self._check_matches(self._parts[owner].name, samples, local_rows, len(rows[0]))
            indices = np.flatnonzero([self._owners[column] == owner for column in numeric])
            block[np.ix_(indices, local_rows)] = batch.to_block()
        merged = {column: self._merge_labels(column, versions[column], samples) for column in versions}
        yield RowBatch.from_block(block, merged, lambda row: f"sample {samples[row]!r} of {name}")

    def _merge_labels(self, column: str, versions: _Versions, samples: list[str]) -> CategoricalColumn:
        levels: dict[str, int] = {}
        codes = np.full(len(samples), -1)
        for labels, rows in versions:
            new, old = labels.map_codes(levels), codes[rows]
            if (conflicts := rows[(new >= 0) & (old >= 0) & (new != old)]).size:
                raise InputError(
                    f"The files {self.name} have conflicting values of {column!r} for "
                    f"{format_names(samples[row] for row in np.sort(conflicts))}. Correct one of them."
                )
            codes[rows] = np.maximum(new, old)
        return CategoricalColumn(codes, tuple(levels))

    def _check_identifiers(self, batch: RowBatch, key: str, name: str) -> None:
        codes, levels = batch.labels[key].codes, batch.labels[key].levels
        if (codes < 0).any():
            raise InputError(f"The identifier is missing in {batch.locate_row(int(codes.argmin()))}. Add it.")
        if len(levels) < len(codes):
            duplicates = format_names(levels[code] for code in np.flatnonzero(np.bincount(codes) > 1))
            raise InputError(f"{name} has more than one row for {duplicates}. A join requires exactly one.")
        if self._options.identifier is None and set(levels) <= set(map(str, range(len(levels) + 1))):
            raise InputError(
                f"The row names of {name} are row numbers, which do not identify samples. "
                "Set `identifier` to the column that the files share."
            )

    def _check_matches(self, name: str, samples: list[str], rows: np.ndarray, first_row_count: int) -> None:
        disjoint = rows.min() >= first_row_count
        if disjoint or (not self._options.outer_join and len(rows) < len(samples)):
            unmatched = format_names(samples[row] for row in np.setdiff1d(np.arange(len(samples)), rows))
            remedy = "" if disjoint else ", or use `missing='drop'` to keep the samples that all files have"
            raise InputError(
                f"{name} has no row for {unmatched}, unlike another file. Use the same identifiers{remedy}."
            )


def _find_join_key(part: Source, identifier: str | None) -> str:
    """Return the `identifier` column, or else the column of row names."""
    columns = ColumnIndex(part.names)
    if part.row_name_column is not None and (identifier is None or columns.find_index(identifier) is None):
        return part.row_name_column
    if identifier is None:
        raise InputError(f"To join {part.name}, set `identifier` to the column that the files share.")
    return columns.require_name(identifier, "identifier", part.name)
