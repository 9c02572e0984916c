"""The guard: what a trip does, how a measurement learns of it, and what is left behind.

The measuring thread may stall on a screen, a disk or a lock-in, so nothing here depends on it.
Sentries read the interlocks, a trip hands the gates to the parking threads, and the measuring
thread finds that it may no longer write.
"""

import atexit
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from mesoq.errors import Aborted, FaultError, InputError, MesoqError
from mesoq.instruments.guard import clock
from mesoq.instruments.guard.board import Board, Leave, Output
from mesoq.instruments.guard.events import EventLog
from mesoq.instruments.guard.interlocks import GLANCE_S, Action, Interlock, Sentries, Tripped
from mesoq.instruments.guard.motion import Disagreement, Motion
from mesoq.instruments.guard.movers import Movers
from mesoq.instruments.guard.parking import Attempt, Parking
from mesoq.instruments.guard.paths import PathChecker
from mesoq.instruments.guard.signals import holding_signals, terminated
from mesoq.instruments.guard.threads import Worker, start_thread
from mesoq.instruments.guard.turns import Shield
from mesoq.instruments.notifications import notify
from mesoq.instruments.readings import Spoiled
from mesoq.typing import Floats

RETRY_S = 2.0  # between attempts to park a gate that could not be parked
_NOTICEABLE_S = 2


