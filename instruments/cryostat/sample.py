"""The sample and its wiring, in real time."""

import math
import threading
import time
from collections.abc import Callable
from typing import TextIO

import numpy as np

from mesoq.instruments.cryostat.options import CryostatOptions
from mesoq.simulators import Wire

OHM = 25812.80745  # h / e^2
EXCITATION_DIVIDER = 1e-5
CURRENT_GAIN = -1e7  # V/A; the preamplifier inverts
VOLTAGE_GAIN = 1000.0
_INSULATION_OHM = 1e12
_LINE_STEPS = 24


class Sample:
    """The wire sees each gate through an RC line and a backlash, shifted by drift and jumps.

    Call ``advance`` before anything changes or is read: it lets the listeners integrate the
    conductance up to now.
    """

    def __init__(self, options: CryostatOptions, log: TextIO | None) -> None:
        self.options, self._log = options, log
        self.lock = threading.RLock()
        self.wire = Wire(gates=options.gates, seed=options.seed)
        self.rng = np.random.default_rng([options.seed, 1])
        self.volts, self._lagged, self._felt, self.offset = np.zeros((4, options.gates))
        self.amplitude, self.temperature, self.extra_leak = 0.5, 0.05, 0.0
        self._line_s = options.line_time_constant
        self.listeners: list[Callable[[float, float], None]] = []
        self._alive = np.arange(1, options.gates + 1) != options.dead_gate
        self.conductance = self._conductance()
        self._time = time.perf_counter()
        self._epoch = time.time() - self._time

    def apply(self, gate: int, volts: float) -> None:
        with self.lock:
            self.advance()
            self.volts[gate] = volts
            if self._log:
                self._log.write(f"{self._epoch + self._time:.6f},g{gate + 1},{volts:.12g}\n")
                self._log.flush()
            self._evolve(0.0)

    def jump(self, volts: float) -> None:
        with self.lock:
            self.advance()
            self.offset += volts
            self._evolve(0.0)

    def slow_lines(self, time_constant: float) -> None:
        """A source's output filter. The slowest pole stands for all, on every gate."""
        with self.lock:
            self.advance()
            self._line_s = max(self.options.line_time_constant, time_constant)

    def advance(self) -> None:
        now = time.perf_counter()
        remaining, self._time = now - self._time, now
        line = self._line_s
        for _ in range(_LINE_STEPS if line else 0):
            seconds = min(remaining, line / 4)
            if seconds > 0:
                self._evolve(seconds / 2)  # the middle of a short while stands for all of it
                self._tell(seconds)
                self._evolve(seconds / 2)
                remaining -= seconds
        if remaining > 0:
            self._evolve(remaining)
            self._tell(remaining)

    def leakage(self, gate: int) -> float:
        volts = float(self.volts[gate])
        tunnelling = 1e-9 * math.exp(min((abs(volts) - self.options.leak_onset) / 0.02, 10))
        return volts / _INSULATION_OHM + float(np.sign(volts)) * tunnelling + self.extra_leak

    def current_signal(self, conductance: float) -> float:
        """Volts out of the current preamplifier."""
        ohm = OHM / conductance + self.options.series_resistance
        return CURRENT_GAIN * self.amplitude * EXCITATION_DIVIDER / ohm

    def voltage_signal(self, conductance: float) -> float:
        """Volts out of the amplifier on the voltage probes."""
        current = self.current_signal(conductance) / CURRENT_GAIN
        return VOLTAGE_GAIN * current * OHM / conductance

    def _tell(self, seconds: float) -> None:
        for listener in self.listeners:
            listener(seconds, self.conductance)

    def _evolve(self, seconds: float) -> None:
        options, line = self.options, self._line_s
        self._lagged += (self.volts - self._lagged) * (-math.expm1(-seconds / line) if line else 1)
        play = options.hysteresis / 2
        self._felt = np.minimum(np.maximum(self._felt, self._lagged - play), self._lagged + play)
        self.offset += options.drift * seconds / 3600
        if options.jump_rate:
            jumps = self.rng.poisson(options.jump_rate * seconds / 3600)
            self.offset += options.jump_size * (2 * self.rng.binomial(jumps, 0.5) - jumps)
        self.conductance = self._conductance()

    def _conductance(self) -> float:
        if self.options.resistor:
            return OHM / self.options.resistor
        return float(self.wire.conductance([(self._felt + self.offset) * self._alive])[0])
