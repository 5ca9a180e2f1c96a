"""The progress of a study, read from its files without a replay."""

from dataclasses import dataclass, field
from pathlib import Path

from desparse.exceptions import format_names
from desparse.study.directory import StrPath, StudyDirectory
from desparse.study.disclosure import predict_consents
from desparse.study.participants import Participants


@dataclass(frozen=True)
class Status:
    """The state of a study, according to the files in one directory. `str` gives a summary.

    Attributes:
        study: The study's random identifier.
        model, method, sites, masked: Its settings.
        exchange: The current exchange, or the last of a finished study. Joining is exchange 1.
        expected: The usual minimum and maximum number of exchanges for the method.
        waiting_for: The sites whose message is missing. If it is empty, the coordinator acts next.
        finished: Whether the directory has the results.
        fingerprint: A hash of the settings and all keys, once every site has joined.
        consents: The consents that the settings require of one or more sites.
        left_out: The reason for each excluded column.
        written: The files that the call wrote to the directory.
        held: The message that `hold` stored for inspection.

    >>> print(Status("0" * 32, "lasso", "pooled", ("a", "b", "c"), True, 3, (4, 4), ("b",)).next)
    Site 'b' must answer request-002.npz, with 'desparse study respond'.
    """

    study: str
    model: str
    method: str
    sites: tuple[str, ...]
    masked: bool
    exchange: int
    expected: tuple[int, int]
    waiting_for: tuple[str, ...] = ()
    finished: bool = False
    fingerprint: str | None = None
    consents: tuple[str, ...] = ()
    left_out: dict[str, str] = field(default_factory=dict)
    written: tuple[Path, ...] = ()
    held: Path | None = None

    @property
    def next(self) -> str:
        """The party that must act next, and its command."""
        if self.finished:
            return "No action remains. The fit is in result.npz; 'desparse study advance' writes its tables."
        if self.held:
            return f"A reviewer may inspect {str(self.held)!r}. To send it, respond again without --hold."
        if not self.waiting_for:
            return "The coordinator must run 'desparse study advance'."
        task = "join" if self.exchange == 1 else f"answer request-{self.exchange - 1:03}.npz"
        subject = "Sites" if len(self.waiting_for) > 1 else "Site"
        return f"{subject} {format_names(self.waiting_for, 50)} must {task}, with 'desparse study respond'."

    def __str__(self) -> str:
        masking = "masked" if self.masked else "NOT masked"
        lines = [f"Study {self.study}: {self.model} ({self.method}), {len(self.sites)} sites, {masking}."]
        if self.finished:
            lines.append(f"Finished, after {self.exchange} exchanges.")
        elif self.exchange > self.expected[1]:
            lines.append(f"This is exchange {self.exchange}. Wide tables and slow convergence add exchanges.")
        else:
            lines.append(f"This is exchange {self.exchange}. {format_exchange_range(self.expected)}")
        if self.consents and self.exchange == 1:
            command = f"desparse study respond --allow {','.join(self.consents)}"
            lines.append(f"Some or all sites will have to consent, with '{command}'.")
        if self.fingerprint:
            lines.append(format_fingerprint(self.fingerprint))
        for reason in dict.fromkeys(self.left_out.values()):
            names = [name for name in self.left_out if self.left_out[name] == reason]
            lines.append(f"Excluded: {format_names(names, 50)} ({reason}).")
        # Only the coordinator needs the totals.
        if outgoing := [path.name for path in self.written if not path.name.startswith("total")]:
            lines.append(f"Wrote {', '.join(outgoing[-3:])}: send that, unless the directory is shared.")
        return "\n".join([*lines, f"Next: {self.next}"])


def format_exchange_range(exchange_range: tuple[int, int]) -> str:
    return f"Expect {' to '.join(map(str, dict.fromkeys(exchange_range)))} exchanges, joining included."


def format_fingerprint(fingerprint: str) -> str:
    return f"Fingerprint, for the sites to compare by another route: {fingerprint}"


def status(directory: StrPath) -> Status:
    """Return the status of the study in `directory`. It writes nothing, and needs no data.

    >>> import tempfile, desparse as ds
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = ds.study.create(directory, ds.DebiasedLasso(), ["a", "b", "c"], responses="y")
    ...     status(directory).waiting_for
    ('a', 'b', 'c')
    """
    return read_status(StudyDirectory(directory))


def read_status(study: StudyDirectory) -> Status:
    config, result = study.config, study.find_message("result")
    round_number = result.body["rounds"] if result else study.find_last_round()
    fingerprint, excluded_columns, missing_sites = None, {}, []
    if not (result or study.has_message("total", round_number)):
        missing_sites = study.find_missing_sites("answer" if round_number else "join", round_number)
    if request := study.find_message("request", 1):
        fingerprint = Participants.from_request(config, request).fingerprint
        excluded_columns = request.body["left_out"]
    if request := study.find_message("request", 2):
        reason = f"fewer than {config.min_differing} rows differ from the rest"
        excluded_columns |= dict.fromkeys(request.body.get("set_aside", ()), reason)
    return Status(
        study=config.study_id,
        model=config.model,
        method=config.parameters["method"],
        sites=config.sites,
        masked=config.masked,
        exchange=round_number + 1,
        expected=config.exchange_range,
        waiting_for=tuple(missing_sites),
        finished=result is not None,
        fingerprint=fingerprint,
        consents=predict_consents(config),
        left_out=excluded_columns,
        written=tuple(study.written_paths),
    )
