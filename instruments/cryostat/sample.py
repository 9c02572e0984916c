"""The sample and its wiring, in real time."""

import math
from functools import partial
from typing import Protocol, TextIO, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mesoq.instruments.cryostat.clock import Clock
from mesoq.instruments.cryostat.options import CryostatOptions
from mesoq.simulators import Wire
from mesoq.simulators.dot import HALL_V_PER_E2_H
from mesoq.simulators.low_pass import through_lines
from mesoq.simulators.transistor import Transistor
from mesoq.typing import Floats

OHM = 25812.80745  # h / e^2
AMPLITUDE_V = 0.5  # of the lock-in's oscillator
EXCITATION_DIVIDER = 1e-5
DC_EXCITATION_V = 1e-4
BIAS_DIVIDER = 1e-3
CURRENT_GAIN = -1e7  # V/A; the preamplifier inverts
VOLTAGE_GAIN = 1000.0
CHANNEL_V_PER_E2_H = 1e-3  # what a further lock-in gets, of a terminal or of the Hall voltage
CHANNEL_GAINS = {"e^2/h": CHANNEL_V_PER_E2_H, "V": CHANNEL_V_PER_E2_H / HALL_V_PER_E2_H}
BASE_K = 0.05
_SETTLING = 10  # time constants for a reading, which is the slow noise's unit of time
_TALKING_S = 0.015  # and as long for the instruments' replies
_HOT_ELECTRON_K_PER_V = 3199.0  # sqrt(3) e / (2 pi k), in the middle of a biased wire
_MEMORY = 20  # time constants after which a filter has forgotten its input
_PIECES = 4  # to a time constant
_MOST_PIECES = 200_000
_MOST_CHANGES = 4096
_ONSET_A = 1e-9  # a gate's leak at its onset
_LEAK_WIDTH_V = 0.02  # over which the leak grows by e
_LEAK_WIDTHS = 10  # after which the line's own resistance limits it
_HOUR_S = 3600
_BIAS = -2
_FIELD = -1  # in a state, behind each gate's voltage and each gate's jumps

Values = TypeVar("Values", float, Floats)


class Follower(Protocol):
    """A readout, which follows the conductance through its filter."""

    def time_constant(self) -> float:
        """Of the filter, in seconds."""

    def stored_times(self) -> Floats:
        """The times up to now at which it stores a reading by itself, each given once."""

    def follow(self, edges: Floats, signals: Floats, bias: Floats, stored: Floats) -> None:
        """Take in the signals (n, 1 + channels) that held between ``edges`` (n + 1,)."""


