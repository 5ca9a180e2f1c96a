"""The resolution of a selection against the columns of one source."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from desparse.data.selection import Selection
from desparse.exceptions import InputError, ParameterError, format_names
from desparse.io.column_names import ColumnIndex, check_unique_columns
from desparse.io.limits import check_column_count
from desparse.io.row_batch import Source


class ExplicitRoles(NamedTuple):
    """The roles implied by the arguments in which arrays were passed."""

    covariates: tuple[str, ...]
    responses: tuple[str, ...]
    site: str | None
    cluster: str | None
    groups: str | None


@dataclass(frozen=True)
class Roles:
    """The role of each column of a source, under its local name."""

    covariates: tuple[str, ...]
    responses: tuple[str, ...]
    categorical: tuple[str, ...]  # the covariates that become indicators
    declared: frozenset[str]  # those that the user declared categorical
    untyped: bool  # whether the type of the others was inferred from their first cells
    site: str | None
    cluster: str | None
    identifier: str | None
    transforms: dict[str, str]
    ignored: dict[str, str]
    unmatched: tuple[str, ...]  # patterns that may still match at another site
    inputs: tuple[str, ...]  # the columns of an array passed to predict

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        """The numeric columns of a batch: covariates, then responses."""
        categorical = set(self.categorical)
        return (*(name for name in self.covariates if name not in categorical), *self.responses)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(n for n in (*self.categorical, self.site, self.cluster) if n is not None))

    @property
    def columns(self) -> tuple[str, ...]:
        return self.numeric + self.labels


def assign_roles(source: Source, selection: Selection, explicit: ExplicitRoles | None = None) -> Roles:
    """Find the selected columns in `source`, and check that their types suit their roles."""
    check_column_count(len(source.names), source.name)
    columns = ColumnIndex(source.names)
    matches = {pattern: _match_names(columns, pattern, source) for pattern in selection.patterns}

    def get_matches(patterns: Iterable[str]) -> set[str]:
        return {name for pattern in patterns for name in matches[pattern]}

    def find_column(name: str | None, role: str) -> str | None:
        return None if name is None else columns.require_name(name, role, source.name)

    site = (explicit and explicit.site) or find_column(selection.site, "site")
    cluster = (explicit and explicit.cluster) or find_column(selection.cluster, "clusters")
    groups = (explicit and explicit.groups) or find_column(selection.groups, "groups")
    use_row_names = source.row_name_column and columns.find_index(selection.identifier or "") is None
    identifier = None if use_row_names else find_column(selection.identifier or None, "identifier")
    excluded = get_matches(selection.exclude) | {site, cluster, identifier, groups}

    def select_names(patterns: tuple[str, ...] | None, default: Iterable[str], role: str) -> tuple[str, ...]:
        if patterns and not get_matches(patterns):
            raise InputError(
                f"No column of {source.name} matches `{role}` {format_names(patterns)}. "
                f"{columns.format_suggestion(patterns[0])}"
            )
        requested = set(default).difference(source.ignored) if patterns is None else get_matches(patterns)
        return tuple(name for name in source.names if name in requested and name not in excluded)

    responses = select_names(selection.responses or None, explicit.responses if explicit else (), "responses")
    if not responses:
        raise InputError(f"No column of {source.name} remains as a response. Name one in `responses`.")
    excluded.update(responses, explicit.responses if explicit else ())
    candidates = explicit.covariates if explicit else source.names
    covariates = select_names(selection.covariates, candidates, "covariates")
    inputs = explicit.covariates if explicit else covariates
    covariates += (groups,) if groups else ()  # encoded as the last categorical covariate
    used = {*covariates, *responses, site, cluster}
    check_unique_columns(source.name, source.names, used)

    declared = get_matches(selection.categorical) | ({groups} if groups else set())
    text = declared | source.find_text_columns([n for n in (*covariates, *responses) if n not in declared])
    if invalid := [name for name in responses if name in text]:
        raise InputError(
            f"A response must be numeric, but {format_names(invalid)} of {source.name} is text or "
            "categorical. Encode it as numbers, or `exclude` it."
        )
    categorical = tuple(name for name in covariates if name in text)
    numeric = used.difference(categorical, (site, cluster))
    transforms: dict[str, str] = {}
    for pattern, kind in selection.transforms:
        if matches[pattern] and numeric.isdisjoint(matches[pattern]):
            raise ParameterError(f"{pattern!r} in `transforms` matches no numeric column in use. Remove it.")
        for name in matches[pattern]:
            if name in numeric and (other := transforms.setdefault(name, kind)) != kind:
                raise ParameterError(f"Column {name!r} has two `transforms`, {other} and {kind}. Remove one.")
    return Roles(
        covariates=covariates,
        responses=responses,
        categorical=categorical,
        declared=frozenset(declared),
        untyped=source.untyped,
        site=site,
        cluster=cluster,
        identifier=identifier,
        transforms=transforms,
        ignored={name: reason for name, reason in source.ignored.items() if name not in used},
        unmatched=tuple(pattern for pattern, names in matches.items() if not names),
        inputs=inputs,
    )


def _match_names(columns: ColumnIndex, pattern: str, source: Source) -> list[str]:
    names = [source.names[index] for index in columns.match_pattern(pattern)]
    return names if columns.find_index(pattern) is not None else [n for n in names if n not in source.ignored]
