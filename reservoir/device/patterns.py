"""The gate patterns that an encoding uses, and the settings that choose them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.device.calibration import POINTS
from mesoq.reservoir.device.lines import LINE_POINTS, zigzag
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import MeasuredTable, measure_lines, measure_table, white_noise
from mesoq.simulators.compiled import inlined, kernel
from mesoq.typing import Floats, Integers

MAX_PATTERNS = 65_536
SPAN = 5.0  # correlation voltages to either side that a full grid covers
_MARGIN = 1.5  # correlation voltages that a drive needs to either side of its centre
_FULL_LEVELS = 32  # a coarser grid covers less, so that its steps stay under a correlation voltage
_FINE_POINTS = 960  # along an axis, for rounding to matter less than a reading's noise
_MOST_LEVELS = 256  # so that a pattern's index fits 16 bits
SAMPLINGS = ("table", "every")
MAX_BITS = 10
MAX_ACTIVE_GATES = 8
# Correlation voltages to either side that lines cover, on 1 to 8 gates. A wider box holds more than
# a model can learn in minutes, and masks gain nothing by it.
_LINE_SPANS = (3.0, 3.0, 2.0, 1.6, 1.4, 1.25, 1.15, 1.1)
_FEWEST_LINES = 32
_CLOSER_SHARE = 0.5  # of the first lines: so many more does a split fly where its masks go
_CLOSER_SPLITS = 6  # more splits than these share their lines out
_PIXEL_REACH = 16.0  # the largest amplitude, in correlation voltages
_TRIAL_PATTERNS = 640  # in the ladder of amplitudes that pixels tries
_TRUSTED_READINGS = 256  # a smaller table gets more passes, before its tests can be trusted
_WEAK = 0.25  # a gate with under this share of the others' effect is passed over


@dataclass(frozen=True)
class Grid:
    """``levels`` even steps on each of one or two gates; the others stay where they are.

    With ``parts`` above one, each step is cut into so many, and the patterns between the measured
    ones are read by interpolation.
    """

    levels: int
    axes: int
    parts: int = 1

    @classmethod
    def fitting(cls, max_patterns: int, gates: int) -> "Grid":
        """The finest grid of at most ``max_patterns`` points."""
        axes = min(gates, 2)
        return cls(min(int(max_patterns ** (1 / axes) + 1e-9), _MOST_LEVELS), axes)

    @property
    def span(self) -> float:
        """How far the grid reaches to either side, in correlation voltages."""
        return max(SPAN * min(self.levels / _FULL_LEVELS, 1), _MARGIN)

    @property
    def points(self) -> int:
        """How many patterns lie along each axis."""
        return (self.levels - 1) * self.parts + 1

    @property
    def density(self) -> float:
        """Patterns for each correlation voltage, along an axis."""
        return (self.points - 1) / (2 * self.span)

    @property
    def index_type(self) -> type[np.uint16 | np.uint32]:
        """The smallest type that holds a pattern's index."""
        return np.uint16 if self.parts == 1 else np.uint32

    def finer(self) -> "Grid":
        """The same grid, cut so finely that rounding to it matters less than a reading's noise."""
        return replace(self, parts=math.ceil(_FINE_POINTS / self.levels))

    def interpolated(self, values: Floats) -> Floats:
        """Values at the measured patterns (levels^axes, ...) -> at all, by cubic splines."""
        from scipy.interpolate import make_interp_spline  # slow to import

        knots = np.arange(self.levels)
        spline = make_interp_spline(knots, np.eye(self.levels), min(3, self.levels - 1))
        weights = spline(np.arange(self.points) / self.parts)
        found = weights @ values.reshape(self.levels, -1)
        if self.axes == 2:
            found = weights @ found.reshape(self.points, self.levels, -1)
        return np.asarray(found.reshape(-1, *values.shape[1:]))

    def offsets(self, reach_V: Floats, strength: Floats) -> Floats:
        """The measured patterns (patterns, gates), out to ``reach_V`` on the strongest gates."""
        driven = _strongest(strength, self.axes)
        cells = np.indices([self.levels] * self.axes).reshape(self.axes, -1).T
        return np.linspace(-1, 1, self.levels)[cells] @ np.diag(reach_V)[driven]

    def nearest(self, drives: Floats) -> Integers:
        """Two drives (2, ...), in correlation voltages -> the nearest pattern's index (...)."""
        first, second = drives.reshape(2, -1)
        uses = np.empty(len(first), self.index_type)
        _quantise(first, second, self.density, self.points, self.axes, uses)
        return uses.reshape(drives.shape[1:])

    def centres(self, nodes: int, rng: np.random.Generator) -> Floats:
        """A place for each node, far enough from the edge that its drive is seldom clipped."""
        return rng.uniform(-1, 1, (2, nodes)) * (self.span - _MARGIN)


