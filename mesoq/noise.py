"""The noise of a sample, and the test for a change that this noise cannot explain.

A reading is G(V + d(t)) + white noise. The offset d of the gates wanders, by 1/f noise and by
fluctuators, so it enters a reading as the local slope times d.

Two readings that ought to agree differ by a variance v, in which the offset counts at its worst.
If a charge has moved between them they differ by v + J^2, and under a drift by
v + (J x time apart / longest time apart)^2. Each moment, each stretch of time after which the
sample came back, and the drift are tried against calm, by the ratio of their likelihoods.

Times may be seconds or counts of readings, as long as they are all alike.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mesoq.typing import Floats

Mask = NDArray[np.bool_]

PROOF = 10.0  # the log-likelihood ratio from which a change counts as proved
_FREEDOM = 8  # of the Student's t that differences follow, so that a stray reading proves little
_MISJUDGED = (1.0, 1.8)  # the true variances may be this many times those of the model
_NEGLIGIBLE = 1 / 3  # of the smallest change; so much is added to the noise of every pair
_FLICKER_REACH = 2.0  # standard deviations
_RETURN_COST = 0.5  # of the proof: chance has many more stretches than moments to choose from
_MARGIN = 6.0  # explanations within this log-likelihood of the best cannot be ruled out
_BENEFIT_OF_DOUBT = 0.5  # for a jump against a drift, since measuring again costs only time
_SIZES = 5  # of change that are tried
_EDGES = 96  # at which a stretch may begin or end: so many evenly spread, and so many likely ones
_MOST_CHANGES = 12
_SHORTEST_MOVE_V = 1e-3  # over less, the difference of two readings shows only their noise
_LEAST_SLOPE = 1e-30  # so that a change has a size in volts even where no slope is known


@dataclass(frozen=True)
class Pairs:
    """Differences (n,) between values that ought to agree, which were taken at two times."""

    first_at: Floats
    second_at: Floats
    difference: Floats
    slope: Floats  # the length of the gradient there, per volt
    readings: Floats  # how many times a difference holds the white noise's variance
    error: Floats  # the RMS error of a fit or a model among the two values

    @classmethod
    def of(
        cls,
        first_at: ArrayLike,
        second_at: ArrayLike,
        difference: ArrayLike,
        slope: ArrayLike = 0,
        readings: ArrayLike = 2,
        error: ArrayLike = 0,
    ) -> "Pairs":
        """From numbers and arrays of any shapes that broadcast."""
        columns = np.broadcast_arrays(first_at, second_at, difference, slope, readings, error)
        return cls(*(column.astype(float).ravel() for column in columns))

    @classmethod
    def joined(cls, parts: "Sequence[Pairs]") -> "Pairs":
        """All the pairs of the parts."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def where(self, kept: Mask | slice) -> "Pairs":
        """Some of the pairs."""
        return Pairs(*(column[kept] for column in vars(self).values()))

    @property
    def apart(self) -> Floats:
        """The time between the two values."""
        return np.abs(self.second_at - self.first_at)

    @property
    def sensitivity(self) -> Floats:
        """The squared change of each value with the gates' offset.

        Half is the local slope's. The other half is the mean, for the gates that were not varied.
        """
        return np.asarray((self.slope**2 + np.mean(self.slope**2)) / 2 + _LEAST_SLOPE**2)


@dataclass(frozen=True)
class Change:
    """A charge jump, or a ``gradual`` drift. Values taken within ``spoiled`` are out of date."""

    at: float
    back_at: float | None  # when the sample returned, if it did
    size: float  # the RMS change of the readings, beyond their noise
    size_V: float  # the same as an offset of the gates
    spoiled: tuple[float, float]
    evidence: float  # the logarithm of the likelihood ratio
    gradual: bool = False

    def spoils(self, first: Floats, last: Floats) -> Mask:
        """Which of the spans from ``first`` to ``last`` may show another state than the latest."""
        return (last > self.spoiled[0]) & (first < self.spoiled[1])

    def covers(self, times: Floats) -> Mask:
        """Which of the times most likely belong to the other state."""
        if self.back_at is None:
            return times < self.at
        return (self.at < times) & (times < self.back_at)


