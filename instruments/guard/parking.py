"""Parking, on a thread for each source, so that a gate waits for nothing but its own source."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from mesoq.errors import Aborted, FaultError, MesoqError
from mesoq.instruments.guard import clock
from mesoq.instruments.guard.keeper import Keeper
from mesoq.instruments.guard.limits import Limits
from mesoq.instruments.guard.motion import Disagreement, Motion
from mesoq.instruments.guard.threads import Worker

SILENCE_S = 45.0  # a source that has not answered for this long is reported, and still waited for
_RAMPS = 2  # a gate that was found elsewhere starts again from there
Lane = tuple[int, ...]  # the gates of one source


@dataclass
class _Attempt:
    """One attempt to park every gate, and how its ramps wait and write."""

    keeper: Keeper
    began: float
    waiting: set[Lane]  # those that are not through yet
    failures: dict[int, Exception] = field(default_factory=dict)
    is_called_off: bool = False

    def wait_until(self, deadline: float) -> None:
        self.before_write()
        clock.sleep_until(deadline)

    def before_write(self, gate: int | None = None) -> None:
        if self.is_called_off:
            raise Aborted("parking was called off")

    def may_write(self) -> bool:
        return self.keeper.is_on_duty and not self.is_called_off


class Parking:
    """Brings the gates to their parking voltages. It heeds no interlock, since one may be why.

    ``prepare(gates)`` runs before a source's gates move, and ``finished(error)`` at the end. The
    keeper's lock is held for that, and by whoever starts or calls off an attempt.
    """

    def __init__(
        self,
        motion: Motion,
        limits: Limits,
        sources: Iterable[str],
        keeper: Keeper,
        prepare: Callable[[Lane], None],
        finished: Callable[[FaultError | None], None],
    ) -> None:
        self._motion = motion
        self._limits = limits
        self._keeper = keeper
        self._prepare = prepare
        self._finished = finished
        lanes: dict[str, list[int]] = {}
        for gate, source in enumerate(sources):
            lanes.setdefault(source, []).append(gate)
        self._workers = {tuple(gates): Worker(f"parking {name}") for name, gates in lanes.items()}
        self._attempt = _Attempt(keeper, 0.0, set())

    @property
    def running(self) -> bool:
        """Whether an attempt is under way."""
        return bool(self._attempt.waiting) and not self._attempt.is_called_off

    def start(self) -> bool:
        """Begin an attempt, unless one is under way. Returns at once, and says whether it did."""
        if self.running:
            return False
        self.call_off()  # a source that was given up on may yet answer
        self._attempt = _Attempt(self._keeper, clock.now(), set(self._workers))
        for lane, worker in self._workers.items():
            worker.submit(partial(self._work, self._attempt, lane))
        return True

    def call_off(self) -> None:
        """Let the attempt send no further step."""
        self._attempt.is_called_off = True

    def expire(self, awake_since: float) -> None:
        """Give up on sources that hang."""
        attempt = self._attempt
        for lane in list(attempt.waiting):
            heard = max(attempt.began, awake_since, *(self._motion.heard[gate] for gate in lane))
            if clock.now() - heard > SILENCE_S:
                silent = FaultError(f"the source has not answered for {SILENCE_S:.0f} s")
                self._end(attempt, lane, dict.fromkeys(lane, silent))

    def close(self) -> None:
        """End the threads."""
        self.call_off()
        for worker in self._workers.values():
            worker.stop()

    def _work(self, attempt: _Attempt, lane: Lane) -> None:
        failures: dict[int, Exception] = {}
        try:
            attempt.before_write()
            self._prepare(lane)
            self._park(lane, failures, attempt)
        except Exception as error:
            failures = dict.fromkeys(lane, error) | failures
        self._end(attempt, lane, failures)

    def _park(self, lane: Lane, failures: dict[int, Exception], attempt: _Attempt) -> None:
        park = self._limits.park.tolist()
        again = list(lane)
        for _ in range(_RAMPS):
            for gate in again:
                failures.pop(gate, None)
            self._motion.ramp({gate: park[gate] for gate in again}, attempt, failures)
            again = [
                gate
                for gate, error in failures.items()
                if isinstance(error, Disagreement) and not self._motion.in_doubt(gate)
            ]
        for gate in lane:
            if gate not in failures and park[gate]:  # an output that is off gives 0 V
                try:
                    self._motion.require_writable(gate)
                except MesoqError as error:
                    failures[gate] = error

    def _end(self, attempt: _Attempt, lane: Lane, failures: dict[int, Exception]) -> None:
        with self._keeper.lock:
            if lane not in attempt.waiting or attempt.is_called_off:
                return
            attempt.waiting.remove(lane)
            attempt.failures |= failures
            if attempt.waiting:
                return
            if not (failed := sorted(attempt.failures)):
                return self._finished(None)
            names = ", ".join(self._limits.names[gate] for gate in failed)
            self._finished(FaultError(f"COULD NOT PARK {names}: {attempt.failures[failed[0]]}"))
