"""The noise of a sample, and the test for a change that this noise cannot explain.

A reading is G(V + d(t)) + white noise. The offset d of the gates wanders, by 1/f noise and by
fluctuators, so it enters a reading as the local slope times d.

Two readings that ought to agree differ by a variance v, in which the offset counts at its worst.
If a charge has moved between them they differ by v + J^2, and under a drift by
v + (J x time apart / longest time apart)^2. Each moment, each stretch of time after which the
sample came back, and the drift are tried against calm, by the ratio of their likelihoods.

The white noise in v is only an estimate, so each explanation may scale it, at the cost that the
readings behind the estimate set on such an error. And each pays for the number of places in which
it was looked for.

Times may be seconds or counts of readings, as long as they are all alike.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mesoq.typing import Floats

Mask = NDArray[np.bool_]

PROOF = math.log(100)  # of the odds from which a change counts as proved
_TAILS = 8  # the freedom of the Student's t that differences follow, so that a stray proves little
_SCALES = np.exp(np.linspace(-3.5, 3.5, 101))[:, None]  # by which an estimated variance may be off
_LOWER = np.array([0, 3, 9, 20, 45])  # places among those: a change explains some of the scatter
_OVERRATED = 1.0  # the most that a lower scale costs, since an estimate may hold the change itself
_NEGLIGIBLE = 1 / 3  # of the smallest change; so much is added to the noise of every pair
_FLICKER_REACH = 2.0  # standard deviations
_MARGIN = 6.0  # explanations within this log-likelihood of the best cannot be ruled out
_FREE_MOMENT = 2.0  # the log-likelihood that a jump gains on a drift just by choosing its moment
_SIZES = 5  # of change that are tried
_EDGES = 96  # at which a stretch may begin or end: so many evenly spread, and so many likely ones
_MOST_CHANGES = 12
_SHORTEST_MOVE_V = 1e-3  # over less, the difference of two readings shows only their noise
_TINY = 1e-30  # keeps a size in volts finite where no slope is known, and a variance above zero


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
        return np.asarray((self.slope**2 + np.mean(self.slope**2)) / 2 + _TINY**2)


@dataclass(frozen=True)
class Change:
    """A charge jump, or a ``gradual`` drift. Values taken within ``spoiled`` are out of date."""

    at: float
    back_at: float | None  # when the sample returned, if it did
    size: float  # the RMS change of the readings, beyond their noise
    size_V: float  # the same as an offset of the gates
    spoiled: tuple[float, float]
    evidence: float  # the logarithm of its odds against calm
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
    freedom: float = 60.0  # so many independent differences have shown ``white``

    def including(self, change: Change) -> "Noise":
        """The same noise, with a change that keeps recurring as a further fluctuator."""
        lifetime = math.inf if change.back_at is None else change.back_at - change.at
        return replace(self, fluctuators=(*self.fluctuators, Fluctuator(change.size_V, lifetime)))

    def spread_V(self, duration: float) -> float:
        """The RMS offset of the gates about its mean, in a run of this length."""
        return math.sqrt(self.flicker_V**2 * math.log1p(duration) + self._hops_V2 / 4)

    def slow_variance(self, pairs: Pairs) -> Floats:
        """What the slow noise adds to each difference, at its worst."""
        flicker = 2 * (_FLICKER_REACH * self.flicker_V) ** 2 * np.log1p(pairs.apart)
        return pairs.sensitivity * (flicker + self._hops_V2 + (self.drift_V * pairs.apart) ** 2)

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

    Each moves the readings by ``smallest`` or more, RMS, and the logarithm of its odds exceeds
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
    """The likelihoods of some pairs under each explanation, as (scales of the noise, pairs)."""

    def __init__(self, pairs: Pairs, noise: Noise, smallest: float) -> None:
        self._pairs, self._smallest = pairs, smallest
        self._exposure = pairs.sensitivity / pairs.sensitivity.mean()
        self._cost = noise.freedom / 2 * (np.log(_SCALES) + 1 / _SCALES - 1).ravel()
        self._cost = np.minimum(self._cost, np.where(_SCALES.ravel() < 1, _OVERRATED, np.inf))
        above = _SCALES.clip(1)
        self._variance = _SCALES * pairs.readings * noise.white**2 + above * pairs.error**2
        self._variance += noise.slow_variance(pairs) + (_NEGLIGIBLE * smallest) ** 2 + _TINY**2
        calm = self._likelihood(0.0).sum(axis=1) - self._cost
        tried = (calm.argmax() - _LOWER).clip(0)
        self._variance = self._variance[tried]
        self._cost = self._cost[tried] + calm.max()

    def clearest(self, proof: float, returns: bool) -> tuple[Change | None, Mask]:
        """The likeliest change, if it reaches the proof, and the pairs that it affects."""
        ends = np.sort([self._pairs.first_at, self._pairs.second_at], axis=0)
        edges, scores = self._stretches(ends)
        searched = math.log(len(scores) - 1) * min(proof / PROOF, 1)  # a mere hint pays less
        scores[1:] -= searched if returns else np.inf
        first, last = np.unravel_index(np.argmax(scores), scores.shape)
        inside = (edges[first] < ends) & (ends < edges[last + 1])
        straddling = inside[0] != inside[1]
        if not straddling.any():
            return None, straddling
        drift = self._drift(ends)
        as_jump, size, size_V = self._fit(straddling * 1.0)
        if drift.evidence > max(as_jump - _FREE_MOMENT, proof + searched):
            return drift, np.ones_like(straddling)
        evidence = scores[first, last] - searched
        if evidence <= proof:
            return None, straddling
        is_alike = (np.arange(len(scores)) > 0) == (first > 0)  # it returns, or it does not
        firsts, lasts = np.nonzero((scores >= scores.max() - _MARGIN) & is_alike[:, None])
        # A bin more on either side, as far as its outermost reading.
        wider = ends[(ends > edges[max(firsts.min() - 1, 0)]) & (ends < edges[lasts.max() + 2])]
        spoiled = wider.min() if firsts.min() > 1 else -math.inf, wider.max()
        at, back_at = edges[[first, last + 1]] if first else (edges[last + 1], None)
        return Change(at, back_at, size, size_V, spoiled, evidence), straddling

    def _likelihood(self, squared_change: Floats | float) -> Floats:
        variance = self._variance + squared_change * self._exposure
        misfit = np.log1p(self._pairs.difference**2 / (_TAILS * variance))
        return np.asarray(-(np.log(variance) + (_TAILS + 1) * misfit) / 2)

    def _stretches(self, ends: Floats) -> tuple[Floats, Floats]:
        """The times that bound the bins, and scores[first, last].

        A score is the log-likelihood ratio that these bins are in another state than the last bin.
        """
        least = max(self._smallest, math.sqrt(self._variance[0].min()))
        sizes = np.geomspace(least, max(abs(self._pairs.difference).max(), 2 * least), _SIZES)
        same = self._likelihood(0.0)
        votes = self._likelihood(sizes[:, None, None] ** 2) - same
        times = np.unique(ends)
        ranks = times.searchsorted(ends)
        opened, closed = (np.bincount(rank, votes[1].sum(axis=0), len(times)) for rank in ranks)
        likely = np.argsort(np.cumsum(opened - closed)[:-1])[-_EDGES:]
        gaps = np.union1d((np.arange(_EDGES) * len(times) // _EDGES - 1).clip(0), likely)
        edges = np.r_[-np.inf, (times[gaps] + times[gaps + 1]) / 2, np.inf]
        count = len(edges) - 1
        early, late = edges.searchsorted(ends) - 1
        scores = np.full((count, count), -np.inf)
        for scale, unchanged in enumerate(same.sum(axis=1) - self._cost):
            for vote in votes[:, scale]:
                between = np.bincount(early * count + late, vote, count**2).reshape(count, count)
                touching = between.sum(axis=0) + between.sum(axis=1)
                through = np.cumsum(touching)
                inside = between[::-1].cumsum(axis=0)[::-1].cumsum(axis=1)
                straddling = through - (through - touching)[:, None] - 2 * inside
                np.maximum(scores, straddling + unchanged, out=scores)
        scores[np.tri(count, k=-1, dtype=bool)] = scores[:, -1] = -np.inf
        return edges, scores

    def _drift(self, ends: Floats) -> Change:
        apart = self._pairs.apart
        evidence, size, size_V = self._fit((apart / apart.max()) ** 2)
        spoiled = -math.inf, ends.max() - apart.max() * self._smallest / (size + _TINY)
        return Change(ends.mean(), None, size, size_V, spoiled, evidence, gradual=True)

    def _fit(self, shares: Floats) -> tuple[float, float, float]:
        """Of a change with these shares in the variances: its evidence, its size, and in volts."""
        weights = shares / self._variance
        excess = np.sum(weights * (self._pairs.difference**2 - self._variance), axis=1)
        squared = (excess / (weights @ shares)).clip(0)
        evidence = self._likelihood(np.outer(squared, shares)).sum(axis=1) - self._cost
        best = evidence.argmax()
        sensitivity = np.average(self._pairs.sensitivity, weights=weights[best])
        return evidence[best], math.sqrt(squared[best]), math.sqrt(squared[best] / sensitivity)
