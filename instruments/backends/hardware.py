"""The backend for anything that moves: limits, ramps, settling and exit policy, written once."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import FaultError, InputError
from mesoq.instruments.backend import ConductorBackend
from mesoq.instruments.backends.acquisition import duration, in_chunks, settled_reading
from mesoq.instruments.backends.implementation import Implementation
from mesoq.instruments.guard.drift import SHORTEST_BLOCK, block_length, itinerary, watched
from mesoq.instruments.guard.exit_policy import Guard
from mesoq.instruments.guard.interlocks import Tripped
from mesoq.instruments.guard.lock import claim
from mesoq.instruments.guard.motion import sleep_until
from mesoq.instruments.guard.ramps import RampLimits
from mesoq.instruments.guard.signals import catching_signals, require_caught
from mesoq.instruments.readings import Reading, Readings
from mesoq.instruments.station.schema import Problems, Strict
from mesoq.instruments.station.settings import HardwareSettings, RampedGate
from mesoq.typing import Floats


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
            if self.settings.on_exit == "park":  # a process that dies holds its gates anyway
                require_caught()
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
            return settled_reading(self, guard.wait_until if heed_interlocks else sleep_until)[0]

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
            guard.motion.ramp(targets, guard.wait_until)
            guard.watch(now=True)

    def _read_here(self) -> float:
        return self.reading().conductance

    def _visit(self, index: int, volts: Floats) -> Readings:
        with self._working() as guard:
            guard.motion.go_on_to(volts, guard.wait_until)
            reading, status = settled_reading(self, guard.wait_until)
            guard.motion.require_at(volts)  # or the reading is of some other pattern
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
            block = self._block_length(patterns)
        with guard.leaving_on_error():
            yield from watched(self._visit, patterns, start, block, self.settings.references)
        with self._working():
            guard.watch(now=True)

    def _seconds(self, patterns: Floats) -> float:
        with self._guard.lock:
            # Once armed, a tripped interlock must take its action, which the next move sees to.
            self._refuse(self._obstacles() if self._guard.armed else self.problems())
            return self._duration(itinerary(patterns, self._block_length(patterns)))

    def _block_length(self, patterns: Floats) -> int | None:
        if len(patterns) < SHORTEST_BLOCK or not self.watches_drift:
            return None
        return block_length(len(patterns), self._duration(patterns), self.settings.references)

    def _duration(self, visits: Floats) -> float:
        return duration(self, self.position, self.ramp_limits, visits)

    def _order(self, patterns: Floats, rng: np.random.Generator) -> NDArray[np.int64]:
        from mesoq.instruments.guard.ordering import short_path

        return short_path(patterns / self.ramp_limits.slew, rng)
