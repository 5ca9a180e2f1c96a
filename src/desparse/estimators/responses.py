"""What the sites' schemas say of each response."""

from collections import defaultdict
from collections.abc import Callable

from desparse.data import DesignSpec, SiteSchema
from desparse.io.column_names import ColumnIndex


def find_binary_responses(schemas: list[SiteSchema], layout: DesignSpec) -> list[str]:
    """The responses that vary, yet have at most two values at every site."""
    binary = _group_sites(schemas, layout, lambda schema: schema.binary_responses)
    constant = find_sites_of_constants(schemas, layout)
    site_count = sum(schema.row_count > 0 for schema in schemas)
    return [
        name
        for column, name in enumerate(layout.responses, len(layout.covariates))
        if len(binary.get(column, ())) == site_count > len(constant.get(column, ()))
    ]


def find_sites_of_constants(schemas: list[SiteSchema], layout: DesignSpec) -> dict[int, list[str]]:
    """For the column of each response that is constant somewhere, those sites."""
    return _group_sites(schemas, layout, lambda schema: schema.constant_responses)


def _group_sites(schemas: list[SiteSchema], layout: DesignSpec, get_names: Callable) -> dict[int, list[str]]:
    """The sites that list each response, however they spell its name."""
    responses, sites = ColumnIndex(layout.responses), defaultdict(list)
    for schema in sorted(schemas, key=lambda schema: schema.site):
        for index in map(responses.find_index, get_names(schema) if schema.row_count else ()):
            if index is not None:
                sites[len(layout.covariates) + index].append(schema.site)
    return dict(sites)
