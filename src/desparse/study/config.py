"""The content of `study.json`, which every party pins by its digest."""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from desparse import __version__
from desparse.exceptions import InputError, ParameterError
from desparse.strategies.registry import Strategy, get_strategy

FORMAT = 1
"""The version of the file format. Every release opens all earlier versions."""
PROTOCOL = 2
"""The version of the queries and aggregates. It changes whenever a method's requests or answers do."""


def check_format_version(version: Any, file_name: str) -> None:
    if version != FORMAT:
        raise InputError(
            f"{file_name} has format version {version!r}, and desparse {__version__} reads up to version "
            f"{FORMAT}. Upgrade desparse."
        )


class StudyConfig(BaseModel):
    """The aliases are the stored keys, which docs/studies.md describes. `digest` depends on their order."""

    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True)

    format_version: int = Field(alias="format")
    protocol_version: int = Field(alias="protocol")
    package_version: str = Field(alias="written_by")
    study_id: str = Field(alias="id", pattern="^[0-9a-f]{32}$")
    sites: tuple[str, ...] = Field(alias="sites", min_length=2)
    model: str = Field(alias="model")
    parameters: dict[str, Any] = Field(alias="settings")
    selection: dict[str, Any] = Field(alias="selection")
    column_rule: Literal["same", "common"] = Field(alias="columns")
    masked: bool = Field(alias="masked")
    min_differing: int = Field(alias="min_differing", ge=0)
    exchange_range: tuple[int, int] = Field(alias="exchanges")

    @classmethod
    def from_path(cls, path: Path) -> Self:
        try:
            stored = json.loads(path.read_bytes())
            check_format_version(stored["format"], repr(str(path)))
            return cls.model_validate(stored)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{str(path)!r} is damaged, or is not a study file. Get a new copy.") from error

    def to_bytes(self) -> bytes:
        return json.dumps(self.model_dump(exclude_unset=True), indent=2).encode() + b"\n"

    @property
    def digest(self) -> str:
        """A hash of the parsed content, since e-mail may change the file's line endings."""
        return sha256(self.to_bytes()).hexdigest()

    def get_site_number(self, site: str) -> int:
        """The 1-based index, which file names use so that a site name never becomes a path."""
        if site not in self.sites:
            raise ParameterError(f"The study has no site {site!r}. Set `site` to one of {list(self.sites)}.")
        return self.sites.index(site) + 1

    def get_strategy(self) -> Strategy:
        return get_strategy(self.model, self.parameters.get("method", ""))

    def check_compatibility(self) -> None:
        """Raise unless this release computes the same rounds as the one that created the study."""
        if self.protocol_version != PROTOCOL:
            raise InputError(
                f"The study uses protocol {self.protocol_version}, and desparse {__version__} uses "
                f"{PROTOCOL}. Continue with desparse {self.package_version}, or create a new study."
            )
        self.get_strategy()
