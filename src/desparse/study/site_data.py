"""Reading, hashing and querying a site's table."""

from dataclasses import replace
from hashlib import sha256
from itertools import compress
from typing import Any

import numpy as np

from desparse.data import Block, DesignSpec, Rows, Selection, SiteSchema, Table, open_tables
from desparse.exceptions import InputError, ParameterError, format_names
from desparse.protocol import Aggregate, Query, evaluate_queries
from desparse.strategies.registry import uses_folds
from desparse.study.config import StudyConfig

_READ_OPTIONS = ("identifier", "samples_as_columns", "sheet", "separator", "decimal", "encoding")
_MIN_COLUMN_SCALE = 1e-11  # below this, a column's fourth powers would lose digits in fixed point


def open_table(config: StudyConfig, site: str, data: Any, options: dict, memory: float | None) -> Table:
    if unknown := sorted(options.keys() - _READ_OPTIONS):
        allowed = ", ".join(f"`{name}`" for name in _READ_OPTIONS)
        raise ParameterError(f"A site can set only the read options {allowed}, not {format_names(unknown)}.")
    if isinstance(data, list):
        data = data[0] if len(data) == 1 else tuple(data)
    return open_tables({site: data}, Selection.from_dict(config.selection | options), memory)[0]


def get_salted_schema(table: Table, config: StudyConfig) -> SiteSchema:
    """The digest is salted, so that it does not link the site's table across studies."""
    (schema,) = table.get_site_schemas()
    return replace(schema, digest=sha256(f"{config.study_id} {schema.digest}".encode()).hexdigest())


def compute_row_digest(rows: Rows, config: StudyConfig) -> str:
    """Hash what the schema's digest ignores: cluster membership and, with folds, the row order."""
    if not rows.clustered and not uses_folds(config.parameters):
        return ""

    def sum_by_cluster(block: Block) -> np.ndarray:
        words = block.columns.view(np.uint64).sum(axis=0)
        return words if block.clusters is None else np.add.reduceat(words, block.clusters[:-1])

    words = np.concatenate(list(rows.map_blocks(sum_by_cluster, np.zeros(rows.means.shape[1]))))
    return sha256((words if uses_folds(config.parameters) else np.sort(words)).tobytes()).hexdigest()


def check_column_scales(rows: Rows, design: DesignSpec) -> None:
    """Reject scales that are too small for fixed point. Large scales are rejected when a sum overflows."""
    scales = np.max(list(rows.map_blocks(lambda block: np.abs(block.columns).max(axis=1))), axis=0)
    scales = np.where(scales > 0, scales, np.abs(rows.means[0]))  # a constant may vary between sites
    if names := list(compress(design.column_indices, (scales > 0) & (scales < _MIN_COLUMN_SCALE))):
        raise InputError(
            f"{format_names(names)} varies by less than {_MIN_COLUMN_SCALE:g} at site {rows.names[0]!r}, so "
            "its masked sums would underflow. Rescale the column at every site, and create a new study."
        )


def compute_aggregates(queries: list[Query], rows: Rows) -> list[Aggregate]:
    """A fold in which the site has no rows gets zeros, since the total still needs the site's masks."""
    aggregates = evaluate_queries(queries, rows)
    for index, query in enumerate(queries):
        if query.scope.fold is not None and not aggregates[index]:
            (template,) = evaluate_queries([replace(query, scope=replace(query.scope, fold=None))], rows)
            aggregates[index] = Aggregate({name: np.zeros_like(array) for name, array in template.items()})
    return aggregates
