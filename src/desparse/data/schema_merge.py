"""The derivation of one design from the schemas of all sites."""

from collections import Counter
from collections.abc import Sequence

from desparse.data.design import DesignSpec, format_indicator_name
from desparse.data.imputation import check_imputed_counts
from desparse.data.schema import SiteSchema
from desparse.data.selection import Selection, check_choice
from desparse.data.validation import DUPLICATES_REMEDY, check_not_identifier
from desparse.exceptions import InputError, format_names
from desparse.io import column_names, limits
from desparse.io.cell_parsing import normalize_label
from desparse.io.column_names import ColumnIndex, find_duplicates, get_natural_sort_key, normalize_name

_NameMaps = list[dict[str, str]]  # for each site, a map from its local names to those of the first site


def merge_schemas(
    schemas: Sequence[SiteSchema], selection: Selection, columns: str = "same", intercept: bool = True
) -> DesignSpec:
    """Match the sites' columns by name, and choose one encoding of their categorical covariates.

    A column that some site lacks is an error with `columns="same"`, and is excluded with "common". Without an
    `intercept` or a column of ones, one categorical covariate keeps all its levels, which span the intercept.
    """
    check_choice("columns", columns, ("same", "common"))
    sites = _get_nonempty_sites(schemas)
    first = sites[0]
    for pattern in first.unmatched:
        if all(pattern in site.unmatched for site in schemas):
            suggestion = ColumnIndex((*first.covariates, *first.responses)).format_suggestion(pattern)
            raise InputError(f"No column matches {pattern!r}. {suggestion}")
    name_maps, excluded = _match_columns(sites, strict=columns == "same")
    responses = tuple(name for name in first.responses if name not in excluded)
    if not responses:
        raise InputError(f"The sites share no response; {first.site!r} has {format_names(first.responses)}.")
    levels = _merge_levels(sites, name_maps, excluded, selection)
    references = _select_references(levels, selection)
    for name in [name for name in levels if len(levels[name]) < 2]:
        excluded[name] = f"has only the level {references.pop(name)!r}"  # reasons are stored, and compared
        del levels[name]
    sources = tuple(name for name in first.covariates if name not in excluded)
    groups = first.covariates[-1] if selection.groups else None
    if groups and len(levels.get(groups, ())) != 2:
        actual = format_names(levels[groups]) if groups in levels else "one"
        raise InputError(f"`groups` must have exactly two labels, but has {actual}.")
    ones = [set(map(names.get, site.intercept_columns)) for site, names in zip(sites, name_maps)]
    categorical = [name for name in sources if name in levels and name != groups]
    if categorical and not intercept and set.intersection(*ones).isdisjoint(sources):
        explicit = ColumnIndex([column for column, _ in selection.reference])
        del references[min(categorical, key=lambda name: explicit.find_index(name) is not None)]
    covariates: list[str] = []
    for name in sources:
        encoded_levels = (level for level in levels.get(name, ()) if level != references.get(name))
        covariates += [format_indicator_name(name, level) for level in encoded_levels] or [name]
    if levels and (duplicates := find_duplicates((*covariates, *responses))):
        raise InputError(f"{format_names(duplicates)} is both a column and an indicator. Rename the column.")
    limits.check_column_count(len(covariates), "The design, with its indicators,")
    used = {*sources, *responses}
    ignored = {name: reason for site in sites for name, reason in site.ignored.items() if name not in used}
    design = DesignSpec(
        covariates=tuple(covariates),
        responses=responses,
        levels=levels,
        references=references,
        excluded_columns=ignored | excluded,
        transforms={name: kind for name, kind in first.transforms.items() if name in used},
        source_columns=sources,
        input_columns=() if selection.responses else first.input_columns or first.covariates,
        empty_sites=tuple(site.site for site in schemas if not site.row_count),
    )
    check_imputed_counts(sites, design)
    return design


def _get_nonempty_sites(schemas: Sequence[SiteSchema]) -> list[SiteSchema]:
    """Return the sites that have rows, and reject duplicate names and duplicate data."""
    if duplicates := find_duplicates(site.site for site in schemas):
        raise InputError(f"More than one site is called {format_names(duplicates)}. Use unique names.")
    sites = [site for site in schemas if site.row_count]
    if not sites:
        counts = sum((Counter(site.missing_counts) for site in schemas), Counter())
        raise InputError(
            f"No rows remain at {format_names(site.site for site in schemas)}. Use `exclude` for the columns "
            f"with the most missing values: {format_names(name for name, _ in counts.most_common())}."
        )
    site_by_digest: dict[str, str] = {}
    for site in sites:
        is_large = site.row_count * (len(site.covariates) + len(site.responses)) >= limits.MIN_DUPLICATE_CELLS
        if is_large and (other := site_by_digest.setdefault(site.digest, site.site)) != site.site:
            raise InputError(f"Sites {other!r} and {site.site!r} hold the same rows. {DUPLICATES_REMEDY}")
    return sites


