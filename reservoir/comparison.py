"""Whether a model is better than a control on the same test items, and how sure a score is.

Every interval holds the truth 95% of the time, and every test is two-sided at 5%.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, betaincinv, ndtri, stdtr, stdtrit

from mesoq.typing import Floats, Integers

Hits = NDArray[np.bool_]
Interval = tuple[float, float]

LEVEL = 0.05
_Z = float(ndtri(1 - LEVEL / 2))
_MOST_BLOCKS, _SHORTEST_BLOCK = 20, 5
_HUGE_LOSS = 1e100  # stands for a loss that is not finite


@dataclass(frozen=True)
class Comparison:
    """A model's mean gain over a control, with its interval and the p-value of no gain."""

    gain: float
    interval: Interval
    p_value: float

    @property
    def better(self) -> bool:
        """Whether the model beats the control."""
        return self.p_value < LEVEL and self.gain > 0

    @property
    def worse(self) -> bool:
        """Whether the control beats the model."""
        return self.p_value < LEVEL and self.gain < 0

    @property
    def words(self) -> str:
        """The verdict, to follow the model's name in a sentence."""
        if self.better or self.worse:
            return "is better" if self.better else "is worse"
        return "is not clearly different"


def compare_hits(hits: Hits, others: Hits, groups: Integers | None = None) -> Comparison:
    """The gain in accuracy, by McNemar's exact test on the items where only one is right.

    The interval covers the exact one and Agresti and Min's. Items of one of the ``groups``, such
    as a speaker's clips, are not independent, so the gain must also pass a t-test over groups.
    """
    won, lost, count = int(np.sum(hits & ~others)), int(np.sum(~hits & others)), len(hits)
    p_value = min(1.0, 2 * float(bdtr(min(won, lost), won + lost, 0.5))) if won + lost else 1.0
    least = betaincinv(won, lost + 1, LEVEL / 2) if won else 0.0
    most = betaincinv(won + 1, lost, 1 - LEVEL / 2) if lost else 1.0
    centre = (won - lost) / (count + 2)
    reach = _Z * np.sqrt(won + lost + 1 - centre * (won - lost)) / (count + 2)
    ends = [(2 * share - 1) * (won + lost) / count for share in (least, most)]
    ends += [centre - reach, centre + reach]
    if groups is not None:
        over_groups = _over_groups(hits.astype(float) - others, groups)
        ends, p_value = [*ends, *over_groups.interval], max(p_value, over_groups.p_value)
    interval = float(max(min(ends), -1)), float(min(max(ends), 1))
    return Comparison((won - lost) / count, interval, p_value)


def compare_losses(
    ours: Floats, theirs: Floats, ordered: bool = False, span: int = 1
) -> Comparison:
    """The fall in the mean loss, by a paired t-test on each item's loss.

    Losses that are ``ordered`` in time resemble their neighbours, so the test is on the means of
    up to 20 blocks. ``span`` is how many steps one error is known to last, such as a horizon.
    """
    ours, theirs = (np.where(np.isfinite(own), own, _HUGE_LOSS) for own in (ours, theirs))
    gains = np.where(np.isclose(ours, theirs, 1e-9, 0), 0.0, theirs - ours)
    return _over_groups(gains, time_blocks(len(gains), span) if ordered else np.arange(len(gains)))


def time_blocks(count: int, span: int = 1) -> Integers:
    """A block's number for each of ``count`` steps. Blocks are long enough to stand alone."""
    blocks = np.clip(count // max(_SHORTEST_BLOCK, 2 * span, int(count**0.5)), 1, _MOST_BLOCKS)
    return np.asarray(np.arange(count) * blocks // max(count, 1))


def accuracy_interval(hits: Hits, groups: Integers | None = None) -> Interval:
    """Wilson's interval, widened to Student's over the ``groups`` where there are any."""
    count, share = len(hits), hits.mean()
    centre = (share + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    reach = _Z * np.sqrt(share * (1 - share) / count + (_Z / (2 * count)) ** 2)
    ends = [centre - reach / (1 + _Z**2 / count), centre + reach / (1 + _Z**2 / count)]
    if groups is not None:
        ends += _over_groups(hits.astype(float), groups).interval
    return float(max(min(ends), 0)), float(min(max(ends), 1))


def _over_groups(gains: Floats, groups: Integers) -> Comparison:
    """Student's test of the mean, where only whole groups are independent."""
    mean = float(gains.mean())
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], gains - mean)
    if len(sums) < 2:
        return Comparison(mean, (-np.inf, np.inf), 1.0)
    error = float(np.sqrt(np.sum(sums**2) * len(sums) / (len(sums) - 1)) / len(gains))
    reach = float(stdtrit(len(sums) - 1, 1 - LEVEL / 2)) * error
    p_value = 2 * float(stdtr(len(sums) - 1, -abs(mean) / error)) if error else float(not mean)
    return Comparison(mean, (mean - reach, mean + reach), p_value)
