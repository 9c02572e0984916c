"""A lasting folder for the tests alone, and making sure that no watcher outlives its test."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from mesoq.instruments.guard import earlier, launcher
from mesoq.instruments.guard.board import find_boards, remove_record
from mesoq.instruments.guard.lock import FOLDER_VARIABLE


def pytest_configure(config):
    folder = os.environ[FOLDER_VARIABLE] = tempfile.mkdtemp(prefix="mesoq-state-")
    earlier.FOLDER = Path(folder)
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def watchers():
    """The processes that sit in a watcher's seat."""
    seats = [board.watcher for board in find_boards()[0]]
    return {seat.pid for seat in seats if seat.is_taken}


@pytest.fixture
def no_watcher(monkeypatch):
    """For tests of the guard within one process."""
    monkeypatch.setattr("mesoq.instruments.HardwareConductor.has_watcher", False)


@pytest.fixture(autouse=True)
def no_watcher_left(monkeypatch):
    """Ends the watchers that a test leaves on purpose, with gates live on a rack that is gone."""
    # A watcher that only stands by would spend seconds on imports in every test.
    monkeypatch.setattr(launcher, "PRELOAD_AFTER_S", 600.0)
    yield
    boards, damaged = find_boards()
    left = [board for board in boards if not board.experiment.is_taken]
    for board in left:
        board.requests.dismiss()
        with suppress(psutil.Error):
            if board.watcher.is_taken:
                psutil.Process(board.watcher.pid).kill()
    for path in damaged:
        remove_record(path)
