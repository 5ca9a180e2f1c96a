"""Backends evaluate a round of queries at the sites, and sum the aggregates."""

from desparse.backends.base import Backend, CommunicationStats, logger, run_on_backend
from desparse.backends.local import LocalBackend
from desparse.backends.selection import open_backend

__all__ = ["Backend", "CommunicationStats", "LocalBackend", "logger", "open_backend", "run_on_backend"]
