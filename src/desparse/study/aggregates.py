"""A site's aggregates as a message body, and the sum of all sites' bodies.

A body has a part for each query. The numbers of all parts are concatenated, as masked fixed-point `words` or
as float `values`. A masked part ends with a zero, which sums to zero only if the masks cancel.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from desparse.exceptions import InputError
from desparse.protocol import Aggregate, Query
from desparse.queries.moments import CrossProductQuery
from desparse.study.config import StudyConfig
from desparse.study.fixed_point import MAX_MAGNITUDE, accumulate_words, to_fixed, to_float
from desparse.study.messages import Body, SignedMessage
from desparse.study.participants import Participants
from desparse.study.requests import Part, build_part
from desparse.study.secure_aggregation import SeedGenerator, add_masks

_RELEASE_REMEDY = "Check that all sites run the same release of desparse, and create a new study."


def build_answer_body(queries: list[Query], aggregates: list[Aggregate], generator: SeedGenerator) -> Body:
    """Mask a site's aggregates.

    Every pair of sites masks every query. A site outside the query's scope sends its seeds instead, so even a
    total over a subset of the sites requires an answer from all of them.
    """
    site, config = generator.site, generator.config
    parts, masked_vectors, unmasked_vectors = [], [np.empty(0)], [np.empty(0)]
    for index, (query, aggregate) in enumerate(zip(queries, aggregates)):
        part = build_part(query, config) | _describe_arrays(query, aggregate) | {"notes": aggregate.notes}
        vector = np.concatenate([[], *(aggregate[name][sent] for name, sent in _select_entries(part))])
        if not (np.abs(vector) < (MAX_MAGNITUDE if part["masked"] else np.inf)).all():
            raise InputError(
                f"Site {site!r} cannot send its sums for {part['kind']}: they are NaN or too large. "
                "Rescale the columns to magnitudes between 1e-8 and 1e8, and create a new study."
            )
        if part["masked"] and site in part["sites"]:
            vector = np.append(vector, 0.0)
        elif part["masked"]:
            seeds = generator.derive_seeds(index)
            part["seeds"] = {peer: seeds[peer].hex() for peer in part["sites"]}
        (masked_vectors if part["masked"] else unmasked_vectors).append(vector)
        parts.append(part | {"length": len(vector)})

    words = to_fixed(np.concatenate(masked_vectors))
    body = {"parts": parts, "words": words, "values": np.concatenate(unmasked_vectors)}
    for index, (part, part_words) in enumerate(_iterate_parts(body)):
        if part["masked"] and len(part_words):
            add_masks(part_words, site, generator.derive_seeds(index), config)
    return body


def build_total_body(
    request: SignedMessage, answers: Iterable[SignedMessage], participants: Participants
) -> Body:
    """Sum every site's answer, with one answer in memory at a time."""
    totals, digests = [_PartAccumulator(part) for part in request.body["parts"]], {}
    for site, answer in zip(participants.config.sites, answers, strict=True):
        check_answer(answer, site, request.round_number, participants)
        if answer.body["request"] != request.digest:
            raise InputError(
                f"{answer.name} answers another request than {request.name}, which has changed since. "
                "Restore the request that the sites answered, or create a new study."
            )
        for total, (part, numbers) in zip(totals, _iterate_parts(answer.body), strict=True):
            total.add_part(answer, part, numbers)
        digests[site] = answer.digest
    vectors = [total.remove_masks(request, participants.config) for total in totals]
    parts = [total.part | {"masked": False, "length": len(vector)} for total, vector in zip(totals, vectors)]
    return {"request": request.digest, "answers": digests, "parts": parts, "values": np.concatenate(vectors)}


def check_answer(answer: SignedMessage, site: str, round_number: int, participants: Participants) -> None:
    answer.check_header(participants.config, "answer", round_number, site)
    participants.public_keys[site].verify_signature(answer)
    if answer.body["fingerprint"] != participants.fingerprint:
        raise InputError(
            f"{answer.name} was masked for other keys: its fingerprint is {answer.body['fingerprint']}, not "
            f"{participants.fingerprint}. A site's keys were replaced. Create a new study."
        )


def decode_totals(total_body: Body) -> list[Aggregate]:
    return [_decode_aggregate(part, vector) for part, vector in _iterate_parts(total_body)]


class _PartAccumulator:
    def __init__(self, request_part: Part) -> None:
        self.part: Part = request_part | {"arrays": {}, "symmetric": False, "notes": {}}
        self._total: np.ndarray | None = None
        self._released_seeds: dict[str, dict[str, bytes]] = {}

    def add_part(self, answer: SignedMessage, part: Part, numbers: np.ndarray) -> None:
        if answer.site not in self.part["sites"]:
            seeds = part.get("seeds", {})
            self._released_seeds[str(answer.site)] = {peer: bytes.fromhex(seeds[peer]) for peer in seeds}
            return
        self.part["notes"] |= part["notes"]
        if self._total is None:
            self.part |= {"arrays": part["arrays"], "symmetric": part["symmetric"]}
            self._total = numbers.copy()
        elif part["arrays"] != self.part["arrays"] or numbers.shape != self._total.shape:
            raise InputError(
                f"{answer.name} has other arrays for {part['kind']} than site {self.part['sites'][0]!r} "
                f"sent. {_RELEASE_REMEDY}"
            )
        elif self.part["masked"]:
            accumulate_words(self._total, numbers)
        else:
            self._total += numbers

    def remove_masks(self, request: SignedMessage, config: StudyConfig) -> np.ndarray:
        if self._total is None:
            return np.empty(0)
        if not self.part["masked"]:
            return self._total
        for site, seeds in self._released_seeds.items():
            add_masks(self._total, site, seeds, config)
        if self._total[-1].any():
            raise InputError(f"The masks of the answers to {request.name} do not cancel. {_RELEASE_REMEDY}")
        return to_float(self._total[:-1])


def _iterate_parts(body: Body) -> Iterator[tuple[Part, np.ndarray]]:
    """Yield each part with a view of its numbers."""
    offsets = {"words": 0, "values": 0}
    for part in body["parts"]:
        key = "words" if part["masked"] else "values"
        yield part, body[key][offsets[key] : offsets[key] + part["length"]]
        offsets[key] += part["length"]


def _describe_arrays(query: Query, aggregate: Aggregate) -> Part:
    """Symmetry halves the largest message. It is derived from the query, so that all sites agree on it."""
    shapes = {name: list(aggregate[name].shape) for name in sorted(aggregate)}
    is_square = all(len(shape) == 2 and shape[0] == shape[1] for shape in shapes.values())
    is_gram = isinstance(query, CrossProductQuery) and query.right is None
    return {"arrays": shapes, "symmetric": is_square and is_gram}


def _select_entries(part: Part) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name of each array, with a boolean index of the entries that are sent."""
    for name, shape in part["arrays"].items():
        yield name, np.tri(shape[0], dtype=bool) if part["symmetric"] else np.ones(shape, bool)


def _decode_aggregate(part: Part, vector: np.ndarray) -> Aggregate:
    entries, arrays = dict(_select_entries(part)), {}
    offsets = np.cumsum([0, *map(np.count_nonzero, entries.values())])
    for (name, sent), (start, stop) in zip(entries.items(), pairwise(offsets)):
        arrays[name] = array = np.empty(sent.shape)
        array[sent] = vector[start:stop]
        if part["symmetric"]:
            array.T[sent] = vector[start:stop]
    return Aggregate(arrays, part["notes"])
