"""The gate patterns that an encoding uses, and the settings that choose them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.device.calibration import POINTS
from mesoq.reservoir.device.probe import Probe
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
        driven = np.sort(np.argsort(-strength, kind="stable")[: self.axes])
        cells = np.indices([self.levels] * self.axes).reshape(self.axes, -1).T
        return np.linspace(-1, 1, self.levels)[cells] @ np.diag(reach_V)[driven]

    def nearest(self, drives: Floats) -> Integers:
        """Two drives (2, ...), in correlation voltages -> the nearest pattern's index (...)."""
        flat = drives.reshape(2, -1)
        if self.axes == 1:
            flat = flat.mean(axis=0, keepdims=True)
        uses = np.zeros(flat.shape[1], self.index_type)
        _quantise(flat, self.density, self.points, uses)
        return uses.reshape(drives.shape[1:])

    def centres(self, nodes: int, rng: np.random.Generator) -> Floats:
        """A place for each node, far enough from the edge that its drive is seldom clipped."""
        return rng.uniform(-1, 1, (2, nodes)) * (self.span - _MARGIN)


def binary_offsets(bits: int, amplitudes_V: Floats) -> Floats:
    """Each of (amplitudes, gates) switched by each word; bit k of a word drives gate k."""
    switches = (np.arange(2**bits)[:, None] >> np.arange(amplitudes_V.shape[1])) & 1
    return np.asarray((amplitudes_V[:, None] * switches).reshape(-1, amplitudes_V.shape[1]))


@inlined
def nearest_point(drive: float, density: float, points: int) -> np.int32:
    """A drive's place along one axis of a grid, for use in kernels."""
    return np.int32(min(max(drive * density + points / 2, 0.0), points - 1.0))


@kernel
def _quantise(drives: Floats, density: float, points: int, uses: Integers) -> None:
    for drive in drives:
        for n in range(len(uses)):
            uses[n] = uses[n] * points + nearest_point(drive[n], density, points)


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

    def grid(self, gates: int) -> Grid:
        """The grid of the masked and the trained encoding, for so many driven gates."""
        sweeps = gates * POINTS
        # The calibration counts too, unless it would eat much of a small allowance.
        counted = sweeps if self.max_patterns > 4 * sweeps else 0
        return Grid.fitting(self.max_patterns - counted, gates)

    def bit_count(self, gates: int) -> int:
        """How many gates the pixels encoding switches."""
        return self.bits or (5 if gates == 5 else min(gates, 4))

    def pattern_count(self, gates: int) -> int:
        """How many distinct patterns there are."""
        if self.encoding != "pixels":
            grid = self.grid(gates)
            return int(grid.levels**grid.axes)
        words = 1 << self.bit_count(gates)
        return words * min(self.voltages, self.max_patterns // words)

    def pass_count(self, gates: int) -> int:
        """How many times a table measures each pattern."""
        pairs = _TRUSTED_READINGS // (2 * self.pattern_count(gates))
        return self.passes or 2 * min(max(pairs, 1), 8)

    def rng(self, purpose: str) -> np.random.Generator:
        """A random stream for each purpose, so that one choice does not shift the next."""
        return np.random.default_rng([self.seed, *purpose.encode()])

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
        bits = self.bit_count(probe.gates) if self.encoding == "pixels" else 0
        if bits > probe.gates:
            raise InputError(
                f"--bits {bits} needs {bits} gates, and the station has {probe.gates} to drive"
            )
        if not self.pattern_count(probe.gates):
            raise InputError(f"{bits} bits need --max-patterns of at least {1 << bits}")
        swing = np.sort(probe.swing)[-(bits or self.grid(probe.gates).axes)]
        if not 0 <= self.amplitude <= swing:
            raise InputError(f"an amplitude of {self.amplitude:g} V is past the swing, {swing:g} V")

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
        if self.encoding != "pixels":
            reach = self.amplitude or self.grid(gates).span * correlation_V
            return self.grid(gates).offsets(np.minimum(reach, swing), strength)
        bits = self.bit_count(gates)
        count = self.pattern_count(gates) >> bits
        reach = np.minimum(self.amplitude or _PIXEL_REACH * correlation_V, swing)
        driven = np.flatnonzero(strength >= _WEAK * np.sort(strength)[-bits])[:bits]
        ladder = np.arange(1, count + 1)[:, None] / count * reach[driven]
        return binary_offsets(bits, ladder) @ np.eye(gates)[driven]