@dataclass(frozen=True)
class Fluctuator:
    """A charge that hops to and fro, and so shifts the gates by ``size_V`` and back."""

    size_V: float
    lifetime: float  # the mean time between two hops


@dataclass(frozen=True)
class Noise:
    """The noise of one channel. Its 1/f part has the one-sided spectrum ``flicker_V``^2 / f."""

    white: float  # the standard deviation of one reading
    flicker_V: float = 0.0
    fluctuators: tuple[Fluctuator, ...] = ()
    drift_V: float = 0.0  # in each unit of time

    def including(self, change: Change) -> "Noise":
        """The same noise, with a change that keeps recurring as a further fluctuator."""
        lifetime = math.inf if change.back_at is None else change.back_at - change.at
        return replace(self, fluctuators=(*self.fluctuators, Fluctuator(change.size_V, lifetime)))

    def spread_V(self, duration: float) -> float:
        """The RMS offset of the gates about its mean, in a run of this length."""
        return math.sqrt(self.flicker_V**2 * math.log1p(duration) + self._hops_V2 / 4)

    def reach_V(self, apart: ArrayLike) -> Floats:
        """The most that slow noise shifts the gates between two readings so far apart."""
        flicker = 2 * (_FLICKER_REACH * self.flicker_V) ** 2 * np.log1p(apart)
        return np.asarray(np.sqrt(flicker + self._hops_V2 + np.multiply(self.drift_V, apart) ** 2))

    def variance(self, pairs: Pairs) -> Floats:
        """Of each difference on an unchanged sample, with the slow noise at its worst."""
        slow = pairs.sensitivity * self.reach_V(pairs.apart) ** 2
        return np.asarray(pairs.readings * self.white**2 + pairs.error**2 + slow)

    @property
    def _hops_V2(self) -> float:
        return sum(fluctuator.size_V**2 for fluctuator in self.fluctuators)


def slopes_along(volts: Floats, values: Floats) -> Floats:
    """The slope at each of the patterns (n, gates) of a path, as its neighbours show it."""
    moves = np.linalg.norm(np.diff(volts, axis=0), axis=1).clip(_SHORTEST_MOVE_V)
    slopes = np.r_[0, np.nan_to_num(np.abs(np.diff(values)) / moves), 0]
    return np.asarray(np.maximum(slopes[:-1], slopes[1:]))


def find_changes(
    pairs: Pairs, noise: Noise, smallest: float, proof: float = PROOF, returns: bool = True
) -> list[Change]:
    """The changes that the noise cannot explain, the clearest first.

    Each moves the readings by ``smallest`` or more, RMS, and has a log-likelihood ratio above
    ``proof``. Without ``returns``, a jump and its return are two changes.
    """
    changes = []
    for _ in range(_MOST_CHANGES):
        if not pairs.apart.any():
            break
        change, affected = _Test(pairs, noise, smallest).clearest(proof, returns)
        if change is None:
            break
        if change.size >= smallest:
            changes.append(change)
        pairs = pairs.where(~affected)
    return changes


