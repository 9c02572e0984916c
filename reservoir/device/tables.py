"""From patterns to readings, without letting noise or drift pass for signal.

The conductor has no memory, so a task needs each distinct pattern and not each use of it. But one
table of noise is a perfectly good random function, and a readout would learn through it. So
training and test read separate passes, each use gets fresh noise, and the table is flat unless
the patterns differ by more than their repeats do.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from mesoq.batches import InOrder, Tabulated
from mesoq.noise import Noise, Pairs, find_changes
from mesoq.reservoir.device.lines import LINE_POINTS
from mesoq.reservoir.device.probe import Probe, replayable
from mesoq.reservoir.device.significance import (
    agree_beyond_chance,
    differ_beyond_drift,
    differ_beyond_noise,
)
from mesoq.simulators.compiled import kernel
from mesoq.typing import Floats, Integers, Singles

MAX_READINGS = 20_000_000
FLOWN = InOrder(fly=True)
REPEATS = 40  # readings, which give the white noise to within 15%
REPEATED_LINES = 16  # enough to tell a faint response from chance
_APART = 3  # points of a line, or half a correlation voltage: no slow noise shifts the gates so far
_POOL = 8192  # draws of a flown table's noise
_SHORTEST_STRETCH = 32  # patterns of a pass; each further stretch costs a long ramp
_MOST_STRETCHES = 8


@dataclass(frozen=True)
class Lookup:
    """A value for each pattern, about a mean of zero, and a pool of noise to add to each use."""

    values: Floats
    residuals: Floats = field(default_factory=lambda: np.zeros(0))
    seed: int = 0

    def read(self, uses: Integers, keys: NDArray[np.uint64]) -> Singles:
        """Pattern indices (items, ...) -> readings. An item's noise depends only on its key."""
        rows = uses.reshape(len(uses), math.prod(uses.shape[1:]))
        return _look_up(*self._singles, rows, keys ^ np.uint64(self.seed)).reshape(uses.shape)

    @cached_property
    def _singles(self) -> tuple[Singles, Singles]:
        return self.values.astype(np.float32), self.residuals.astype(np.float32)


@dataclass(frozen=True, eq=False)
class MeasuredTable:
    """Two or more independent passes over the same patterns, or one pass along lines.

    Flown passes are fits, whose differences understate the noise of a real reading. Such a table
    has that as its ``reading_noise``.
    """

    passes: Floats  # (passes, patterns), in e^2/h
    responds: bool  # the patterns differ by more than noise and drift explain
    reading_noise: float | None = None
    channels: Floats | None = None  # (1, patterns, further channels), beside a pass along lines
    # For trained masks: each channel's scatter in readings that are repeated at once.
    white: Floats = field(default_factory=lambda: np.zeros(1))

    @property
    def on_lines(self) -> bool:
        """Whether the patterns lie on lines, in the order in which they were measured."""
        return len(self.passes) == 1

    @property
    def readings(self) -> Floats:
        """(passes, patterns, 1 + further channels)."""
        return np.dstack([self.passes] if self.channels is None else [self.passes, self.channels])

    def extended(self, readings: Floats) -> "MeasuredTable":
        """The same pass along lines, with these readings (n, 1 + further channels) at its end."""
        longer = np.concatenate([self.readings, readings[None]], axis=1)
        return replace(self, passes=longer[..., 0], channels=longer[..., 1:])

    @cached_property
    def residuals(self) -> Floats:
        """A pool of errors with the spread of one real reading, in e^2/h."""
        if self.reading_noise is not None and np.isfinite(self.reading_noise):
            return np.asarray(self.reading_noise * ndtri((np.arange(_POOL) + 0.5) / _POOL))
        return self.deviations.ravel()

    @property
    def deviations(self) -> Floats:
        """Of each pass from the mean of all, scaled to the spread of a pass about the truth."""
        count = len(self.passes)
        deviations = self._centred - self._centred.mean(axis=0)
        return np.asarray(deviations * np.sqrt(count / (count - 1)))

    @property
    def noise(self) -> float:
        """The standard deviation of one real reading, in e^2/h."""
        return float(self.residuals.std())

    def part(self, patterns: Integers) -> "MeasuredTable":
        """Some of the patterns, with their own F-test: a few patterns can be alike in any table."""
        passes = self.passes[:, patterns]
        return replace(self, passes=passes, responds=self.responds and differ_beyond_noise(passes))

    def lookups(self, seed: int) -> list[Lookup]:
        """The lookups for training and for test: alternate passes, with noise of their own."""
        seeds = np.random.SeedSequence(seed).generate_state(2, np.uint64).tolist()
        centred = self._centred if self.responds else np.zeros_like(self.passes)
        return [
            Lookup(centred[half::2].mean(axis=0), self.residuals, seeds[half]) for half in (0, 1)
        ]

    @property
    def _centred(self) -> Floats:
        # A drift from pass to pass would otherwise shift all the test features together.
        return np.asarray(self.passes - self.passes.mean(axis=1, keepdims=True))


