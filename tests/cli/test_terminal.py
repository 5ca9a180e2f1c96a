import logging
import os
import sys

import pytest

from desparse.cli import terminal

logger = logging.getLogger("desparse")


def test_log_line_interval(capsys, monkeypatch):
    with terminal.show_progress():
        monkeypatch.setattr(terminal, "_LINE_INTERVAL_SECONDS", float("inf"))
        logger.info("Too soon")
        monkeypatch.setattr(terminal, "_LINE_INTERVAL_SECONDS", 0)
        logger.info("Round %d", 2)
    logger.info("Afterwards")
    shown = capsys.readouterr()
    assert shown.err.endswith(" s] Round 2\n") and shown.err.count("\n") == 1 and not shown.out
    assert not logger.handlers and logger.level == logging.NOTSET


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_terminal_spinner(monkeypatch):
    screen, device = os.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with os.fdopen(device, "w", encoding="utf-8") as stream, os.fdopen(screen, "rb", 0) as shown:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stream)
            with terminal.show_progress():
                logger.info("Reading [/bold]:smile:.csv")
        print("END", file=stream, flush=True)
        text = b""
        while b"END" not in text:
            text += shown.read(4096)
    assert b"Reading [/bold]:smile:.csv" in text and b"\x1b[2K" in text