class _Test:
    """The likelihoods of some pairs, under each explanation."""

    def __init__(self, pairs: Pairs, noise: Noise, smallest: float) -> None:
        self._pairs, self._smallest = pairs, smallest
        self._variance = noise.variance(pairs) + (_NEGLIGIBLE * smallest) ** 2 + _LEAST_SLOPE**2
        self._exposure = pairs.sensitivity / pairs.sensitivity.mean()
        self._calm = max(self._likelihood(scale, 0.0).sum() for scale in _MISJUDGED)
        least = max(smallest, math.sqrt(self._variance.min()))
        largest = max(np.abs(pairs.difference).max(), 2 * least)
        self._sizes = np.geomspace(least, largest, _SIZES)

    def clearest(self, proof: float, returns: bool) -> tuple[Change | None, Mask]:
        """The likeliest change, if it reaches the proof, and the pairs that it affects."""
        pairs = self._pairs
        ends = np.sort([pairs.first_at, pairs.second_at], axis=0)
        times, ranks = np.unique(ends, return_inverse=True)
        starts = self._bin_starts(ranks.reshape(ends.shape), len(times))
        bins = np.searchsorted(starts, ranks.reshape(ends.shape), "right") - 1
        scores = self._stretch_scores(bins, len(starts))
        scores[1:] -= _RETURN_COST * proof if returns else np.inf
        first, last = np.unravel_index(np.argmax(scores), scores.shape)
        evidence = float(scores[first, last])
        inside = (first <= bins) & (bins <= last)
        straddling = inside[0] != inside[1]
        if not straddling.any():
            return None, straddling
        drift = self._drift(times)
        if drift.evidence > max(self._evidence(straddling * 1.0) + _BENEFIT_OF_DOUBT, proof):
            return drift, np.ones_like(straddling)
        if evidence <= proof:
            return None, straddling
        is_alike = (np.arange(len(starts)) > 0) == (first > 0)  # it returns, or it does not
        firsts, lasts = np.nonzero((scores >= evidence - _MARGIN) & is_alike[:, None])
        opening, closing = times[starts], times[np.r_[starts[1:], 0] - 1]
        spoiled = np.r_[-np.inf, opening][firsts.min()], closing[lasts.max() + 1]
        edges = ((closing[:-1] + opening[1:]) / 2).tolist()
        at, back_at = (edges[first - 1], edges[last]) if first else (edges[last], None)
        return Change(at, back_at, *self._size(straddling * 1.0), spoiled, evidence), straddling

    def _likelihood(self, scale: float, squared_change: Floats | float) -> Floats:
        variance = scale * self._variance + squared_change * self._exposure
        misfit = np.log1p(self._pairs.difference**2 / (_FREEDOM * variance))
        return np.asarray(-(np.log(variance) + (_FREEDOM + 1) * misfit) / 2)

    def _bin_starts(self, ranks: NDArray[np.intp], count: int) -> NDArray[np.intp]:
        """Which of the sorted times begin a bin. ``ranks`` (2, n) are each pair's among them."""
        votes = self._likelihood(1.0, self._sizes[1] ** 2) - self._likelihood(1.0, 0.0)
        opened, closed = (np.bincount(rank + 1, votes, count + 1) for rank in ranks)
        likely = np.argsort(np.cumsum(opened - closed)[:-1])[-_EDGES:]
        return np.union1d(np.arange(_EDGES) * count // _EDGES, likely)

    def _stretch_scores(self, bins: NDArray[np.intp], count: int) -> Floats:
        """[first, last]: the evidence that these bins are in another state than the last bin."""
        scores = np.full((count, count), -np.inf)
        for scale in _MISJUDGED:
            same = self._likelihood(scale, 0.0)
            for size in self._sizes:
                votes = self._likelihood(scale, size**2) - same
                between = np.bincount(bins[0] * count + bins[1], votes, count**2).reshape(count, -1)
                touching = between.sum(axis=0) + between.sum(axis=1)
                through = np.cumsum(touching)
                inside = between[::-1].cumsum(axis=0)[::-1].cumsum(axis=1)
                straddling = through - (through - touching)[:, None] - 2 * inside
                np.maximum(scores, straddling + (same.sum() - self._calm), out=scores)
        scores[np.tri(count, k=-1, dtype=bool)] = scores[:, -1] = -np.inf
        return scores

    def _drift(self, times: Floats) -> Change:
        apart = self._pairs.apart
        shares = (apart / apart.max()) ** 2
        size, size_V = self._size(shares)
        spoiled = -math.inf, times[-1] - apart.max() * self._smallest / (size + _LEAST_SLOPE)
        return Change(times.mean(), None, size, size_V, spoiled, self._evidence(shares), True)

    def _evidence(self, shares: Floats) -> float:
        """For a change with these shares in the pairs' variances, at the size that they show."""
        change = self._size(shares)[0] ** 2 * shares
        return float(max(self._likelihood(s, change).sum() for s in _MISJUDGED) - self._calm)

    def _size(self, shares: Floats) -> tuple[float, float]:
        """Of a change that has these shares in the pairs' variances; and the same in volts."""
        weights = shares / self._variance
        excess = weights @ (self._pairs.difference**2 - self._variance)
        squared = max(float(excess / (weights @ shares)), 0.0)
        sensitivity = np.average(self._pairs.sensitivity, weights=weights)
        return math.sqrt(squared), math.sqrt(squared / sensitivity)
