"""Carrying out ramps. Every write has a read-back before it and after it."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mesoq.errors import FaultError, InputError
from mesoq.instruments.guard import clock
from mesoq.instruments.guard.board import Output
from mesoq.instruments.guard.keeper import Keeper
from mesoq.instruments.guard.paths import PathChecker
from mesoq.instruments.guard.ramps import Step, plan_ramp
from mesoq.instruments.guard.turns import Shield
from mesoq.typing import Floats

_TRIES = 4
_POLL_S = 0.005
_STUCK_S = 1.0  # a source that has not moved for this long will not
_RESEND_AFTER_S = (0.01, 0.05, 0.25)
_STALE_S = 0.25  # a read-back older than this, as after a suspension, is taken again
# How long an unconfirmed write may still arrive: on a network, twice as long as a packet lives.
LIFETIME_S = {"network": 120.0, "other": 15.0}


class Disagreement(FaultError):
    """A source answers, but not with the voltage that it should have."""


class _Withdrawn(FaultError):
    """A step has lost its permission while it waited for its source's link."""


class Conduct(Protocol):
    """How a ramp waits, and when it may write. A measurement heeds interlocks; parking does not."""

    def wait_until(self, deadline: float) -> None:
        """Sleep, or raise to end the ramp."""

    def before_write(self, gate: int) -> None:
        """Get ready for a write to this gate, with no lock held."""

    def may_write(self) -> bool:
        """The last word, under the gate's lock. After ``False``, the step starts afresh."""


@dataclass
class _Write:
    """A write that has not been read back yet. Its gate takes no other meanwhile."""

    before: float
    volts: float
    ramp: object  # which one sent it; None for another process
    expires: float  # until when it may still arrive
    seen: float
    progress: float  # when the source was last seen to move
    arrived: float | None = None  # when the source was first seen to slew towards it
    lost: bool = False  # known not to be on its way, so it may be sent again
    timed_out: bool = False
    sends: int = 0
    strays: int = 0
    polls: int = 0


