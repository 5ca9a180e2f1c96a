"""The study as a backend. A generator cannot be stored, so the fit is replayed over the stored totals."""

from collections.abc import Callable

from desparse.data import DesignSpec, Selection, SiteSchema
from desparse.protocol import Aggregate, Query
from desparse.study.participants import Participants
from desparse.study.screening import build_level_queries
lazy from desparse.estimators import ESTIMATORS, DistributedEstimator  # sites do not need scikit-learn
lazy from desparse.estimators.settings import decode_parameter

RoundHandler = Callable[[int, list[Query]], list[Aggregate]]
"""Returns the totals for a round number and its queries, or raises `RoundPending`."""


class RoundPending(Exception):
    """Stops a replay at a round whose totals are unavailable or not needed."""


class StudyBackend:
    is_partitioned = False

    def __init__(self, participants: Participants, run_round: RoundHandler) -> None:
        self._participants, self._run_round, self._round_number = participants, run_round, 0

    def get_site_schemas(self) -> list[SiteSchema]:
        return list(self._participants.schemas.values())

    def evaluate_round(self, design: DesignSpec, queries: list[Query]) -> list[Aggregate]:
        self._round_number += 1
        is_screening = self._round_number == 1 and self._participants.config.min_differing
        level_queries = build_level_queries(design) if is_screening else []
        return self._run_round(self._round_number, [*queries, *level_queries])[: len(queries)]


def replay_fit(
    participants: Participants, run_round: RoundHandler, n_jobs: int | None = None
) -> DistributedEstimator:
    config = participants.config
    parameters = {name: decode_parameter(value) for name, value in config.parameters.items()}
    return ESTIMATORS[config.model](**parameters | {"n_jobs": n_jobs}).fit_backend(
        StudyBackend(participants, run_round),
        Selection.from_dict(config.selection),
        columns=config.column_rule,
        min_differing=config.min_differing,
    )
