"""Clusters with rows at several sites, as when each wave of a panel is a separate file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from desparse.data.blocks import Rows
from desparse.data.design import DesignSpec
from desparse.data.schema import SiteSchema
from desparse.data.schema_merge import merge_schemas
from desparse.data.selection import Selection
from desparse.data.table import Table, build_array_table


class ClusteredRows(NamedTuple):
    """A table's encoded rows, each with a site index into `names` and a cluster key."""

    columns: np.ndarray
    names: tuple[str, ...]
    sites: np.ndarray
    keys: np.ndarray


def count_shared_clusters(schemas: Sequence[SiteSchema], keys: Mapping[str, np.ndarray]) -> list[SiteSchema]:
    """Set `shared_cluster_count`, given the distinct cluster keys of each site that has rows."""
    by_site = [keys.get(site.site, np.empty(0, np.uint64)) for site in schemas]
    site_indices = np.repeat(np.arange(len(by_site)), list(map(len, by_site)))
    first_indices = np.unique(np.concatenate(by_site), return_index=True)[1]
    new_counts = zip(schemas, np.bincount(site_indices[first_indices], minlength=len(by_site)).tolist())
    return [replace(site, shared_cluster_count=site.cluster_count - count) for site, count in new_counts]


def export_rows(table: Table, design: DesignSpec) -> ClusteredRows:
    """Return an uncentered copy of the table's rows."""
    rows = table.get_rows(design)
    blocks = list(rows.map_blocks(lambda block: block, np.zeros(len(design.column_indices))))
    columns = np.hstack([np.empty((len(design.column_indices), 0)), *(block.columns for block in blocks)])
    sites = np.concatenate([np.empty(0, np.intp), *(block.sites for block in blocks)])
    return ClusteredRows(columns, rows.names, sites, table.compute_row_keys())


def merge_rows(parts: Sequence[ClusteredRows], design: DesignSpec, memory: float | None) -> Rows:
    """Concatenate the rows of several tables, so that each cluster is contiguous."""
    names = [name for part in parts for name in part.names]
    offsets = np.cumsum([0, *(len(part.names) for part in parts)])
    sites = np.concatenate([part.sites + offset for part, offset in zip(parts, offsets)])
    keys = np.unique(np.concatenate([part.keys for part in parts]), return_inverse=True)[1]
    X, Y = np.split(np.hstack([part.columns for part in parts]), [len(design.covariates)])
    table = build_array_table(X.T if len(X) else None, Y.T, sites, keys, memory=memory)
    rows = table.get_rows(merge_schemas(table.get_site_schemas(), Selection()))
    rows.names = tuple(names[int(index)] for index in rows.names)
    return rows