class Motion:
    """Steps the gates. Each has a lock of its own, held only while its source is spoken to."""

    def __init__(self, sources: Shield, checker: PathChecker, keeper: Keeper) -> None:
        self._sources = sources
        self._checker = checker
        self._keeper = keeper
        self._names = checker.limits.names
        self._ramps = checker.ramps
        count = len(self._names)
        self.known = [math.nan] * count  # what each source last said
        self.heard = [clock.now()] * count  # when it last answered
        self.query_s = [0.0] * count
        self._wanted = [math.nan] * count  # what it was told, while it still says so
        self._since = [-math.inf] * count  # when it last changed
        self._ask_refusal_at = [-math.inf] * count
        self._learnt = [False] * count
        self._writes: dict[int, _Write] = {}
        self._locks = [threading.RLock() for _ in range(count)]
        self._choosing = threading.Lock()  # two threads must not both use the room between gates
        self._last_write = self._checking_s = 0.0
        self._waits = 0  # how often a gate has had to wait since the last write

    def learn(self, gate: int) -> None:
        """Ask a source for its resolution and its own slew rate."""
        self._checker.learn(gate, self._sources.resolution(gate), self._sources.own_slew(gate))
        self._learnt[gate] = True

    def read(self, gate: int) -> float:
        """A fresh read-back. An unexpected value counts only once the source has said it twice."""
        with self._locks[gate]:
            volts = self._ask(gate)
            if gate in self._writes or self._agree(gate, volts, self.known[gate]):
                return volts
            for _ in range(_TRIES):
                self._sources.resynchronise()
                began = clock.now()
                earlier = volts
                volts = self._ask(gate)
                own_slew = self._ramps.own_slew[gate]
                creep = own_slew * 2 * (clock.now() - began) if own_slew < math.inf else 0.0
                if self._agree(gate, volts, earlier):
                    if not self._agree(gate, volts, self.known[gate]):
                        self._confirm(gate, volts, math.nan)
                    return volts
                if abs(volts - earlier) <= 2 * creep:  # let it end a step of an earlier process
                    clock.sleep(self._ramps.max_step[gate] / own_slew / 2)
        raise Disagreement(
            f"gate {self._names[gate]} reads back {earlier:.9g} V and then {volts:.9g} V; "
            "no ramp starts from an unknown voltage"
        )

    def ready_for_list(self, gates: Iterable[int], start: Floats) -> None:
        """Check that a list may take these gates from ``start``, and wait out their last step."""
        recent = clock.now() - _STALE_S
        rested = 0.0
        for gate in gates:
            if clock.now() >= self._ask_refusal_at[gate]:
                self.require_writable(gate)
            if self.heard[gate] < recent or not self._agree(gate, self.known[gate], start[gate]):
                self._require(gate, start[gate])
            step_s = self._ramps.max_step[gate] / self._ramps.slew[gate]
            rested = max(rested, self._since[gate] + step_s)
        clock.sleep_until(rested)

    def read_after_list(self, gate: int, expected: float) -> None:
        """Find a gate that its source has moved by itself, and restart its clock."""
        with self._locks[gate]:
            if self._agree(gate, found := self._ask(gate), expected):
                self._confirm(gate, found, expected)
            else:
                self._confirm(gate, self.read(gate), math.nan)

    def inherit(self, gate: int, output: Output) -> None:
        """Start from what another process last knew of a gate."""
        with self._locks[gate]:
            self._writes.pop(gate, None)
            self._confirm(gate, output.known, math.nan)
            if output.is_on_its_way:
                now = clock.now()
                expires = now + min(output.expires - time.monotonic(), LIFETIME_S["network"])
                self._writes[gate] = _Write(
                    output.known, output.pending, None, expires, output.known, now
                )
                self._show(gate)

    def away_from(self, volts: Floats) -> list[int]:
        """The gates that were not last seen at rest at these voltages."""
        return [
            gate
            for gate, known in enumerate(self.known)
            if gate in self._writes or not self._agree(gate, known, volts[gate])
        ]

    def in_doubt(self, gate: int) -> bool:
        """Whether a write to the gate may still be on its way."""
        write = self._writes.get(gate)
        return write is not None and clock.now() < write.expires

    def seconds_to(self, volts: Floats) -> float:
        """The time for a ramp from where the gates were last seen."""
        return float(self._ramps.seconds(np.nan_to_num(np.abs(volts - self.known))).max())

    def require_at(self, volts: Floats, since: float = math.inf) -> None:
        """Refuse gates that stand elsewhere. One that was read back ``since`` then is believed."""
        began = clock.now()
        for gate, wanted in enumerate(volts.tolist()):
            aim = self._checker.inside(gate, wanted)
            if self.heard[gate] < since or not self._agree(gate, self.known[gate], aim):
                self._require(gate, aim)
        self._checking_s = min(clock.now() - began, 0.05)  # counts towards the next ramp

    def require_unchanged(self, gates: Iterable[int]) -> None:
        """Read back those of these gates that rest, unless that was done just now."""
        recent = max(self._last_write, clock.now() - _STALE_S)
        for gate in gates:
            with self._locks[gate]:
                if self.heard[gate] < recent and gate not in self._writes:
                    self._require(gate, self.known[gate])

    def require_writable(self, gate: int) -> None:
        """Refuse a source that must not be written to."""
        began = clock.now()
        if refusal := self._sources.write_refusal(gate):
            raise FaultError(refusal)
        now = clock.now()  # asked often, but in no more than a hundredth of the time
        self._ask_refusal_at[gate] = now + max(1.0, 100 * len(self.known) * (now - began))

    def ramp(
        self,
        targets: Mapping[int, float],
        conduct: Conduct,
        failures: dict[int, Exception] | None = None,
    ) -> None:
        """Ramp from wherever the gates are found.

        With ``failures``, a gate that fails is entered there and holds up no other.
        """
        began = clock.now()
        reachable = {}
        for gate, volts in targets.items():
            try:
                self.read(gate)
                self._ask_refusal_at[gate] = -math.inf
                reachable[gate] = volts
            except (FaultError, InputError) as error:
                if failures is None:
                    raise
                failures[gate] = error
        self._carry_out(self._plan(reachable), conduct, began, failures)

    def go_to(self, volts: Floats, conduct: Conduct) -> None:
        """Ramp within a batch, where a gate that is not as it was left is a fault."""
        began = clock.now() - self._checking_s
        self._checking_s = 0.0
        self._carry_out(self._plan(dict(enumerate(volts.tolist()))), conduct, began)

    def step_to(self, volts: Floats, conduct: Conduct) -> float:
        """Write each gate that differs once its slew rate allows. Returns when, on average."""
        aims = {gate: self._checker.inside(gate, v) for gate, v in enumerate(volts.tolist())}
        plan = {g: deque([Step(0.0, aim)]) for g, aim in aims.items() if not self._at(g, aim)}
        written = self._carry_out(plan, conduct, clock.now())
        return sum(written) / len(written) if written else clock.now()

    def exclusively(self, gates: Iterable[int], action: Callable[[], None]) -> None:
        """Do something to these gates' sources that no step may cross."""
        if not (left := sorted(gates)):
            return action()
        with self._locks[left[0]]:  # Ctrl-C could leave a lock of an ExitStack held
            return self.exclusively(left[1:], action)

    def _plan(self, targets: Mapping[int, float]) -> dict[int, deque[Step]]:
        start, end = np.zeros((2, len(self.known)))
        aims = {gate: self._checker.inside(gate, volts) for gate, volts in targets.items()}
        for gate, aim in aims.items():
            write = self._writes.get(gate)
            if write or not self._at(gate, aim):
                start[gate] = write.volts if write else self.known[gate]
                end[gate] = aim
        steps = plan_ramp(start, end, self._ramps)
        moving = [gate for gate in aims if gate in steps or gate in self._writes]
        return {gate: deque(steps.get(gate, [Step(0.0, aims[gate])])) for gate in moving}

    def _carry_out(
        self,
        plan: dict[int, deque[Step]],
        conduct: Conduct,
        began: float,
        failures: dict[int, Exception] | None = None,
    ) -> list[float]:
        """Serve whichever gate is due first, until all have arrived. Returns when each wrote."""
        written: list[float] = []
        due = {gate: self._due(gate, steps, began) for gate, steps in plan.items()}
        while due:
            gate = min(due, key=due.__getitem__)
            steps = plan[gate]
            when = due.pop(gate)
            again = -math.inf
            try:
                if write := self._writes.get(gate):
                    conduct.wait_until(when)
                    again = self._follow(gate, conduct, plan, patient=failures is None)
                    if write.ramp is not plan and gate not in self._writes:
                        # The plan took an earlier ramp's write for arrived, which it may not be.
                        steps = plan[gate] = self._plan({gate: steps[-1].volts}).get(gate, deque())
                elif steps and self._at(gate, steps[0].volts):
                    steps.popleft()
                elif steps:
                    conduct.wait_until(when - 1.5 * min(self.query_s[gate], 0.02))
                    conduct.before_write(gate)
                    if self._step(gate, steps, when, conduct, plan):
                        written.append(self._last_write)
                        again = self._follow(gate, conduct, plan, patient=failures is None)
                    else:
                        self._require_progress(gate, began)
                        again = clock.now() + _POLL_S
            except FaultError as error:
                if failures is None:
                    raise
                failures[gate] = error
                continue
            if steps or gate in self._writes:
                due[gate] = max(again, self._due(gate, steps, began))
        return written

    def _due(self, gate: int, steps: deque[Step], began: float) -> float:
        if gate in self._writes or not steps:
            return -math.inf
        return max(began + steps[0].due, self._earliest(gate, steps[0].volts))

    def _earliest(self, gate: int, volts: float) -> float:
        """A gate's clock restarts only when its source has confirmed a write.

        So a write that was held up on its way cannot arrive too soon before the next one.
        """
        ramps = self._ramps
        distance = abs(volts - self.known[gate]) + ramps.resolution[gate] / 2
        return float(self._since[gate] + min(distance, ramps.max_step[gate]) / ramps.slew[gate])

    def _step(
        self, gate: int, steps: deque[Step], due: float, conduct: Conduct, ramp: object
    ) -> bool:
        """Send the next step, or as much of it as the other gates allow. Returns whether it did."""
        with self._locks[gate]:
            if gate in self._writes:
                return False
            if clock.now() >= self._ask_refusal_at[gate]:
                self.require_writable(gate)
            if max(due, clock.now()) - self.heard[gate] > self.query_s[gate] / 2:
                self._require(gate, self.known[gate])
            with self._choosing:
                known = self.known[gate]
                volts = self._reachable(gate, steps)
                if volts is None:
                    return False
                due = max(due, self._earliest(gate, volts))
                path = np.array([self._standing()] * 2)
                path[:, gate] = known, volts
                dwell_s = min(due - self._since[gate], 1e9) + 1e-7
                if breach := self._checker.breach(path, dwell_s):
                    raise FaultError(f"a step was refused: {breach}")
                write = self._writes[gate] = _Write(known, volts, ramp, -math.inf, known, due)
            try:
                clock.sleep_until(min(due, self.heard[gate] + _STALE_S))
                if clock.now() >= due and self._send(gate, write, conduct):
                    if volts == steps[0].volts:
                        steps.popleft()
                    return True
            finally:
                if not write.sends:
                    del self._writes[gate]
                    self._show(gate)
        return False

    def _reachable(self, gate: int, steps: deque[Step]) -> float | None:
        """The next step, cut down to the largest step and to the room that other gates leave."""
        known = self.known[gate]
        planned = steps[0].volts
        grain = self._ramps.resolution[gate]
        reach = self._ramps.max_step[gate] - grain
        low = known - reach
        high = known + reach
        if self._checker.limits.groups:
            lowest, highest = self._checker.corridor(gate, *self._hull())
            # A target may lie on the limit; a step on the way leaves room for rounding.
            on_target = len(steps) == 1 and lowest - 1e-11 <= planned <= highest + 1e-11
            margin = -1e-11 if on_target else self._ramps.resolution.max()
            low = max(low, min(lowest + margin, known))
            high = min(high, max(highest - margin, known))
        volts = float(min(max(planned, low), high))
        return volts if volts == planned or abs(volts - known) > 2 * grain else None

    def _standing(self) -> list[float]:
        """Where each gate was put or last seen. One that was never seen may be anywhere."""
        triples = zip(self._wanted, self.known, self._checker.limits.park, strict=True)
        return [w if w == w else known if known == known else park for w, known, park in triples]

    def _hull(self) -> tuple[list[float], list[float]]:
        """The lowest and the highest voltage that each gate may have, now or by a late write."""
        limits = self._checker.limits
        lowest = self._standing()
        highest = lowest.copy()
        for gate, known in enumerate(self.known):
            if math.isnan(known):
                lowest[gate] = limits.low[gate]
                highest[gate] = limits.high[gate]
            elif write := self._writes.get(gate):
                lowest[gate] = min(lowest[gate], write.volts)
                highest[gate] = max(highest[gate], write.volts)
        return lowest, highest

    def _require_progress(self, gate: int, began: float) -> None:
        """A gate that waits for room gives up once no other gate moves.

        Time alone does not show that, since the whole process may have been suspended.
        """
        self._waits += 1
        patience = _STUCK_S + float((self._ramps.max_step / self._ramps.slew).max())
        is_late = clock.now() - max(self._last_write, began) > patience
        if is_late and self._waits > _TRIES * len(self.known):
            with self._choosing:
                lowest, highest = self._checker.corridor(gate, *self._hull())
            margin = 4 * self._ramps.resolution.max()
            if not lowest + margin < self.known[gate] < highest - margin:
                raise FaultError(
                    f"gate {self._names[gate]} stays at {self.known[gate]:.6g} V, since a limit "
                    "between gates ties it to one that does not follow"
                )

    def _send(self, gate: int, write: _Write, conduct: Conduct) -> bool:
        """A write counts as on its way only once it leaves: the next keeper must wait it out."""
        handovers = self._keeper.handovers
        if not conduct.may_write() or clock.now() - self.heard[gate] > 2 * _STALE_S:
            return False
        ordered = self._sources.reads_follow_writes
        write.lost = False
        write.sends += 1
        self._last_write = clock.now()
        self._waits = 0
        unsent = threading.Lock()  # taken as the write leaves, or else by giving it up

        def show() -> None:
            lifetime = 0.0 if write.lost else LIFETIME_S["network" if ordered else "other"]
            write.expires = clock.now() + lifetime
            self._show(gate)

        def leaving() -> None:
            if not unsent.acquire(blocking=False):
                raise _Withdrawn
            # Shown first and permitted second: whoever takes the rack over does the reverse.
            show()
            if not self._keeper.is_on_duty_since(handovers):
                write.lost = True
                raise _Withdrawn

        try:
            self._sources.send_step(gate, write.volts, leaving)
        except _Withdrawn:
            write.sends -= 1
            return False
        except FaultError as error:  # only the read-back can tell whether it arrived
            write.timed_out = isinstance(error.__cause__, TimeoutError)
            write.lost |= not ordered and not write.timed_out
        finally:
            write.lost |= unsent.acquire(blocking=False)
            show()
        return True

    def _follow(self, gate: int, conduct: Conduct, ramp: object, patient: bool) -> float:
        """See what has become of a write. Returns when to look again, if it is still open."""
        with self._locks[gate]:
            if not (write := self._writes.get(gate)):
                return -math.inf
            found = self._ask(gate)
            now = clock.now()
            if self._agree(gate, found, write.volts):
                self._confirm(gate, found, write.volts, write.arrived)
                return -math.inf
            if write.ramp is not None and self._sources.reads_follow_writes:
                write.lost = True
                write.expires = now
                self._show(gate)
            write.polls += 1
            slack = self._ramps.resolution[gate]
            own_slew = self._ramps.own_slew[gate]
            ends = sorted((write.before, write.volts))
            if not ends[0] - slack <= found <= ends[1] + slack:
                write.strays += 1
                self._sources.resynchronise()
            elif not self._agree(gate, found, write.seen):
                write.seen = found
                write.progress = now
                write.strays = 0
                if own_slew < math.inf:
                    write.arrived = write.arrived or now
                    return float(now + abs(write.volts - found) / own_slew)
            idle = now - write.progress - 2 * slack / own_slew
            decided = now >= write.expires
            if write.ramp is not ramp:  # left by a ramp that has ended: only wait it out
                if decided and idle > _RESEND_AFTER_S[1]:
                    del self._writes[gate]
                    self._show(gate)
                    self.read(gate)
                return now + (_POLL_S if decided else 10 * _POLL_S)
            waiting = patient and not (decided or write.timed_out)
            stuck = idle > _STUCK_S and write.polls > 2 * _TRIES and not waiting
            if stuck or write.strays >= _TRIES:
                raise self._disagreement(gate, write.volts, found)
            if (
                write.lost
                and self._agree(gate, found, write.before)
                and any(idle >= after for after in _RESEND_AFTER_S[write.sends - 1 :])
            ):
                self._sources.resynchronise()
                self._send(gate, write, conduct)
            return now + _POLL_S

    def _ask(self, gate: int) -> float:
        began = clock.now()
        volts = self._sources.read_gate(gate)
        self.heard[gate] = clock.now()
        self.query_s[gate] = self.heard[gate] - began
        if not self._learnt[gate]:
            self.learn(gate)
        try:
            return float(volts)
        except (TypeError, ValueError):
            raise FaultError(f"gate {self._names[gate]} reads back {volts!r:.60}") from None

    def _require(self, gate: int, expected: float) -> None:
        found = self.read(gate)
        if not self._agree(gate, found, expected):
            raise self._disagreement(gate, expected, found)

    def _confirm(self, gate: int, found: float, wanted: float, since: float | None = None) -> None:
        with self._choosing:
            self.known[gate] = found
            self._wanted[gate] = wanted
            self._writes.pop(gate, None)
        self._since[gate] = since or clock.now()
        self._show(gate)

    def _show(self, gate: int) -> None:
        pending = math.nan
        expires = 0.0
        if write := self._writes.get(gate):
            pending = write.volts
            expires = time.monotonic() + max(write.expires - clock.now(), -1.0)
        self._keeper.seat.show_output(gate, Output(self.known[gate], pending, expires))

    def _at(self, gate: int, volts: float) -> bool:
        return volts == self._wanted[gate] or abs(volts - self.known[gate]) < 1e-12

    def _agree(self, gate: int, one: float, other: float) -> bool:
        return bool(abs(one - other) <= self._ramps.resolution[gate])

    def _disagreement(self, gate: int, expected: float, found: float) -> Disagreement:
        return Disagreement(
            f"gate {self._names[gate]} reads back {found:.9g} V where {expected:.9g} V was set"
        )
