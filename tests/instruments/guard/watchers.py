"""Finding the watchers that a test has caused, and making sure that none outlives it."""

import os
from contextlib import suppress

import psutil
import pytest

from mesoq.instruments.guard import handover
from mesoq.instruments.guard.board import find_boards


def boards_under(folder):
    """The boards of racks whose station file lies in this folder. The caller closes them."""
    ours = []
    for board in find_boards():
        if board.about["station"].startswith(f"{folder}{os.sep}"):
            ours.append(board)
        else:
            board.close()
    return ours


def watchers_under(folder):
    boards = boards_under(folder)
    found = [watcher for board in boards if (watcher := board.watcher())]
    for board in boards:
        board.close()
    return found


def _clear(folder):
    for board in boards_under(folder) if folder else []:
        if watcher := board.watcher():
            with suppress(psutil.Error):
                watcher.kill()
        board.close(remove=True)


@pytest.fixture
def no_watcher(monkeypatch):
    """For tests of the guard within one process."""
    monkeypatch.setattr("mesoq.instruments.HardwareConductor.has_watcher", False)


@pytest.fixture(autouse=True)
def no_watcher_left(request, monkeypatch):
    """Ends the watchers that a test leaves on purpose, with gates live on a rack that is gone."""
    # A watcher that only stands by would spend seconds on imports in every test.
    monkeypatch.setattr(handover, "PRELOAD_AFTER_S", 600.0)
    folder = request.getfixturevalue("tmp_path") if "tmp_path" in request.fixturenames else None
    _clear(folder)  # an earlier session that was killed may have had the same folder
    yield
    _clear(folder)
    for board in find_boards():  # reports on racks that had no station file
        ours = board.about["pid"] == os.getpid() and not board.about["station"]
        board.close(remove=ours and not board.owner())
