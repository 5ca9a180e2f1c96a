"""Polling for other parties' files."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path

from desparse.exceptions import ParameterError
from desparse.study.messages import has_trailer

_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 0.02, 2.0
_COPY_TIMEOUT_SECONDS = 10
"""A file without a trailer counts as still being copied, until it has been unmodified for this long."""


def _is_ready(path: Path) -> bool:
    try:
        return has_trailer(path) or time.time() - path.stat().st_mtime > _COPY_TIMEOUT_SECONDS
    except FileNotFoundError:
        return False


class FilePoller:
    """`timeout` is the seconds for each wait, or True for no limit. `on_wait` is called as a wait begins."""

    def __init__(self, timeout: bool | float, on_wait: Callable[[], object]) -> None:
        self._timeout, self._on_wait = float("inf") if timeout is True else float(timeout), on_wait
        if not self._timeout >= 0:
            raise ParameterError(f"`wait` must be a boolean or a number of seconds >= 0, not {timeout!r}.")

    def wait_for_files(self, paths: list[Path], quantifier: Callable[[Iterable[bool]], bool] = all) -> bool:
        """Return whether `all` or `any` of the files exist before the timeout."""
        if self._timeout and not quantifier(map(_is_ready, paths)):
            self._on_wait()
            deadline, interval = time.monotonic() + self._timeout, _MIN_INTERVAL_SECONDS
            while not quantifier(map(_is_ready, paths)) and (remaining := deadline - time.monotonic()) > 0:
                time.sleep(min(interval, remaining))
                interval = min(1.2 * interval, _MAX_INTERVAL_SECONDS)
        return quantifier(path.exists() for path in paths)
