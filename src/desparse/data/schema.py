"""The metadata that a site shares about its table."""

from dataclasses import dataclass, field
from typing import Annotated

from desparse.data.storage import StoredRecord
from desparse.io.column_names import NameTuple


@dataclass(frozen=True)
class SiteSchema(StoredRecord):
    """A site's columns, under their local names, and its counts. It contains no numeric value of any row."""

    site: Annotated[str, "site"]
    row_count: Annotated[int, "rows"]  # after dropping
    cluster_count: Annotated[int, "clusters"]  # 0 without a cluster column
    covariates: Annotated[NameTuple, "covariates"]
    responses: Annotated[NameTuple, "responses"]
    levels: Annotated[dict[str, NameTuple], "levels"]  # of each categorical covariate, at this site
    digest: Annotated[str, "digest"]  # invariant to row and column order, but not to which values share a row
    constant_responses: Annotated[NameTuple, "constant"] = ()  # at this site
    binary_responses: Annotated[NameTuple, "two_valued"] = ()  # at most two values in the site's entire table
    missing_counts: Annotated[dict[str, int], "missing"] = field(default_factory=dict)  # before dropping
    dropped_count: Annotated[int, "dropped"] = 0  # of rows
    ignored: Annotated[dict[str, str], "ignored"] = field(default_factory=dict)  # the reason, by column
    imputed_counts: Annotated[dict[str, int], "filled"] = field(default_factory=dict)  # nonzero counts only
    transforms: Annotated[dict[str, str], "transforms"] = field(default_factory=dict)
    unmatched: Annotated[NameTuple, "unmatched"] = ()  # the patterns that match no column at this site
    input_columns: Annotated[NameTuple, "inputs"] = ()  # of an array X, if not all are covariates
    intercept_columns: Annotated[NameTuple, "ones"] = ()  # the covariates that are 1 in every row
    # How many clusters also occur at an earlier site, or None if the sites were not compared.
    shared_cluster_count: Annotated[int | None, "shared_clusters"] = None

    OPTIONAL_KEYS = ("ones", "shared_clusters")
