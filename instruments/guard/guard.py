"""The guard of one open rack: what a trip does, and how a measurement learns of it.

The measuring thread may stall on a screen, a disk or a lock-in, so nothing here depends on it.
Sentries read the interlocks, a trip hands the gates to the parking threads, and the measuring
thread finds that it may no longer write. What the gates need is for ``lifecycle`` to say.
"""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import permutations

from mesoq.errors import Aborted, FaultError, InputError, MesoqError
from mesoq.instruments.guard import clock
from mesoq.instruments.guard.axes import Mover
from mesoq.instruments.guard.interlocks import GLANCE_S, Sentries, Tripped, Unreadable
from mesoq.instruments.guard.keeper import Keeper
from mesoq.instruments.guard.lifecycle import AT_REST, ON_DUTY, Duty, Event, Gates
from mesoq.instruments.guard.motion import Disagreement, Motion
from mesoq.instruments.guard.movers import GuardedMover
from mesoq.instruments.guard.parking import Parking
from mesoq.instruments.guard.paths import PathChecker
from mesoq.instruments.guard.signals import holding_signals, terminated
from mesoq.instruments.guard.threads import Callback, Worker
from mesoq.instruments.guard.turns import Shield
from mesoq.instruments.readings import Spoiled
from mesoq.typing import Floats

_NOTICEABLE_S = 2  # a ramp that takes longer is announced
_BRAKING_S = 5.0  # for a list or a magnet to be stopped
_ENDING_S = 10.0  # for a measurement on another thread to end
_SLEPT_S = 1.0  # a longer gap between two looks means that the whole process stood still