def _strongest(strength: Floats, count: int) -> Integers:
    return np.sort(np.argsort(-strength, kind="stable")[:count])


def binary_offsets(bits: int, amplitudes_V: Floats) -> Floats:
    """Each of (amplitudes, gates) switched by each word; bit k of a word drives gate k."""
    switches = (np.arange(2**bits)[:, None] >> np.arange(amplitudes_V.shape[1])) & 1
    return np.asarray((amplitudes_V[:, None] * switches).reshape(-1, amplitudes_V.shape[1]))


@inlined
def nearest_pattern(x: float, y: float, density: float, points: int, axes: int) -> np.int32:
    """`Grid.nearest` for use in kernels. A grid of one gate takes the mean of the two drives."""
    if axes == 1:
        return _nearest_point((x + y) / 2, density, points)
    return np.int32(
        _nearest_point(x, density, points) * points + _nearest_point(y, density, points)
    )


@inlined
def _nearest_point(drive: float, density: float, points: int) -> np.int32:
    return np.int32(min(max(drive * density + points / 2, 0.0), points - 1.0))


@kernel
def _quantise(x: Floats, y: Floats, density: float, points: int, axes: int, uses: Integers) -> None:
    for n in range(len(uses)):
        uses[n] = nearest_pattern(x[n], y[n], density, points, axes)