def pass_order(probe: Any, volts: Floats, rng: np.random.Generator) -> Integers:
    """A probe's or a conductor's short path, cut into a few shuffled stretches.

    Without the cuts, all short paths on one gate would be alike.
    """
    path = probe.short_path(volts, rng)
    stretches = np.array_split(path, np.clip(len(volts) // _SHORTEST_STRETCH, 1, _MOST_STRETCHES))
    shuffled = [stretches[n][:: rng.choice([-1, 1])] for n in rng.permutation(len(stretches))]
    return path if probe.paths_are_final else replayable(np.concatenate(shuffled), volts)


def measure_table(
    probe: Probe, volts: Floats, passes: int, rng: np.random.Generator, stage: str = "table"
) -> MeasuredTable:
    """Measure the patterns in several passes: flown, or each along a short path of its own."""
    orders = [pass_order(probe, volts, rng) for _ in range(passes)]
    # One batch, since a rack keeps the sample in one state through a batch, charge jumps or not.
    in_time = probe.measure(stage, volts[np.concatenate(orders)], Tabulated(passes))
    readings = np.take_along_axis(in_time.reshape(passes, -1), np.argsort(orders), axis=1)
    differ = differ_beyond_noise(readings)
    if flight := probe.flight():
        responds = differ and agree_beyond_chance(flight.raw_passes)
        return MeasuredTable(readings, responds, flight.noise)
    return MeasuredTable(readings, differ and differ_beyond_drift(readings, orders))


def white_noise(probe: Probe, stage: str, pattern: Floats, channels: Sequence[str]) -> Floats:
    """Each channel's standard deviation in readings of one pattern, less what is slow."""
    readings = probe.read(f"{stage}, noise", np.tile(pattern, (REPEATS, 1)), InOrder(), channels)
    return np.asarray(np.sqrt(np.mean(np.diff(readings, axis=0) ** 2, axis=0) / 2))


def measure_lines(
    probe: Probe, volts: Floats, channels: Sequence[str], stage: str = "table"
) -> MeasuredTable:
    """Fly the lines once, and then the first few again, which shows a response and any change.

    A change that is too large for slow noise has them all flown again.
    """
    white = white_noise(probe, stage, volts[0], channels)
    repeated = np.arange(min(REPEATED_LINES * LINE_POINTS, len(volts)))
    for name in (stage, f"{stage}, again"):
        flown = probe.read(name, np.vstack([volts, volts[repeated]]), FLOWN, channels)
        first, last = flown[repeated], flown[len(volts) :]
        pairs = Pairs.of(repeated, len(volts) + repeated, (last - first)[:, 0])
        if not find_changes(pairs, Noise(white[0]), (first[_APART:, 0] - first[:-_APART, 0]).std()):
            break
    responds = any(map(agree_beyond_chance, np.stack([first.T, last.T], axis=1)))
    once = flown[None, : len(volts)]
    return MeasuredTable(once[..., 0], responds, white[0], once[..., 1:], white)


def measure_once(probe: Probe, stage: str, volts: Floats, rng: np.random.Generator) -> Floats:
    """One settled reading of each pattern, taken along a short path."""
    order = probe.short_path(volts, rng)
    return probe.measure(stage, volts[order])[np.argsort(order)]


def measure_every(
    probe: Probe, stage: str, volts: Floats, uses: Integers, rng: np.random.Generator
) -> Floats:
    """Apply each use, in a random order: data come sorted by class, and a drift would show it."""
    order = rng.permutation(uses.size)
    in_time = probe.measure(stage, volts[uses.ravel()[order]])
    return in_time[np.argsort(order)].reshape(uses.shape)


@kernel
def content_keys(uses: Integers) -> NDArray[np.uint64]:
    """A hash of each row's patterns, so that an item's noise does not depend on its neighbours."""
    keys = np.zeros(len(uses), np.uint64)
    for item in range(len(uses)):  # rows from `enumerate` would not vectorise
        key = np.uint64(0)
        for n in range(uses.shape[1]):
            key += _scrambled(np.uint64(n << 16 | uses[item, n]))
        keys[item] = key
    return keys


@kernel
def _scrambled(x: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@kernel
def _look_up(
    values: Singles, residuals: Singles, uses: Integers, seeds: NDArray[np.uint64]
) -> Singles:
    """Each use's value, plus a residual that SplitMix64 draws from its row's seed."""
    pool = np.uint64(len(residuals))
    half = np.uint64(32)  # bits: the upper half of a random number, times the pool, is an index
    draws = np.empty(uses.shape[1], np.uint32)
    readings = np.empty(uses.shape, np.float32)
    for item in range(len(uses)):
        if pool:
            start = _scrambled(seeds[item])
            for n in range(len(draws)):
                random = _scrambled(start + np.uint64(n) * np.uint64(0x9E3779B97F4A7C15))
                draws[n] = (random >> half) * pool >> half
        for n in range(len(draws)):
            value = values[uses[item, n]]
            readings[item, n] = value + residuals[draws[n]] if pool else value
    return readings