class Sample:
    """Feels each gate through an RC line and a backlash, shifted by drift, jumps and slow noise.

    A change is only noted. The conductance and the filters are worked out in one batch, when a
    readout calls ``catch_up``. The instruments hold the clock as they call it.
    """

    def __init__(self, options: CryostatOptions, log: TextIO | None) -> None:
        self.options = options
        self._log = log
        self.clock = Clock()
        gates = options.gates
        self.wire = Wire(
            gates=gates, seed=options.seed, pinch_off=options.pinch_off, terminals=options.drains
        )
        self.dot = options.dot(gates)
        self._transistor = Transistor(gates, options.seed)
        self.slow_noise = options.slow_noise(gates)
        self.rng, self._jump_rng, wiring = np.random.default_rng([options.seed, 1]).spawn(3)
        self._leak_onsets = options.leak_onset * (1 + np.r_[0, wiring.uniform(0, 0.1, gates - 1)])
        self._alive = (np.arange(1, gates + 1) != options.dead_gate) & (options.sample != "dead")
        self._line_s = np.full(gates, options.line_time_constant)
        self._lines = np.zeros((2, gates))

        self._state = np.zeros(2 * gates + 2)
        self.volts = self._state[:gates]
        self._jumped = self._state[gates:_BIAS]
        self._state[_BIAS] = options.first_bias_V
        self._times = [0.0]
        self._states = [self._state.copy()]
        self.amplitude = AMPLITUDE_V
        self.dc_level = 0.0
        self.temperature = BASE_K
        self.extra_leak = 0.0
        self.jumps: list[tuple[float, float]] = []  # time.time() and volts of each charge jump
        self.followers: list[Follower] = []
        self._conductance = float(self.true_conductance([self.volts])[0])
        with self.clock:
            self._plan_a_jump()

    @property
    def bias(self) -> float:
        """The DC voltage across the sample and its leads."""
        return float(self._state[_BIAS])

    @property
    def field(self) -> float:
        """In tesla."""
        return float(self._state[_FIELD])

    @property
    def offset(self) -> Floats:
        """What drift, charge jumps and slow noise add to each gate by now, in volts."""
        with self.clock:
            drifted = self.options.drift * self.clock.now / _HOUR_S
            return self._jumped + drifted + self.slow_noise.offset

    @property
    def conductance(self) -> float:
        """Its value now, in e^2/h."""
        with self.clock:
            self.catch_up()
            return self._conductance

    def true_conductance(self, volts: ArrayLike) -> Floats:
        """What settled readings at ``volts`` (n, gates) would give now, without noise."""
        return self.true_signals(volts)[:, 0]

    def true_signals(self, volts: ArrayLike) -> Floats:
        """Likewise (n, 1 + channels), each in its own unit."""
        return self._signals(np.asarray(volts) + self.offset, self.field)

    def first_output(self, line: int) -> float:
        """The volts at which a line's source has been left."""
        return self.options.first_bias_V / BIAS_DIVIDER if line == self.options.gates else 0.0

    def apply(self, line: int, volts: float, logged: bool = True) -> None:
        """Put a source's output on a gate, counted from 0. The line after the last is the bias."""
        self._state[line if line < self.options.gates else _BIAS] = volts * self._divider(line)
        self._changed()
        if logged:
            self.log_output(line, volts)

    def log_output(self, line: int, volts: float) -> None:
        """Note in the log what a source's output comes to at the sample."""
        name = f"g{line + 1}" if line < self.options.gates else "bias"
        self.log(name, volts * self._divider(line))

    def log(self, name: str, value: float) -> None:
        """Add a line to the log."""
        if self._log:
            self._log.write(f"{self.clock.epoch + self.clock.now:.6f},{name},{value:.12g}\n")
            self._log.flush()

    def set_field(self, tesla: float) -> None:
        """Change the magnetic field."""
        self._state[_FIELD] = tesla
        self._changed()
        self.log("field", tesla)

    def jump(self, volts: float, lasting_s: float | None = None) -> None:
        """Shift every gate, as a moving charge does, and shift it back after ``lasting_s``."""
        with self.clock:
            spread = self.options.jump_spread * self._jump_rng.uniform(-1, 1, self.options.gates)
            self._shift(volts, 1 + spread)
            if lasting_s is not None:
                self.clock.after(lasting_s, partial(self._shift, -volts, 1 + spread))

    def filter_line(self, line: int, time_constant: float) -> None:
        """Put a source's output filter on a gate's line. The slower pole stands for both."""
        self.catch_up()
        self._line_s[line : line + 1] = max(self.options.line_time_constant, time_constant)

    def leakage(self, gate: int) -> float:
        """The current into a gate, in amperes."""
        volts = float(self.volts[gate])
        widths = (abs(volts) - self._leak_onsets[gate]) / _LEAK_WIDTH_V
        tunnelling = _ONSET_A * math.exp(min(widths, _LEAK_WIDTHS))
        return (
            volts / self.options.insulation + float(np.sign(volts)) * tunnelling + self.extra_leak
        )

    def current_signal(self, conductance: Values, excitation_V: Values | None = None) -> Values:
        """Volts out of the current preamplifier; by default under the lock-in's excitation."""
        drive = self.amplitude * EXCITATION_DIVIDER if excitation_V is None else excitation_V
        gain = CURRENT_GAIN * (1 + self.options.gain_error)
        return gain * drive * conductance / (OHM + conductance * self.options.series_resistance)

    def voltage_signal(self, conductance: Values) -> Values:
        """Volts out of the amplifier on the voltage probes."""
        share = OHM / (OHM + conductance * self.options.series_resistance)
        return VOLTAGE_GAIN * self.amplitude * EXCITATION_DIVIDER * share

    def channel_signal(self, signals: Floats, column: int) -> Floats:
        """Volts out of a further channel's amplifier, which the leads' resistance does not bend."""
        unit = list(self.options.channels.values())[column - 1]
        return CHANNEL_GAINS[unit] * self.amplitude / AMPLITUDE_V * signals[:, column]

    def volts_per_e2_h(self, excitation_V: float) -> float:
        """The change of the current signal that is read as 1 e^2/h, at the present conductance."""
        share = OHM / (OHM + self._conductance * self.options.series_resistance)
        slope = share if self.options.four_terminals else share**2
        return abs(CURRENT_GAIN) * excitation_V * slope / OHM

    def catch_up(self) -> None:
        """Work out the conductance up to now, and feed the readouts."""
        start = self._times[0]
        now = self.clock.now
        gates = self.options.gates
        if now <= start:
            return
        stored = [follower.stored_times() for follower in self.followers]
        constants = [follower.time_constant() for follower in self.followers]
        first_read = min([now, *(times[0] for times in stored if len(times))])
        recent = max(start, first_read - _MEMORY * max(constants))
        piece = max(min(constants) / _PIECES, (now - recent) / _MOST_PIECES)
        edges = np.unique(
            np.concatenate([self._times, np.arange(recent, now, piece), *stored, [now]])
        )
        states = np.array(self._states)[np.searchsorted(self._times, edges[:-1], "right") - 1]
        self._times = [now]
        self._states = [self._state.copy()]

        volts = np.ascontiguousarray(states[:, :gates])
        seconds = edges[1:] - edges[:-1]
        felt = through_lines(self._lines, volts, seconds, self._line_s, self.options.hysteresis)
        felt += states[:, gates:_BIAS] + self.options.drift / _HOUR_S * edges[1:, None]
        if self.options.flicker_rms_V or self.options.fluctuator_V:
            reading_s = _SETTLING * self.options.time_constant + _TALKING_S
            felt += self.slow_noise.advance(seconds / reading_s)
        # The conductor is asked once for each run of pieces that agree to a microvolt.
        marks = np.rint(1e6 * np.column_stack([felt, states[:, _FIELD]]))
        ends_a_run = np.append((marks[1:] != marks[:-1]).any(axis=1) & (edges[1:-1] > recent), True)
        values = self._signals(felt[ends_a_run], states[ends_a_run, _FIELD])
        signals = values[np.cumsum(ends_a_run) - ends_a_run]
        self._conductance = float(values[-1, 0])
        for follower, times in zip(self.followers, stored, strict=True):
            follower.follow(edges, signals, states[:, _BIAS], times)

    def _divider(self, line: int) -> float:
        return self.options.divider if line < self.options.gates else BIAS_DIVIDER

    def _changed(self) -> None:
        self._times.append(self.clock.now)
        self._states.append(self._state.copy())
        if len(self._times) > _MOST_CHANGES:
            self.catch_up()

    def _shift(self, volts: float, shares: Floats) -> None:
        self._jumped += volts * shares
        self.jumps.append((self.clock.epoch + self.clock.now, volts))
        self._changed()

    def _plan_a_jump(self) -> None:
        if rate := self.options.jump_rate:
            self.clock.after(self._jump_rng.exponential(_HOUR_S / rate), self._jump_at_random)

    def _jump_at_random(self) -> None:
        options = self.options
        lasting_s = options.jump_lasts if self._jump_rng.random() < options.jump_returns else None
        self.jump(options.jump_size * self._jump_rng.choice([-1, 1]), lasting_s)
        self._plan_a_jump()

    def _signals(self, felt: Floats, field: float | Floats) -> Floats:
        options = self.options
        if options.resistor:
            return np.full((len(felt), 1), OHM / options.resistor)
        heating = _HOT_ELECTRON_K_PER_V * (self.bias + self.dc_level * EXCITATION_DIVIDER)
        kelvin = math.hypot(self.temperature if options.heater else 0.0, heating)
        volts = felt * self._alive
        tesla = field if options.magnet else 0.0
        if options.sample == "dot":
            return self.dot.signals(volts, field_T=tesla, temperature_K=kelvin)
        if options.sample == "transistor":
            return self._transistor.conductance(volts, field_T=tesla)[:, None]
        shares = self.wire.terminal_conductances(volts, field_T=tesla, temperature_K=kelvin)
        return np.column_stack([shares.sum(axis=1), shares])
