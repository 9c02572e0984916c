"""The owner's side of the watcher: starting it, answering other processes, and handing over."""

import getpass
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from mesoq.errors import Aborted, FaultError, InputError
from mesoq.instruments.guard.board import Board, Duty, Leave, find_boards, living
from mesoq.instruments.guard.events import Event, EventLog
from mesoq.instruments.guard.exit_policy import Guard
from mesoq.instruments.guard.interlocks import GLANCE_S, Tripped
from mesoq.instruments.guard.lock import InUse, claim, who_holds
from mesoq.instruments.guard.threads import start_thread

PRELOAD_AFTER_S = 0.2  # a watcher that is not needed for longer than this imports no drivers
GONE_S = 20.0  # a watcher reports and leaves a rack whose live gates are silent for this long
REACH_S = 3.0  # a watcher wakes a suspended owner whose rack it has not reached in this time
PATIENCE_S = 60.0  # for a watcher to start, take the rack or give it up, on a busy computer
_WATCHER = "mesoq.instruments.watcher.process"
_MOST_WATCHERS = 5
_DRIVER_MODULES = ("qcodes.instrument_drivers.", "qcodes_contrib_drivers.", "pyvisa_py")

# The launcher ends at once, so the watcher is no child of the owner and outlives a killed tree.
_LAUNCHER = """
import subprocess as s, sys
def start(flags): return s.Popen(sys.argv[1:], stdin=0, stdout=s.DEVNULL, stderr=s.DEVNULL,
                                 start_new_session=True, creationflags=flags).pid
hidden = getattr(s, "CREATE_NO_WINDOW", 0) | getattr(s, "CREATE_NEW_PROCESS_GROUP", 0)
try: print(start(hidden | getattr(s, "CREATE_BREAKAWAY_FROM_JOB", 0)))
except PermissionError: print(start(hidden))
"""


def describe_process() -> dict[str, str]:
    """The command and the user of this process, as ``mesoq status`` shows them."""
    program = Path(sys.argv[0] if sys.argv else "")
    name = program.parent.name if program.stem == "__main__" else program.name
    words = ["mesoq", *sys.argv[1:3]] if Path(name).stem == "mesoq" else ["python", name]
    try:
        user = getpass.getuser()
    except (KeyError, OSError, ImportError):
        user = "an unknown user"
    return {"command": " ".join(word for word in words if word[:1] not in "-"), "user": user}


@contextmanager
def claiming(resources: list[str], events: EventLog) -> Iterator[list[Board]]:
    """Lock the rack, once any watcher has given way. Yields the boards of those watchers."""
    boards = find_boards(resources)
    with ExitStack() as stack:
        for board in boards:
            stack.callback(board.close)
        ours = [board for board in boards if board.has_source_among(resources)]
        watched = [board for board in ours if not board.owner() and board.watcher()]
        try:
            _lock(resources, watched, any(board.owner() for board in boards), events, stack)
        finally:
            for board in watched:
                board.requests.wanted = 0
        for board in ours:
            if news := board.news():
                events.tell("watcher", f"Before this: {news}")
                board.requests.seen = 1
        yield [board for board in watched if board.watcher() and board.leave != Leave.NOTHING]


def _lock(
    resources: list[str], watched: list[Board], owned: bool, events: EventLog, stack: ExitStack
) -> None:
    deadline, told = time.monotonic() + PATIENCE_S, False
    while True:
        watched = [board for board in watched if not owned and board.watcher()]
        for board in watched:
            board.requests.wanted = time.time()
        parking = [board for board in watched if board.leave == Leave.PARK and not board.tried]
        if any(board.duty == Duty.WATCHING for board in parking):
            deadline = time.monotonic() + PATIENCE_S
        if parking and time.monotonic() < deadline:
            if not told:
                events.say("Waiting for the watcher, which is parking the gates.")
            told = True
        else:
            try:
                with ExitStack() as locks:
                    for resource in resources:
                        locks.enter_context(claim(resource))
                    stack.push(locks.pop_all())
                return
            except InUse as refusal:
                if not watched or time.monotonic() > deadline:
                    raise InUse(who_holds(resources) or str(refusal)) from None
        time.sleep(0.02)


