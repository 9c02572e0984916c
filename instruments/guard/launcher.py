"""Starting a watcher, and seeing to it that one stands by."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from mesoq.instruments.guard.board import Board, process_status
from mesoq.instruments.guard.events import EventLog
from mesoq.instruments.guard.lock import FOLDER_VARIABLE, digest
from mesoq.instruments.notifications import DETACHED, addresses

PRELOAD_AFTER_S = 0.2  # a watcher that is not needed for longer than this imports no drivers
_MOST_WATCHERS = 5

# This ends at once, so the watcher is no child of the experiment and outlives a killed tree.
_GO_BETWEEN = """
import subprocess as s, sys
def start(flags): return s.Popen(sys.argv[1:], stdin=s.DEVNULL, stdout=s.DEVNULL, stderr=s.DEVNULL,
                                 start_new_session=True, creationflags=flags).pid
hidden = getattr(s, "CREATE_NO_WINDOW", 0) | getattr(s, "CREATE_NEW_PROCESS_GROUP", 0)
try: print(start(hidden | getattr(s, "CREATE_BREAKAWAY_FROM_JOB", 0)))
except PermissionError: print(start(hidden))
"""


def recipients_mark() -> str:
    """Tells the recipients of two processes apart, and is too short to give a password away."""
    return addresses() and digest(addresses())[:4]


class Launcher:
    """Keeps one watcher at a group of boards."""

    def __init__(self, events: EventLog) -> None:
        self._events = events
        self._lock = threading.Lock()
        self._pid = 0  # of the watcher that it started, while that lives
        self._launches = 0
        self._has_given_up = False

    def provide(self, boards: list[Board], has_written: bool) -> None:
        """Start a watcher, unless one is there. A writer's recipients replace earlier ones."""
        with self._lock:
            if self._pid and process_status(self._pid) == psutil.STATUS_ZOMBIE:
                self._pid = 0
            seated = {b.watcher.pid: b.watcher.notes for b in boards if b.watcher.is_taken}
            mark = recipients_mark() if has_written else ""
            fit = [pid for pid in seated if mark in ("", seated[pid].get("recipients"))]
            charges = [board.path for board in boards if board.is_live and board.about["orders"]]
            if charges and not (self._pid or fit or self._has_given_up):
                was_there = self._launches or any(
                    b.watcher.pid and b.experiment.is_taken for b in boards
                )
                self._launch(charges)
                if was_there and self._pid and not seated:
                    self._events.tell("watcher", "The watcher was lost, and a new one has started.")
            # A seated one comes first: on Windows, `_pid` may only have started the real Python.
            chosen = max(fit, default=self._pid)
            for board in boards if chosen else ():
                if board.watcher.pid not in (0, chosen):
                    board.requests.retired = board.watcher.pid
                if why := board.watcher.notes.get("unable"):
                    self.give_up(why)

    def may_come(self, board: Board) -> bool:
        """Whether a watcher sits at this board, or still may."""
        return board.watcher.is_taken or (board.about["orders"] and not self._has_given_up)

    def give_up(self, why: str) -> None:
        """Start no more watchers, and say so once."""
        if not self._has_given_up:
            self._has_given_up = True
            self._events.tell(
                "watcher",
                f"No watcher stands by, since {why}. If this process dies, the gates stay live.",
            )

    def end(self) -> None:
        """End a watcher that only stood by, perhaps in the middle of an import."""
        with self._lock, suppress(psutil.Error):
            self._has_given_up = True
            if self._pid:
                psutil.Process(self._pid).kill()

    def _launch(self, charges: list[Path]) -> None:
        if self._launches == _MOST_WATCHERS:
            return self.give_up(f"it was lost {_MOST_WATCHERS} times")
        self._launches += 1
        watcher = ["-P", "-m", "mesoq.instruments.watcher.process", PRELOAD_AFTER_S, *charges]
        search = os.pathsep.join(map(os.path.abspath, sys.path))
        try:
            printed = subprocess.check_output(
                [sys.executable, "-I", "-S", "-c", _GO_BETWEEN, sys.executable, *map(str, watcher)],
                env=os.environ | {"PYTHONPATH": search, FOLDER_VARIABLE: str(charges[0].parent)},
                **DETACHED,
            )
            self._pid = int(printed)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            self.give_up(f"it could not be started: {error}")
