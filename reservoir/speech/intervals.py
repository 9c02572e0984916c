"""95% confidence intervals for accuracies, and for the difference of two on the same clips."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from mesoq.typing import Floats, Integers

Hits = NDArray[np.bool_]
Interval = tuple[float, float]
_Z = float(ndtri(0.975))


def accuracy_interval(hits: Hits, speakers: Integers | None = None) -> Interval:
    """Wilson's interval, widened to the spread between ``speakers`` where those were unseen."""
    count, share = len(hits), hits.mean()
    centre = (share + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    reach = _Z * np.sqrt(share * (1 - share) / count + (_Z / (2 * count)) ** 2)
    reach /= 1 + _Z**2 / count
    return _widened((centre - reach, centre + reach), hits.astype(float), speakers, lowest=0.0)


def difference_interval(hits: Hits, others: Hits, speakers: Integers | None = None) -> Interval:
    """Agresti and Min's interval for paired shares, which adds half a clip to each outcome."""
    count = len(hits) + 2
    won, lost = np.sum(hits & ~others) + 0.5, np.sum(~hits & others) + 0.5
    centre, reach = (
        (won - lost) / count,
        _Z * np.sqrt(won + lost - (won - lost) ** 2 / count) / count,
    )
    return _widened(
        (centre - reach, centre + reach), hits.astype(float) - others, speakers, lowest=-1.0
    )


def _widened(own: Interval, scores: Floats, speakers: Integers | None, lowest: float) -> Interval:
    """One speaker's clips are not independent, so Student's interval over speakers also counts."""
    low, high = own
    if speakers is not None:
        groups = np.unique(speakers, return_inverse=True)[1]
        sums = np.bincount(groups, scores - scores.mean())
        error = np.sqrt(np.sum(sums**2) * len(sums) / (len(sums) - 1)) / len(scores)
        reach = stdtrit(len(sums) - 1, 0.975) * error
        low, high = min(low, scores.mean() - reach), max(high, scores.mean() + reach)
    return float(max(low, lowest)), float(min(high, 1.0))
