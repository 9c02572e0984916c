"""The backend for anything that moves: limits, ramps, settling and exit policy, written once."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import FaultError, InputError
from mesoq.instruments.backend import ConductorBackend
from mesoq.instruments.chunks import in_chunks
from mesoq.instruments.guard import Guard
from mesoq.instruments.implementation import Implementation
from mesoq.instruments.interlocks import Tripped
from mesoq.instruments.lock import claim
from mesoq.instruments.motion import sleep_until
from mesoq.instruments.ramps import RampLimits, travel_seconds
from mesoq.instruments.readings import Floats, Reading, Readings, Spoiled, Status
from mesoq.instruments.references import block_length, itinerary, watched
from mesoq.instruments.schema import Problems, Strict
from mesoq.instruments.settings import HardwareSettings, RampedGate
from mesoq.instruments.signals import catching_signals

_TRIES = 5
Value = TypeVar("Value")


def _timed(ask: Callable[[], Value]) -> tuple[Value, float]:
    seconds = []
    for _ in range(5):
        began = time.perf_counter()
        answer = ask()
        seconds.append(time.perf_counter() - began)
    return answer, float(np.median(seconds))


class HardwareConductor(Implementation, ConductorBackend):
    """Subclass this, and write the methods of ``Implementation``."""

    Settings: ClassVar[type[Strict]] = HardwareSettings[RampedGate]
    moves_hardware = True

    def __init__(self, name: str, **init: Any) -> None:
        super().__init__(name, **init)
        with ExitStack() as on_close:
            for resource in self.resources():
                on_close.enter_context(claim(resource))
            on_close.enter_context(catching_signals())
            self.connect(on_close)
            self.interlocks = self.make_interlocks()
            self.ramp_limits = RampLimits.of(self.settings.gates, self.resolution)
            self._guard = Guard(
                self,
                self.limits,
                self.ramp_limits,
                self.interlocks,
                self.settings.on_exit,
                self._stop_if_asked,
            )
            on_close.callback(self._guard.close)
            self._on_close = on_close.pop_all()

    def close(self) -> None:
        """Leave the declared state, if anything was written, and let go of the rack."""
        try:
            getattr(self, "_on_close", ExitStack()).close()
        finally:
            super().close()

    def park(self) -> None:
        with self._working() as guard:
            guard.park()

    def reading(self, heed_interlocks: bool = True) -> Reading:
        """One settled reading where the gates stand, with its raw signals. Nothing is written."""
        with self._working() as guard:
            self._refuse(self.readout_problems())
            if not heed_interlocks:
                return self._settled_reading(sleep_until)[0]
            guard.watch(now=True)
            return self._settled_reading(guard.wait_until)[0]

    def stay(self) -> None:
        self._guard.disarm()

    def problems(self) -> list[str]:
        with self._guard.lock:
            found = self._obstacles()
            for interlock in self.interlocks:
                try:
                    interlock.poll(now=True)
                except Tripped as trip:
                    found.append(str(trip))
        return list(dict.fromkeys(found))

    def _obstacles(self) -> list[str]:
        found = self.source_problems() + self.readout_problems()
        for gate, name in enumerate(self.limits.names):
            try:
                volts = self._gate_volts(gate)
                slack = self.ramp_limits.resolution[gate]
                if not self.limits.low[gate] - slack <= volts <= self.limits.high[gate] + slack:
                    found.append(
                        f"gate {name} stands at {volts:.6g} V, outside its range; check the "
                        "wiring, then bring it back with `mesoq set` or `mesoq park`"
                    )
            except FaultError as error:
                found.append(str(error))
        return found

    def _refuse(self, problems: list[str]) -> None:
        if problems:
            raise FaultError(str(Problems(problems))) if self._guard.armed else Problems(problems)

    @contextmanager
    def _working(self) -> Iterator[Guard]:
        self._require_open()
        guard = self._guard
        with guard.lock, guard.leaving_on_error():
            if guard.closing:
                raise InputError("the conductor is closed")
            yield guard

    def _gate_volts(self, column: int) -> float:
        self._require_open()
        with self._guard.lock:
            return self._guard.motion.read(column)

    def _ramp(self, targets: Mapping[int, float]) -> None:
        with self._working() as guard:
            self._refuse(self.source_problems())
            guard.watch(now=True)
            guard.ramp(targets)
            guard.watch(now=True)

    def _read_here(self) -> float:
        return self.reading().conductance

    def _settled_reading(self, wait_until: Callable[[float], None]) -> tuple[Reading, Status]:
        for attempt in range(_TRIES):
            began = time.perf_counter()
            try:
                wait_until(began + self.settling_time())
                reading = self.read_out()
                if not math.isfinite(reading.conductance):
                    raise Spoiled(f"the conductance came out as {reading.conductance}")
                return reading, Status.RETRIED if attempt else Status.FIRST_TRY
            except Spoiled as error:
                reason = error
                wait_until(time.perf_counter() + 0.05 * attempt**2)
        raise FaultError(f"no good reading in {_TRIES} tries: {reason}")

    def _visit(self, index: int, volts: Floats) -> Readings:
        with self._working() as guard:
            guard.ramp(dict(enumerate(volts.tolist())), unmoved=True)
            reading, status = self._settled_reading(guard.wait_until)
            for gate, value in zip(self.gates, volts.tolist(), strict=True):
                gate.cache.set(value)
        return Readings(
            index,
            volts[None],
            np.array([reading.conductance]),
            np.array([time.time()]),
            np.array([status], np.int8),
            {name: np.array([value]) for name, value in reading.raw.items()},
        )

    def _acquire(self, patterns: Floats, start: int) -> Iterator[Readings]:
        return in_chunks(self._one_by_one(patterns, start))

    def _one_by_one(self, patterns: Floats, start: int) -> Iterator[Readings]:
        if start >= len(patterns):
            return
        with self._working() as guard:
            self._refuse(self._obstacles())
            guard.watch(now=True)
            references = self.settings.references
            block = block_length(len(patterns), self._duration(patterns), references)
        with guard.leaving_on_error():
            yield from watched(self._visit, patterns, start, block, references)
        with self._working():
            for gate in range(len(self.gates)):
                guard.motion.require_unmoved(gate)
            guard.watch(now=True)

    def _seconds(self, patterns: Floats) -> float:
        with self._guard.lock:
            # Once armed, a tripped interlock must take its action, which the next move sees to.
            self._refuse(self._obstacles() if self._guard.armed else self.problems())
            block = block_length(len(patterns), self._duration(patterns), self.settings.references)
            return self._duration(itinerary(patterns, block))

    def _duration(self, visits: Floats) -> float:
        """Ramps and settling, and the talk around them at the speed that the links have now."""
        position, reading = _timed(self.position)
        settling, asking = _timed(self.settling_time)
        query = reading / len(position)
        travel = travel_seconds(np.vstack([position, visits]), self.ramp_limits, query)
        return float(travel.sum()) + len(visits) * (max(settling, asking) + asking / 2)

    def _order(self, patterns: Floats, rng: np.random.Generator) -> NDArray[np.int64]:
        from mesoq.instruments.paths import short_path

        return short_path(patterns / self.ramp_limits.slew, rng)
