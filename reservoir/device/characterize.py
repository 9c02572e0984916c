"""Small experiments that show how far a sample is from a steady function of its gates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mesoq.reservoir.device.background import Separation, separate
from mesoq.reservoir.device.calibration import GateResponse, calibrate, correlation_volts
from mesoq.reservoir.device.patterns import SPAN
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.significance import differ_beyond_noise
from mesoq.reservoir.device.tables import MeasuredTable, measure_table
from mesoq.reservoir.device.unrest import PATTERNS, ROUND, VISIT, Unrest
from mesoq.typing import Floats

SETTLED = 0.01  # the share of a step that a settled reading may still lack
DRIFT_STAGES = ("drift, before", "drift, after")
REST_STAGE = "slow noise"
_SIGMAS = 4
_NOISE_READINGS = 64
_STEPS = 32  # whose settling is watched
_REPEATS = 10  # readings after each
_STRIDES = 4  # to either side, within which those steps walk
_NEARLY_SETTLED = 1.5 * SETTLED  # a wait that aims at the limit ends a little above it
_LOOP_POINTS = 24
_RUN_UP = 3  # points after a turn, over which a backlash is taken up
_LOOP_POINTS_PER_FEATURE = 4  # to a correlation voltage
_DRIFT_PATTERNS = 12
_DRIFT_REACH = 0.4  # of the table's
_DRIFT_BY_CHANCE = 4  # twelve squares exceed their variance by this factor once in 1e4
_WATCHED_REACH = 1.0  # correlation voltages: near each other, and yet with slopes of their own
_SLOPE_STEP = 0.5  # correlation voltages to either side
_ROUNDING = 1e-9  # e^2/h: the noise of a simulator that has none
_LARGEST_FLUCTUATION = 3.0  # e^2/h from peak to peak: four universal standard deviations
_PLAIN_BACKGROUND = 1.2  # two estimates of one fluctuation can differ by this factor
_LARGEST_SHARE = 0.2  # of the conductance: the same for a nearly closed sample


@dataclass(frozen=True)
class Estimate:
    """A fitted value with its standard error."""

    value: float
    error: float

    def exceeds(self, harmless: float) -> bool:
        """Whether the value is above ``harmless``, and four standard errors from zero."""
        return abs(self.value) > max(harmless, _SIGMAS * self.error)


def fit_through_zero(x: Floats, y: Floats) -> Estimate:
    """The slope of y = a x, with its standard error."""
    weight = float(x @ x)
    if weight == 0:
        return Estimate(0.0, 0.0)
    slope = float(x @ y) / weight
    return Estimate(slope, float(np.sqrt(np.sum((y - slope * x) ** 2) / (len(x) - 1) / weight)))


def dwell_on(probe: Probe, stage: str, offsets: Floats, repeats: int) -> Floats:
    """Read each pattern several times before going on: (patterns, repeats)."""
    volts = np.repeat(probe.volts(offsets), repeats, axis=0)
    return probe.measure(stage, volts).reshape(len(offsets), repeats)


def measure_noise(probe: Probe) -> tuple[Floats, float]:
    """Readings at the operating point, and their noise. Differences leave a drift out of it."""
    readings = dwell_on(probe, "noise", np.zeros((1, probe.gates)), _REPEATS + _NOISE_READINGS)
    settled = readings[0, _REPEATS:]
    return settled, float(np.sqrt(np.mean(np.diff(settled) ** 2) / 2))


def measure_memory(probe: Probe, correlation_V: Floats, rng: np.random.Generator) -> list[Estimate]:
    """The share of a step that the first, second, ... reading after it still lacks."""
    stride = np.minimum(correlation_V / 2, probe.swing / _STRIDES)
    walk = np.cumsum(rng.choice([-1, 1], (_STEPS + 1, probe.gates)), axis=0)
    folded = np.abs((walk - _STRIDES) % (4 * _STRIDES) - 2 * _STRIDES) - _STRIDES  # reflected
    readings = dwell_on(probe, "settling", folded * stride, _REPEATS)
    # The step and the lack come from different readings, or their noise would look like memory.
    step = readings[:-1, -2] - readings[1:, -2]
    lack = readings[1:, :-2] - readings[1:, -1:]
    return [fit_through_zero(step, column) for column in lack.T]


def readings_to_settle(memory: list[Estimate]) -> int | None:
    """How many readings a step needs to settle; None if the last ones still creep."""
    settled = [not share.exceeds(_NEARLY_SETTLED) for share in memory]
    return settled.index(True) + 1 if True in settled else None


@dataclass(frozen=True)
class Loop:
    """One gate swept up and down slowly. ``shift`` is the distance between the curves, in volts."""

    offsets_V: Floats
    up: Floats
    down: Floats
    shift: Estimate
    slope: float  # RMS, in e^2/h for each volt


def measure_loop(probe: Probe, gate: int, correlation_V: float, repeats: int) -> Loop:
    """Up, down and up again, which shows a steady drift apart. Only settled readings count."""
    count = _LOOP_POINTS + 2 * _RUN_UP
    span_V = correlation_V * count / _LOOP_POINTS_PER_FEATURE
    line = np.linspace(-1, 1, count) * min(span_V / 2, probe.swing[gate])
    offsets = np.zeros((3 * count, probe.gates))
    offsets[:, gate] = np.concatenate([line, line[::-1], line])
    stage = f"hysteresis, gate {probe.columns[gate] + 1}"
    settled = dwell_on(probe, stage, offsets, repeats)[:, -1]
    drift = np.mean((settled[2 * count :] - settled[:count])[_RUN_UP:]) / (2 * count)
    first, back, second = (settled - drift * np.arange(3 * count)).reshape(3, count)
    up = (first + second) / 2
    down = back[::-1]
    slope = np.gradient((up + down) / 2, line)
    inner = slice(_RUN_UP, -_RUN_UP)
    shift = fit_through_zero(slope[inner], (down - up)[inner])
    return Loop(line[inner], up[inner], down[inner], shift, float(np.sqrt(np.mean(slope**2))))


def measure_unrest(
    probe: Probe, correlation_V: Floats, repeats: int, readings: int, rng: np.random.Generator
) -> Unrest:
    """Find each gate's slope at a few patterns, and then read those round after round."""
    scale_V = np.minimum(correlation_V, probe.swing / (_WATCHED_REACH + _SLOPE_STEP))
    patterns = rng.uniform(-_WATCHED_REACH, _WATCHED_REACH, (PATTERNS, probe.gates)) * scale_V
    steps = np.diag(_SLOPE_STEP * scale_V)
    beside = patterns[:, None, None] + np.stack([-steps, steps], axis=1)
    settled = dwell_on(probe, "slopes", beside.reshape(-1, probe.gates), repeats)[:, -2:]
    below, above = settled.mean(axis=1).reshape(-1, 2).T
    slopes = (above - below).reshape(PATTERNS, -1) / (2 * np.diag(steps))
    watched = dwell_on(probe, REST_STAGE, np.tile(patterns, (readings // ROUND, 1)), VISIT)
    return Unrest.of(watched.reshape(-1, PATTERNS, VISIT), slopes)


def count_distinguishable(values: Floats, spread: float) -> int:
    """The most patterns whose single readings all lie two standard errors or more apart."""
    chosen = [-np.inf]
    for value in np.sort(values):
        if value - chosen[-1] > 2 * np.sqrt(2) * spread:
            chosen.append(value)
    return len(chosen) - 1


@dataclass(frozen=True)
class Diagnosis:
    """What the experiments found. Conductances are in e^2/h."""

    responses: list[GateResponse]
    offsets: Floats  # of the table's patterns
    at_rest: Floats
    noise: float
    memory: list[Estimate]
    loops: list[Loop | None]  # None for a gate that does not respond
    table: MeasuredTable
    drifted: Floats  # the change of each reference pattern over the whole run
    unrest: Unrest | None  # if it was measured

    @cached_property
    def separation(self) -> Separation:
        """Of the sweeps and the table together, by their offsets."""
        sweeps = [response.conductance for response in self.responses]
        offsets = np.vstack([*swept_offsets(self.responses), self.offsets])
        return separate(offsets, np.hstack([*sweeps, self.table.passes]))

    @property
    def slow_noise(self) -> float:
        """Its RMS in the conductance."""
        return self.unrest.rms if self.unrest else 0.0

    @property
    def repeatability(self) -> float:
        """The spread of one pattern's readings, reached by different paths at different times."""
        return self.table.noise

    @property
    def spread(self) -> float:
        """The RMS difference between patterns, less what their repeats explain."""
        means = self.table.passes.mean(axis=0)
        excess = means.var(ddof=1) - self.repeatability**2 / len(self.table.passes)
        return float(np.sqrt(max(excess, 0))) if self.table.responds else 0.0

    @property
    def is_classical(self) -> bool:
        """Whether the conductance is smooth, and changes by more than interference could."""
        sweeps = [response.conductance for response in self.responses]
        span = max(
            np.ptp(sweep.mean(axis=0)) if differ_beyond_noise(sweep) else 0 for sweep in sweeps
        )
        largest = min(_LARGEST_FLUCTUATION, _LARGEST_SHARE * abs(self.at_rest.mean()))
        return bool(span > largest) and not self.separation.fluctuation

    @property
    def fluctuation(self) -> float:
        """The part of the spread that is no smooth background."""
        if self.is_classical:
            return 0.0
        fine = self.separation.fluctuation
        return fine if 0 < _PLAIN_BACKGROUND * fine < self.spread else self.spread

    @property
    def background(self) -> float:
        """The part of the spread that is smooth."""
        return float(np.sqrt(self.spread**2 - self.fluctuation**2))

    @property
    def distinguishable(self) -> int:
        """How many of the random patterns single readings can tell apart."""
        means = self.table.passes.mean(axis=0)
        return count_distinguishable(means, self.repeatability) if self.table.responds else 1

    @property
    def drift(self) -> float:
        """The RMS change of the reference patterns, or zero if white and slow noise explain it."""
        square = float(np.mean(self.drifted**2))
        explained = 2 * (max(self.noise, _ROUNDING) ** 2 + self.slow_noise**2)
        return float(np.sqrt(square - explained)) if square > _DRIFT_BY_CHANCE * explained else 0.0


def swept_offsets(responses: list[GateResponse]) -> list[Floats]:
    """Each gate's sweep as offsets (points, gates)."""
    gates = zip(responses, np.eye(len(responses)), strict=True)
    return [np.outer(response.offsets_V, gate) for response, gate in gates]


def diagnose(
    probe: Probe, patterns: int, rng: np.random.Generator, rest_readings: int = 0
) -> Diagnosis:
    """Run the experiments in order. Each is sized by what those before it found."""
    responses = calibrate(probe)
    correlation_V = correlation_volts(responses, probe.swing)
    at_rest, noise = measure_noise(probe)
    memory = measure_memory(probe, correlation_V, rng)
    repeats = (readings_to_settle(memory) or 2 * len(memory)) + 1

    reach = np.minimum(SPAN * correlation_V, probe.swing)
    references = rng.uniform(-_DRIFT_REACH, _DRIFT_REACH, (_DRIFT_PATTERNS, probe.gates)) * reach
    # Both rounds begin at the last reference, so that each is approached as it was before.
    circuit = np.vstack([references[-1], references])
    before = dwell_on(probe, DRIFT_STAGES[0], circuit, repeats)[1:, -1]
    loops = [
        measure_loop(probe, gate, response.correlation_V, repeats)
        if response.correlation_V
        else None
        for gate, response in enumerate(responses)
    ]
    offsets = rng.uniform(-1, 1, (patterns, probe.gates)) * reach
    table = measure_table(probe, probe.volts(offsets), 2, rng)
    after = dwell_on(probe, DRIFT_STAGES[1], circuit, repeats)[1:, -1]
    unrest = None
    if rest_readings:
        unrest = measure_unrest(probe, correlation_V, repeats, rest_readings, rng)
    return Diagnosis(
        responses, offsets, at_rest, noise, memory, loops, table, after - before, unrest
    )
