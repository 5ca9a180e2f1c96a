"""The backend protocol, and the loop that runs a strategy's rounds on a backend."""

import logging
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from desparse.data import DesignSpec, SiteSchema
from desparse.exceptions import InputError
from desparse.protocol import Aggregate, Query
from desparse.protocol.rounds import Rounds, run_rounds
from desparse.protocol.serialization import count_message_bytes

logger = logging.getLogger("desparse")  # logs each stage of a fit at the level INFO


class Backend(Protocol):
    """Access to the sites' rows, in this process or on other machines."""

    is_partitioned: bool  # whether its "sites" are only the partitions of one table

    def get_site_schemas(self) -> list[SiteSchema]:
        """Return the schema of every site."""

    def evaluate_round(self, design: DesignSpec, queries: list[Query]) -> list[Aggregate]:
        """Run one round: for each query, sum the aggregates of the sites in its scope."""


@dataclass
class CommunicationStats:
    """A fit's communication cost. Bytes count the numeric payload of a site that evaluates every query."""

    rounds: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0


def run_on_backend[T](
    rounds: Rounds[T], backend: Backend, design: DesignSpec
) -> tuple[T, CommunicationStats]:
    stats = CommunicationStats()

    def run_round(queries: list[Query]) -> list[Aggregate]:
        stats.rounds += 1
        stats.bytes_received += count_message_bytes(queries)
        logger.info("Round %d: the sites compute", stats.rounds)
        aggregates = backend.evaluate_round(design, queries)
        for query, aggregate in zip(queries, aggregates):
            if not all(np.isfinite(array).all() for array in aggregate.values()):
                raise InputError(f"The sums for {type(query).__name__} overflowed. Rescale extreme columns.")
        stats.bytes_sent += sum(aggregate.nbytes for aggregate in aggregates)
        logger.info("Round %d: fitting from the aggregates", stats.rounds)
        return aggregates

    return run_rounds(rounds, run_round), stats
