"""A site's side of the protocol: join, and answer each round once.

Every message is stored in the site's state before it is sent. So a command that is killed or repeated sends
the same bytes, and no mask is ever applied to two different answers.
"""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from desparse.data import Rows, SiteSchema, Table
from desparse.exceptions import DisclosureError, InputError
from desparse.protocol import Query
from desparse.study import request_checks, site_data
from desparse.study.aggregates import build_answer_body
from desparse.study.directory import StudyDirectory
from desparse.study.disclosure import DisclosurePolicy, update_anonymity_sets
from desparse.study.messages import MessageKind, SignedMessage, encode_message
from desparse.study.participants import Participants, encode_join, verify_join
from desparse.study.requests import decode_queries
from desparse.study.secure_aggregation import SeedGenerator
from desparse.study.site_state import RoundRecord, SiteStateStore
from desparse.study.study_status import Status, read_status


class SiteClient:
    def __init__(
        self, study: StudyDirectory, state: SiteStateStore, policy: DisclosurePolicy, table: Table, hold: bool
    ) -> None:
        self.study, self.config, self.state = study, study.config, state
        self.policy, self.table, self.hold = policy, table, hold
        self.schema = site_data.get_salted_schema(table, self.config)
        self.site = self.schema.site
        self.held_path: Path | None = None
        self.answer_count = 0
        while (state.root / self._get_file_name("answer", self.answer_count + 1)).exists():
            self.answer_count += 1

    def read_status(self) -> Status:
        """The fingerprint is the one that the site pinned, not the one in the study directory."""
        status = replace(read_status(self.study), held=self.held_path)
        return replace(status, fingerprint=self.participants.fingerprint) if self.answer_count else status

    def join_study(self, rejoin: bool) -> None:
        """Send the site's keys and schema, or check that they equal those that it sent."""
        name = self._get_file_name("join")
        self.policy.check_study(self.config, self.schema)
        data = encode_join(self.config, self.schema, self.state.keys)
        if rejoin and self.state.read_file(name) != data:
            if self.study.find_last_round() or self.state.read_record(1).request_digest:
                raise InputError("`rejoin` is possible only before the first request. Request a new study.")
            self.state.write_file(name, data)
        if not rejoin and self.state.read_file(name) is None:
            self._check_join_conflict()
        join = SignedMessage.from_bytes(self.state.write_once(name, data), name)
        if SiteSchema.from_dict(join.body["description"]) != self.schema:
            raise self._make_changed_data_error()
        if not rejoin:
            self._check_join_conflict()
        self._send_message(join.data, "join")

    def resend_answers(self) -> None:
        """Check the answered rounds, and restore the answers that are still needed."""
        study, answered_rounds = self.study, range(1, self.answer_count + 1)
        for number in answered_rounds:
            if request := study.find_message("request", number):
                self._check_pinned_request(request, self.state.read_record(number))
        if self.answer_count:
            self._check_pinned_data(self.state.read_record(1))
        for number in answered_rounds:
            is_summed = study.has_message("total", number) or study.has_message("request", number + 1)
            if number == self.answer_count or (study.has_message("request", number) and not is_summed):
                data = self.state.read_file(self._get_file_name("answer", number))
                self._send_message(data or b"", "answer", number)

    def answer_next_request(self) -> None:
        """The request is checked and pinned before any aggregate is computed."""
        round_number, site, keys = self.answer_count + 1, self.site, self.state.keys
        request = self.study.read_message("request", round_number)
        if round_number == 1:
            self.participants = self._verify_participants(request)
        queries = decode_queries(request, self.config)
        record = self._validate_request(request, queries)
        pinned = self.state.pin_record(round_number, record)
        self._check_pinned_request(request, pinned)
        self._check_pinned_data(pinned)
        if round_number == 1:
            self.state.write_once(self._get_file_name("request", 1), request.data)

        try:
            aggregates = site_data.compute_aggregates(queries, self._get_rows())
        except (IndexError, TypeError, ValueError) as error:
            raise InputError(f"{request.name} cannot be answered, and nothing was sent: {error}") from error
        generator = SeedGenerator(keys, site, self.participants, request)
        body = build_answer_body(queries, aggregates, generator) | {
            "request": request.digest,
            "fingerprint": self.participants.fingerprint,
            "set_aside": self.participants.get_column_names(record.suppressed_columns),
            "hidden_among": {tag: entry.sites for tag, entry in record.anonymity_sets.items()},
        }
        data = encode_message(self.config, "answer", round_number, body, site, keys.sign_digest)
        data = self.state.write_once(self._get_file_name("answer", round_number), data)
        self._send_message(data, "answer", round_number)
        self.answer_count = round_number

    @cached_property
    def participants(self) -> Participants:
        """The keys and schemas that the site pinned with the first request."""
        return Participants.from_request(self.config, self._read_first_request())

    def _read_first_request(self) -> SignedMessage:
        return SignedMessage.from_path(self.state.root / self._get_file_name("request", 1))

    def _verify_participants(self, first_request: SignedMessage) -> Participants:
        participants = Participants.from_request(self.config, first_request)
        if participants.joins[self.site].data != self.state.read_file(self._get_file_name("join")):
            raise DisclosureError(
                f"{first_request.name} has other keys or another schema for site {self.site!r} than those in "
                f"{str(self.state.root)!r}. Respond from the account that joined, or request a new study."
            )
        return participants

    def _validate_request(self, request: SignedMessage, queries: list[Query]) -> RoundRecord:
        config, participants, round_number = self.config, self.participants, request.round_number
        previous = self.state.read_record(round_number - 1)
        suppressed = previous.suppressed_columns
        if config.min_differing and round_number == 1:
            request_checks.check_screening_request(request, participants)
        if config.min_differing and round_number == 2:
            suppressed = request_checks.verify_screening(self._read_first_request(), request, participants)
        request_checks.check_queries(request, queries, suppressed, participants)
        anonymity_sets = update_anonymity_sets(previous.anonymity_sets, queries, self.site, config)
        self.policy.check_anonymity_sets(anonymity_sets, self.site, participants, request.name)
        if config.masked and round_number == 1:
            site_data.check_column_scales(self._get_rows(), participants.design)
        if self.policy.audit:
            request_checks.audit_request(request, self.study, participants)
        row_digest = previous.row_digest or self._row_digest
        return RoundRecord(request.digest, suppressed, anonymity_sets, row_digest)

    def _get_rows(self) -> Rows:
        return self.table.get_rows(self.participants.design)

    @cached_property
    def _row_digest(self) -> str:
        return site_data.compute_row_digest(self._get_rows(), self.config)

    def _check_pinned_data(self, record: RoundRecord) -> None:
        self.participants.check_joins_unchanged(self.study)
        if record.row_digest != self._row_digest:
            raise self._make_changed_data_error()

    def _check_pinned_request(self, request: SignedMessage, record: RoundRecord) -> None:
        if request.digest != record.request_digest:
            raise DisclosureError(
                f"{request.name} has changed since site {self.site!r} accepted it, and a site answers each "
                "round once. Restore that file, or request a new study."
            )

    def _check_join_conflict(self) -> None:
        """Raise if another key holder has joined as this site. A damaged join is overwritten instead."""
        try:
            join = self.study.read_message("join", 0, self.site)
            keys = verify_join(join)
        except InputError, FileNotFoundError:
            return
        if keys != self.state.keys.public_keys:
            raise InputError(
                f"{join.name} shows that site {self.site!r} has joined with other keys than those in "
                f"{str(self.state.root)!r}. Respond from the account that joined or, before the first "
                "request, replace the join with `rejoin=True`."
            )

    def _make_changed_data_error(self) -> InputError:
        return InputError(
            f"The data of site {self.site!r} have changed since it joined, and every round requires the same "
            "rows. Pass the original table as `data` or, before the first request, use `rejoin=True`."
        )

    def _send_message(self, data: bytes, kind: MessageKind, round_number: int = 0) -> None:
        """With `hold`, a message counts as sent once the study directory has it, or has a later request."""
        path = self.study.get_path(kind, round_number, self.site)
        if not self.hold:
            self.study.write_file(path, data)
        elif not path.exists() and self.study.find_last_round() <= round_number:
            self.held_path = self.state.root / path.name

    def _get_file_name(self, kind: MessageKind, round_number: int = 0) -> str:
        return self.study.get_path(kind, round_number, "" if kind == "request" else self.site).name
