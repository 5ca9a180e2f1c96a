"""Why a column has no estimate, as a code. `report.reasons` has the sentences."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from desparse.exceptions import InputError


class Reason(NamedTuple):
    code: str
    columns: tuple[int, ...] = ()
    """The other columns of an exact relation."""
    at_lead_site: bool = False


type Reasons = dict[int, Reason]


class ColumnError(InputError):
    """An error about some columns. The estimator puts their names in place of `{columns}`."""

    def __init__(self, template: str, columns: Iterable[int]) -> None:
        super().__init__(template)
        self.columns = tuple(columns)


def index_reasons(reasons: Reasons, columns: np.ndarray) -> Reasons:
    """Reasons by column, as reasons by index into `columns`."""
    return {index: reasons[column] for index, column in enumerate(columns.tolist()) if column in reasons}


def encode_reasons(reasons: Reasons) -> dict[str, list]:
    """For a site's notes, which are JSON."""
    return {str(column): [reason.code, list(reason.columns)] for column, reason in reasons.items()}


def decode_reasons(encoded: dict[str, Any]) -> Reasons:
    return {int(column): Reason(code, tuple(columns)) for column, (code, columns) in encoded.items()}


def intersect_reasons(site_notes: dict[str, dict[str, Any]]) -> Reasons:
    """The columns that every site excluded, each with its most informative reason."""
    by_site = [decode_reasons(notes["set_aside"]) for _, notes in sorted(site_notes.items())]
    columns = sorted(set.intersection(*map(set, by_site))) if by_site else []
    return {column: max((each[column] for each in by_site), key=_rank_reason) for column in columns}


def _rank_reason(reason: Reason) -> tuple[int, bool]:
    """A column that is constant at one site may vary at another, so that reason ranks lowest."""
    return len(reason.columns), reason.code != "constant"
