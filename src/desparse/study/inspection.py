"""A description of a study's file, for the reviewer who approves it.

It reads only the stored metadata, not the queries, so it works on the studies of every earlier release.
"""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from desparse.exceptions import InputError, format_names
from desparse.study.config import StudyConfig
from desparse.study.directory import CONFIG_FILE, StrPath, StudyDirectory
from desparse.study.messages import SignedMessage
from desparse.study.participants import Participants, verify_join
from desparse.study.requests import Part, get_description
from desparse.study.study_status import format_exchange_range, format_fingerprint

_CORE_SCHEMA_KEYS = ("site", "rows", "covariates", "responses", "levels", "digest")
_SCHEMA_LABELS = {
    "clusters": "Number of clusters",
    "dropped": "Rows dropped for missing values",
    "missing": "Missing values, by column",
    "filled": "Values imputed with the mean, by column",
    "constant": "Responses that are constant here",
    "two_valued": "Responses with at most two values here",
    "ones": "Covariates that are 1 in every row here",
    "ignored": "Excluded columns",
    "transforms": "Transformations",
    "unmatched": "Patterns that match no column here",
}


def inspect(path: StrPath) -> str:
    """Describe the message at `path` and what its total will reveal, or the settings of a study directory.

    >>> import tempfile, desparse as ds
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = ds.study.create(directory, ds.DebiasedLasso(), ["a", "b", "c"], responses="y")
    ...     print(inspect(directory).splitlines()[1])
    Sites: 'a' (site1), 'b' (site2), 'c' (site3).
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"There is no file {str(path)!r}. Pass a study directory, or one of its files.")
    if path.is_dir() or path.suffix == ".json":
        config = StudyDirectory(path).config if path.is_dir() else StudyConfig.from_path(path)
        return "\n".join(_describe_config(config))
    message = SignedMessage.from_path(path)
    lines = list(_FORMATTERS[message.kind](message))
    lines.append(f"Study {message.study_id}; checksum {message.digest[:16]}, intact.")
    if message.kind == "answer" and (path.parent / CONFIG_FILE).exists():
        study = StudyDirectory(path.parent)
        if message.site and (request := study.find_message("request", 1)):
            message.check_header(study.config, "answer", message.round_number, message.site)
            public_keys = Participants.from_request(study.config, request).public_keys
            public_keys[message.site].verify_signature(message)
            lines.append(f"It is signed with the key that site {message.site!r} joined with.")
    return "\n".join(lines)


def _format_all_names(names: Collection[object]) -> str:
    """No truncation: a reviewer must see every name that is sent."""
    return format_names(names, len(names)) or "none"


def _format_options(options: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items() if value not in (None, []))


def _describe_config(config: StudyConfig) -> Iterator[str]:
    versions = f"format {config.format_version}, protocol {config.protocol_version}"
    yield f"These are the settings of study {config.study_id} ({versions})."
    yield f"Sites: {', '.join(f'{site!r} (site{config.get_site_number(site)})' for site in config.sites)}."
    yield f"Model: {config.model}, with {_format_options(config.parameters)}."
    yield f"Columns: {_format_options(config.selection)}."
    if config.selection["covariates"] is None:
        yield "Every other column of a site's table is a covariate, and its name is sent."
    yield "Answers are masked, if several sites are queried." if config.masked else "Answers are NOT masked."
    if config.min_differing:
        yield f"Columns in which fewer than {config.min_differing} rows differ from the rest are suppressed."
    else:
        yield "Rare columns are NOT suppressed."
    yield format_exchange_range(config.exchange_range)


def _describe_join(message: SignedMessage) -> Iterator[str]:
    verify_join(message)
    schema = message.body["description"]
    yield f"With this file, site {message.site!r} joins a study. Anyone who has it can read all of it:"
    yield "- Two public keys, and a checksum with which a guess of the whole table can be tested."
    yield f"- Number of rows: {schema['rows']}."
    yield f"- Names of the responses: {_format_all_names(schema['responses'])}."
    yield f"- Names of the covariates: {_format_all_names(schema['covariates'])}."
    for name, levels in schema["levels"].items():
        yield f"- Values that occur in {name!r}, without their counts: {_format_all_names(levels)}."
    for key, value in schema.items():
        if value and key not in _CORE_SCHEMA_KEYS:
            yield f"- {_SCHEMA_LABELS.get(key, key)}: {json.dumps(value, ensure_ascii=False)}."
    yield "It contains no row, and no sum or mean of any column."


def _group_parts(parts: list[Part]) -> Iterator[tuple[Part, str, int]]:
    """Group by kind and sites. Yield each group's first part, formatted sites and count of numbers."""
    first_parts: dict[tuple, Part] = {}
    counts: Counter[tuple] = Counter()
    for part in parts:
        key = part["kind"], *part["sites"]
        first_parts.setdefault(key, part)
        counts[key] += max(0, part.get("length", 0) - part["masked"])  # without the trailing zero
    return ((part, _format_all_names(part["sites"]), counts[key]) for key, part in first_parts.items())