class Post:
    """Keeps an open rack's board alive, serves requests, and keeps a watcher standing by.

    ``reopening`` tells a watcher how to open the rack. Without one, ``why_not`` says why.
    """

    def __init__(
        self,
        board: Board,
        guard: Guard,
        events: EventLog,
        reopening: Callable[[], bytes] | None,
        why_not: str = "",
    ) -> None:
        self._board, self._guard, self._events = board, guard, events
        self._reopening, self._why_not = None if why_not else reopening, why_not
        self._process = os.getpid()
        self._launching = threading.RLock()
        self._launcher: subprocess.Popen[bytes] | None = None
        self._launched = 0
        self._predecessors: list[Board] = []
        self._shown = 0  # how many events there were when they were last posted
        self._serving, self._handing_over, self._closed = True, False, False
        guard.on_arming, guard.lent = self.start_watcher, self._is_lent
        start_thread("board", self._keep)

    def inherit(self, boards: list[Board]) -> None:
        """Look after the gates for which these watchers have given way."""
        for board in boards:
            if set(board.about["wires"]) <= set(self._board.about["wires"]):
                self._guard.take_over(board.outputs(), Leave(int(board.leave)), bool(board.playing))
                self._predecessors.append(board)
                self.start_watcher()
            else:
                self._events.tell(
                    "watcher",
                    f"This station lacks gates that a watcher held ({board.spelt()}). They are "
                    "NOT WATCHED until this process lets go of the rack.",
                )

    def start_watcher(self) -> None:
        """Have a watcher stand by, unless one does."""
        with self._launching:
            if self._launched:
                return
            self._launched = 1
            if self._reopening:
                self._launch()
            elif self._why_not:
                self._no_watcher(self._why_not)

    def prepare_to_leave(self) -> None:
        """While the interlocks are still read here, wait until the watcher could take over."""
        if os.getpid() == self._process and self._guard.needs_watcher:
            self._handing_over = True
            self._board.requests.hurry = 1
            self._wait_for(lambda: self._board.duty != Duty.STARTING)

    def stop_serving(self) -> None:
        """Take no more requests, and dismiss earlier watchers that have nothing left to do."""
        if os.getpid() == self._process:
            self._serving = False
            self._guard.serve_park_request(take_new=False)
            if self._board.duty == Duty.READY or not self._guard.needs_watcher:
                self._dismiss_predecessors()

    def close(self) -> None:
        """Once the rack is closed and unlocked: hand the gates over, or dismiss the watcher."""
        board, guard = self._board, self._guard
        if os.getpid() != self._process:
            return
        self._learn_pid()
        try:
            if guard.needs_watcher and board.watcher() and board.duty != Duty.UNABLE:
                board.left = board.requests.hurry = 1
                self._confirm_handover()
                return
            if board.duty == Duty.UNABLE and board.report:
                self._no_watcher(board.report)
                board.report = ""
            unexpected = guard.needs_watcher or not guard.stays_by_request
            if guard.live and not guard.must_park and unexpected:
                held = f"The gates are HELD, and no longer watched: {board.spelt()}."
                self._events.tell("unwatched", held)
            if guard.must_park:
                board.report = f"`{board.about['command']}` ended with: {guard.failure}."
            board.leave, board.left = Leave.NOTHING, 1
            self._dismiss()
        finally:
            self._closed = True
            board.close(remove=board.leave == Leave.NOTHING and not board.news())

    def _confirm_handover(self) -> None:
        board = self._board
        self._wait_for(lambda: board.duty == Duty.WATCHING or bool(board.yielded))
        if not (watcher := board.watcher()):
            if board.leave != Leave.NOTHING:
                self._events.tell("unwatched", board.news())
            return
        task = "goes on trying to park" if self._guard.must_park else "reads the interlocks"
        # After a refusal nothing has changed, and its one line is all that is said.
        refused = isinstance(sys.exception(), InputError) and not self._guard.written
        (self._events.record if refused else self._events.tell)(
            "watched",
            f"The gates stay live ({board.spelt()}). A watcher (process {watcher.pid}) {task}, "
            "until `mesoq park` or `mesoq release`.",
        )

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not condition() and time.monotonic() < deadline:
            self._learn_pid()
            if not self._board.watcher():
                return
            time.sleep(0.01)

    def _launch(self) -> None:
        board = self._board
        assert self._reopening
        board.duty, board.watcher_pid = Duty.STARTING, 0
        try:
            if not board.path:
                raise OSError("no file can be written in the folder for locks")
            orders = {
                "reopening": self._reopening(),
                "modules": [name for name in list(sys.modules) if name.startswith(_DRIVER_MODULES)],
                "preload_after_s": PRELOAD_AFTER_S,
                "gone_s": GONE_S,
                "reach_s": REACH_S,
            }
            watcher = [sys.executable, "-P", "-m", _WATCHER, str(board.path)]
            search = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
            with tempfile.TemporaryFile() as private:  # nobody else can put code in the orders
                pickle.dump(orders, private)
                private.seek(0)
                self._launcher = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-c", _LAUNCHER, *watcher],
                    stdin=private,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | {"PYTHONPATH": search},
                    start_new_session=True,
                    creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
                )
        except Exception as error:  # pickling raises what it likes
            self._no_watcher(f"it could not be started: {error}")

    def _learn_pid(self) -> None:
        with self._launching:
            launcher, self._launcher = self._launcher, None
            if launcher:
                try:
                    process = psutil.Process(int(launcher.communicate(timeout=PATIENCE_S)[0]))
                    self._board.watcher_born = process.create_time()
                    self._board.watcher_pid = process.pid
                except (ValueError, psutil.Error, subprocess.TimeoutExpired):
                    self._no_watcher("it could not be started")

    def _no_watcher(self, why: str) -> None:
        self._reopening = None
        message = f"No watcher stands by, since {why}. If this process dies, the gates stay live."
        self._events.tell("watcher", message)

    def _dismiss(self) -> None:
        if watcher := self._board.watcher():
            with suppress(psutil.Error):
                watcher.kill()  # it only stood by, perhaps in the middle of an import
            self._wait_for(lambda: False)

    def _dismiss_predecessors(self) -> None:
        while self._predecessors:
            board = self._predecessors.pop()
            board.requests.release = board.requests.seen = 1
            deadline = time.monotonic() + 2
            while not self._serving and board.watcher() and time.monotonic() < deadline:
                time.sleep(0.01)

    def _is_lent(self) -> bool:
        board = self._board
        return Duty.WATCHING <= board.duty <= Duty.RETURNED or bool(board.requests.borrower)

    def _keep(self) -> None:
        board, rounds = self._board, 0
        while not self._closed:
            board.beat, rounds = time.monotonic(), rounds + 1
            if self._launcher and self._launcher.poll() is not None:
                self._learn_pid()
            if self._is_lent():
                self._take_back()
            elif self._serving:
                self._guard.serve_park_request()
                if rounds % 5 == 0:
                    self._look_after_watcher()
            if self._shown < len(self._events.events):
                self._shown = len(self._events.events)
                board.owner_events = [asdict(event) for event in self._events.events[-10:]]
            time.sleep(GLANCE_S)

    def _look_after_watcher(self) -> None:
        board = self._board
        with self._launching:
            if not self._reopening or not board.watcher_pid or self._handing_over:
                return
            if board.duty == Duty.UNABLE:
                self._no_watcher(board.report)
                board.report = ""
            elif board.watcher():
                if board.duty == Duty.READY:
                    self._dismiss_predecessors()
            elif self._launched < _MOST_WATCHERS:
                self._launched += 1
                self._events.tell("watcher", "The watcher was lost, and a new one has started.")
                self._launch()
            else:
                self._no_watcher(f"it was lost {_MOST_WATCHERS} times")

    def _take_back(self) -> None:
        """After a suspension: learn what happened meanwhile, before anything is written again."""
        board, guard = self._board, self._guard
        if borrower := board.requests.borrower:
            if not living(int(borrower), None):
                board.requests.borrower = 0
            return
        if board.duty == Duty.WATCHING and board.watcher():
            return
        happened = [Event(**event) for event in board.handback]
        for event in happened:
            self._events.tell(event.kind, event.message, event.time)
        reason = next((e.message for e in happened if e.kind in ("trip", "stopped")), "")
        why = f"while this process was suspended: {reason.rstrip('.') or 'the gates were parked'}"
        if board.tried:
            tripped = any(event.kind == "trip" for event in happened)
            guard.stop_and_park(Tripped(why, "park") if tripped else Aborted(why))
        elif reason:
            guard.stop(Tripped(why, "hold"), "hold")
        elif board.duty == Duty.WATCHING:
            guard.stop(FaultError("the watcher was lost while it had the rack"), "hold")
        board.handback, board.tried, board.duty = [], 0, Duty.READY


def reopening_orders(kind: type, station: object, init: dict[str, Any]) -> bytes:
    """What a watcher needs to open the same rack, whatever becomes of the station file."""
    return pickle.dumps((kind, station, init))
