"""A site's checks of a request against the study that it joined."""

from contextlib import suppress
from typing import NoReturn

from desparse.exceptions import DisclosureError, format_names
from desparse.protocol import Aggregate, Query
from desparse.strategies.registry import is_allowed_query, uses_folds
from desparse.study.aggregates import build_total_body, decode_totals
from desparse.study.directory import StudyDirectory
from desparse.study.messages import SignedMessage
from desparse.study.participants import Participants, decode_forwarded_messages
from desparse.study.replay import RoundPending, replay_fit
from desparse.study.requests import matches_request
from desparse.study.screening import IndicatorCountQuery, build_screening_queries, find_suppressed_columns


def check_screening_request(request: SignedMessage, participants: Participants) -> None:
    if not matches_request(build_screening_queries(participants.design), request):
        _reject_request(request, "queries more than counts before the rare columns are suppressed")


def verify_screening(first: SignedMessage, second: SignedMessage, participants: Participants) -> list[int]:
    """Compute the suppressed columns from the signed counts in request 2, not the coordinator's list."""
    answers = decode_forwarded_messages(second, "screening", participants.config)
    totals = decode_totals(build_total_body(first, answers, participants))
    return find_suppressed_columns(totals, participants)


def check_queries(
    request: SignedMessage, queries: list[Query], suppressed_columns: list[int], participants: Participants
) -> None:
    """Every query must belong to the model, zero the suppressed columns, and cover all rows."""
    config, parameters = participants.config, participants.config.parameters
    for query in queries:
        # Any other query, such as scores at coefficients that the coordinator chooses, could isolate a row.
        if type(query) is not IndicatorCountQuery and not is_allowed_query(query, config.model, parameters):
            _reject_request(request, f"has a query {query.tag!r}, which the study's method never sends")
        if exposed := sorted(set(suppressed_columns).difference(query.scope.zeroed_columns)):
            names = format_names(participants.get_column_names(exposed))
            reason = f"fewer than {config.min_differing} rows differ from the rest"
            _reject_request(request, f"does not suppress {names}, in which {reason}")
        if query.scope.group is not None or (query.scope.fold is not None and not uses_folds(parameters)):
            _reject_request(request, "queries a subset of the rows, which the settings do not require")


def audit_request(request: SignedMessage, study: StudyDirectory, participants: Participants) -> None:
    """Replay the fit over the sites' signed answers, and reject a request that it does not generate."""

    def run_round(round_number: int, queries: list[Query]) -> list[Aggregate]:
        is_current = round_number == request.round_number
        has_request = study.has_message("request", round_number)
        if not is_current and (not has_request or study.find_missing_sites("answer", round_number)):
            raise DisclosureError(
                f"An audit requires the request and all answers of round {round_number} in "
                f"{str(study.root)!r}. Get them from the coordinator, or continue with `audit=False`."
            )
        stored = request if is_current else study.read_message("request", round_number)
        if not matches_request(queries, stored):
            _reject_request(stored, "is not the request that a replay of the earlier answers generates")
        if is_current:
            raise RoundPending
        answers = study.read_site_messages("answer", round_number)
        return decode_totals(build_total_body(stored, answers, participants))

    with suppress(RoundPending):
        replay_fit(participants, run_round)
        _reject_request(request, "follows the last round of the fit")


def _reject_request(request: SignedMessage, reason: str) -> NoReturn:
    raise DisclosureError(f"{request.name} {reason}. Nothing was sent. Notify the coordinator and all sites.")
