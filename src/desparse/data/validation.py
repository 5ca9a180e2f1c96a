"""Validation of a data profile, and the site schemas derived from it."""

from collections import Counter
from collections.abc import Collection
from hashlib import sha256
from itertools import compress

import numpy as np

from desparse.data.moments import find_constant_columns
from desparse.data.profiling import DataProfile
from desparse.data.schema import SiteSchema
from desparse.exceptions import InputError, format_names
from desparse.io import limits
from desparse.io.cell_parsing import NUMERIC_REMEDY, is_text_column
from desparse.io.column_names import find_duplicates, get_natural_sort_key, normalize_name
from desparse.utils.column_kernels import COUNT, HIGH, LOW, STATISTIC_COUNT, VARIED, merge_summaries

DUPLICATES_REMEDY = "Counting them twice would narrow the intervals: remove one."


def build_site_schemas(profile: DataProfile, table: str, cluster_counts: Counter[int]) -> list[SiteSchema]:
    """Validate the profile of the table named `table`, and return the schema of each of its sites."""
    roles, summary = profile.roles, profile.summary
    if not profile.raw_row_counts:
        raise InputError(f"{table} has no rows.")
    pooled = np.zeros((1, STATISTIC_COUNT, len(roles.numeric)))
    merge_summaries(pooled, np.zeros(len(summary), np.int64), summary)
    _check_missing_values(profile, table)
    _check_scale(pooled, roles.numeric, table)
    for name in roles.categorical:
        if name not in roles.declared:
            _check_levels(profile, name, table)
    if roles.site is not None and (variants := _find_spelling_variants(profile.site_codes)):
        raise InputError(
            f"{table} has the sites {format_names(variants)}, which differ only in case, whitespace or a "
            "final period. Use one spelling or, if they are different sites, clearly distinct names."
        )
    digests = _combine_digests(profile)
    first_response = -len(roles.responses)
    binary = tuple(compress(roles.responses, pooled[0, VARIED, first_response:] == 0))
    constant = find_constant_columns(summary[:, :, first_response:]).tolist()
    ones = ((summary[:, LOW] == 1) & (summary[:, HIGH] == 1))[:, :first_response]
    schemas = []
    for site in sorted(profile.site_codes, key=get_natural_sort_key):
        code = profile.site_codes[site]
        if not profile.raw_row_counts[code]:
            continue
        row_count, missing_counts = profile.row_counts[code], profile.missing_counts.get(code, np.zeros(0))
        levels = {name: sorted(c[code], key=get_natural_sort_key) for name, c in profile.level_counts.items()}
        schema = SiteSchema(
            site=site,
            row_count=row_count,
            cluster_count=cluster_counts[code],
            covariates=roles.covariates,
            responses=roles.responses,
            levels={name: tuple(values) for name, values in levels.items()},
            digest=sha256(f"{row_count} {digests[code] % 2**64}".encode()).hexdigest()[:32],
            constant_responses=tuple(compress(roles.responses, constant[code])),
            binary_responses=binary,
            missing_counts=_get_nonzero_counts(roles.columns, missing_counts),
            dropped_count=profile.raw_row_counts[code] - row_count,
            ignored=roles.ignored,
            imputed_counts=_count_imputed_values(profile, site) if missing_counts.size else {},
            transforms=roles.transforms,
            unmatched=roles.unmatched,
            input_columns=() if roles.inputs == roles.covariates else roles.inputs,
            intercept_columns=tuple(compress(roles.numeric, ones[code])),
        )
        schemas.append(schema)
    return schemas


def _get_nonzero_counts(names: tuple[str, ...], counts: np.ndarray) -> dict[str, int]:
    return {names[index]: int(counts[index]) for index in np.flatnonzero(counts)}


def _check_missing_values(profile: DataProfile, table: str) -> None:
    if profile.missing_counts and profile.missing == "error":
        counts = _get_nonzero_counts(profile.roles.columns, np.sum([*profile.missing_counts.values()], 0))
        max_count, detail = max(counts.values()), ""
        if min(counts.values()) < max_count:
            names = format_names((name for name, count in counts.items() if count == max_count), 2)
            detail = f"The highest count, {max_count} of {profile.raw_row_counts.total()}, is in {names}. "
        raise InputError(
            f"{table} has {sum(counts.values())} missing or infinite value(s) (NaN or inf), in the column(s) "
            f"{format_names(counts)}. The first is in {profile.first_missing_location}. {detail}"
            "Use `missing='drop'` to drop those rows, or `exclude` the columns."
        )