def _match_columns(sites: list[SiteSchema], strict: bool) -> tuple[_NameMaps, dict[str, str]]:
    """Return the name maps, and the columns that some site lacks, each with the reason."""
    first = sites[0]
    excluded: dict[str, str] = {}
    name_maps: _NameMaps = []

    def exclude_absent_columns(site: SiteSchema, other: SiteSchema, names: list[str]) -> None:
        if names and strict:
            raise InputError(
                f"Site {site.site!r} lacks the column(s) {format_names(names)}, which {other.site!r} has (a "
                "range follows each site's column order). Add or `exclude` them or, in a study, use "
                "`columns='common'`."
            )
        for name in names:
            excluded.setdefault(name, f"is absent at site {site.site!r}")

    for previous, site in zip([None, *sites], sites):
        if previous and previous.covariates == site.covariates and previous.responses == site.responses:
            name_maps.append(name_maps[-1])
            continue
        column_names.check_unique_columns(f"Site {site.site!r}", (*site.covariates, *site.responses))
        name_map: dict[str, str] = {}
        for actual, expected in ((site.responses, first.responses), (site.covariates, first.covariates)):
            local_names = ColumnIndex(actual).map_names(expected)
            name_map.update((local, name) for name, local in local_names.items())
            exclude_absent_columns(site, first, [name for name in expected if name not in local_names])
            exclude_absent_columns(first, site, [name for name in actual if name not in name_map])
        name_maps.append(name_map)
    for site, name_map in zip(sites, name_maps):
        if site.transforms != first.transforms:
            kinds = {name_map.get(name): kind for name, kind in site.transforms.items()}
            used = (name for name in name_map.values() if name not in excluded)
            if mismatched := [name for name in used if kinds.get(name) != first.transforms.get(name)]:
                raise InputError(
                    f"Sites {first.site!r} and {site.site!r} transform {format_names(mismatched)} "
                    "differently. In `transforms`, use names or globs instead of ranges."
                )
    return name_maps, excluded


def _merge_levels(
    sites: list[SiteSchema], name_maps: _NameMaps, excluded: dict[str, str], selection: Selection
) -> dict[str, tuple[str, ...]]:
    site_levels: dict[str, dict[str, tuple[str, ...]]] = {}
    for site, name_map in zip(sites, name_maps):
        for local, levels in site.levels.items():
            if local in name_map and name_map[local] not in excluded:
                site_levels.setdefault(name_map[local], {})[site.site] = levels
    columns = ColumnIndex(sites[0].covariates if site_levels else ())
    declared = {columns.names[i] for pattern in selection.categorical for i in columns.match_pattern(pattern)}
    merged, row_count = {}, sum(site.row_count for site in sites)
    for name, by_site in site_levels.items():
        if numeric := [site.site for site in sites if site.site not in by_site]:
            raise InputError(
                f"Column {name!r} is text at {format_names(by_site)} but numeric at {format_names(numeric)}. "
                "Use one encoding everywhere, or `exclude` it."
            )
        union = sorted(set().union(*by_site.values()), key=get_natural_sort_key)
        # Variant spellings are one level, unless a site uses two of them, as with the genotypes AA and Aa.
        if not any(find_duplicates(map(normalize_name, levels)) for levels in set(by_site.values())):
            union = list({normalize_name(level): level for level in union}.values())
        limits.check_level_count(len(union), name)
        if name not in declared:
            check_not_identifier(name, len(union), row_count, "the combined sites")
        merged[name] = tuple(union)
    return merged


def _select_references(levels: dict[str, tuple[str, ...]], selection: Selection) -> dict[str, str]:
    references = {name: column_levels[0] for name, column_levels in levels.items()}
    columns = ColumnIndex(list(levels))
    for column, level in selection.reference:
        if (name := columns.find_name(column)) is None:
            raise InputError(
                f"{column!r} has a `reference` level, but is not a categorical covariate. "
                "If it is numeric, add it to `categorical`."
            )
        if (reference := ColumnIndex(levels[name]).find_name(normalize_label(level))) is None:
            raise InputError(f"Column {name!r} has no level {level!r}, only {format_names(levels[name])}.")
        references[name] = reference
    return references
