"""A site's private state for one study: its keys, its policy, and every message that it has sent."""

import json
import os
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple, Self

from desparse.exceptions import DisclosureError, ParameterError
from desparse.study.directory import CONFIG_FILE, StrPath, StudyDirectory
from desparse.study.disclosure import AnonymitySet
from desparse.study.keys import PrivateKeys
from desparse.utils.atomic_writes import write_atomically

_FILE_MODE, _DIRECTORY_MODE = 0o600, 0o700


class RoundRecord(NamedTuple):
    """What a site pins before it answers a round."""

    request_digest: str
    suppressed_columns: list[int]
    anonymity_sets: dict[str, AnonymitySet]
    row_digest: str

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        stored = json.loads(data)
        anonymity_sets = {tag: AnonymitySet(*pair) for tag, pair in stored["crowds"].items()}
        return cls(stored["request"], stored["rare"], anonymity_sets, stored["arrangement"])

    def to_bytes(self) -> bytes:
        return json.dumps(dict(zip(("request", "rare", "crowds", "arrangement"), self))).encode()


class SiteStateStore:
    """A private directory under `home`. The first use generates the keys and pins the study's config."""

    def __init__(self, study: StudyDirectory, site: str, home: StrPath | None) -> None:
        config = study.config
        home = Path.home() / ".desparse" if home is None else Path(home)
        self.root = home / "studies" / config.study_id / f"site{config.get_site_number(site)}"
        if self.root.resolve().is_relative_to(study.root.resolve()):
            raise ParameterError(
                f"The site's private key would be stored in {str(home)!r}, inside the study directory. "
                "Move the study to a separate directory, or set another `home`."
            )
        self.root.mkdir(_DIRECTORY_MODE, parents=True, exist_ok=True)
        identity = json.dumps({"plan": config.digest, "keys": PrivateKeys.generate().to_dict()})
        stored = json.loads(self.write_once("identity.json", identity.encode()))
        if stored["plan"] != config.digest:
            raise DisclosureError(
                f"The settings in {str(study.root / CONFIG_FILE)!r} have changed since site {site!r} first "
                "read them. Restore that file, or request a new study."
            )
        self.keys = PrivateKeys.from_dict(stored["keys"])

    def write_once(self, name: str, data: bytes) -> bytes:
        """Create a file unless it exists, and return its content. It is safe under concurrent commands."""
        path = self.root / name
        if not path.exists():
            temporary_path = self.root / f".{name}.{token_hex(4)}.partial"
            write_atomically(temporary_path, data, _FILE_MODE)
            try:
                os.link(temporary_path, path)  # unlike a rename, a link never overwrites
                return data
            except FileExistsError:
                pass
            finally:
                temporary_path.unlink()
        return path.read_bytes()

    def write_file(self, name: str, data: bytes) -> None:
        if self.read_file(name) != data:
            write_atomically(self.root / name, data, _FILE_MODE)

    def read_file(self, name: str) -> bytes | None:
        path = self.root / name
        return path.read_bytes() if path.exists() else None

    def pin_record(self, round_number: int, record: RoundRecord) -> RoundRecord:
        return RoundRecord.from_bytes(self.write_once(f"round-{round_number:03}.json", record.to_bytes()))

    def read_record(self, round_number: int) -> RoundRecord:
        """Return an empty record for a round that is not pinned."""
        data = self.read_file(f"round-{round_number:03}.json")
        return RoundRecord.from_bytes(data) if data else RoundRecord("", [], {}, "")
