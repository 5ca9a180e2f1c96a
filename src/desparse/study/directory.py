"""The study directory. It has no subdirectories, so an e-mail attachment can be saved directly into it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from desparse.exceptions import InputError
from desparse.study.config import StudyConfig
from desparse.study.messages import Body, MessageKind, SignedMessage, encode_message
from desparse.utils.atomic_writes import write_atomically

CONFIG_FILE = "study.json"

StrPath = str | os.PathLike[str]


class StudyDirectory:
    def __init__(self, root: StrPath) -> None:
        self.root = Path(root)
        if not (self.root / CONFIG_FILE).is_file():
            raise InputError(
                f"{str(self.root)!r} is not a study: it has no {CONFIG_FILE}. "
                "Check the path, or get that file from the coordinator."
            )
        self.config = StudyConfig.from_path(self.root / CONFIG_FILE)
        self.written_paths: list[Path] = []

    def get_path(self, kind: MessageKind, round_number: int = 0, site: str = "") -> Path:
        """For example `join-site2.npz`, `request-001.npz` or `answer-001-site2.npz`."""
        round_suffix = f"-{round_number:03}" if round_number else ""
        site_suffix = f"-site{self.config.get_site_number(site)}" if site else ""
        return self.root / f"{kind}{round_suffix}{site_suffix}.npz"

    def has_message(self, kind: MessageKind, round_number: int = 0, site: str = "") -> bool:
        return self.get_path(kind, round_number, site).exists()

    def read_message(self, kind: MessageKind, round_number: int = 0, site: str = "") -> SignedMessage:
        message = SignedMessage.from_path(self.get_path(kind, round_number, site))
        return message.check_header(self.config, kind, round_number, site)

    def find_message(self, kind: MessageKind, round_number: int = 0, site: str = "") -> SignedMessage | None:
        exists = self.has_message(kind, round_number, site)
        return self.read_message(kind, round_number, site) if exists else None

    def read_site_messages(self, kind: MessageKind, round_number: int = 0) -> Iterator[SignedMessage]:
        return (self.read_message(kind, round_number, site) for site in self.config.sites)

    def write_file(self, path: Path, data: bytes) -> None:
        if not (path.exists() and path.read_bytes() == data):
            write_atomically(path, data)
            self.written_paths.append(path)

    def write_unsigned_message(self, kind: MessageKind, round_number: int, body: Body) -> None:
        data = encode_message(self.config, kind, round_number, body)
        self.write_file(self.get_path(kind, round_number), data)

    def find_missing_sites(self, kind: MessageKind, round_number: int = 0) -> list[str]:
        return [site for site in self.config.sites if not self.has_message(kind, round_number, site)]

    def find_last_round(self) -> int:
        """The round of the latest request, or 0 while the sites join."""
        matches = (re.fullmatch(r"request-(\d+)\.npz", path.name) for path in self.root.iterdir())
        return max((int(match[1]) for match in matches if match), default=0)
