"""What a rack does about a sample that changes: it mends jumps, follows drift, and learns noise."""

import logging
import math
import time
from collections import deque
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import FaultError
from mesoq.instruments.acquisition.protocols import Guarded
from mesoq.noise import PROOF, Change, Fluctuator, Mask, Noise, Pairs, find_changes
from mesoq.typing import Floats

log = logging.getLogger(__name__)

# Sizes of changes, in tolerances.
_SMALLEST = 0.75  # the readings may show only a part of a change that reaches the tolerance
_MENDED = 0.8  # a smaller change is noise, and not worth measuring again
_LIKE_DRIFT = 2.0  # a lasting jump up to this size is hard to tell from a drift
_LARGEST_KEPT = 3.0  # of what no measuring again would mend: a drift, or changes that recur

_DRIFT_MARGIN = 1.5  # a drift that is followed may be so much quicker than it seemed
_REMEMBERED_REPEATS = 64
_OUTLIER = 25  # times the median square


def report(conductor: Guarded, kind: str, message: str, at: float | None = None) -> None:
    """Add an event to the run's record, and tell the user."""
    conductor.record(kind, message, at)
    log.warning("%s", message)


def time_of_day(seconds: float) -> str:
    """Seconds since 1970, as the local clock shows them."""
    return time.strftime("%H:%M:%S", time.localtime(seconds))


def spoiled_by(changes: list[Change], first: Floats, last: Floats) -> Mask:
    """Which of the spans from ``first`` to ``last`` may show another state than the latest."""
    return np.asarray(np.any([change.spoils(first, last) for change in changes], axis=0))


def typical_square(values: ArrayLike) -> float:
    """The mean square, but for outliers: a jump between two readings must not pass for noise."""
    squares = np.square(values)
    return float(np.minimum(squares, _OUTLIER * np.median(squares)).mean())


class Steadiness:
    """The noise that one conductor has shown, and what changes have cost the present batch."""

    def __init__(self, conductor: Guarded) -> None:
        self._conductor, self._references = conductor, conductor.settings.references
        self.tolerance: float = self._references.tolerance_e2_h
        self.smallest = _SMALLEST * self.tolerance  # of the changes that matter
        known = Fluctuator(self._references.fluctuator_V, math.inf)
        self.noise = Noise(0.0, self._references.flicker_V, (known,))
        self._scatter: deque[float] = deque(maxlen=_REMEMBERED_REPEATS)
        self._settling_s = 0.0  # under which the scatter was seen
        self._tolerated = 0.0  # the RMS size of the changes that count as noise, in e^2/h
        self.begin_batch()

    def begin_batch(self) -> None:
        """Forget what earlier batches have lost, and their drift."""
        self._hops = 0
        self._lost = 0.0  # in batches
        self.noise = replace(self.noise, drift_V=0.0)

    def knows_white(self, settling_s: float, repeats: int = 0) -> bool:
        """Whether so many have shown the white noise under a filter that settles in this time."""
        return len(self._scatter) >= repeats and math.isclose(settling_s, self._settling_s)

    def note_repeats(self, differences: Floats, settling_s: float) -> None:
        """Learn the white noise from differences between consecutive readings of one pattern."""
        if not self.knows_white(settling_s):
            self._scatter.clear()
        self._settling_s = settling_s
        self._scatter.extend(differences)
        white = math.sqrt(typical_square(self._scatter) / 2)
        self.noise = replace(self.noise, white=white, freedom=len(self._scatter))

    def changes(self, pairs: Pairs, proof: float = PROOF) -> list[Change]:
        """Those that the noise known so far cannot explain, even if they are too small to mend."""
        return find_changes(pairs, self.noise, self.smallest / 2, proof)

    def to_mend(self, found: list[Change], pairs: Pairs) -> list[Change]:
        """The changes that spoil readings. A slow drift is followed, and hopping becomes noise."""
        interval_s, span_s = self._references.interval_s, float(pairs.apart.max())
        # A pause, as before a resume, is no time over which a drift has been followed.
        gaps_s = np.diff(np.sort(np.r_[pairs.first_at, pairs.second_at])).clip(max=interval_s)
        largest = _LARGEST_KEPT * self.tolerance
        changes = []
        for change in found:
            if change.gradual and change.size <= largest * max(gaps_s.sum() / interval_s / 2, 1):
                self._follow(change, span_s)
            elif change.size >= _MENDED * self.tolerance:
                changes.append(change)
                if self._may_be_drift(change) and change.size < largest:  # it may go on meanwhile
                    self._expect(change, span_s)
            else:
                self._tolerate(change, self.tolerance)
                if not change.back_at:
                    self._follow(change, span_s)
        # A jump and its return are mended. The more hops follow, the less mending can keep up.
        most = largest * min((self._hops + _hops_of(changes) - 2) / 2, 1)
        if not changes or not self._tolerate(max(changes, key=lambda change: change.size), most):
            return changes
        message = (
            f"The readings keep shifting by about {self._tolerated:.2g} e^2/h, as under a "
            "fluctuator or a drift. From now on that counts as noise, and they are kept."
        )
        report(self._conductor, "noise", message)
        return []

    def lose(self, changes: list[Change], share: float) -> None:
        """Report changes that spoiled this share of the batch, and stop if too much is lost."""
        for change in changes:
            cause = "A charge jump or a drift" if self._may_be_drift(change) else "A charge jump"
            back = f", and back at {time_of_day(change.back_at)}" if change.back_at else ""
            when = f"at about {time_of_day(change.at)}{back}"
            message = f"{cause} moved the readings by {change.size:.2g} e^2/h {when}."
            report(self._conductor, "jump", message, change.at)
        self._hops += _hops_of(changes)
        self._lost += share
        if self._lost > 2 * self._references.retries:
            raise FaultError(
                f"the sample does not hold still: charge jumps have spoiled {self._lost:.1f} "
                "times this batch; let it rest and resume, or raise references.tolerance_e2_h "
                "or references.retries"
            )

    def _may_be_drift(self, change: Change) -> bool:
        return change.gradual or (not change.back_at and change.size < _LIKE_DRIFT * self.tolerance)

    def _follow(self, drift: Change, seconds: float) -> None:
        if not self.noise.drift_V and drift.size >= self.tolerance / 2:
            message = (
                f"A slow drift moved the readings by about {drift.size:.2g} e^2/h in "
                f"{seconds:.0f} s; they are kept."
            )
            report(self._conductor, "drift", message)
        self._expect(drift, seconds)

    def _expect(self, drift: Change, seconds: float) -> None:
        rate_V = math.hypot(self.noise.drift_V, _DRIFT_MARGIN * drift.size_V / seconds)
        self.noise = replace(self.noise, drift_V=rate_V)

    def _tolerate(self, change: Change, most: float) -> bool:
        """Take the change for noise, unless all such changes would then exceed ``most``."""
        total = math.hypot(self._tolerated, change.size)
        if total <= most:
            self.noise, self._tolerated = self.noise.including(change), total
        return total <= most


def _hops_of(changes: list[Change]) -> int:
    return sum(1 if change.back_at is None else 2 for change in changes)
