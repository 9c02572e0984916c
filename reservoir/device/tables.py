"""From patterns to readings, without letting noise or drift pass for signal.

The conductor has no memory, so a task needs each distinct pattern and not each use of it. But one
table of noise is a perfectly good random function, and a readout would learn through it. So
training and test read separate passes, each use gets fresh noise, and the table is flat unless
the patterns differ by more than their repeats do.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from mesoq.batches import Tabulated
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.significance import (
    agree_beyond_chance,
    differ_beyond_drift,
    differ_beyond_noise,
)
from mesoq.simulators.compiled import kernel
from mesoq.typing import Floats, Integers, Singles

MAX_READINGS = 20_000_000
_POOL = 8192  # draws of a flown table's noise


@dataclass(frozen=True)
class Lookup:
    """A value for each pattern, about a mean of zero, and a pool of noise to add to each use."""

    values: Floats
    residuals: Floats = field(default_factory=lambda: np.zeros(0))
    seed: int = 0

    def read(self, uses: Integers, keys: NDArray[np.uint64]) -> Singles:
        """Pattern indices (items, ...) -> readings. An item's noise depends only on its key."""
        readings = np.empty(uses.shape, np.float32)
        flat = (len(uses), int(np.prod(uses.shape[1:])))
        seeds = keys ^ np.uint64(self.seed)
        _look_up(*self._singles, uses.reshape(flat), seeds, readings.reshape(flat))
        return readings

    @cached_property
    def _singles(self) -> tuple[Singles, Singles]:
        return self.values.astype(np.float32), self.residuals.astype(np.float32)


@dataclass(frozen=True)
class MeasuredTable:
    """Two or more independent passes over the same patterns.

    Flown passes are fits, whose differences understate the noise of a real reading. Such a table
    has that as its ``reading_noise``.
    """

    passes: Floats  # (passes, patterns), in e^2/h
    responds: bool  # the patterns differ by more than noise and drift explain
    reading_noise: float | None = None

    @cached_property
    def residuals(self) -> Floats:
        """A pool of errors with the spread of one real reading, in e^2/h."""
        if self.reading_noise is not None and np.isfinite(self.reading_noise):
            return np.asarray(self.reading_noise * ndtri((np.arange(_POOL) + 0.5) / _POOL))
        count = len(self.passes)
        deviations = self._centred - self._centred.mean(axis=0)
        return np.asarray(deviations.ravel() * np.sqrt(count / (count - 1)))

    @property
    def noise(self) -> float:
        """The standard deviation of one real reading, in e^2/h."""
        return float(self.residuals.std())

    def part(self, patterns: Integers) -> "MeasuredTable":
        """Some of the patterns, with their own F-test: a few patterns can be alike in any table."""
        passes = self.passes[:, patterns]
        return MeasuredTable(
            passes, self.responds and differ_beyond_noise(passes), self.reading_noise
        )

    def lookups(self, seed: int) -> tuple[Lookup, Lookup]:
        """The lookups for training and for test: alternate passes, with noise of their own."""
        seeds = np.random.SeedSequence(seed).generate_state(2, np.uint64).tolist()
        means = [self._centred[half::2].mean(axis=0) * self.responds for half in (0, 1)]
        return Lookup(means[0], self.residuals, seeds[0]), Lookup(
            means[1], self.residuals, seeds[1]
        )

    @property
    def _centred(self) -> Floats:
        # A drift from pass to pass would otherwise shift all the test features together.
        return np.asarray(self.passes - self.passes.mean(axis=1, keepdims=True))


def usual_passes(patterns: int) -> int:
    """The default number of passes: a small table needs more before it can be trusted."""
    return 2 * int(np.clip(128 // patterns, 1, 8))


class Router(Protocol):
    """Whatever orders patterns into a short path: a probe, or a conductor."""

    @property
    def paths_are_final(self) -> bool:
        """Whether the order must be kept as it is given."""

    @property
    def short_path(self) -> Callable[[Floats, np.random.Generator], Integers]:
        """(volts, rng) -> an order of the patterns."""


def pass_order(probe: Router, volts: Floats, rng: np.random.Generator) -> Integers:
    """A short path, cut into a few shuffled stretches: on one gate all short paths are alike."""
    path = probe.short_path(volts, rng)
    stretches = np.array_split(path, np.clip(len(volts) // 32, 1, 8))
    shuffled = [stretches[n][:: rng.choice([-1, 1])] for n in rng.permutation(len(stretches))]
    return path if probe.paths_are_final else np.concatenate(shuffled)


def measure_table(
    probe: Probe, volts: Floats, passes: int, rng: np.random.Generator, stage: str = "table"
) -> MeasuredTable:
    """Measure the patterns in several passes: flown, or each along a short path of its own."""
    orders = [pass_order(probe, volts, rng) for _ in range(passes)]
    # One batch, since a rack keeps the sample in one state through a batch, charge jumps or not.
    in_time = probe.measure(stage, volts[np.concatenate(orders)], Tabulated(passes)).reshape(
        passes, -1
    )
    readings = np.empty_like(in_time)
    np.put_along_axis(readings, np.array(orders), in_time, axis=1)
    responds = differ_beyond_noise(readings)
    if flight := probe.flight():
        return MeasuredTable(
            readings, responds and agree_beyond_chance(flight.raw_passes), flight.noise
        )
    return MeasuredTable(readings, responds and differ_beyond_drift(readings, orders))


def measure_once(probe: Probe, stage: str, volts: Floats, rng: np.random.Generator) -> Floats:
    """One settled reading of each pattern, taken along a short path."""
    order, readings = probe.short_path(volts, rng), np.empty(len(volts))
    readings[order] = probe.measure(stage, volts[order])
    return readings


def measure_every(
    probe: Probe, stage: str, volts: Floats, uses: Integers, rng: np.random.Generator
) -> Floats:
    """Apply each use, in a random order: data come sorted by class, and a drift would show it."""
    order = rng.permutation(uses.size)
    readings = np.empty(uses.size)
    readings[order] = probe.measure(stage, volts[uses.ravel()[order]])
    return readings.reshape(uses.shape)


@kernel
def content_keys(uses: Integers) -> NDArray[np.uint64]:
    """A hash of each row's patterns, so that an item's noise does not depend on its neighbours."""
    keys = np.zeros(len(uses), np.uint64)
    for item in range(len(uses)):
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
    values: Singles, residuals: Singles, uses: Integers, seeds: NDArray[np.uint64], out: Singles
) -> None:
    pool, half = np.uint64(len(residuals)), np.uint64(32)
    draws = np.empty(uses.shape[1], np.uint32)
    for item in range(len(uses)):
        use, reading = uses[item], out[item]
        if not pool:
            for n in range(len(use)):
                reading[n] = values[use[n]]
            continue
        start = _scrambled(seeds[item])
        for n in range(len(use)):
            random = _scrambled(start + np.uint64(n) * np.uint64(0x9E3779B97F4A7C15))
            draws[n] = (random >> half) * pool >> half
        for n in range(len(use)):
            reading[n] = values[use[n]] + residuals[draws[n]]
