"""A query is a frozen request, with a pure function from rows to named arrays that add over sites."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_array

from desparse.data import Block, Rows
from desparse.protocol.serialization import Message
from desparse.utils.products import multiply_sparse
from desparse.utils.threads import map_in_order

Arrays = Mapping[str, Any]
type LinearMap = np.ndarray | csr_array
"""Combinations of a block's columns, a row for each."""

FOLD_COUNT = 5
_MIN_CELLS_FOR_THREADS = 100_000


class Aggregate(dict[str, Any]):
    """Named arrays that add over sites, with small JSON notes by site that do not."""

    def __init__(self, arrays: Arrays | None = None, notes: Mapping[str, Any] | None = None) -> None:
        super().__init__((name, np.asarray(array, float)) for name, array in (arrays or {}).items())
        self.notes = dict(notes or {})

    def add(self, other: Arrays) -> Aggregate:
        """Add another aggregate to this one, in place. Its arrays must not be used again."""
        for name, array in other.items():
            if name in self:
                self[name] += array
            else:
                self[name] = np.asarray(array, float)
        self.notes.update(getattr(other, "notes", {}))
        return self

    @classmethod
    def sum_all(cls, aggregates: Iterable[Arrays]) -> Aggregate:
        """Add aggregates as they arrive."""
        total = cls()
        for aggregate in aggregates:
            total.add(aggregate)
        return total

    def get_section(self, prefix: str) -> Aggregate:
        """The arrays that `add_prefix` put under a prefix."""
        start = prefix + "."
        names = [name for name in self if name.startswith(start)]
        return Aggregate({name.removeprefix(start): self[name] for name in names})

    def select_row(self, index: int) -> Aggregate:
        """One index of the first axis of every array."""
        return Aggregate({name: array[index] for name, array in self.items()})

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.values())


def apply_map(mapping: LinearMap, columns: np.ndarray) -> np.ndarray:
    """The combinations of some columns, as a new array."""
    return mapping @ columns if isinstance(mapping, np.ndarray) else multiply_sparse(mapping, columns)


def add_prefix(prefix: str, arrays: Arrays) -> dict[str, Any]:
    """Rename arrays, so that several sets fit in one aggregate."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


@dataclass(frozen=True, eq=False)
class Scope(Message, tag="scope"):
    """The rows that a query reads, and their centering."""

    sites: tuple[str, ...] | None = None
    """None is every site. With a single name, the aggregate is that site's alone."""
    fold: int | None = None
    """Exclude this fold of each site or, with `held_out`, read it alone."""
    held_out: bool = False
    center: np.ndarray | None = None
    """Subtracted from every row. None subtracts each site's means."""
    zeroed_columns: tuple[int, ...] = ()
    """Excluded columns, which are read as zero."""
    group: tuple[int, float] | None = None
    """A column and a value: read only the rows that have it."""

    def select_rows(self, rows: Rows) -> Rows:
        """The part of `rows` that is in scope."""
        if self.sites is not None:
            requested = set(self.sites)
            rows = rows.select_sites([name for name in rows.names if name in requested])
        if self.group is not None and rows.names:
            rows = rows.select_group(*self.group)
        if self.fold is not None and rows.names:
            rows = rows.select_fold(self.fold, FOLD_COUNT, self.held_out)
        return rows

    def map_blocks[T](self, function: Callable[[Block], T], rows: Rows, keep: bool = False) -> Iterator[T]:
        """Apply a function to each centered block of rows that are already in scope."""
        return rows.map_blocks(function, self.center, keep=keep, zeroed_columns=self.zeroed_columns)

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for scopes that read the same blocks."""
        center = None if self.center is None else self.center.tobytes()
        return self.sites, self.fold, self.held_out, center, self.zeroed_columns, self.group


@dataclass(frozen=True, eq=False)
class Query(Message):
    """A request to the sites. Its aggregate has the same names and shapes at every site."""

    description: ClassVar[str]
    """What the aggregate discloses, in plain words for the reviewer who approves it."""

    scope: Scope = field(default=Scope(), kw_only=True)

    def evaluate(self, rows: Rows) -> Aggregate:
        """The aggregate over the one or more whole sites in `rows`."""
        raise NotImplementedError

    @staticmethod
    def evaluate_batch(queries: Sequence[Any], rows: Rows) -> list[Aggregate]:
        """Evaluate queries of one scope. Override it where they can share a pass over the rows."""
        return [query.evaluate(rows) for query in queries]


class BlockQuery(Query):
    """A query that adds over any blocks of centered rows. All those of a round share one pass."""

    def evaluate_block(self, block: Block) -> Arrays:
        raise NotImplementedError

    @staticmethod
    def evaluate_batch(queries: Sequence[BlockQuery], rows: Rows) -> list[Aggregate]:
        totals = [Aggregate() for _ in queries]
        for terms in queries[0].scope.map_blocks(
            lambda block: [each.evaluate_block(block) for each in queries], rows
        ):
            for total in reversed(totals):
                total.add(terms.pop())  # frees each term after its addition
        return totals


class SiteQuery(Query):
    """A query that needs one whole site at a time, such as a local fit."""

    def evaluate_site(self, site: Rows) -> Aggregate:
        raise NotImplementedError

    def evaluate(self, rows: Rows) -> Aggregate:
        sites, column_count = [rows.select_sites([name]) for name in rows.names], rows.means.shape[1]
        # On small sites the interpreter does the work, and threads would only contend for its lock.
        large = (rows.row_counts.mean() + column_count) * column_count > _MIN_CELLS_FOR_THREADS
        return Aggregate.sum_all((map_in_order if large else map)(self.evaluate_site, sites))


def evaluate_queries(queries: Sequence[Query], rows: Rows) -> list[Aggregate]:
    """The aggregates of one round over the sites in `rows`. A query for other sites gets an empty one."""
    batches = defaultdict(list)
    for index, query in enumerate(queries):
        batches[query.evaluate_batch, query.scope.key].append(index)
    aggregates = [Aggregate() for _ in queries]
    for (evaluate_batch, _), indices in batches.items():
        batch = [queries[index] for index in indices]
        if (in_scope := batch[0].scope.select_rows(rows)).names:
            for index, aggregate in zip(indices, evaluate_batch(batch, in_scope)):
                aggregates[index] = aggregate
    return aggregates
