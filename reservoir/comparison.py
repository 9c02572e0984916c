"""Whether a model is better than a control on the same test items, and how sure a score is.

Every interval holds the truth 95% of the time, and every test is two-sided at 5%. A gain is
uncertain twice over: by the choice of test items, and by the luck of the masks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, betaincinv, ndtr, ndtri, stdtr, stdtrit

from mesoq.reservoir.arrays import Arrays, prefixed, section
from mesoq.typing import Floats, Integers

Hits = NDArray[np.bool_]
Interval = tuple[float, float]

LEVEL = 0.05
_Z = float(ndtri(1 - LEVEL / 2))
DRAWS = 3  # of the masks, from which one run learns their luck
_MOST_BLOCKS = 20  # of time; more would be too short to stand alone
_SHORTEST_BLOCK = 5
_LEVELS = np.geomspace(1e-12, 1, 2000)  # among which a p-value that covers the masks is looked up
_CONSTANT = {"mean", "persistence"}  # a forecast's controls that learn nothing
_HUGE_LOSS = 1e100  # stands for a loss that is larger, or no number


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


@dataclass(frozen=True)
class Losses:
    """One run's loss on each test item, for its subject and for each control."""

    items: Integers  # their numbers, by which other runs of the task know them
    by_fit: Mapping[str, Floats]  # the subject's first
    groups: Integers | None = None  # where only whole groups of items are independent
    weights: Floats | None = None
    counts: bool = False  # a loss is 1 for a mistake, and else 0
    luck: Mapping[str, float] = field(default_factory=dict)  # the spread of `level` over `DRAWS`
    # Why the sample has nothing that a control lacks. It then cannot be said to beat it.
    moot: Mapping[str, str] = field(default_factory=dict)
    guess: float = np.inf  # the `level` of the best constant answer, where that is known

    @property
    def subject(self) -> str:
        """The name of the fit that is set against the others."""
        return next(iter(self.by_fit))

    @property
    def skill(self) -> float:
        """By how much the subject's `level` lies below that of every constant answer."""
        levels = [self.level(self.by_fit[name]) for name in self.by_fit.keys() & _CONSTANT]
        return min([self.guess, *levels]) - self.level(self.by_fit[self.subject])

    def level(self, losses: Floats) -> float:
        """The mean loss. Squared errors vary by factors, so of theirs it is the logarithm."""
        mean = float(np.average(_finite(losses), weights=self.weights))
        return mean if self.counts else float(np.log(max(mean, 1 / _HUGE_LOSS)))

    def arrays(self) -> dict[str, Any]:
        """Everything that `from_arrays` needs."""
        plain = dict(vars(self))
        arrays: dict[str, Any] = {}
        for name in ("by_fit", "luck", "moot"):
            arrays |= prefixed(name, plain.pop(name))
        return arrays | prefixed("losses", plain)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Losses":
        """The inverse of `arrays`."""
        named: Arrays = {name: section(name, arrays) for name in ("by_fit", "luck", "moot")}
        return cls(**section("losses", arrays), **named)


def compare(runs: Sequence[Losses]) -> dict[str, Comparison]:
    """The subject against each control, in one run or in the mean of runs with different seeds.

    One run's gain is judged as what it is: a single draw, which another seed must not reverse.
    """
    first, found = runs[0], {}
    subject, *controls = first.by_fit
    for name in controls:
        leads = [run.level(run.by_fit[name]) - run.level(run.by_fit[subject]) for run in runs]
        if len(runs) == 1:
            error, draws = np.hypot(first.luck.get(subject, 0), first.luck.get(name, 0)), DRAWS
        else:
            error, draws = np.std(leads, ddof=1) / np.sqrt(len(runs)), len(runs)
        found[name] = _with_luck(_on_items(runs, name), float(np.mean(leads)), error, draws)
        if name in first.moot and found[name].gain > 0:
            found[name] = replace(found[name], p_value=1.0)
    return found


def _on_items(runs: Sequence[Losses], control: str) -> Comparison:
    """The test that covers the choice of items. An item that several runs test counts once."""
    first = runs[0]
    if first.counts and first.weights is None and len(runs) == 1:
        hits = [first.by_fit[name] == 0 for name in (first.subject, control)]
        return compare_hits(hits[0], hits[1], first.groups)
    gains, groups = [], []
    for run in runs:
        weights = 1 if run.weights is None else run.weights / run.weights.mean()
        gains.append(weights * _gains(run.by_fit[run.subject], run.by_fit[control]))
        groups.append(run.items if run.groups is None else run.groups)
    found = _over_groups(np.concatenate(gains), np.concatenate(groups))
    if first.counts and found.gain:
        # McNemar's test for items that count unequally: a few heavy ones prove nothing.
        sums = np.bincount(np.concatenate([run.items for run in runs]), np.concatenate(gains))
        excess = max(abs(sums.sum()) - abs(sums).max(), 0) / np.linalg.norm(sums)
        found = replace(found, p_value=max(found.p_value, 2 * float(ndtr(-excess))))
    return found


def _with_luck(on_items: Comparison, lead: float, error: float, draws: int) -> Comparison:
    """Widen a comparison by the standard ``error`` that the masks give its ``lead`` in level.

    At each level of confidence, the reaches of the two errors add in squares. That keeps the
    level whichever of them is the larger, although few draws show only roughly which.
    """
    if not error:
        return on_items
    # Both reaches are taken as shares of the gain.
    by_masks = -stdtrit(draws - 1, _LEVELS / 2) * error
    p_value, reach = 1.0, float(np.interp(LEVEL, _LEVELS, by_masks))
    if lead * on_items.gain > 0:
        by_items = ndtri(_LEVELS / 2) / ndtri(np.clip(on_items.p_value, 1e-300, 0.999) / 2)
        p_value = _LEVELS[np.hypot(by_items, by_masks / lead) <= 1].min(initial=1.0)
        reach *= on_items.gain / lead
    low, high = np.hypot(np.subtract(on_items.interval, on_items.gain), reach).tolist()
    return Comparison(on_items.gain, (on_items.gain - low, on_items.gain + high), float(p_value))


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


def time_blocks(count: int, span: int = 1) -> Integers:
    """A block's number for each of ``count`` steps. Blocks are long enough to stand alone.

    ``span`` is how many steps one error is known to last, such as a horizon.
    """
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


def _gains(ours: Floats, theirs: Floats) -> Floats:
    ours, theirs = _finite(ours), _finite(theirs)
    return np.where(np.isclose(ours, theirs, 1e-9, 0), 0.0, theirs - ours)


def _finite(losses: Floats) -> Floats:
    return np.fmin(losses, _HUGE_LOSS)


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
