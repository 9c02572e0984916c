"""The choices that fix an encoding's patterns, and how they are sampled."""

from dataclasses import dataclass, replace

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.calibration import POINTS
from mesoq.reservoir.codebook import MAX_PATTERNS, Grid, binary_offsets
from mesoq.reservoir.probe import Probe
from mesoq.reservoir.sampling import usual_passes
from mesoq.simulators.compiled import Floats

ENCODINGS = ("masked", "pixels")
SAMPLINGS = ("table", "every")
MAX_BITS = 10
_PIXEL_REACH = 16.0  # the largest amplitude, in correlation voltages
_TRIAL_PATTERNS = 640


@dataclass(frozen=True)
class Setup:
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
