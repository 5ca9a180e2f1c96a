"""Deterministic generators, `aggregates = yield [queries]`, with one yield for each round."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from desparse.data import Rows
from desparse.protocol.query import Aggregate, Query, Scope, evaluate_queries

type Rounds[T] = Generator[list[Query], list[Aggregate], T]

_DEFAULT_SCOPE = Scope()


def request_aggregates(*queries: Query) -> Rounds[Aggregate]:
    """One round, with the arrays of all its queries in one aggregate."""
    return Aggregate.sum_all((yield list(queries)))


def run_concurrently(generators: Iterable[Rounds[Any]]) -> Rounds[list[Any]]:
    """Run several generators in the same rounds, and return the result of each."""
    running = list(generators)
    results: list[Any] = [None] * len(running)
    replies: dict[int, Any] = dict.fromkeys(range(len(running)))
    while True:
        requests = {}
        while replies:
            index = next(iter(replies))
            try:
                requests[index] = running[index].send(replies.pop(index))
            except StopIteration as stop:
                results[index] = stop.value
        if not requests:
            return results
        # Aggregates are large, so each reference is dropped as it is passed on.
        aggregates = deque((yield [query for queries in requests.values() for query in queries]))
        replies = {index: [aggregates.popleft() for _ in queries] for index, queries in requests.items()}


def apply_scope[T](rounds: Rounds[T], **fields: Any) -> Rounds[T]:
    """Set these fields of `Scope` on each query in which they have their defaults."""

    def set_fields(query: Query) -> Query:
        unset = [name for name in fields if getattr(query.scope, name) is getattr(_DEFAULT_SCOPE, name)]
        return replace(query, scope=replace(query.scope, **{name: fields[name] for name in unset}))

    try:
        queries = next(rounds)
        while True:
            queries = rounds.send((yield list(map(set_fields, queries))))
    except StopIteration as stop:
        return stop.value


def run_rounds[T](rounds: Rounds[T], evaluate: Callable[[list[Query]], list[Aggregate]]) -> T:
    """Run a generator to its end, with `evaluate` giving the aggregates of each round."""
    try:
        queries = next(rounds)
        while True:
            queries = rounds.send(evaluate(queries))
    except StopIteration as stop:
        return stop.value


def run_locally[T](site: Rows, rounds: Rounds[T], scope: Scope) -> T:
    """Run a generator on one site's rows, in this process."""
    if scope.zeroed_columns or scope.center is not None:
        rounds = apply_scope(rounds, zeroed_columns=scope.zeroed_columns, center=scope.center)
    return run_rounds(rounds, lambda queries: evaluate_queries(queries, site))


def get_local_scope(site: Rows, fit_intercept: bool | str, scope: Scope) -> Scope:
    """The scope of a local fit: centered on the site's means, unless there is no intercept."""
    center = None if fit_intercept else np.zeros(site.means.shape[1])
    return Scope(center=center, zeroed_columns=scope.zeroed_columns)
