"""The user's choice of column roles and reading options."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from desparse.data.storage import StoredRecord
from desparse.data.transforms import TRANSFORMS
from desparse.exceptions import ParameterError, format_names
from desparse.io.options import ReadOptions


@dataclass(frozen=True)
class Selection(StoredRecord):
    """The columns to use, and how to read them. A pattern is a name, a glob or a range `first:last`.

    Attributes:
        responses: Patterns of the responses.
        covariates: Patterns of the covariates. None selects every other column.
        exclude: Patterns of columns to exclude.
        site: The column of site labels.
        cluster: The column of cluster labels. Rows of one cluster may be dependent.
        groups: The column with the two labels of the groups whose networks are compared. It is not stored.
        missing: "error", "drop" (the row) or "mean" (impute covariates with the site's mean).
        transforms: Pairs of a pattern and "log", "log1p", "asinh" or "rank-normal".
        categorical: Patterns of covariates to encode as categorical, whatever their type.
        reference: Pairs of a categorical column and its reference level.
        identifier: The column of sample identifiers, on which the files of one site are joined. Without a
            `cluster`, a sample may have only one row at a site.
        samples_as_columns: Whether files have a row for each variable; or globs of the files that do.
        sheet: The sheet to read from a workbook.
        separator: The delimiter of text files. None detects it.
        decimal: The decimal mark, "." or ",". None detects it, and raises an error if it is ambiguous.
        encoding: The encoding of text files.

    >>> Selection(responses="hsa-*", transforms={"hsa-*": "log1p"}).transforms
    (('hsa-*', 'log1p'),)
    """

    responses: Annotated[tuple[str, ...], "responses"] = ()
    covariates: Annotated[tuple[str, ...] | None, "covariates"] = None
    exclude: Annotated[tuple[str, ...], "exclude"] = ()
    site: Annotated[str | None, "site"] = None
    cluster: Annotated[str | None, "cluster"] = None
    missing: Annotated[str, "missing"] = "error"
    transforms: Annotated[tuple[tuple[str, str], ...], "transforms"] = ()
    categorical: Annotated[tuple[str, ...], "categorical"] = ()
    reference: Annotated[tuple[tuple[str, str], ...], "reference"] = ()
    identifier: Annotated[str | None, "identifier"] = None
    samples_as_columns: Annotated[bool | tuple[str, ...], "samples_as_columns"] = False
    sheet: Annotated[str | None, "sheet"] = None
    separator: Annotated[str | None, "separator"] = None
    decimal: Annotated[str | None, "decimal"] = None
    encoding: Annotated[str, "encoding"] = "utf-8"
    groups: str | None = None

    def __post_init__(self) -> None:
        for field in ("responses", "covariates", "exclude", "categorical", "samples_as_columns"):
            value = getattr(self, field)
            if not (isinstance(value, bool) or (value is None and field == "covariates")):
                patterns = () if value is None else (value,) if isinstance(value, str) else value
                object.__setattr__(self, field, tuple(map(str, patterns)))
        for field in ("transforms", "reference"):
            value = getattr(self, field) or ()
            pairs = value.items() if isinstance(value, Mapping) else value
            object.__setattr__(self, field, tuple((str(key), str(entry)) for key, entry in pairs))
        check_choice("missing", self.missing, ("error", "drop", "mean"))
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))
        if self.separator is not None:
            check_choice("separator", self.separator, (",", ";", "\t", "|", " ", ":"))
        for _, name in self.transforms:
            check_choice("transforms", name, TRANSFORMS)
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise ParameterError(f"Unknown `encoding` {self.encoding!r}. Try 'cp1252' or 'utf-16'.") from None

    @property
    def patterns(self) -> tuple[str, ...]:
        """Every pattern that must match a column at some site."""
        transformed = (pattern for pattern, _ in self.transforms)
        return (*self.responses, *(self.covariates or ()), *self.exclude, *self.categorical, *transformed)

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(
            encoding=self.encoding,
            separator=self.separator,
            decimal=self.decimal,
            sheet=self.sheet,
            samples_as_columns=self.samples_as_columns,
            identifier=self.identifier,
            exclude=self.exclude,
            shared_columns=tuple(filter(None, (self.site, self.cluster, self.groups))),
            outer_join=self.missing != "error",
        )


def check_choice(parameter: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ParameterError(f"`{parameter}` must be one of {format_names(choices)}, not {value!r}.")
