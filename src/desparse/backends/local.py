"""The backend for rows that this process can read."""

from collections.abc import Sequence

from desparse.data import DesignSpec, Rows, SiteSchema, Table
from desparse.data.spanning_clusters import count_shared_clusters, export_rows, merge_rows
from desparse.protocol import Aggregate, Query, evaluate_queries


class LocalBackend:
    """Evaluates the tables in sequence. Blocks of rows and local fits share the thread pool."""

    is_partitioned = False

    def __init__(self, tables: Sequence[Table], memory: float | None = None) -> None:
        self.tables, self._memory = tables, memory
        self._requires_merge = False  # whether clusters span tables
        self._merged: Rows | None = None

    def get_site_schemas(self) -> list[SiteSchema]:
        schemas = [site for table in self.tables for site in table.get_site_schemas()]
        if len(schemas) < 2 or not any(site.cluster_count for site in schemas):
            return schemas
        keys = dict(item for table in self.tables for item in table.compute_site_keys().items())
        schemas = count_shared_clusters(schemas, keys)
        self._requires_merge = len(self.tables) > 1 and any(site.shared_cluster_count for site in schemas)
        return schemas

    def evaluate_round(self, design: DesignSpec, queries: list[Query]) -> list[Aggregate]:
        if self._requires_merge:
            parts = (export_rows(table, design) for table in self.tables)
            self._merged = self._merged or merge_rows(list(parts), design, self._memory)
            return evaluate_queries(queries, self._merged)
        totals = [Aggregate() for _ in queries]
        for table in self.tables:
            for total, aggregate in zip(totals, evaluate_queries(queries, table.get_rows(design))):
                total.add(aggregate)
        return totals
