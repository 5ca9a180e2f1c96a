"""One file of a study: an `.npz` archive with a checksum and, if a site wrote it, a signature.

Both are in the trailer, a ZIP comment, so NumPy still opens the file. The checksum covers every other byte.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, Self, get_args

from desparse.exceptions import InputError
from desparse.protocol.archive import pack_archive, unpack_archive
from desparse.study.config import FORMAT, StudyConfig, check_format_version

MessageKind = Literal["join", "request", "answer", "total", "result"]
type Body = dict[str, Any]

_TRAILER = re.compile(rb"desparse ([0-9a-f]{64}) ([0-9a-f]{128})")
_TRAILER_BYTES = 202
_EMPTY_SIGNATURE = bytes(64)
_STORED_KEYS = ("study", "plan", "kind", "round", "site", "body")


def encode_message(
    config: StudyConfig,
    kind: MessageKind,
    round_number: int,
    body: Body,
    site: str | None = None,
    sign: Callable[[bytes], bytes] = lambda digest: _EMPTY_SIGNATURE,
) -> bytes:
    tree = dict(zip(_STORED_KEYS, (config.study_id, config.digest, kind, round_number, site, body)))
    # The last two bytes of a ZIP archive are the length of its comment.
    archive = memoryview(pack_archive({"format": FORMAT} | tree))[:-2]
    length = _TRAILER_BYTES.to_bytes(2, "little")
    checksum = sha256(archive)
    checksum.update(length)
    trailer = f"desparse {checksum.hexdigest()} {sign(checksum.digest()).hex()}"
    return b"".join([archive, length, trailer.encode()])


def has_trailer(path: Path) -> bool:
    """False for a file that is truncated, or is still being copied."""
    with path.open("rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TRAILER_BYTES))
        return _TRAILER.fullmatch(stream.read()) is not None


def _format_header(kind: str, round_number: int, site: str | None) -> str:
    suffix = f" for round {round_number}" if round_number else ""
    return f"the {kind} of site {site!r}{suffix}" if site else f"the {kind}{suffix}"


@dataclass(frozen=True)
class SignedMessage:
    """A message with a valid checksum. Errors call it `name`. The last fields follow `_STORED_KEYS`."""

    name: str
    data: bytes
    digest: str
    signature: bytes
    study_id: str
    config_digest: str
    kind: MessageKind
    round_number: int
    site: str | None
    body: Body

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> Self:
        remedy = "Get a new copy: its sender deletes the file and repeats the command that wrote it."
        trailer = _TRAILER.fullmatch(data[-_TRAILER_BYTES:])
        if not trailer:
            raise InputError(f"{name} is truncated or damaged, or is not a study's message. {remedy}")
        digest, signature = trailer[1].decode(), bytes.fromhex(trailer[2].decode())
        if sha256(memoryview(data)[:-_TRAILER_BYTES]).hexdigest() != digest:
            raise InputError(f"{name} was altered or damaged: its checksum does not match. {remedy}")
        tree = unpack_archive(data, name)
        check_format_version(tree.get("format"), name)
        if tree.get("kind") not in get_args(MessageKind):
            raise InputError(f"{name} is not a study's message. {remedy}")
        return cls(name, data, digest, signature, *map(tree.get, _STORED_KEYS))

    @classmethod
    def from_path(cls, path: Path) -> Self:
        return cls.from_bytes(path.read_bytes(), repr(str(path)))

    def check_header(self, config: StudyConfig, kind: MessageKind, round_number: int, site: str) -> Self:
        if self.study_id != config.study_id:
            raise InputError(
                f"{self.name} is from another study: {self.study_id}, not {config.study_id}. Replace it."
            )
        if self.config_digest != config.digest:
            raise InputError(
                f"{self.name} was written under other settings than those in study.json. Settings are "
                "immutable: restore study.json, or create a new study."
            )
        actual, expected = (self.kind, self.round_number, self.site), (kind, round_number, site or None)
        if actual != expected:
            raise InputError(
                f"{self.name} is {_format_header(*actual)}, not {_format_header(*expected)}. Replace it."
            )
        return self
