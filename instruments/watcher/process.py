"""The watcher: a process that keeps live gates when no experiment can.

It takes the watcher's seat at each board of a group of instruments, and runs the life cycle there.
It opens no port, and ends once nothing is left to keep.
"""

import os
import signal
import sys
import threading
import time
from functools import partial
from pathlib import Path

from mesoq.instruments.guard.board import Board, find_boards, linked
from mesoq.instruments.guard.events import EventLog
from mesoq.instruments.guard.keeper import Keeper, conductor_opener
from mesoq.instruments.guard.launcher import recipients_mark
from mesoq.instruments.guard.lifecycle import Duty, Event, Gates, Role
from mesoq.instruments.guard.threads import start_thread

_SCAN_S = 0.1
_LINGER_S = 5.0  # once told to end: at a logout the experiment ends too, and hands its gates over


class Watcher:
    """Keeps every charge that it is given, and each that an experiment makes on their rack."""

    def __init__(self, given: list[Path], preload_after_s: float) -> None:
        boards = find_boards()[0]
        self._resources = set().union(*(b.resources for b in boards if b.path in given))
        # What was left before it started, and nobody has taken up, is not its to move.
        self._strangers = {b.path for b in boards if not b.experiment.is_taken} - set(given)
        self._preload_at = time.monotonic() + preload_after_s
        self._served: set[Path] = set()
        self._keepers: list[Keeper] = []  # until each leaves its seat
        self._importing = threading.Lock()
        self._ends_at = 0.0  # once it is told to end
        self._told_to_park: list[Keeper] = []

    def run(self) -> None:
        """Serve until nothing is left to keep, a new watcher takes over, or a signal says so."""
        for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGBREAK"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), self._end_soon)
        while True:
            is_awaited = self._take_seats()
            keepers = self._keepers.copy()
            is_retired = any(keeper.board.has_retiring_watcher for keeper in keepers)
            if is_retired and all(map(_is_spare, keepers)):
                return
            if not (keepers or is_awaited) or (self._ends_at and self._has_parked(keepers)):
                return
            time.sleep(_SCAN_S)

    def _end_soon(self, *signal: object) -> None:
        self._ends_at = self._ends_at or time.monotonic() + _LINGER_S

    def _has_parked(self, keepers: list[Keeper]) -> bool:
        """Nobody will watch after a watcher that is told to end, so it parks what it keeps."""
        for keeper in keepers:
            with keeper.lock:
                if keeper.is_on_duty and keeper not in self._told_to_park:
                    self._told_to_park.append(keeper)
                    keeper.alarm("stopped", "The watcher was told to end, so it parks the gates.")
                    keeper.deliver(Event.PARK)
        is_busy = any(
            keeper.board.is_live
            and not keeper.board.experiment.is_taken
            and keeper.state.gates is not Gates.STUCK
            for keeper in keepers
        ) or any(keeper.is_on_duty and keeper.state.gates is Gates.PARKING for keeper in keepers)
        return not is_busy and time.monotonic() > self._ends_at

    def _take_seats(self) -> bool:
        """Returns whether a charge needs a watcher whose seat is not to be had just now."""
        is_awaited = False
        wanting = [
            board
            for board in find_boards()[0]
            if board.experiment.is_taken or (board.is_live and board.path not in self._strangers)
        ]
        for board in linked(wanting, self._resources):
            self._resources |= board.resources
            if board.path in self._served or not board.about["orders"]:
                continue
            if board.watcher.sit_down():
                board.watcher.note(recipients=recipients_mark(), unable="")
                keeper = Keeper(board, Role.WATCHER, EventLog(), reopens=True)
                self._served.add(board.path)
                self._keepers.append(keeper)
                start_thread("keeper", partial(self._keep, keeper))
            else:
                is_awaited |= board.has_retiring_watcher or not board.watcher.is_taken
        return is_awaited

    def _keep(self, keeper: Keeper) -> None:
        board = keeper.board
        while time.monotonic() < self._preload_at and not _is_needed(board):
            time.sleep(0.01)
        try:
            with self._importing:
                if board.is_live or board.experiment.is_taken:
                    conductor_opener(board)
        except Exception as error:
            board.watcher.note(unable=f"it cannot open the rack ({error})"[:500])
            board.watcher.stand_up()
        else:
            # At the board that replaces this one first, or its experiment would miss a watcher.
            keeper.run(before_leaving=self._take_seats)
        finally:
            self._keepers.remove(keeper)


def _is_spare(keeper: Keeper) -> bool:
    """Whether it only stands by, for an experiment that does not count on it to take over."""
    return keeper.state.duty is Duty.STANDBY and keeper.board.experiment.word.duty is Duty.KEEPING


def _is_needed(board: Board) -> bool:
    seat = board.experiment
    return not seat.is_taken or seat.word.duty is Duty.LEAVING or seat.is_suspended()


if __name__ == "__main__":
    Watcher(list(map(Path, sys.argv[2:])), float(sys.argv[1])).run()
    os._exit(0)  # without waiting for a driver that hangs
