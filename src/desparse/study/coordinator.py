"""The coordinator, which has no secret and no state outside the study directory."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from desparse.exceptions import InputError
from desparse.protocol import Aggregate, Query
from desparse.results.persistence import deserialize_result, serialize_result
from desparse.study.aggregates import build_total_body, check_answer, decode_totals
from desparse.study.directory import StrPath, StudyDirectory
from desparse.study.messages import MessageKind, SignedMessage
from desparse.study.participants import Participants
from desparse.study.polling import FilePoller
from desparse.study.replay import RoundPending, replay_fit
from desparse.study.requests import build_request_body, matches_request
from desparse.study.screening import find_suppressed_columns
from desparse.study.study_status import Status, read_status
lazy from desparse.estimators import DistributedEstimator
lazy from desparse.estimators.storage import build_estimator


def advance(
    directory: StrPath,
    *,
    wait: bool | float = False,
    on_wait: Callable[[Status], object] = lambda status: None,
    n_jobs: int | None = None,
) -> Status:
    """Sum the answers of each complete round, write the next request or the results, and return the status.

    Args:
        directory: The study directory.
        wait: True polls for answers until the study ends. A number also sets a timeout in seconds per round.
        on_wait: Called with the status as each wait begins.
        n_jobs: The maximum number of threads.

    >>> import tempfile, desparse as ds
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = ds.study.create(directory, ds.DebiasedLasso(), ["a", "b", "c"], responses="y")
    ...     print(advance(directory).next)
    Sites 'a', 'b', 'c' must join, with 'desparse study respond'.
    """
    study = StudyDirectory(directory)
    if not study.has_message("result"):
        study.config.check_compatibility()
        with suppress(RoundPending):
            coordinator = _Coordinator(study, FilePoller(wait, lambda: on_wait(read_status(study))))
            fit = replay_fit(coordinator.participants, coordinator.run_round, n_jobs).result_
            if extra_request := study.find_message("request", coordinator.round_count + 1):
                raise _make_replay_error(extra_request)
            body = {"fit": np.frombuffer(serialize_result(fit), np.uint8), "rounds": coordinator.round_count}
            study.write_unsigned_message("result", 0, body)
    return read_status(study)


def results(directory: StrPath) -> DistributedEstimator:
    """Return the fitted estimator of the finished study in `directory`. Nothing is recomputed.

    >>> import tempfile, desparse as ds
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = ds.study.create(directory, ds.DebiasedLasso(), ["a", "b", "c"], responses="y")
    ...     results(directory)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    desparse.exceptions.InputError: The study has no results yet. Sites 'a', 'b', 'c' must join...
    """
    study = StudyDirectory(directory)
    if not (message := study.find_message("result")):
        raise InputError(f"The study has no results yet. {read_status(study).next}")
    return build_estimator(deserialize_result(message.body["fit"].tobytes(), message.name))


class _Coordinator:
    """Supplies a replay with the stored rounds, and then starts a new round."""

    def __init__(self, study: StudyDirectory, poller: FilePoller) -> None:
        self.study, self.config, self.poller = study, study.config, poller
        self.round_count = 0
        self._suppressed_columns: list[int] = []
        if first_request := study.find_message("request", 1):
            self.participants = Participants.from_request(self.config, first_request)
            self.participants.check_joins_unchanged(study)
        else:
            self._wait_for_sites("join", 0)
            self.participants = Participants(self.config, study.read_site_messages("join"))

    def run_round(self, round_number: int, queries: list[Query]) -> list[Aggregate]:
        study = self.study
        if not study.has_message("request", round_number):
            body = build_request_body(queries, self.config) | self._build_attachments(round_number)
            study.write_unsigned_message("request", round_number, body)
        request = study.read_message("request", round_number)
        if not matches_request(queries, request):
            raise _make_replay_error(request)

        if total := study.find_message("total", round_number):
            body = total.body
            if body["request"] != request.digest:
                raise _make_replay_error(request)
        else:
            self._wait_for_sites("answer", round_number)
            answers = study.read_site_messages("answer", round_number)
            body = build_total_body(request, answers, self.participants)
            study.write_unsigned_message("total", round_number, body)
        totals, self.round_count = decode_totals(body), round_number
        if round_number == 1 and self.config.min_differing:
            self._suppressed_columns = find_suppressed_columns(totals, self.participants)
        return totals

    def _wait_for_sites(self, kind: MessageKind, round_number: int) -> None:
        """If a message is missing, validate those that exist, so that errors show early, and stop."""
        study, sites = self.study, self.config.sites
        if not self.poller.wait_for_files([study.get_path(kind, round_number, site) for site in sites]):
            for site in sites:
                if (message := study.find_message(kind, round_number, site)) and kind == "answer":
                    check_answer(message, site, round_number, self.participants)
            raise RoundPending

    def _build_attachments(self, round_number: int) -> dict[str, Any]:
        """Forward the messages that other sites must verify, so that a site needs one file per round."""
        if round_number == 1:
            joins = _encode_as_arrays(self.participants.joins.values())
            return {"joins": joins, "left_out": self.participants.design.excluded_columns}
        if round_number == 2 and self.config.min_differing:
            self._wait_for_sites("answer", 1)
            answers = _encode_as_arrays(self.study.read_site_messages("answer", 1))
            names = self.participants.get_column_names(self._suppressed_columns)
            return {"screening": answers, "set_aside": names}
        return {}


def _encode_as_arrays(messages: Iterable[SignedMessage]) -> list[np.ndarray]:
    return [np.frombuffer(message.data, np.uint8) for message in messages]


def _make_replay_error(request: SignedMessage) -> InputError:
    return InputError(
        f"{request.name} is not the request that a replay of the earlier totals generates. Restore the "
        "file if it was modified; otherwise continue on the machine and release that wrote it."
    )
