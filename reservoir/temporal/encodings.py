"""From the recent past of a series to gate patterns."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mesoq.reservoir.device.patterns import Grid, PatternChoice
from mesoq.simulators.compiled import kernel
from mesoq.typing import Floats, Integers, Singles

_LOWEST_GAIN, _HIGHEST_GAIN = 0.3, 1.3  # the spread of a drive, in correlation voltages
_ROWS_AT_ONCE = 128


def delayed(values: Floats, count: int) -> Floats:
    """Column k holds the value of k steps ago; before the start, the first value."""
    return sliding_window_view(np.pad(values, (count - 1, 0), mode="edge"), count)[:, ::-1]


@dataclass(frozen=True)
class Bits:
    """The paper's: the last ``bits`` inputs switch as many gates, at each of several voltages."""

    bits: int
    voltages: int
    threshold: float

    @classmethod
    def fitted(cls, bits: int, voltages: int, seen: Floats) -> "Bits":
        """An input counts as a one above its mean in the training rows ``seen``."""
        return cls(bits, voltages, float(seen[:, 0].mean()))

    def words(self, signals: Floats) -> Integers:
        recent = signals[:, : self.bits] > self.threshold
        return np.asarray(recent @ (1 << np.arange(recent.shape[1])))

    def uses(self, signals: Floats) -> Integers:
        ladder = np.arange(self.voltages, dtype=np.uint16) << self.bits
        return np.asarray(self.words(signals).astype(np.uint16)[:, None] + ladder)

    def pool(self, readings: Singles) -> Singles:
        return readings


@dataclass(frozen=True)
class Pairs:
    """Each node puts one signal on each of two gates, at its own gains and place on the grid.

    Its feature is a running mean of its readings, which keeps ``leaks`` of itself at each step.
    """

    levels: int
    axes: int
    signals: Integers  # (2, nodes)
    gains: Floats  # (2, nodes)
    shifts: Floats  # (2, nodes), in correlation voltages
    leaks: Floats  # (nodes,)

    @classmethod
    def draw(cls, grid: Grid, signals: Integers, seen: Floats, rng: np.random.Generator) -> "Pairs":
        """Nodes for these pairs of columns, scaled to the training rows ``seen``."""
        spread = seen.std(axis=0)
        gains = np.exp(rng.uniform(np.log(_LOWEST_GAIN), np.log(_HIGHEST_GAIN), signals.shape))
        gains *= rng.choice([-1, 1], signals.shape) / np.where(spread > 0, spread, np.inf)[signals]
        shifts = grid.centres(signals.shape[1], rng) - gains * seen.mean(axis=0)[signals]
        return cls(grid.levels, grid.axes, signals, gains, shifts, np.zeros(signals.shape[1]))

    def leaking(self, leaks: Floats) -> "Pairs":
        return replace(self, leaks=leaks)

    def uses(self, signals: Floats) -> Integers:
        grid, uses = (
            Grid(self.levels, self.axes),
            np.empty((len(signals), len(self.leaks)), np.uint16),
        )
        for start in range(0, len(signals), _ROWS_AT_ONCE):
            rows = np.ascontiguousarray(signals[start : start + _ROWS_AT_ONCE])
            drives = _drives(rows, self.signals, self.gains, self.shifts)
            uses[start : start + _ROWS_AT_ONCE] = grid.nearest(drives)
        return uses

    def pool(self, readings: Singles) -> Singles:
        return running_means(readings, self.leaks) if self.leaks.any() else readings


SeriesEncoding = Bits | Pairs


def untrained_encoding(
    setup: PatternChoice, gates: int, nodes: int, seen: Floats
) -> SeriesEncoding:
    """One that knows the scale of the inputs, and nothing of any target."""
    if setup.encoding == "pixels":
        bits = setup.bit_count(gates)
        return Bits.fitted(bits, setup.pattern_count(gates) >> bits, seen)
    rng = setup.rng("nodes")
    return Pairs.draw(setup.grid(gates), rng.integers(seen.shape[1], size=(2, nodes)), seen, rng)


@kernel
def running_means(values: Singles, leaks: Floats) -> Singles:
    means = values.copy()
    for step in range(1, len(means)):
        for k in range(len(leaks)):
            means[step, k] += leaks[k] * (means[step - 1, k] - means[step, k])
    return means


@kernel
def _drives(rows: Floats, signals: Integers, gains: Floats, shifts: Floats) -> Floats:
    drives = np.empty((2, len(rows), signals.shape[1]))
    for axis in range(2):
        for row in range(len(rows)):
            for node in range(signals.shape[1]):
                value = rows[row, signals[axis, node]]
                drives[axis, row, node] = value * gains[axis, node] + shifts[axis, node]
    return drives
