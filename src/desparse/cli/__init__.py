"""The command: arguments in, files and progress out.

Modules here import NumPy, and everything that depends on it, lazily, so that `--help` is fast.
"""

from desparse.cli.commands import app, main

__all__ = ["app", "main"]
