"""Commands that are killed, run out of disk, run concurrently, or wait."""

import errno
import os
import shutil
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

import pytest
from study.support import Consortium, assert_same_z, fit_in_memory

import desparse as ds
from desparse import study


def run_and_kill(command, write_index):
    """Run `command` in a child, killed before disk write `write_index`. Return False if it wrote less."""
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, -signal.SIGKILL)
        return code != 0
    write_indices = count()

    def kill_on_write(event, arguments):
        opens_file = event == "open" and str(arguments[0]).endswith(".partial")
        is_write = opens_file or event in ("os.rename", "os.link", "os.remove", "os.mkdir")
        if is_write and next(write_indices) == write_index:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(kill_on_write)
        command()
        os._exit(0)
    finally:
        os._exit(1)


def read_messages(consortium):
    return {name: data for name, data in consortium.read_files().items() if not name.startswith(".")}


def repeat_after_kills(root, command):
    """From the same state each time, kill `command` at one of its writes, and repeat it."""
    before = shutil.copytree(root, root.with_name("before"))
    for write_index in count():
        shutil.rmtree(root)
        shutil.copytree(before, root)
        if not run_and_kill(command, write_index):
            break
        command()
        yield
    assert write_index >= 3
    shutil.rmtree(before)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_kill_and_repeat(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # slow, and it matters only if the power fails
    root = tmp_path / "all"
    expected = Consortium(tmp_path / "undisturbed").run_study()
    root.mkdir()
    for _ in repeat_after_kills(root, partial(Consortium, root)):
        assert study.status(root / "study").exchange == 1

    # Joining generates random keys, so only the later commands are byte-identical.
    consortium = Consortium(root)
    for _ in repeat_after_kills(root, partial(consortium.respond, "b")):
        assert consortium.run_exchanges(2).exchange == 3
    consortium.respond_at_all_sites()
    while True:
        for command in (partial(study.advance, consortium.directory), partial(consortium.respond, "b")):
            repeated = [read_messages(consortium) for _ in repeat_after_kills(root, command)]
            assert all(files == read_messages(consortium) for files in repeated)
            if study.status(consortium.directory).finished:
                actual = study.results(consortium.directory).coef_inference_
                assert actual.z.tobytes() == expected.coef_inference_.z.tobytes()
                return
        consortium.respond_at_all_sites()


def test_full_disk(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    consortium = Consortium(tmp_path)
    consortium.run_exchanges(2)
    for command in (consortium.respond_at_all_sites, partial(study.advance, consortium.directory)):
        files = consortium.read_files()
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(os, "fsync", raise_disk_full)
            command()
        assert consortium.read_files() == files
        command()
    assert_same_z(consortium.run_study(), fit_in_memory(ds.DebiasedLasso(), consortium.tables))


def test_concurrent_commands(tmp_path):
    consortium = Consortium(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        running = [pool.submit(consortium.respond, site, wait=60) for site in "aabbcc"]
        running += [pool.submit(study.advance, consortium.directory, wait=60) for _ in range(2)]
    assert all(future.result().finished for future in running)
    assert_same_z(study.results(consortium.directory), fit_in_memory(ds.DebiasedLasso(), consortium.tables))


def test_wait_timeout(tmp_path):
    consortium, statuses = Consortium(tmp_path), []
    assert consortium.respond("a", wait=0.05, on_wait=statuses.append).waiting_for == ("b", "c")
    assert study.advance(consortium.directory, wait=0.05, on_wait=statuses.append).waiting_for == ("b", "c")
    assert len(statuses) == 2


def test_wait_for_partial_file(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.run_exchanges(3)
    consortium.respond_at_all_sites()
    path = consortium.directory / "answer-003-site2.npz"
    complete = path.read_bytes()
    path.write_bytes(complete[:500])

    def finish_copying():
        time.sleep(0.1)
        with path.open("ab") as stream:
            stream.write(complete[500:])

    copier = threading.Thread(target=finish_copying)
    assert study.advance(consortium.directory, wait=60, on_wait=lambda status: copier.start()).finished
    copier.join()
