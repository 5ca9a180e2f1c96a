"""Detection of duplicate samples, which would narrow every interval."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from desparse.data.profiling import compute_label_keys
from desparse.data.roles import Roles
from desparse.exceptions import InputError
from desparse.io.row_batch import RowBatch, Source
from desparse.io.summary_rows import is_summary_label


def read_unique_samples(source: Source, roles: Roles, identifier: str) -> Iterator[RowBatch]:
    """Yield the batches, then reject identifiers with several rows at one site. Retains one hash per row."""
    labels = list(dict.fromkeys((*roles.labels, identifier)))
    keys = [np.empty(0, np.uint64)]
    for batch in source.read_batches(roles.numeric, labels):
        names = batch.labels[identifier]
        for name in filter(is_summary_label, names.levels):
            raise InputError(
                f"The sample {name!r} of {source.name} appears to be a summary row. Delete it or, if it is "
                "an observation, rename it."
            )
        keys.append(_hash_samples(batch, identifier, roles.site)[names.codes >= 0])
        yield replace(batch, labels={name: batch.labels[name] for name in roles.labels})
    ordered = np.sort(np.concatenate(keys))
    duplicates = ordered[1:][ordered[1:] == ordered[:-1]]
    for batch in source.read_batches(roles.numeric, labels) if duplicates.size else ():
        names = batch.labels[identifier]
        for row in np.flatnonzero(np.isin(_hash_samples(batch, identifier, roles.site), duplicates)).tolist():
            raise InputError(
                f"The sample {names.levels[names.codes[row]]!r}, in {batch.locate_row(row)}, has more than "
                f"one row, and {duplicates.size:,} row(s) in total are duplicates. That would narrow the "
                "intervals: remove them or, if they are repeated measurements, group them with `clusters`."
            )


def _hash_samples(batch: RowBatch, identifier: str, site: str | None) -> np.ndarray:
    """The hash includes the site, since different sites may use the same identifiers."""
    keys = np.zeros(batch.row_count, np.uint64)
    for name in filter(None, (identifier, site)):
        labels = batch.labels[name]
        keys += compute_label_keys(f"{name}\0{level}" for level in (*labels.levels, ""))[labels.codes]
    return keys
