"""The first round, which finds the columns that would disclose individual rows.

A cross-product with a column that is 1 in one row equals that row. So the sites first send only counts. The
second request forwards their signed answers, and each site sums and evaluates them independently.
"""

from dataclasses import dataclass

import numpy as np

from desparse.data import DesignSpec, Rows
from desparse.estimation.screening import find_rare_columns
from desparse.exceptions import DisclosureError
from desparse.protocol import Aggregate, Query
from desparse.queries.moments import TieCountQuery
from desparse.study.participants import Participants


@dataclass(frozen=True, eq=False)
class IndicatorCountQuery(Query, tag="indicator_counts"):
    description = "how many rows have each level of each text column"

    columns: np.ndarray

    def evaluate(self, rows: Rows) -> Aggregate:
        return Aggregate({"ones": np.round(rows.row_counts @ rows.means[:, self.columns])})


def build_level_queries(design: DesignSpec) -> list[Query]:
    """The queries that a study appends to the first round of a fit."""
    indicators = design.get_source_indices(design.levels)
    return [IndicatorCountQuery(np.array(indicators))] if indicators else []


def build_screening_queries(design: DesignSpec) -> list[Query]:
    """The only queries that a site answers before it knows the rare columns."""
    return [TieCountQuery(np.arange(len(design.column_indices))), *build_level_queries(design)]


def find_suppressed_columns(screening_totals: list[Aggregate], participants: Participants) -> list[int]:
    min_differing, design = participants.config.min_differing, participants.design
    rare = find_rare_columns(screening_totals[0]["differing"], min_differing)

    # A reference level has no indicator to suppress, but equals 1 minus the sum of the other indicators.
    level_counts = dict(zip(design.get_source_indices(design.levels), screening_totals[-1].get("ones", ())))
    row_count = sum(schema.row_count for schema in participants.schemas.values())
    for name in design.levels:
        retained = [index for index in design.get_source_indices([name]) if index not in rare]
        if retained and 0 < row_count - sum(level_counts[index] for index in retained) < min_differing:
            levels, remedy = "rare levels", "those levels merged"
            if name in design.references:
                levels, remedy = f"reference level {design.references[name]!r}", "a more frequent `reference`"
            raise DisclosureError(
                f"Fewer than {min_differing} rows have the {levels} of {name!r}, so the totals would "
                f"disclose them. Create a new study with {remedy}, or without the column."
            )
    return rare