@dataclass(frozen=True)
class PatternChoice:
    """Which patterns are measured, and how. Zero leaves a choice to the device's calibration."""

    encoding: str = "masked"
    sampling: str = "table"
    max_patterns: int = 4096
    passes: int = 0
    bits: int = 0
    voltages: int = 1
    amplitude: float = 0.0
    seed: int = 0
    active_gates: int = 2
    channels: Sequence[str] = ()
    path_seed: int | None = None  # for what is measured before any mask is drawn; else ``seed``

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", tuple(self.channels))

    @property
    def on_lines(self) -> bool:
        """Whether the patterns lie on lines. A grid holds two gates and one channel at most."""
        return self.active_gates > 2 or bool(self.channels)

    def axes(self, gates: int) -> int:
        """How many of so many driven gates compute."""
        return self.bit_count(gates) if self.encoding == "pixels" else min(self.active_gates, gates)

    def closer_lines(self, splits: int) -> int:
        """How many lines each of so many splits has flown where its masks go."""
        share = _CLOSER_SHARE * min(_CLOSER_SPLITS / splits, 1) if self.on_lines else 0
        return math.ceil(share * (self.max_patterns // LINE_POINTS))

    def grid(self, gates: int) -> Grid:
        """The grid of the masked and the trained encoding, for so many driven gates."""
        sweeps = gates * POINTS
        # The calibration counts too, unless it would eat much of a small allowance.
        counted = sweeps if self.max_patterns > 4 * sweeps else 0
        return Grid.fitting(self.max_patterns - counted, min(self.active_gates, gates))

    def bit_count(self, gates: int) -> int:
        """How many gates the pixels encoding switches."""
        return self.bits or (5 if gates == 5 else min(gates, 4))

    def pattern_count(self, gates: int) -> int:
        """How many distinct patterns there are."""
        if self.on_lines:
            return self.max_patterns // LINE_POINTS * LINE_POINTS
        if self.encoding != "pixels":
            grid = self.grid(gates)
            return int(grid.levels**grid.axes)
        words = 1 << self.bit_count(gates)
        return words * min(self.voltages, self.max_patterns // words)

    def pass_count(self, gates: int) -> int:
        """How many times a table measures each pattern."""
        if self.on_lines:
            return 1
        pairs = _TRUSTED_READINGS // (2 * self.pattern_count(gates))
        return self.passes or 2 * min(max(pairs, 1), 8)

    def rng(self, purpose: str) -> np.random.Generator:
        """A random stream for each purpose, so that one choice does not shift the next."""
        shared = purpose in ("paths", "trials", "lines") and self.path_seed is not None
        seed: Any = self.path_seed if shared else self.seed
        return np.random.default_rng([seed, *purpose.encode()])

    def measure_table(
        self, probe: Probe, volts: Floats, rng: np.random.Generator, stage: str = "table"
    ) -> MeasuredTable:
        """Measure the patterns along their lines, or in passes."""
        if self.on_lines:
            return measure_lines(probe, volts, self.channels, stage)
        table = measure_table(probe, volts, self.pass_count(probe.gates), rng, stage)
        if self.encoding != "trained":
            return table
        return replace(table, white=white_noise(probe, stage, volts[-1], ()))

    def check(self, probe: Probe) -> None:
        """Refuse settings that contradict each other or the gates."""
        if self.sampling not in SAMPLINGS:
            raise InputError(f"the sampling is one of {SAMPLINGS}")
        if self.encoding == "trained" and self.sampling != "table":
            raise InputError("--encoding trained learns through a table, so leave --sampling out")
        if not 4 <= self.max_patterns <= MAX_PATTERNS:
            raise InputError(f"--max-patterns must be from 4 to {MAX_PATTERNS:,}")
        if self.passes == 1:
            raise InputError("--passes must be 2 or more: one pass cannot tell noise from signal")
        self._check_whole_sample(probe)
        bits = self.bit_count(probe.gates) if self.encoding == "pixels" else 0
        if bits > probe.gates:
            raise InputError(
                f"--bits {bits} needs {bits} gates, and the station has {probe.gates} to drive"
            )
        if not self.pattern_count(probe.gates):
            raise InputError(f"{bits} bits need --max-patterns of at least {1 << bits}")
        swing = np.sort(probe.swing)[-self.axes(probe.gates)]
        if not 0 <= self.amplitude <= swing:
            raise InputError(f"an amplitude of {self.amplitude:g} V is past the swing, {swing:g} V")

    def _check_whole_sample(self, probe: Probe) -> None:
        if not 1 <= self.active_gates <= MAX_ACTIVE_GATES:
            raise InputError(f"--active-gates must be from 1 to {MAX_ACTIVE_GATES}")
        if self.encoding != "trained" and (self.active_gates != 2 or self.channels):
            raise InputError("--active-gates and --channels need --encoding trained")
        if self.active_gates > max(probe.gates, 2):
            raise InputError(
                f"--active-gates {self.active_gates} needs {self.active_gates} gates, and "
                f"{probe.gates} may be driven: {', '.join(probe.names)}"
            )
        probe.require_channels(self.channels)
        if self.on_lines and self.passes:
            raise InputError(
                "more than two gates, or further channels, are flown once: no --passes"
            )
        if self.on_lines and self.max_patterns < (fewest := _FEWEST_LINES * LINE_POINTS):
            raise InputError(
                f"--active-gates and --channels need --max-patterns of {fewest} or more"
            )

    @property
    def tries_amplitudes(self) -> bool:
        """Whether a ladder of amplitudes is tried first, since one may be unlucky for pixels."""
        return self.encoding == "pixels" and self.voltages == 1 and not self.amplitude

    def trial_offsets(
        self, correlation_V: Floats, swing: Floats, strength: Floats | None = None
    ) -> Floats:
        """Each word at each amplitude of that ladder, as `offsets` gives them."""
        ladder = replace(self, voltages=max(2, _TRIAL_PATTERNS >> self.bit_count(len(swing))))
        return ladder.offsets(correlation_V, swing, swing if strength is None else strength)

    def offsets(self, correlation_V: Floats, swing: Floats, strength: Floats) -> Floats:
        """The patterns (patterns, gates), from the operating point and within the swing.

        Where there are gates to spare, those of greatest ``strength`` are driven.
        """
        gates = len(swing)
        if self.on_lines:
            axes, rng = self.axes(gates), self.rng("lines")
            reach = np.minimum(self.amplitude or _LINE_SPANS[axes - 1] * correlation_V, swing)
            corners = rng.uniform(-1, 1, (self.max_patterns, axes))
            places = zigzag(corners, self.max_patterns // LINE_POINTS, rng)
            return np.asarray(places @ np.diag(reach)[_strongest(strength, axes)])
        if self.encoding != "pixels":
            reach = np.minimum(self.amplitude or self.grid(gates).span * correlation_V, swing)
            return self.grid(gates).offsets(reach, strength)
        bits = self.bit_count(gates)
        count = self.pattern_count(gates) >> bits
        reach = np.minimum(self.amplitude or _PIXEL_REACH * correlation_V, swing)
        driven = np.flatnonzero(strength >= _WEAK * np.sort(strength)[-bits])[:bits]
        ladder = np.arange(1, count + 1)[:, None] / count * reach[driven]
        return binary_offsets(bits, ladder) @ np.eye(gates)[driven]
