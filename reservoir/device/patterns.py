"""The choices that fix an encoding's patterns, and how they are sampled."""

from dataclasses import dataclass, replace

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.device.calibration import POINTS
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import usual_passes
from mesoq.simulators.compiled import kernel
from mesoq.typing import Floats, Integers

MAX_PATTERNS = 65_536
SPAN = 5.0  # correlation voltages to either side that a full grid covers
_MARGIN = 1.5
_FULL_LEVELS = 32  # a coarser grid covers less, so that its steps stay under a correlation voltage


@dataclass(frozen=True)
class Grid:
    """``levels`` even steps on each of one or two gates; the others stay where they are."""

    levels: int
    axes: int

    @classmethod
    def fitting(cls, max_patterns: int, gates: int) -> "Grid":
        axes = min(gates, 2)
        return cls(min(int(max_patterns ** (1 / axes) + 1e-9), 256), axes)

    @property
    def span(self) -> float:
        """In correlation voltages, to either side."""
        return max(SPAN * min(self.levels / _FULL_LEVELS, 1), _MARGIN)

    def offsets(self, reach_V: Floats, strength: Floats) -> Floats:
        """(patterns, gates), out to ``reach_V`` on the gates of greatest ``strength``."""
        driven = np.sort(np.argsort(-strength, kind="stable")[: self.axes])
        steps = np.meshgrid(*[np.linspace(-1, 1, self.levels)] * self.axes, indexing="ij")
        offsets = np.zeros((self.levels**self.axes, len(reach_V)))
        offsets[:, driven] = np.reshape(steps, (self.axes, -1)).T * reach_V[driven]
        return offsets

    def nearest(self, drives: Floats) -> Integers:
        """Two drives (2, ...), in correlation voltages -> the nearest pattern's index (...)."""
        flat = drives.reshape(2, -1)
        if self.axes == 1:
            flat = flat.sum(axis=0, keepdims=True) / 2
        uses = np.zeros(flat.shape[1], np.uint16)
        _quantise(flat, (self.levels - 1) / (2 * self.span), self.levels, uses)
        return uses.reshape(drives.shape[1:])

    def centres(self, nodes: int, rng: np.random.Generator) -> Floats:
        """A place for each node, far enough from the edge that its drive is seldom clipped."""
        return rng.uniform(-1, 1, (2, nodes)) * (self.span - _MARGIN)


def binary_offsets(bits: int, amplitudes_V: Floats) -> Floats:
    """Each of (amplitudes, gates) switched by each word; bit k of a word drives gate k."""
    switches = (np.arange(2**bits)[:, None] >> np.arange(amplitudes_V.shape[1])) & 1
    return np.asarray((amplitudes_V[:, None] * switches).reshape(-1, amplitudes_V.shape[1]))


@kernel
def _quantise(drives: Floats, scale: float, levels: int, uses: Integers) -> None:
    for drive in drives:
        for n in range(len(uses)):
            level = min(max(drive[n] * scale + levels / 2, 0.0), levels - 1.0)
            uses[n] = uses[n] * levels + np.int32(level)


ENCODINGS = ("masked", "pixels")
SAMPLINGS = ("table", "every")
MAX_BITS = 10
_PIXEL_REACH = 16.0  # the largest amplitude, in correlation voltages
_TRIAL_PATTERNS = 640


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
        sweeps = gates * POINTS
        # The calibration counts too, unless it would eat much of a small allowance.
        return Grid.fitting(self.max_patterns - sweeps * (self.max_patterns > 4 * sweeps), gates)

    def bit_count(self, gates: int) -> int:
        return self.bits or (5 if gates == 5 else min(gates, 4))

    def pattern_count(self, gates: int) -> int:
        if self.encoding == "masked":
            return int(self.grid(gates).levels ** self.grid(gates).axes)
        words = 1 << self.bit_count(gates)
        return words * min(self.voltages, self.max_patterns // words)

    def pass_count(self, gates: int) -> int:
        return self.passes or usual_passes(self.pattern_count(gates))

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream for each purpose, so that one choice does not shift the next."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    def check(self, probe: Probe) -> None:
        if self.encoding not in ENCODINGS or self.sampling not in SAMPLINGS:
            raise InputError(f"the encoding is one of {ENCODINGS}, and sampling one of {SAMPLINGS}")
        if not 4 <= self.max_patterns <= MAX_PATTERNS:
            raise InputError(f"--max-patterns must be from 4 to {MAX_PATTERNS:,}")
        if self.passes == 1:
            raise InputError("--passes must be 2 or more: one pass cannot tell noise from signal")
        bits = self.bit_count(probe.gates) if self.encoding == "pixels" else 0
        if bits > probe.gates:
            raise InputError(f"--bits {bits} needs {bits} gates, and the station has {probe.gates}")
        if not self.pattern_count(probe.gates):
            raise InputError(f"{bits} bits need --max-patterns of at least {1 << bits}")
        swing = probe.swing[: bits or None].min()
        if not 0 <= self.amplitude <= swing:
            raise InputError(f"an amplitude of {self.amplitude:g} V is past the swing, {swing:g} V")

    @property
    def tries_amplitudes(self) -> bool:
        """Pixels at one amplitude work well or badly by the luck of sixteen conductances."""
        return self.encoding == "pixels" and self.voltages == 1 and not self.amplitude

    def trial_offsets(self, correlation_V: Floats, swing: Floats) -> Floats:
        ladder = replace(self, voltages=max(2, _TRIAL_PATTERNS >> self.bit_count(len(swing))))
        return ladder.offsets(correlation_V, swing, swing)

    def offsets(self, correlation_V: Floats, swing: Floats, strength: Floats) -> Floats:
        """(patterns, gates), from the operating point and within the swing."""
        gates = len(swing)
        if self.encoding == "masked":
            reach = self.amplitude or self.grid(gates).span * correlation_V
            return self.grid(gates).offsets(np.minimum(reach, swing), strength)
        bits = self.bit_count(gates)
        count = self.pattern_count(gates) >> bits
        reach = np.minimum(self.amplitude or _PIXEL_REACH * correlation_V, swing)
        return binary_offsets(bits, np.arange(1, count + 1)[:, None] / count * reach)
