"""Files, data frames and arrays to named blocks of float64 rows.

A `Table` gives a `SiteSchema` for each site, and `merge_schemas` combines all schemas into one `DesignSpec`.
Given that, the table returns the `Rows` on which queries are evaluated, one `Block` at a time.
"""

from desparse.data.blocks import Block, Rows
from desparse.data.design import DesignSpec
from desparse.data.schema import SiteSchema
from desparse.data.schema_merge import merge_schemas
from desparse.data.selection import Selection
from desparse.data.table import Table, build_array_table, open_tables

__all__ = [
    "Block",
    "DesignSpec",
    "Rows",
    "Selection",
    "SiteSchema",
    "Table",
    "build_array_table",
    "merge_schemas",
    "open_tables",
]
