"""Finding charge jumps and drift in pairs of readings that ought to agree.

Two readings of one pattern differ by noise of variance v. If the sample has jumped between them
they differ by v + J^2, and under a drift by v + (rate x time apart)^2. Each moment, and each
stretch of time after which the sample came back, is tried against calm and against drift by the
ratio of their Gaussian likelihoods.
"""

import math
import time
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from mesoq.typing import Floats

_JUMPS = (0.8, 2.0, 5.0)  # sizes that are tried, in tolerances
_DRIFTS = (0.13, 0.27, 0.5, 1.0)  # in shares of the largest drift that may be followed
_SMALLEST_JUMP = 0.5  # tolerances
_SMALL_JUMP = 2.0  # tolerances; a quick drift can look like a jump of this size
_LARGEST_VOTE = 6.0  # of one pair, so that a stray reading is no jump
_MARGIN = 6.0  # explanations within this log-likelihood of the best cannot be ruled out
_BENEFIT_OF_DOUBT = 1.5
_AFTER_A_RETURN = 0.06  # of the readings
_BINS = 320
_MOST_JUMPS = 4


@dataclass(frozen=True)
class Pairs:
    """Differences (n,) between readings of the same pattern at two times, and their variance."""

    first_at: Floats
    second_at: Floats
    difference: Floats
    variance: Floats

    def where(self, kept: NDArray[np.bool_] | slice) -> "Pairs":
        """Some of the pairs."""
        return Pairs(*(values[kept] for values in vars(self).values()))

    @classmethod
    def joined(cls, parts: "list[Pairs]") -> "Pairs":
        """All the pairs of the parts."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    @property
    def excess(self) -> float:
        """The RMS difference that noise does not explain, in e^2/h."""
        weights = 1 / self.variance
        return math.sqrt(max(np.average(self.difference**2 - self.variance, weights=weights), 0))


@dataclass(frozen=True)
class Jump:
    """A charge jump. Readings taken within ``spoiled`` may show another state than the present."""

    at: float
    back_at: float | None  # when the sample returned, if it did
    size: float  # the RMS change of the readings, in e^2/h
    spoiled: tuple[float, float]
    evidence: float  # the logarithm of the likelihood ratio
    may_be_drift: bool = False

    def spoils(self, first: Floats, last: Floats) -> NDArray[np.bool_]:
        """Which of the stretches of time from ``first`` to ``last`` it touches."""
        return (last > self.spoiled[0]) & (first < self.spoiled[1])

    def covers(self, times: Floats) -> NDArray[np.bool_]:
        """Which of the times most likely belong to the other state."""
        return (self.at < times) & (times < self.back_at) if self.back_at else times < self.at

    def __str__(self) -> str:
        back = f", and back at {time_of_day(self.back_at)}" if self.back_at else ""
        at = time_of_day(self.at)
        cause = "A charge jump or a quick drift" if self.may_be_drift else "A charge jump"
        return f"{cause} moved the readings by {self.size:.2g} e^2/h at about {at}{back}"


@dataclass(frozen=True)
class Changes:
    """The jumps that were found, or else the drift between the pairs farthest apart, in e^2/h."""

    jumps: list[Jump] = field(default_factory=list)
    drift: float = 0.0


def time_of_day(seconds: float) -> str:
    """Seconds since 1970, as the local clock shows them."""
    return time.strftime("%H:%M:%S", time.localtime(seconds))


def find_changes(
    pairs: Pairs,
    tolerance: float,
    evidence: float,
    most_drift: float,
    doubt: float = 1.8,
    wary: bool = False,
) -> Changes:
    """The jumps for which the log-likelihood ratio is above ``evidence``, the clearest first.

    A gradual change of up to ``most_drift`` (e^2/h, over the longest time apart) is no jump.
    The true variances may be ``doubt`` times those of the pairs. A ``wary`` search puts a small
    jump down to drift if that explains half as much.
    """
    jumps: list[Jump] = []
    drift = 0.0
    while len(pairs.difference) and len(jumps) < _MOST_JUMPS:
        calm = max(_likelihood(pairs, scale * pairs.variance).sum() for scale in (1, doubt))
        drift, drifting = _best_drift(pairs, most_drift)
        jump, straddling = _best_jump(pairs, tolerance, calm, doubt)
        by_drift = drifting - calm
        if jump and jump.size < _SMALL_JUMP * tolerance and 2 * by_drift > jump.evidence:
            jump = None if wary else replace(jump, may_be_drift=True)
        # A doubtful case counts as a jump: measuring again costs only time.
        if jump is None or jump.evidence < max(evidence, by_drift - _BENEFIT_OF_DOUBT):
            drift *= by_drift > evidence
            break
        jumps.append(jump)
        pairs = pairs.where(~straddling)
    return Changes(jumps, 0.0 if jumps else drift)


def _likelihood(pairs: Pairs, variance: Floats) -> Floats:
    """Of each pair, with a floor in terms of its noise, so that none decides alone."""
    logarithm = -0.5 * (np.log(variance / pairs.variance) + pairs.difference**2 / variance)
    return np.maximum(logarithm, -_LARGEST_VOTE - 2)


def _best_drift(pairs: Pairs, most_drift: float) -> tuple[float, float]:
    apart = np.abs(pairs.second_at - pairs.first_at)
    share = apart / max(apart.max(), 1e-9)
    likelihood = max(
        _likelihood(pairs, pairs.variance + (most_drift * step * share) ** 2).sum()
        for step in _DRIFTS
    )
    squared = (pairs.difference**2 - pairs.variance).sum() / max((share**2).sum(), 1e-9)
    return math.sqrt(max(squared, 0.0)), float(likelihood)


def _best_jump(
    pairs: Pairs, tolerance: float, calm: float, doubt: float
) -> tuple[Jump | None, NDArray[np.bool_]]:
    """The likeliest stretch in another state, and the pairs with just one reading inside it."""
    ends = np.sort([pairs.first_at, pairs.second_at], axis=0)
    times, rank = np.unique(ends, return_inverse=True)
    count = min(len(times), _BINS)
    early, late = rank.reshape(ends.shape) * count // len(times)
    # score[s, e]: the bins from s up to and with e are in another state than the last bin.
    score = np.full((count, count), -np.inf)
    for scale in (1, doubt):
        same = _likelihood(pairs, scale * pairs.variance)
        for size in _JUMPS:
            votes = _likelihood(pairs, scale * pairs.variance + (size * tolerance) ** 2) - same
            between = np.bincount(early * count + late, votes, count**2).reshape(count, count)
            touching = between.sum(axis=0) + between.sum(axis=1)
            through = np.cumsum(touching)
            inside = between[::-1].cumsum(axis=0)[::-1].cumsum(axis=1)
            total = through - (through - touching - same.sum() + calm)[:, None] - 2 * inside
            np.maximum(score, total, out=score)
    # Where only a few readings follow, they may agree by chance; then it has not come back.
    score[1:, int(count * (1 - _AFTER_A_RETURN)) :] = -np.inf
    score[np.tri(count, k=-1, dtype=bool)] = score[:, -1] = -np.inf
    if len(times) > _BINS:  # chance has that many more stretches than moments to choose from
        score[1:] -= math.log(count)
    # A return must explain clearly more than a lasting jump at either of its ends.
    lasting = np.maximum(score[0, :-1, None], score[0])
    score[1:][score[1:] < lasting + _MARGIN] = -np.inf
    first, last = np.unravel_index(np.argmax(score), score.shape)
    straddling = ((first <= early) & (early <= last)) != ((first <= late) & (late <= last))
    if not straddling.any() or not np.isfinite(score[first, last]):
        return None, straddling
    size = pairs.where(straddling).excess
    if size < _SMALLEST_JUMP * tolerance:
        return None, straddling
    opens = np.searchsorted(np.arange(len(times)) * count // len(times), np.arange(count))
    before, after = np.r_[-np.inf, times][opens], times[opens]  # the readings around each edge
    firsts, lasts = np.nonzero(score >= score[first, last] - _MARGIN)
    began, ended = ((before[edge] + after[edge]) / 2 for edge in (first, last + 1))
    spoiled = before[firsts.min()], after[lasts.max() + 1]
    at, back_at = (began, ended) if first else (ended, None)
    return Jump(at, back_at, size, spoiled, float(score[first, last])), straddling


def allowed_change(tolerance: float, variance: float, patterns: int, freedom: int) -> float:
    """The RMS difference that passes: the tolerance, and what noise explains 999 times in 1,000.

    ``variance`` is that of one difference, known with ``freedom`` degrees of freedom.
    """
    from scipy.special import fdtri

    return float(np.sqrt(tolerance**2 + variance * fdtri(patterns, freedom, 0.999)))
