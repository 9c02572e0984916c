"""The distinct gate patterns of an encoding. Inputs are encoded as indices into them."""

from dataclasses import dataclass

import numpy as np

from mesoq.simulators.compiled import Floats, Integers, kernel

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
