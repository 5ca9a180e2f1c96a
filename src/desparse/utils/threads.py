"""The package's only thread pool.

BLAS is limited to one thread and work is split identically for any limit, so results do not depend on it.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import chain, islice
from numbers import Integral
from typing import Any

import joblib
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

from desparse.exceptions import ParameterError

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)
_get_cpu_count = cache(joblib.cpu_count)


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """Limit BLAS to one thread. The setting is process-wide, so the last holder restores it."""

    def __init__(self) -> None:
        self._holder_count = 0
        self._limiter: Any = None
        self._reset_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset_lock)

    def _reset_lock(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if self._holder_count == 0:
                self._limiter = _get_blas_controller().limit(limits=1)
            self._holder_count += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holder_count -= 1
            if self._holder_count == 0:
                self._limiter.restore_original_limits()


serial_blas = _SerialBlas()


def get_thread_count() -> int:
    """Return the caller's thread limit, which is 1 inside a worker of `map_in_order`."""
    return _thread_limit.get() or _get_cpu_count()


@contextmanager
def limit_threads(n_jobs: int | None) -> Iterator[None]:
    """Use at most `n_jobs` threads inside the block, BLAS included. None or -1 means every core.

    A nested block can lower the limit but not raise it.

    >>> with limit_threads(1):
    ...     get_thread_count()
    1
    """
    if n_jobs is None or n_jobs == -1:
        count = get_thread_count()
    elif isinstance(n_jobs, Integral) and n_jobs > 0:
        count = min(int(n_jobs), _thread_limit.get() or int(n_jobs))
    else:
        raise ParameterError(f"`n_jobs` must be an integer >= 1, or -1 for every core, not {n_jobs!r}.")
    token = _thread_limit.set(count)
    try:
        with serial_blas:
            yield
    finally:
        _thread_limit.reset(token)


def map_in_order[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Apply a function to items on `get_thread_count()` threads, and yield the results in order.

    At most that many items are in memory at once, counting the one whose result the caller is using. So the
    caller's own work stays within the limit too.

    >>> list(map_in_order(abs, [-1, 2, -3]))
    [1, 2, 3]
    """
    count = get_thread_count()
    remaining = iter(items)
    first = deque(islice(remaining, 2 if count > 1 else 0))
    is_serial = len(first) < 2
    # Popping releases each item, which may be a large block of rows.
    stream = chain((first.popleft() for _ in range(len(first))), remaining)
    if is_serial:
        yield from map(function, stream)
        return

    def run_item(item: Item) -> Result:
        with limit_threads(1):
            return function(item)

    # A pool lives for one call, so a forked child never inherits one without its threads.
    pool = ThreadPoolExecutor(count, thread_name_prefix="desparse")
    pending: deque[Future[Result]] = deque()
    try:
        for future in (pool.submit(copy_context().run, run_item, item) for item in stream):
            pending.append(future)
            if len(pending) == count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_ranges[Result](function: Callable[[int, int], Result], count: int, cost: int) -> list[Result]:
    """Call `function(first, last)` on ranges that cover `count` problems, of about `cost` operations each.

    A range is a millisecond's work or more, so a small job is one call and starts no thread.
    """
    step = max(4_000_000 // (cost + 1), 16)
    if count <= step:
        return [function(0, count)]
    return list(map_in_order(lambda first: function(first, min(first + step, count)), range(0, count, step)))