def _describe_request(message: SignedMessage) -> Iterator[str]:
    body = message.body
    yield f"This is the coordinator's request for round {message.round_number}. The totals will reveal:"
    for part, sites, _ in _group_parts(body["parts"]):
        masking = "masked" if part["masked"] else "NOT masked"
        yield f"- {get_description(part)} (requested from {sites}; {masking})."
    yield "It may contain estimates computed from earlier totals."
    if "joins" in body:
        yield "It forwards every site's join."
    if "screening" in body:
        yield "It forwards every site's answer to round 1, from which each site finds the rare columns."
    for name, reason in body.get("left_out", {}).items():
        yield f"Excluded: {name!r} ({reason})."
    if body.get("set_aside"):
        yield f"Suppressed as rare: {_format_all_names(body['set_aside'])}."


def _describe_answer(message: SignedMessage) -> Iterator[str]:
    body, site = message.body, message.site
    yield f"This is the answer of site {site!r} for round {message.round_number}. It contains sums over rows:"
    for part, sites, count in _group_parts(body["parts"]):
        description = get_description(part)
        if site not in part["sites"]:
            suffix = ", only the seeds that unmask their total" if part["masked"] else ""
            yield f"- No numbers for what is requested from {sites} alone{suffix}."
        elif part["masked"]:
            disclosure = f"Their total over {sites} will reveal {description}."
            yield f"- {count:,} masked numbers, which alone are random noise. {disclosure}"
            if (peers := body["hidden_among"][part["kind"]]) != part["sites"]:
                yield f"  With other totals, it reveals the same for only {_format_all_names(peers)}."
        else:
            yield f"- {count:,} numbers that are NOT masked. They reveal, for this site, {description}."
    for notes in dict.fromkeys(json.dumps(part["notes"]) for part in body["parts"] if part["notes"]):
        yield f"- Notes on the site's local fit, which are NOT masked (column indices start at 0): {notes}"
    if body["set_aside"]:
        yield f"These rare columns were read as zero: {_format_all_names(body['set_aside'])}."
    yield format_fingerprint(body["fingerprint"])


def _describe_total(message: SignedMessage) -> Iterator[str]:
    yield f"These are the totals of round {message.round_number}. Anyone who has the file can read:"
    for part, sites, count in _group_parts(message.body["parts"]):
        yield f"- {get_description(part)} ({count:,} numbers, over {sites})."
    if any(part["notes"] for part in message.body["parts"]):
        yield "- the notes in the sites' answers."


def _describe_result(message: SignedMessage) -> Iterator[str]:
    yield f"These are the results of {message.body['rounds'] + 1} exchanges. Anyone who has them can read:"
    yield "- the estimates, their standard errors, and the settings."
    yield "- each site's number of rows and notes and, if the study kept them, its local estimates."


_FORMATTERS: dict[str, Callable[[SignedMessage], Iterator[str]]] = {
    "join": _describe_join,
    "request": _describe_request,
    "answer": _describe_answer,
    "total": _describe_total,
    "result": _describe_result,
}