class Guard:
    """Watches live gates, stops the work on a trip, and runs the exit policy.

    It arms at the first write, so looking at a rack never moves it. ``on_arming`` is called before
    that write, and no write is sent while ``lent()`` says that another process has the rack.
    """

    def __init__(
        self,
        sources: Shield,
        checker: PathChecker,
        interlocks: Sequence[Interlock],
        movers: Movers,
        events: EventLog,
        board: Board,
        stop_if_asked: Callable[[], None],
    ) -> None:
        self._sources, self._limits = sources, checker.limits
        self._on_exit = sources.settings.on_exit
        self.checker, self.movers = checker, movers
        self._events, self.board, self._stop_if_asked = events, board, stop_if_asked
        self._has_interlocks = bool(interlocks)
        self.on_arming: Callable[[], None] = lambda: None
        self.at_exit: Callable[[], None] = self.close  # if the process ends while it is armed
        self.lent: Callable[[], bool] = lambda: False
        self.armed = False  # the gates are in its care, from a write until they are parked
        self.written = False  # the program itself has moved a gate
        self.must_park = False  # parking was ordered, and has not succeeded yet
        self.failure: FaultError | None = None  # why the last attempt to park failed
        self.stays_by_request = False  # so the user needs no warning that the gates stay
        self.closing = False  # no further work is taken
        self.closed = False  # not even parking writes any more
        self.lock = threading.RLock()  # one thread measures at a time; parking never takes it
        self._state = threading.RLock()
        self._process = os.getpid()
        self._staying = False  # until the next write, `on_exit: park` does not apply
        self._at_rest = False  # the gates have been held since the last write
        self._tell_when_parked = False  # after a trip or an error, and not after a normal end
        self._busy = 0  # how many calls of the program are under way
        self._pending_stop: Exception | None = None  # why the work stopped, for the next caller
        self._batch_stop: Exception | None = None  # the same, for a batch that is under way
        self._failure_raised = False  # so that closing need not raise it again
        self._has_exit_hook = False
        self._request: tuple[float, Attempt] | None = None  # of `mesoq park`, until it is answered
        self._retry_at = self._awake_since = 0.0
        self._listed: list[int] = []  # gates that a source may be moving from a list
        self._stopping_lists = threading.Lock()
        self.motion = Motion(sources, checker, board)
        self.sentries = Sentries(
            interlocks,
            sources.call,
            self._on_duty,
            self._tripped,
            board.show_interlock,
        )
        names = [sources.source_of(gate) for gate in range(len(self._limits.names))]
        conduct = _ParkingConduct(self)
        self.parking = Parking(
            self.motion, self._limits, names, conduct, self.stop_lists, self._parking_ended
        )
        self._messenger, self._brake = Worker("messages"), Worker("brake")
        events.start()
        self.sentries.start()
        start_thread("deadlines", self._keep_deadlines)

    # What the measuring thread calls

    @contextmanager
    def working(self) -> Iterator[None]:
        """Around each use of the rack. Any exception but a refusal leads to the exit policy."""
        with self.lock, self.leaving_on_error():
            if self.closing:
                raise InputError("the conductor is closed")
            self._await_parking()
            yield

    @contextmanager
    def leaving_on_error(self) -> Iterator[None]:
        """Like ``working``, but it holds no lock, so it may span a generator's yields."""
        try:
            with self._state:
                self._busy += 1
            yield
        except (InputError, GeneratorExit):  # a refusal, or a caller who has read enough
            raise
        except BaseException as error:
            if _holds(error):
                self._staying = True
                self._publish()
            failure = None
            try:
                self.leave()
            except FaultError as raised:
                failure = raised
            finally:
                stop, self._pending_stop = self._pending_stop, None
            # A gate that is being parked reads back wrongly, and a leak matters more than warmth.
            lesser = isinstance(error, Disagreement) or (_holds(error) and _parks(stop))
            cause = stop if stop and lesser else error
            if failure and str(failure) not in str(cause):
                raise FaultError(f"{str(cause) or type(cause).__name__}; {failure}") from cause
            if cause is not error:
                raise cause from None
            raise
        finally:
            with self._state:
                self._busy -= 1

    def watch(self) -> None:
        """Raise whatever has stopped the work. While another process has the rack, wait."""
        while self.lent():
            self._heed_the_user()
            time.sleep(0.01)
        if self._pending_stop:
            raise self._pending_stop
        self._heed_the_user()

    def check_interlocks(self, now: bool = False) -> None:
        """Read the interlocks that are due, or all of them ``now``, and raise a trip."""
        self.watch()
        if trip := self.sentries.first_trip(self._heed_the_user, now):
            self.stop(trip, trip.action)
            self._pending_stop = trip if _parks(trip) else self._pending_stop
        self.watch()

    def begin_batch(self) -> None:
        """From here on, a stop ends the batch, even if another caller hears of it first."""
        self._batch_stop = self._pending_stop

    def continue_batch(self) -> None:
        """Raise what has stopped the batch."""
        if self.closing:
            raise Aborted("the conductor was closed")
        if self._batch_stop:
            raise self._batch_stop

    def wait_until(self, deadline: float) -> None:
        """Sleep until this time of the clock, unless the work is stopped."""
        while True:
            self.watch()
            clock.sleep_until(min(deadline, clock.now() + GLANCE_S))
            if clock.now() >= deadline:
                return

    def before_write(self) -> None:
        """Wait until a write is safe, and arm the exit policy."""
        if self.lent():
            self.watch()
        self.sentries.clear_a_step(self.watch)
        if self._pending_stop:
            raise self._pending_stop
        if self._at_rest or self._staying or self.must_park or not (self.armed and self.written):
            self._await_parking()
            with self._state:
                if self._pending_stop:
                    raise self._pending_stop
                self._at_rest = self._staying = self.stays_by_request = self.must_park = False
                self.written, self.failure = True, None
                self._arm()
            self.on_arming()

    def may_write(self) -> bool:
        """Whether the measuring thread may send the write that it has announced."""
        if self.lent():
            return False
        if self._pending_stop:
            raise self._pending_stop
        return self.armed and not self.parking.running

    def list_starts(self, gates: list[int], action: Callable[[], object]) -> None:
        """Let a source take these gates over, unless the work was stopped first."""

        def start() -> None:
            self.board.playing = 1  # shown first and permitted second, as a step is
            try:
                if not self.may_write():
                    raise Spoiled("the rack was taken over as a list was about to start")
                self._listed = gates
            finally:
                self.board.playing = bool(self._listed)
            action()

        self.before_write()
        self.motion.exclusively(gates, start)

    def stop_lists(self, gates: Sequence[int], end: Floats | None = None) -> None:
        """Stop any list that moves these gates, and find them: at ``end``, if it was played out."""
        self.motion.exclusively(gates, lambda: None)  # a list that is just starting has started
        if set(gates) & set(self._listed):
            with self._stopping_lists:
                if listed := self._listed:
                    self._sources.stop_lists()
                    for gate in listed:
                        self.motion.read_after_list(gate, math.nan if end is None else end[gate])
                    self._listed, self.board.playing = [], 0

    def park(self) -> None:
        """Park now, whatever the exit policy says, and wait for it."""
        self._await_parking()
        with self._state:
            self._arm()
        self.on_arming()
        self._order_parking()
        self._await_parking()
        self._pending_stop = None
        self._raise_failure()

    def stay(self) -> None:
        """Leave the gates where they stand on closing, unless they are moved again."""
        self._find_gates()
        with self._state:
            self._staying = self._at_rest = self.stays_by_request = True
            if self._on_exit != "hold" and self.motion.away_from(self._limits.park):
                self._arm()  # even if they stood there before
            self._publish()
        if self.armed:
            self.on_arming()

    def leave(self) -> None:
        """Reach the declared state, if anything was written. No signal cuts this short."""
        if self.armed and sys.exception() is not None:
            self._tell_when_parked = True
        with holding_signals():
            while self.lent():  # what the watcher has done meanwhile comes first
                time.sleep(0.01)
            self._apply_brake()
            if self._exit == Leave.PARK and not self.failure:
                self._order_parking()
            elif self._exit == Leave.WATCH and not self._at_rest:
                self._hold()
            if not self.failure:
                self._await_parking()
            self._brake.wait(5.0)
        self._tell_when_parked = False
        self._events.flush()
        self._raise_failure()

    def close(self) -> None:
        """Run the exit policy. The threads go on until ``stand_down``."""
        self.closing = True  # a measurement on another thread ends at its next glance
        if os.getpid() == self._process and not self.closed:  # not in a forked child
            if self._exit == Leave.PARK and not self.failure:
                self._order_parking()  # even if that measurement hangs
            with holding_signals():
                locked = self.lock.acquire(timeout=10)
                try:
                    self.leave()
                finally:
                    if locked:
                        self.lock.release()

    def stand_down(self, wait: bool = True) -> None:
        """End the threads, and write no more. With ``wait``, parking under way ends first."""
        if os.getpid() == self._process and not self.closed:
            self.sentries.close()
            if wait and not self.failure:
                with holding_signals():
                    self._await_parking()
            self.closing = self.closed = True
            atexit.unregister(self._exit_hook)
            self._messenger.wait(2.0)
            self.parking.close()
            self._messenger.stop()
            self._brake.stop()

    # What any thread may call

    @property
    def live(self) -> bool:
        """Whether a gate under this guard's care may stand away from its parking voltage."""
        return self.armed and bool(self._listed or self.motion.away_from(self._limits.park))

    @property
    def needs_watcher(self) -> bool:
        """Whether somebody must look after the gates once the conductor is closed."""
        held = self._on_exit == "hold" and self.written
        return self.armed and (self.must_park or (self.live and self._has_interlocks and not held))

    def silent_for(self) -> float:
        """Seconds since the source of any live gate last answered."""
        heard = (self.motion.heard[gate] for gate in self.motion.away_from(self._limits.park))
        return clock.now() - max(heard, default=clock.now())

    def stop(self, reason: Exception, action: Action) -> None:
        """Stop the work, and hold or park the gates. Returns at once."""
        with self._state:
            if not _parks(self._pending_stop):
                self._pending_stop = reason
            self._batch_stop = self._pending_stop
            if self.armed and action == "park":
                self._tell_when_parked = True
                self._order_parking()
            elif self.armed:
                self._staying = True
                self._publish()
        self._apply_brake()

    def stop_and_park(self, reason: Exception) -> Attempt:
        """Stop the work and park, even if nothing was written. Returns at once."""
        with self._state:
            self._arm()
            self.stop(reason, "park")
            return self.parking.attempt

    def serve_park_request(self, take_new: bool = True) -> bool:
        """Begin or answer what ``mesoq park`` has asked. Returns whether it is still under way."""
        board, asked = self.board, self.board.requests.park
        if take_new and not self._request and asked != board.answered:
            self._events.record("stopped", "`mesoq park` stopped the work.")
            reason = Aborted("the work was stopped by `mesoq park`")
            self._request = asked, self.stop_and_park(reason)
        if (request := self._request) and request[1].done:
            board.answer = str(request[1].error or "")
            board.answered, self._request = request[0], None
        return self._request is not None

    def take_over(self, outputs: dict[str, Output], leave: Leave, playing: bool = False) -> None:
        """Take on gates that another process has left live, in the state that it knew."""
        for gate, name in enumerate(self._limits.names):
            if name in outputs:
                self.motion.inherit(gate, outputs[name])
        with self._state:
            if playing:
                self._listed = list(range(len(self._limits.names)))
            self._staying = self._at_rest = self._failure_raised = True
            self._arm()
            if leave == Leave.PARK:
                self._order_parking()
            elif playing:
                self._apply_brake()

    def alarm(self, kind: str, message: str, show: bool = True) -> None:
        """Record an event that the lab must hear of, wherever its people are."""
        self._events.record(kind, message)
        if show:
            self._events.say(message)
        title = f"{self._sources.settings.sample}: {kind.replace('_', ' ')}"
        self._messenger.submit(partial(notify, title, message))

    # The rest

    @property
    def _exit(self) -> Leave:
        if not self.armed:
            return Leave.NOTHING
        parks = self.must_park or (self._on_exit == "park" and not self._staying)
        return Leave.PARK if parks else Leave.WATCH

    def _publish(self) -> None:
        self.board.leave, self.board.parking = self._exit, self.must_park

    def _arm(self) -> None:
        if not self._has_exit_hook:
            self._has_exit_hook = True
            # Registered now, so that it runs before PyVISA's own hook closes every session.
            atexit.register(self._exit_hook)
        self.armed = True
        self._publish()

    def _exit_hook(self) -> None:
        if os.getpid() == self._process:
            self.at_exit()

    def _on_duty(self) -> bool:
        return bool(self.armed or self._busy) and not self.parking.running and not self.lent()

    def _heed_the_user(self) -> None:
        if self.closing or terminated.is_set():
            raise Aborted("the conductor was closed" if self.closing else "stopped by a signal")
        self._stop_if_asked()

    def _tripped(self, trip: Tripped, new: bool) -> None:
        with self._state:
            if not (self.armed or self._busy) or self.lent():
                return
            if new or (trip.action == "park" and self.armed and not self.must_park):
                message = _sentence(str(trip))
                if self.armed:
                    self.alarm("trip", f"{message}; action: {trip.action}.", show=not self._busy)
                else:
                    self._events.record("trip", f"{message}. No gate had been moved.")
                self.stop(trip, trip.action)

    def _order_parking(self) -> None:
        with self._state:
            if not self.armed:
                return
            starts, self.must_park = not self.parking.running, True
            self._publish()
            self.parking.start()
        seconds = self.motion.seconds_to(self._limits.park)
        if starts and not self.failure and seconds > _NOTICEABLE_S:
            self._events.say(f"Parking the gates, which takes {seconds:.0f} s. Let it finish.")

    def _await_parking(self) -> None:
        while self.parking.running:
            time.sleep(0.002)

    def _parking_ended(self, attempt: Attempt) -> None:
        with self._state:
            earlier, self.failure = self.failure, attempt.error
            self._retry_at = clock.now() + RETRY_S
            if self.closed:
                return
            if not attempt.error:
                self.armed = self.must_park = False
                self._publish()
                self._events.record("parked", "The gates are parked.")
                if self._tell_when_parked or earlier:
                    self._events.say("The gates are parked.")
                self._tell_when_parked = False
            elif not earlier:
                self._failure_raised = self._failure_raised and not self.written
                message = f"{attempt.error}. The gates: {self.board.spelt() or 'unknown'}."
                self.alarm("could_not_park", message, show=not (self._busy or self.closing))

    def _raise_failure(self) -> None:
        if self.failure and (self._busy or not self._failure_raised):
            self._failure_raised = True
            raise self.failure

    def _hold(self) -> None:
        self._at_rest = True
        with suppress(MesoqError):
            self.stop_lists(range(len(self._limits.names)))
        self._find_gates()
        self.sentries.look_for_parking()
        if self.live and not self.must_park:
            self._events.record(
                "held", f"The gates are left where they stand: {self.board.spelt()}."
            )

    def _find_gates(self) -> None:
        with suppress(MesoqError):  # a gate that cannot be read counts as live
            for gate, known in enumerate(self.motion.known):
                if math.isnan(known):
                    self.motion.read(gate)

    def _apply_brake(self) -> None:
        """Stop whatever moves by itself, on a thread that parking does not wait for."""
        if self._listed:
            self._brake.submit(partial(self.stop_lists, self._listed))
        if self.movers.moving:
            self._brake.submit(self.movers.halt)

    def _keep_deadlines(self) -> None:
        while not self.closed:
            began = clock.now()
            time.sleep(GLANCE_S)
            if slept := clock.now() - began > 1.0 or self.lent():
                self._awake_since = clock.now()
            self.sentries.expire(slept)
            self.parking.expire(self._awake_since)
            with self._state:
                idle = not (self.closing or self.parking.running or slept)
                if self.must_park and idle and clock.now() > self._retry_at:
                    self._order_parking()


class _ParkingConduct:
    """How parking waits and writes: it yields only to another process that has the rack."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    def wait_until(self, deadline: float) -> None:
        if self._guard.closed:
            raise Aborted("the conductor was closed")
        clock.sleep_until(deadline)

    def before_write(self) -> None:
        while self._guard.lent() and not self._guard.closed:
            time.sleep(0.01)

    def may_write(self) -> bool:
        return not (self._guard.lent() or self._guard.closed)


def _parks(reason: BaseException | None) -> bool:
    return isinstance(reason, Tripped) and reason.action == "park"


def _holds(reason: BaseException) -> bool:
    return isinstance(reason, Tripped) and reason.action == "hold"


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
