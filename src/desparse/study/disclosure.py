"""A site's disclosure policy: what it may send, and what requires its operator's consent."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from desparse.data import SiteSchema
from desparse.exceptions import DisclosureError, ParameterError, format_names
from desparse.protocol import Query
from desparse.study.config import StudyConfig
from desparse.study.participants import Participants
from desparse.study.requests import build_part

MIN_DIFFERING = 5
_ALLOWED_LEVEL_COUNT = 4  # for any row count

Consent = Literal["unmasked", "two-sites", "few-rows", "many-levels"]
CONSENTS: tuple[Consent, ...] = get_args(Consent)


def predict_consents(config: StudyConfig) -> tuple[Consent, ...]:
    """The consents that the config implies. They are advisory: a site checks the requests themselves."""
    if config.get_strategy().requires_unmasked or not config.masked or config.parameters["keep_sites"]:
        return ("unmasked",)
    return ("two-sites",) if len(config.sites) == 2 else ()


class AnonymitySet(NamedTuple):
    """The sites that were in the scope of a kind of query exactly when this site was.

    The difference of two totals is a total over the sites in only one of them. So this site's contribution is
    hidden only among these sites.
    """

    sites: list[str]
    was_queried: bool


type AnonymitySets = dict[str, AnonymitySet]  # by query tag


def update_anonymity_sets(
    previous: AnonymitySets, queries: Sequence[Query], site: str, config: StudyConfig
) -> AnonymitySets:
    updated, initial = dict(previous), AnonymitySet(list(config.sites) if config.masked else [site], False)
    for part in (build_part(query, config) for query in queries):
        current, queried = updated.get(part["kind"], initial), set(part["sites"])
        sites = [peer for peer in current.sites if (peer in queried) == (site in queried)]
        updated[part["kind"]] = AnonymitySet(sites, current.was_queried or site in queried)
    return updated


class DisclosurePolicy(BaseModel):
    """The policy for one study. The aliases are the keys of `rules.json`, and parameters of `respond`."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True)

    consents: frozenset[Consent] = Field(default=frozenset(), alias="allow")
    min_row_count: int = Field(default=10, alias="min_rows", gt=0)
    min_differing: int = Field(default=MIN_DIFFERING, alias="min_differing", ge=0)
    audit: bool = Field(default=False, alias="audit")

    def merge_options(self, allow: str | Iterable[str], **options: Any) -> Self:
        """Return a copy with the consents in `allow` added, and with the `options` that are not None."""
        consents = {allow} if isinstance(allow, str) else set(allow)
        if unknown := sorted(consents.difference(CONSENTS)):
            raise ParameterError(f"`allow` takes {format_names(CONSENTS)}, not {format_names(unknown)}.")
        merged = self.model_dump() | {name: value for name, value in options.items() if value is not None}
        try:
            return self.model_validate(merged | {"allow": self.consents | consents})
        except ValidationError as error:
            cause = error.errors()[0]
        raise ParameterError(f"`{cause['loc'][0]}` cannot be {cause['input']!r}. {cause['msg']}.")

    def check_study(self, config: StudyConfig, schema: SiteSchema) -> None:
        """Check the config and the site's schema, before anything is sent."""
        site, row_count = schema.site, schema.row_count
        if row_count < self.min_row_count:
            raise DisclosureError(
                f"Site {site!r} has {row_count} usable row(s), and its policy requires {self.min_row_count}. "
                "To participate, lower `min_rows`."
            )
        if config.min_differing < self.min_differing:
            raise DisclosureError(
                f"The policy of site {site!r} suppresses columns in which fewer than {self.min_differing} "
                f"rows differ from the rest, but the study's threshold is {config.min_differing}. Request a "
                f"new study, or accept this one with `min_differing={config.min_differing}`."
            )
        if not config.masked:
            self._require_consent("unmasked", f"An unmasked study discloses the sums of site {site!r}.")
        elif len(config.sites) == 2:
            self._require_consent("two-sites", "With two sites, each can derive the other's sums.")
        max_level_count = max(_ALLOWED_LEVEL_COUNT, row_count / 2)
        if names := [name for name, levels in schema.levels.items() if len(levels) > max_level_count]:
            risk = f"Joining lists the levels of {format_names(names)}, which have few rows each at {site!r}."
            self._require_consent("many-levels", risk)

    def check_anonymity_sets(
        self, anonymity_sets: AnonymitySets, site: str, participants: Participants, request_name: str
    ) -> None:
        """Reject a request whose totals would hide `site` among too few sites or rows."""
        column_count = len(participants.design.column_indices)
        for tag, (sites, was_queried) in anonymity_sets.items():
            if not was_queried:
                continue
            prefix = f"With {request_name}, the totals for {tag} disclose"
            if len(sites) == 1:
                self._require_consent("unmasked", f"{prefix} the unmasked answer of site {site!r}.")
            elif len(sites) == 2:
                risk = f"{prefix} a sum over {format_names(sites)}, so each can derive the other's term."
                self._require_consent("two-sites", risk)
            if (row_count := sum(participants.schemas[name].row_count for name in sites)) < column_count:
                risk = f"{prefix} sums over {row_count} rows of {column_count} columns."
                self._require_consent("few-rows", f"{risk} With fewer rows than columns, sums reveal rows.")

    def _require_consent(self, consent: Consent, risk: str) -> None:
        if consent not in self.consents and not (consent == "two-sites" and "unmasked" in self.consents):
            remedy = f"To consent for this study, add `allow={consent!r}`."
            raise DisclosureError(f"{risk} Nothing was sent. {remedy}")
