"""The sites that joined: their keys and schemas, and the design that every party derives from them."""

from collections.abc import Iterable
from functools import cached_property
from hashlib import sha256
from textwrap import wrap
from typing import Self

from desparse.data import DesignSpec, Selection, SiteSchema, merge_schemas
from desparse.exceptions import InputError
from desparse.study.config import StudyConfig
from desparse.study.directory import StudyDirectory
from desparse.study.keys import PrivateKeys, PublicKeys
from desparse.study.messages import SignedMessage, encode_message


def encode_join(config: StudyConfig, schema: SiteSchema, keys: PrivateKeys) -> bytes:
    body = {"keys": keys.public_keys.to_dict(), "description": schema.to_dict()}
    return encode_message(config, "join", 0, body, schema.site, keys.sign_digest)


def verify_join(join: SignedMessage) -> PublicKeys:
    """Return the keys in a join message, which must have signed it."""
    keys = PublicKeys.from_dict(join.body["keys"])
    keys.verify_signature(join)
    return keys


def decode_forwarded_messages(request: SignedMessage, key: str, config: StudyConfig) -> list[SignedMessage]:
    copies = request.body.get(key) or []
    if len(copies) != len(config.sites):
        raise InputError(f"{request.name} lacks a site's entry in {key!r}. Get a copy from the coordinator.")
    return [
        SignedMessage.from_bytes(copy.tobytes(), f"The copy for site {site!r} in {request.name}")
        for site, copy in zip(config.sites, copies)
    ]


class Participants:
    def __init__(self, config: StudyConfig, joins: Iterable[SignedMessage]) -> None:
        self.config, sites = config, config.sites
        self.joins = {site: join.check_header(config, "join", 0, site) for site, join in zip(sites, joins)}
        self.public_keys = {site: verify_join(join) for site, join in self.joins.items()}

    @classmethod
    def from_request(cls, config: StudyConfig, first_request: SignedMessage) -> Self:
        """The first request forwards all joins, so that a site needs no other site's file."""
        return cls(config, decode_forwarded_messages(first_request, "joins", config))

    @property
    def fingerprint(self) -> str:
        """Equal at two sites only if both have the same config, keys and schemas."""
        digests = [self.config.digest, *(join.digest for join in self.joins.values())]
        return "-".join(wrap(sha256(" ".join(digests).encode()).hexdigest()[:40], 5))

    @cached_property
    def schemas(self) -> dict[str, SiteSchema]:
        schemas = {site: SiteSchema.from_dict(join.body["description"]) for site, join in self.joins.items()}
        for site, schema in schemas.items():
            if schema.site != site:
                raise InputError(f"{self.joins[site].name} describes another site. {site!r} must join again.")
        return schemas

    @cached_property
    def design(self) -> DesignSpec:
        selection = Selection.from_dict(self.config.selection)
        has_intercept = bool(self.config.parameters["fit_intercept"])
        return merge_schemas(list(self.schemas.values()), selection, self.config.column_rule, has_intercept)

    def get_column_names(self, indices: Iterable[int]) -> list[str]:
        names = list(self.design.column_indices)
        return [names[index] for index in indices]

    def check_joins_unchanged(self, study: StudyDirectory) -> None:
        for site, join in self.joins.items():
            if (stored := study.find_message("join", 0, site)) and stored.digest != join.digest:
                raise InputError(
                    f"{stored.name} has other keys or another schema than the first request has for site "
                    f"{site!r}. Delete that file, or create a new study."
                )