def _count_imputed_values(profile: DataProfile, site: str) -> dict[str, int]:
    code = profile.site_codes[site]
    row_count = profile.row_counts[code]
    counts = _get_nonzero_counts(profile.roles.numeric, row_count - profile.summary[code, COUNT])
    undefined = [name for name, count in counts.items() if count == row_count]
    undefined += [name for name, levels in profile.level_counts.items() if levels[code].total() < row_count]
    if undefined:
        raise InputError(
            f"Site {site!r} has no mean with which to impute {format_names(undefined)}: the column is "
            "categorical, or has no values there. Use `missing='drop'`, or `exclude` the column."
        )
    return counts


def _check_scale(pooled: np.ndarray, names: tuple[str, ...], table: str) -> None:
    low, high = pooled[0, LOW], pooled[0, HIGH]
    if (too_large := np.maximum(-low, high) > limits.MAX_MAGNITUDE).any():
        raise InputError(
            f"{format_names(compress(names, too_large))} of {table} has values beyond the limit of "
            f"{limits.MAX_MAGNITUDE:g}. Rescale the column, or clear the cells if they encode missing values."
        )
    narrow = high - low < limits.MIN_RANGE
    if narrow.any() and (narrow := narrow & ~find_constant_columns(pooled)[0]).any():
        raise InputError(
            f"The range of {format_names(compress(names, narrow))} in {table} is below the limit of "
            f"{limits.MIN_RANGE:g}. Rescale the column."
        )


def check_not_identifier(name: str, level_count: int, row_count: int, table: str) -> None:
    """Reject a text column in which most levels have a single row."""
    if level_count > max(20, row_count / 2) or level_count == row_count >= 8:
        raise InputError(
            f"Column {name!r} of {table} has {level_count} distinct values in {row_count} rows, so it looks "
            "like an identifier. Add it to `exclude`; or if it is a covariate, remove any units from its "
            "numbers, or add it to `categorical`."
        )


def _check_levels(profile: DataProfile, name: str, table: str) -> None:
    """Validate a column that was inferred, not declared, to be categorical."""
    levels = set().union(*profile.level_counts[name].values())
    # A numeric column is inferred to be text if its first rows contain only a string such as 'ND'.
    is_numeric = profile.roles.untyped and not is_text_column(levels)
    if is_numeric and (texts := format_names(sorted(level for level in levels if is_text_column([level])))):
        raise InputError(f"Column {name!r} of {table} is numeric, but has {texts}. {NUMERIC_REMEDY}")
    check_not_identifier(name, len(levels), profile.row_counts.total(), table)
    if variants := _find_spelling_variants(levels):
        raise InputError(
            f"Column {name!r} of {table} has the levels {format_names(variants)}, which differ only in case, "
            "whitespace or a final period. Use one spelling or, if they differ, add it to `categorical`."
        )


def _find_spelling_variants(labels: Collection[str]) -> list[str]:
    """Return the first group of labels that are equal after normalization, if any."""
    keys = {label: normalize_name(label).rstrip(".") for label in labels}
    duplicate = min(find_duplicates(keys.values()), default=None)
    return sorted(label for label, key in keys.items() if key == duplicate)


def _combine_digests(profile: DataProfile) -> Counter[int]:
    """Sum each site's digests over its files, and reject duplicate files."""
    column_count = len(profile.roles.covariates) + len(profile.roles.responses)
    digests: Counter[int] = Counter()
    files: dict[tuple[int, int, int], str] = {}
    for (code, part), (row_count, digest) in profile.digests.items():
        first = files.setdefault((code, row_count, digest), part)
        if first != part and row_count * column_count >= limits.MIN_DUPLICATE_CELLS:
            site = list(profile.site_codes)[code]
            raise InputError(f"{first} and {part} hold the same rows of site {site!r}. {DUPLICATES_REMEDY}")
        digests[code] += digest
    return digests
