import pytest

from desparse.io import limits


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_blocks(monkeypatch):
    """Limits at which a few hundred rows span many batches and blocks, and are not cached by default."""
    monkeypatch.setattr(limits, "CHUNK_BYTES", 200)
    monkeypatch.setattr(limits, "BLOCK_ROWS", 7)
    monkeypatch.setattr(limits, "SMALL_BYTES", {"files": 2000, "arrays": 0})