class Guard:
    """Watches live gates, stops the work on a trip, and runs the exit policy.

    The gates come into its care at the first write, so looking at a rack never moves it.
    ``take_charge(event)`` delivers the event by which they do.
    """

    def __init__(
        self,
        sources: Shield,
        checker: PathChecker,
        stop_if_asked: Callback,
        take_charge: Callable[[Event], None],
        keeper: Keeper,
    ) -> None:
        self._sources = sources
        self._park = checker.limits.park
        self._every_gate = list(range(len(self._park)))
        names = [sources.source_of(gate) or f"gate {gate}" for gate in self._every_gate]
        self._tied: dict[int | None, list[int]] = {}  # to each gate, those of other sources
        for columns, _ in checker.limits.groups:
            for gate, other in permutations(columns, 2):
                if names[gate] != names[other]:
                    self._tied.setdefault(gate, []).append(other)
        self._events = keeper.events
        self._take_charge = take_charge
        self._stop_if_asked = stop_if_asked
        self.keeper = keeper
        self.written = False  # the program itself has moved a gate
        self.stays_by_request = False  # so the user needs no warning that the gates stay
        self.lock = threading.RLock()  # one thread measures at a time; parking never takes it
        self._closing = False  # no further work is taken
        self._calls: list[None] = []  # one for each call of the program that is under way
        self._pending_stop: Exception | None = None  # why the work stopped, for the next caller
        self._batch_stop: Exception | None = None  # the same, for a batch that is under way
        self._raised: FaultError | None = None  # a failure to park, of which the program has heard
        self._listed: list[int] = []  # gates that a source may be moving from a list
        self._stopping_lists = threading.Lock()
        self._looked_at = self._awake_since = clock.now()
        self.motion = Motion(sources, checker, keeper)
        self.movers = {
            name: GuardedMover(axis, axis.mover, sources, keeper)
            for name, axis in sources.axes.items()
            if isinstance(axis.mover, Mover)
        }
        show = keeper.seat.show_interlock
        self.sentries = Sentries(
            sources.interlocks, sources.call, self._is_watching, self._tripped, show
        )
        self._parking = Parking(
            self.motion, checker.limits, names, keeper, self.stop_lists, self._parking_ended
        )
        self._brake = Worker("brake")
        self._events.start()
        self.sentries.start()

    # What the measuring thread calls

    @contextmanager
    def working(self) -> Iterator[None]:
        """Around each use of the rack. Any exception but a refusal leads to the exit policy."""
        with self.lock, self.leaving_on_error():
            if self._closing:
                raise InputError("the conductor is closed")
            self.keeper.await_parking()
            yield

    @contextmanager
    def leaving_on_error(self) -> Iterator[None]:
        """Like ``working``, but it holds no lock, so it may span a generator's yields."""
        self._calls.append(None)
        try:
            yield
        except (InputError, GeneratorExit):  # a refusal, or a caller who has read enough
            raise
        except BaseException as error:
            failure = None
            try:
                self.leave(Event.HOLD if _action(error) == "hold" else Event.FINISH)
            except FaultError as raised:
                failure = raised
            finally:
                stop = self._pending_stop
                self._pending_stop = None
            # A gate that is being parked reads back wrongly, and a leak matters more than warmth.
            is_outranked = (_action(error), _action(stop)) == ("hold", "park")
            cause = stop if stop and (isinstance(error, Disagreement) or is_outranked) else error
            if failure and str(failure) not in str(cause):
                raise FaultError(f"{str(cause) or type(cause).__name__}; {failure}") from cause
            if cause is not error:
                raise cause from None
            raise
        finally:
            self._calls.pop()

    def watch(self) -> None:
        """Raise whatever has stopped the work. While another process has the rack, wait."""
        while not self.keeper.is_on_duty:
            self._heed_the_user()
            time.sleep(0.01)
        self._raise_stop()
        self._heed_the_user()

    def check_interlocks(self, now: bool = False) -> None:
        """Read the interlocks that are due, or all of them ``now``, and raise a trip."""
        self.watch()
        if trip := self.sentries.first_trip(self._heed_the_user, now):
            self._stop(trip)
            if trip.action == "park":
                self._pending_stop = trip
        self.watch()

    def begin_batch(self) -> None:
        """From here on, a stop ends the batch, even if another caller hears of it first."""
        self._batch_stop = self._pending_stop

    def continue_batch(self) -> None:
        """Raise what has stopped the batch."""
        if self._closing:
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

    def before_write(self, gate: int | None = None) -> None:
        """Wait until a gate's step, or a list, is safe, and take the gates in charge."""
        if not self.keeper.is_on_duty:
            self.watch()
        self.sentries.clear_a_step(self.watch)
        # A source that loses power drops its gates, and no tied gate may step on away from them.
        self.motion.require_unchanged(self._tied.get(gate, ()))
        self._raise_stop()
        if self._gates is not Gates.LIVE:
            self.keeper.await_parking()
            self._raise_stop()
            self._take_charge(Event.WRITE)
            self.written = True
            self.stays_by_request = False
            self.keeper.failure = self._raised = None

    def may_write(self) -> bool:
        """Whether the measuring thread may send the write that it has announced."""
        if not self.keeper.is_on_duty:
            return False
        self._raise_stop()
        return self._gates is Gates.LIVE and not self._parking.running

    def list_starts(self, gates: list[int], action: Callback) -> None:
        """Let a source take these gates over, unless the work was stopped first."""

        def start() -> None:
            self.keeper.seat.playing = True  # shown first and permitted second, as a step is
            try:
                if not self.may_write():
                    raise Spoiled("the rack was taken over as a list was about to start")
                self._listed = gates
            finally:
                self.keeper.seat.playing = bool(self._listed)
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
                    self._listed = []
                    self.keeper.seat.playing = False

    def park(self) -> None:
        """Park now, whatever the exit policy says, and wait for it."""
        self._take_charge(Event.PARK)
        self.keeper.await_parking()
        self._pending_stop = None
        self._raise_failure()

    def stay(self) -> None:
        """Leave the gates where they stand on closing, unless they are moved again."""
        self._find_gates()
        self.stays_by_request = True
        if self.has_charge or (self._sources.settings.on_exit != "hold" and self.are_live):
            self._take_charge(Event.STAY)  # even if they stood there before

    def leave(self, event: Event = Event.FINISH) -> None:
        """Reach the declared state, if anything was written. No signal cuts this short."""
        # Where a stop has parked the gates, that is said when it happens.
        is_news = self._gates is Gates.LIVE and sys.exception() and not self._pending_stop
        with holding_signals():
            self._apply_brake()
            self.keeper.order(event)
            if self._gates is Gates.HELD:
                self._hold()
            self.keeper.await_parking()
            self._brake.wait(_BRAKING_S)
        if is_news and not (self.has_charge or self._pending_stop):
            self._events.say("The gates are parked.")
        self._events.flush()
        self._raise_failure()

    @holding_signals()
    def close(self) -> None:
        """Run the exit policy. The interlocks are read until ``stand_down``."""
        self._closing = True  # a measurement on another thread ends at its next glance
        self.keeper.deliver(Event.FINISH)  # even if that measurement hangs
        is_locked = self.lock.acquire(timeout=_ENDING_S)
        try:
            self.leave()
        finally:
            if is_locked:
                self.lock.release()

    def stand_down(self) -> None:
        """End the threads."""
        self._closing = True
        self.sentries.close()
        self._parking.close()
        self._brake.stop()

    # What any thread may call

    @property
    def has_charge(self) -> bool:
        """Whether the gates are in its care: from a write until they are parked."""
        return self._gates is not Gates.IDLE

    @property
    def are_live(self) -> bool:
        """Whether a gate may stand away from its parking voltage."""
        return bool(self._listed or self.motion.away_from(self._park))

    # What the keeper calls

    def inherit(self) -> None:
        """Start from what another process last knew of the gates."""
        for gate, output in zip(
            self._every_gate, self.keeper.seat.outputs().values(), strict=False
        ):
            self.motion.inherit(gate, output)
        if self.keeper.seat.playing:
            self._listed = self._every_gate

    def survey(self) -> None:
        """Raise if a source does not answer; or, during a handover, an interlock."""
        if self.keeper.state.duty is not Duty.KEEPING:
            for gate in self._every_gate:
                self._sources.read_gate(gate)
            for trip in self.sentries.read_all():
                if isinstance(trip, Unreadable):
                    raise trip
            return
        if self._gates is Gates.HELD:
            self.stop_lists(self._every_gate)
        for gate in self._every_gate:
            self.motion.read(gate)
        with self.keeper.lock:
            if self._gates is Gates.HELD and not self.are_live:  # by hand, or by a power cut
                self.keeper.parking_ended(None)

    def halt(self, reason: Exception) -> None:
        """Stop the work, and whatever moves by itself. Returns at once."""
        if _action(self._pending_stop) != "park":
            self._pending_stop = reason
        self._batch_stop = self._pending_stop
        self._apply_brake()

    def start_parking(self) -> None:
        """Begin an attempt, unless one is under way."""
        seconds = self.motion.seconds_to(self._park)
        if self._parking.start() and not self.keeper.failure and seconds > _NOTICEABLE_S:
            self._events.say(f"Parking the gates, which takes {seconds:.0f} s. Let it finish.")

    def call_off_parking(self) -> None:
        """End any attempt, and ignore its outcome."""
        self._parking.call_off()

    def keep_deadlines(self) -> None:
        """Give up on instruments that hang, unless it was this process that stood still."""
        now = clock.now()
        has_slept = now - self._looked_at > _SLEPT_S
        self._looked_at = now
        if has_slept:
            self._awake_since = now
        self.sentries.expire(has_slept)
        self._parking.expire(self._awake_since)

    # The rest

    @property
    def _gates(self) -> Gates:
        return self.keeper.state.gates

    def _is_watching(self) -> bool:
        return self.keeper.is_on_duty and (
            self._gates in AT_REST or (bool(self._calls) and not self._parking.running)
        )

    def _heed_the_user(self) -> None:
        if self._closing or terminated.is_set():
            raise Aborted("the conductor was closed" if self._closing else "stopped by a signal")
        self._stop_if_asked()

    def _raise_stop(self) -> None:
        if self._pending_stop:
            raise self._pending_stop

    def _tripped(self, trip: Tripped, is_new: bool) -> None:
        with self.keeper.lock:
            duty = self.keeper.state.duty
            if duty not in ON_DUTY or not (self.has_charge or self._calls):
                return
            if isinstance(trip, Unreadable) and duty is Duty.STANDING_IN:
                return self.keeper.deliver(Event.UNREACHED)  # the stalled process may have it
            if is_new or (trip.action == "park" and self._gates in AT_REST):
                message = str(trip)[:1].upper() + str(trip)[1:]
                if self.has_charge:
                    self.keeper.alarm("trip", f"{message}; action: {trip.action}.", not self._calls)
                else:
                    self._events.record("trip", f"{message}. No gate had been moved.")
                self._stop(trip)

    def _stop(self, trip: Tripped) -> None:
        with self.keeper.lock:
            self.halt(trip)
            if self._gates in AT_REST:
                self.keeper.deliver(Event.PARK if trip.action == "park" else Event.HOLD)

    def _parking_ended(self, error: FaultError | None) -> None:
        if not error and (self._pending_stop or self.keeper.failure):
            self._events.say("The gates are parked.")
        self.keeper.parking_ended(error, show=not (self._calls or self._closing))

    def _raise_failure(self) -> None:
        if (failure := self.keeper.failure) and (self._calls or not self._raised):
            self._raised = failure
            raise failure

    def _hold(self) -> None:
        with suppress(MesoqError):
            self.stop_lists(self._every_gate)
        self._find_gates()
        message = f"The gates are left where they stand: {self.keeper.board.spelt()}."
        is_said = any(event.message == message for event in self._events.events[-1:])
        if self.stays_by_request or is_said:
            return
        self.sentries.look_for_parking()
        if self.are_live and self._gates is Gates.HELD:
            self._events.record("held", message)

    def _find_gates(self) -> None:
        with suppress(MesoqError):  # a gate that cannot be read counts as live
            for gate, known in enumerate(self.motion.known):
                if math.isnan(known):
                    self.motion.read(gate)

    def _apply_brake(self) -> None:
        """Stop whatever moves by itself, on a thread that parking does not wait for."""
        if self._listed:
            self._brake.submit(partial(self.stop_lists, self._listed))
        for mover in self.movers.values():
            if mover.is_moving:
                self._brake.submit(mover.halt)


def _action(reason: BaseException | None) -> str | None:
    return reason.action if isinstance(reason, Tripped) else None
