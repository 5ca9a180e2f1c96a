"""The limit on mean imputation that is checked before a fit. `estimation.imputation_bias` explains it."""

from collections import Counter
from collections.abc import Sequence
from math import isqrt

from desparse.data.design import DesignSpec
from desparse.data.schema import SiteSchema
from desparse.exceptions import InputError, format_names
from desparse.io.column_names import ColumnIndex

IMPUTATION_REMEDY = "Use `missing='drop'`, or `exclude` the columns."


def get_max_imputed_count(row_count: int) -> int:
    """Return the limit per column over all sites. It bounds the shift from effects too weak to detect.

    >>> get_max_imputed_count(400), get_max_imputed_count(1_000_000)
    (5, 250)
    """
    return max(1, isqrt(row_count) // 4)


def count_imputed_values(schemas: Sequence[SiteSchema], design: DesignSpec) -> Counter[str]:
    """Return the count over all sites for each covariate, under its name in the design."""
    counts: Counter[str] = Counter()
    covariates = ColumnIndex(design.covariates)
    for schema in schemas:
        for local_name, name in covariates.map_names(list(schema.imputed_counts)).items():
            counts[name] += schema.imputed_counts[local_name]
    return counts


def check_imputed_counts(schemas: Sequence[SiteSchema], design: DesignSpec) -> None:
    counts, row_count = count_imputed_values(schemas, design), sum(schema.row_count for schema in schemas)
    limit = get_max_imputed_count(row_count)
    if names := [name for name, count in counts.most_common() if count > limit]:
        raise InputError(
            f"Too many values are missing in {format_names(names)} for `missing='mean'`: up to "
            f"{counts[names[0]]} in {row_count} rows, where more than {limit} would bias the intervals of "
            f"correlated covariates. {IMPUTATION_REMEDY}"
        )
