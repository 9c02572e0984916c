"""The watcher: a process that looks after live gates when their owner cannot.

It stands by from the first write. When the owner dies, is suspended or leaves the gates live, it
opens the rack and runs the same guard. It opens no port, and talks only through the board.
"""

import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from mesoq.errors import MesoqError
from mesoq.instruments.guard import clock
from mesoq.instruments.guard.board import Board, Duty, Leave
from mesoq.instruments.guard.events import Event
from mesoq.instruments.guard.threads import Worker, start_thread
from mesoq.instruments.notifications import notify

if TYPE_CHECKING:
    from mesoq.instruments.guard.exit_policy import Guard

_GLANCE_S = 0.05
_SURVEY_S = 2.0
_TAKE_BACK_S = 3.0  # for an owner that runs again to learn what happened


class Watcher:
    """Serves one board, until its gates are parked or it is dismissed."""

    def __init__(self, board: Board, orders: dict[str, Any]) -> None:
        self._board, self._orders = board, orders
        self._opener: Future[Callable[..., Any]] = Future()
        self._events: list[Event] = []
        self._unrecorded: list[Event] = []
        self._recorder = Worker("record")
        self._terminated = threading.Event()
        self._failing_since: float | None = None
        self._took_over = self._over = False

    def run(self) -> None:
        """Stand by, and take the rack whenever it is needed."""
        for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGBREAK"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), lambda *signal: self._terminated.set())
        start_thread("imports", self._load)
        try:
            while not self._round():
                time.sleep(_GLANCE_S)
        except Exception as error:
            self._give_up(f"the watcher failed: {error}")
        self._over = True
        self._recorder.submit(self._record)
        self._recorder.wait(60)

    def _round(self) -> bool:
        """Do what is needed now. Returns whether the watcher's work is over."""
        board = self._board
        if owner := board.owner():
            if board.duty == Duty.READY:
                self._unrecorded = []  # the owner has taken them into its own record
            needed = board.leave != Leave.NOTHING or board.requests.park != board.answered
            if needed and board.duty != Duty.UNABLE and board.is_suspended(owner):
                self._stand_in(owner)
            return self._terminated.is_set()
        if board.leave == Leave.NOTHING or board.requests.release:
            return True
        if self._terminated.is_set():
            self._give_up("the watcher was told to end")
            return True
        return self._take_over()

    def _load(self) -> None:
        board, start = self._board, time.monotonic() + self._orders["preload_after_s"]
        while time.monotonic() < start and not board.requests.hurry:
            time.sleep(0.01)
        try:
            kind, station, init = pickle.loads(self._orders["reopening"])
            for module in self._orders["modules"]:
                with suppress(Exception):  # opening the rack will say what is missing
                    import_module(module)
        except BaseException as error:
            board.report, board.duty = f"it cannot import the backend ({error})", Duty.UNABLE
            self._opener.set_exception(RuntimeError(board.report))
        else:
            if board.duty == Duty.STARTING:
                board.duty = Duty.READY
            self._opener.set_result(partial(kind, station=station, tolerant=True, **init))

    def _take_over(self) -> bool:
        """The owner has gone: take the rack, unless another process has it or wants it."""
        board = self._board
        board.requests.hurry = 1
        self._opener.result()
        from mesoq.instruments.guard.lock import InUse, borrowing, claim

        if self._is_wanted() and (board.leave != Leave.PARK or board.tried):
            board.yielded = 1
            return False
        with ExitStack() as stack:
            try:
                for resource in board.about["resources"]:
                    stack.enter_context(claim(resource))
            except InUse:
                board.yielded = 1
                time.sleep(0.1)
                return False
            stack.enter_context(borrowing())
            if not (self._took_over or board.left):
                command = board.about["command"]
                message = (
                    f"`{command}` died with live gates ({board.spelt()}); a watcher took over."
                )
                self._note(Event(time.time(), "watcher", message), alarm=True)
            self._took_over = True
            try:
                guard = stack.enter_context(self._guarding(Leave(int(board.leave))))
            except Exception as error:
                board.tried = 1
                self._failing_since = self._failing_since or time.monotonic()
                if time.monotonic() - self._failing_since < self._orders["gone_s"]:
                    time.sleep(0.5)
                    return False
                self._give_up(f"the watcher cannot reach the rack: {error}")
                return True
            self._failing_since = None
            board.duty = Duty.WATCHING
            try:
                return self._watch(guard, lambda: self._is_wanted() or bool(board.requests.release))
            finally:
                board.duty = Duty.READY

    def _stand_in(self, owner: psutil.Process) -> None:
        """Watch for a suspended owner, over connections of its own, until the owner runs again."""
        board = self._board
        board.requests.hurry = 1
        self._opener.result()
        from mesoq.instruments.guard.lock import borrowing

        if not board.is_suspended(owner):
            return
        board.duty = Duty.WATCHING
        board.let_owner_finish_writing(owner)
        leave, awake_at = board.leave, time.monotonic()
        message = "The process stood still, and a watcher stood in for it."
        self._note(Event(time.time(), "watcher", message))
        reached = threading.Event()

        def wake() -> None:
            """If a port takes only one client, the owner's own guard has to do the watching."""
            message = "A watcher could not reach the rack, so it woke the suspended process."
            self._note(Event(time.time(), "watcher", message))
            with suppress(psutil.Error):
                owner.resume()

        def wake_unless_reached() -> None:
            if not reached.wait(self._orders["reach_s"]) and board.owner():
                wake()

        def is_back() -> bool:
            return not board.owner() or (board.beat > awake_at and not board.is_suspended(owner))

        start_thread("alarm clock", wake_unless_reached)
        try:
            with borrowing(), self._guarding(None) as guard:
                survey = start_thread("survey", partial(self._survey, guard, reached))
                while survey.is_alive() and not (reached.is_set() or is_back()):
                    time.sleep(0.005)
                if reached.is_set():
                    parking = Leave.PARK if board.parking else Leave.WATCH
                    guard.take_over(board.outputs(), parking, bool(board.playing))
                    board.leave = max(leave, board.leave)
                    while not (is_back() or self._terminated.is_set()):
                        self._watch(guard, is_back, patient=True)
                        time.sleep(_GLANCE_S)
        except Exception:
            reached.clear()
        finally:
            if not (reached.is_set() or is_back()):
                wake()
            reached.set()
            board.handback = [asdict(e) for e in self._unrecorded if e.kind != "parked"]
            board.duty = Duty.RETURNED
        patience = time.monotonic() + _TAKE_BACK_S
        while board.duty == Duty.RETURNED and board.owner() and time.monotonic() < patience:
            time.sleep(0.01)

    @contextmanager
    def _guarding(self, leave: Leave | None) -> Iterator["Guard"]:
        outputs = self._board.outputs()
        conductor = self._opener.result()("watcher", board=self._board)
        conductor.listeners.append(self._note)
        guard: Guard = conductor._guard
        try:
            for gate, output in enumerate(outputs.values()):
                guard.motion.inherit(gate, output)
            if leave is not None:
                guard.take_over(outputs, leave, bool(self._board.playing))
            yield guard
        finally:
            guard.stand_down(wait=False)
            conductor.close()

    def _watch(self, guard: "Guard", must_go: Callable[[], bool], patient: bool = False) -> bool:
        """Guard the rack. Returns whether the watcher's work is over, rather than interrupted."""
        board = self._board
        survey, surveyed = None, clock.now() - _SURVEY_S
        while True:
            asked_to_park = guard.serve_park_request()
            if guard.failure or not guard.armed:
                board.tried = 1
            first_attempt = guard.parking.running and not guard.failure
            if not first_attempt and not asked_to_park:
                if not guard.armed:
                    return True
                if must_go() or self._terminated.is_set():
                    return False
                if not (patient or guard.needs_watcher):
                    left = f"The gates are left where they stand: {board.spelt()}."
                    self._note(Event(time.time(), "held", left))
                    board.leave = Leave.NOTHING
                    return True
            if not patient and guard.silent_for() > self._orders["gone_s"]:
                self._give_up(str(guard.failure or "the watcher cannot reach the rack"))
                return True
            busy = guard.must_park or (survey and survey.is_alive())
            if not busy and clock.now() - surveyed > _SURVEY_S:
                survey = start_thread("survey", partial(self._survey, guard, threading.Event()))
                surveyed = clock.now()
            time.sleep(0.01 if first_attempt else _GLANCE_S)

    def _survey(self, guard: "Guard", reached: threading.Event) -> None:
        """Read the gates, to show them and to notice a rack that has gone."""
        for gate in range(len(guard.motion.known)):
            with suppress(MesoqError):
                if not (guard.must_park or guard.closed):
                    guard.motion.read(gate)
                    reached.set()

    def _is_wanted(self) -> bool:
        return abs(time.time() - self._board.requests.wanted) < 2

    def _give_up(self, why: str) -> None:
        board = self._board
        why = why if why.startswith("COULD NOT PARK") else f"COULD NOT PARK: {why}"
        message = f"{why}. The gates were last seen live ({board.spelt()}), and are NOT WATCHED."
        self._note(Event(time.time(), "could_not_park", message), alarm=True)

    def _note(self, event: Event, alarm: bool = False) -> None:
        """Post an event for ``mesoq status``, and queue it for the run's record."""
        board = self._board
        if event.kind == "watcher" and any(e.message == event.message for e in self._unrecorded):
            return
        self._events = [*self._events[-19:], event]
        self._unrecorded.append(event)
        board.watcher_events = [asdict(event) for event in self._events]
        if alarm:
            title = f"{board.about['sample']}: {event.kind.replace('_', ' ')}"
            self._recorder.submit(partial(notify, title, event.message))
        if not board.owner():
            self._recorder.submit(self._record)

    def _record(self) -> None:
        work = self._board.work
        if self._unrecorded and work.get("run") and work.get("recorder"):
            if self._board.owner():
                return
            # The recorder's imports must not slow the opening of the rack, or parking.
            time.sleep(0.0 if self._over else 0.5)
            while self._board.leave == Leave.PARK and not self._board.tried and not self._over:
                time.sleep(_GLANCE_S)
            events, self._unrecorded = self._unrecorded, []
            module, _, name = work["recorder"].partition(":")
            getattr(import_module(module), name)(Path(work["run"]), [e.as_json() for e in events])

    def report(self) -> str:
        """What the next command must be told: a trip, or a failure."""
        grave = [e for e in self._events if e.kind in ("trip", "could_not_park")]
        if not grave or self._board.owner():
            return ""
        last = [event for event in self._events[-1:] if event.kind == "parked"]
        shown = [event for event in grave if event.kind == "trip"][-1:] + (last or grave[-1:])
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(shown[0].time))
        return f"At {when}, under a watcher: {' '.join(dict.fromkeys(e.message for e in shown))}"


def main(path: Path) -> None:
    """Serve the board at ``path``, with the orders that come on standard input."""
    orders = pickle.load(sys.stdin.buffer)
    board = Board.open(path, writable=True)
    if not board.watcher_pid:  # the owner died before it could note this
        board.watcher_born, board.watcher_pid = psutil.Process().create_time(), os.getpid()
    watcher = Watcher(board, orders)
    watcher.run()
    if not board.owner():
        board.report = watcher.report()
        board.close(remove=not board.report or bool(board.requests.release))
    os._exit(0)  # without waiting for a driver that hangs


if __name__ == "__main__":
    main(Path(sys.argv[1]))
