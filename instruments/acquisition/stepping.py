"""Settled readings that all come from one state of the sample.

After each block of readings, a few of them are taken again. If these or the batch's own repeats
hint at a change, or the readings around one stray check disagree too, a survey decides: it repeats
readings exactly as they were first approached, so that hysteresis is not mistaken for a jump. Only
the stretch that disagrees is measured again. Blocks are compared with their neighbours alone, so a
slow drift is followed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mesoq.instruments.acquisition.changes import Changes, Jump, Pairs, find_changes
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.setbacks import FOLLOWED_DRIFT, Setbacks
from mesoq.instruments.guard import clock
from mesoq.instruments.readings import CHECKS, Ledger, Readings, Status
from mesoq.typing import Floats

Indices = NDArray[np.intp]

SHORTEST_CHECKED = 17  # patterns; in a smaller batch the checks would take much of the time
_CHUNK_S = 1.0  # of readings that are stored together
_READINGS_TO_A_CHECK, _MOST_CHECKS = 25, 256
_HINT, _PROOF = 1.0, 10.0  # log-likelihood ratios
_REPEATS = 4  # to learn the noise, once for each conductor
_AROUND = 15  # readings on either side of a suspect one, where a survey looks first
_RUN_UP_V, _RUN_UP_PATTERNS = 0.05, 16


@dataclass
class Noise:
    """The variance of one reading as it was last seen, which saves a batch from asking anew."""

    variance: float = 0.0


def block_length(rack: Rack, patterns: Floats) -> int:
    """Patterns from one check to the next: equal blocks of about ``references.interval_s``."""
    sample = patterns[:2000]
    seconds = rack.stepping_seconds(sample) * len(patterns) / len(sample)
    blocks = max(int(seconds // rack.conductor.settings.references.interval_s), 1)
    return max(-(-len(patterns) // blocks), SHORTEST_CHECKED)


def checking_seconds(rack: Rack, patterns: Floats, noise: Noise) -> float:
    """What the checks add to a batch on a calm sample."""
    if len(patterns) < SHORTEST_CHECKED:
        return 0.0
    began = clock.now()
    length = block_length(rack, patterns)
    asking = clock.now() - began  # the batch will ask the rack for its speed too
    starts = np.arange(0, len(patterns), length)
    seconds = []
    for start in _spread(starts, 16):
        block = np.arange(start, min(start + length, len(patterns)))
        checks = _quick_checks(patterns, np.arange(max(start - length, 0), start), block)
        onward = block[-1:] if block[-1] + 1 < len(patterns) else block[:0]
        seconds.append(rack.stepping_seconds(patterns[np.r_[block[-1], checks, onward]]))
    learning = 0.0 if noise.variance else rack.stepping_seconds(patterns[[0] * (_REPEATS + 1)])
    return float(np.mean(seconds)) * len(starts) + learning + asking


def _spread(indices: Indices, count: int) -> Indices:
    """Up to ``count`` of them, evenly spaced from the first on."""
    return indices[np.unique(np.arange(count) * len(indices) // count)] if len(indices) else indices


def _quick_checks(patterns: Floats, previous: Indices, block: Indices) -> Indices:
    """A few readings of a block and of the one before it."""
    count = min(len(block) // _READINGS_TO_A_CHECK, _MOST_CHECKS)
    if len(previous):
        checks = np.r_[_spread(previous[::-1], 3), _spread(block, max(count, 2))]
    else:  # only the earliest readings can show an early jump
        checks = _spread(block, max(count, 3))
        checks = np.union1d(checks, _spread(block[: len(block) // max(count, 3)], 2))
    return _nearest_first(patterns, checks, block[-1]) if len(block) else checks


def _nearest_first(patterns: Floats, indices: Indices, here: int) -> Indices:
    left, route = list(indices), []
    while left:
        here = left.pop(np.abs(patterns[left] - patterns[here]).max(axis=1).argmin())
        route.append(here)
    return np.array(route, np.intp)


def settled(rack: Rack, patterns: Floats, start: int) -> Iterator[Readings]:
    """The patterns from ``start`` on, in their order, with no checks."""
    for chunk in _in_chunks(rack.step(patterns[start:])):
        yield replace(chunk, start=start + chunk.start)


def _in_chunks(readings: Iterator[Readings]) -> Iterator[Readings]:
    """Join consecutive readings for about a second. If the batch fails, pass them on first."""
    waiting: list[Readings] = []
    began = previous = clock.now()
    while True:
        try:
            new = next(readings, None)
        except BaseException:
            if waiting:
                yield Readings.joined(waiting)
            raise
        waiting += [new] if new else []
        now = clock.now()
        # Look one reading ahead: with a long time constant, each is stored at once.
        if waiting and (new is None or 2 * now - previous - began >= _CHUNK_S):
            yield Readings.joined(waiting)
            waiting = []
            began = now = clock.now()
        if new is None:
            return
        previous = now


class CheckedBatch:
    """Measures the patterns from ``start`` on, and checks them and those stored in the ledger."""

    def __init__(
        self, rack: Rack, patterns: Floats, start: int, ledger: Ledger, noise: Noise
    ) -> None:
        self._rack, self._patterns, self._ledger, self._noise = rack, patterns, ledger, noise
        self._references = rack.conductor.settings.references
        self._tolerance = self._references.tolerance_e2_h
        self._setbacks = Setbacks(rack.conductor)
        self._conductance, self._time = np.full((2, len(patterns)), np.nan)
        self._missing = np.arange(len(patterns)) >= start
        self._withdrawn = np.zeros(len(patterns), bool)
        self._scatter: list[float] = []  # the variances of this batch's double readings
        self._harmless = 0.0  # the variance of checks that drift or hysteresis has explained
        if ledger.readings:
            self._note(ledger.readings)

    def chunks(self) -> Iterator[Readings]:
        """Readings as they are taken. Spoiled ones come again: as withdrawn, and then anew."""
        length = block_length(self._rack, self._patterns)
        previous = np.empty(0, np.intp)
        unchecked = self._good()  # nothing vouches for what an interrupted run has left
        while True:
            block = np.flatnonzero(self._missing)[:length]
            yield from self._measure(block)
            block = np.r_[unchecked, block]
            changes = self._check(previous, block)
            if not changes.jumps and not self._missing.any():
                changes = self._check_whole(len(self._patterns) > length)
            if changes.jumps:
                yield from self._withdraw(changes.jumps)
                self._setbacks.require_patience()
            elif not self._missing.any():
                return
            window = np.r_[previous, block]
            window = window[~self._missing[window]][-length:]
            # What a jump has spared is checked again, since the jump may have reached further.
            previous, unchecked = (window[:0], window) if changes.jumps else (window, window[:0])

    def _note(self, readings: Readings) -> None:
        own = slice(readings.start, readings.stop)
        self._conductance[own], self._time[own] = readings.conductance, readings.time
        self._missing[own] = self._withdrawn[own] = readings.status == Status.WITHDRAWN

    def _good(self) -> Indices:
        """The patterns that have a reading which stands, in the order of time."""
        good = np.flatnonzero(~self._missing & np.isfinite(self._time))
        return good[np.argsort(self._time[good], kind="stable")]

    def _measure(self, block: Indices) -> Iterator[Readings]:
        for run in _runs(block, self._withdrawn):
            again = self._withdrawn[run[0]]
            for readings in settled(self._rack, self._patterns[: run[-1] + 1], int(run[0])):
                self._note(readings)
                yield readings.marked(Status.REMEASURED) if again else readings

    def _withdraw(self, jumps: list[Jump]) -> Iterator[Readings]:
        good = np.sort(self._good())
        spoiled = good[np.any([j.spoils(self._time[good], self._time[good]) for j in jumps], 0)]
        # One that seems to touch only the checks costs another round of them.
        self._setbacks.jumped(jumps, len(spoiled) / len(self._patterns) or 0.2)
        for run in _runs(spoiled, self._withdrawn):
            status = np.full(len(run), Status.WITHDRAWN, np.int8)
            readings = Readings(
                int(run[0]), self._patterns[run], self._conductance[run], self._time[run], status
            )
            self._note(readings)
            yield readings

    def _check(self, previous: Indices, block: Indices) -> Changes:
        checks = _quick_checks(self._patterns, previous, block)
        if not len(checks):
            return Changes()
        again, window = self._take(checks), np.r_[previous, block]
        if not self._noise.variance:
            repeats = self._take(np.full(_REPEATS, checks[-1]))
            seen = np.r_[again.conductance[-1], repeats.conductance]
            self._noise.variance = 1.3 * float(seen.var(ddof=1)) + 1e-30  # few readings say little
        variance = max(2 * self._noise.variance, self._harmless)
        pairs = self._pairs(checks, again.time, again.conductance, variance)
        squares = pairs.difference**2
        worst = np.argsort(-squares)
        # A jump that soon went back shows in one or two checks only. The others show the noise.
        usual = np.r_[np.minimum(squares, 8 * np.median(squares)), [variance] * _REPEATS].mean()
        suspicious = max(3 * float(usual), self._tolerance**2 / 2)
        hints: list[Jump] = []
        for check in worst[: 2 + len(checks) // 10]:
            if not hints and squares[check] > suspicious:
                hints = self._brief_jump(window, checks[check], suspicious)
        if not hints and (lasting := find_changes(pairs, self._tolerance, _HINT, 0.0).jumps):
            # Noise or hysteresis will not bring the worst of the differences back.
            route = _nearest_first(self._patterns, checks[worst[:4]], checks[-1])
            if find_changes(self._repeated_exactly(route), self._tolerance, _HINT, 0.0).jumps:
                hints = lasting
        changes = self._survey(window, hints) if hints else Changes()
        if not changes.jumps:
            self._harmless = min(float(squares.mean()), self._tolerance**2)
        return changes

    def _brief_jump(self, window: Indices, suspect: int, suspicious: float) -> list[Jump]:
        """Retrace the path around a suspect reading, for as long as it keeps disagreeing.

        ``suspicious`` is a squared difference that noise seldom reaches.
        """
        place, squares = int(np.flatnonzero(window == suspect)[0]), np.empty(0)
        for first, stop in ((-4, -2), (-2, 0), (1, 5)):
            stretch = window[max(place + first, 0) : max(place + stop, 0)]
            if len(stretch):
                differences = self._take(stretch).conductance - self._conductance[stretch]
                squares = np.r_[squares, differences**2]
                if squares.mean() < suspicious * min(len(squares) / 5, 0.8):
                    return []
        around = window[np.clip([place - _AROUND, place + _AROUND], 0, len(window) - 1)]
        began, ended = (self._time[around] + [-1e-3, 1e-3]).tolist()
        return [Jump(began, ended, 0.0, (began, ended), 0.0)]

    def _check_whole(self, was_long: bool) -> Changes:
        """By the batch's own repeats, and for a drift since its start."""
        good = self._good()
        which = np.unique(self._patterns[good], axis=0, return_inverse=True)[1].ravel()
        order = np.argsort(which, kind="stable")
        repeated = np.flatnonzero(np.diff(which[order]) == 0)
        first, second = good[order[repeated]], good[order[repeated + 1]]
        if len(repeated) >= SHORTEST_CHECKED:
            squares = (self._conductance[second] - self._conductance[first]) ** 2
            variance = np.quantile(squares, 0.3) / 0.1485  # that quantile of chi-squared
            pairs = self._pairs(first, self._time[second], self._conductance[second], variance)
            hints = self._changes(pairs, _PROOF).jumps
            if hints and (changes := self._survey(good, hints)).jumps:
                return changes
        if was_long:
            oldest = self._repeated_exactly(_spread(good[: len(good) // 8 + 1], 6))
            if (oldest.difference**2 / oldest.variance).mean() > 4:
                self._setbacks.drifted(oldest.excess, np.ptp(self._time[good]))
        return Changes()

    def _survey(self, window: Indices, hints: list[Jump]) -> Changes:
        """Repeat more and more of the window's readings, until a jump is proved or ruled out."""
        times, unasked = self._time[window], np.ones(len(window), bool)
        asked: list[Pairs] = []

        def ask(*candidates: tuple[NDArray[np.bool_], int]) -> Changes:
            spread = (_spread(np.flatnonzero(own & unasked)[::-1], n) for own, n in candidates)
            if len(chosen := np.unique(np.concatenate(list(spread)))):
                unasked[chosen] = False
                route = _nearest_first(self._patterns, window[chosen], window[-1])
                asked.append(self._repeated_exactly(route))
            pairs = Pairs.joined(asked)  # the latest estimate of the noise is the best
            variance = np.full_like(pairs.variance, pairs.variance[-1])
            return self._changes(replace(pairs, variance=variance), _HINT)

        for suspects, others in ((8, 12), (10, 8), (12, 4), (16, 4)):
            suspected = np.any([hint.covers(times) for hint in hints], axis=0)
            changes = ask((suspected, suspects), (np.ones_like(unasked), others))
            hints = changes.jumps
            if not hints or hints[0].evidence >= 1.5 * _PROOF:
                break
        if hints and hints[0].evidence >= _PROOF:  # a closer look at where it begins and ends
            edges = hints[0].at, hints[0].back_at or times[0]
            near = [abs(np.arange(len(times)) - np.searchsorted(times, at)) for at in edges]
            changes = ask(*((own <= len(times) / 10, 6) for own in near))
        self._setbacks.drifted(changes.drift, float(np.ptp(times)))
        return Changes([jump for jump in changes.jumps if jump.evidence >= _PROOF])

    def _changes(self, pairs: Pairs, evidence: float) -> Changes:
        """Allowing for the drift that may be followed over the time that the pairs span."""
        intervals = (pairs.second_at - pairs.first_at).max() / (2 * self._references.interval_s)
        most_drift = FOLLOWED_DRIFT * self._tolerance * max(float(intervals), 1)
        return find_changes(pairs, self._tolerance, evidence, most_drift, wary=self._setbacks.wary)

    def _repeated_exactly(self, indices: Indices) -> Pairs:
        """Read each pattern twice, after running up to it along the batch's own path."""
        route, read = [], []
        for index in indices.tolist():
            before = self._patterns[max(index - _RUN_UP_PATTERNS, 0) : index + 1][::-1]
            way = np.abs(np.diff(before, axis=0)).max(axis=1).cumsum()
            length = min(int(np.searchsorted(way, _RUN_UP_V)) + 1, len(way))
            route += [*range(index - length, index + 1), index]
            read += [False] * length + [True, True]
        again = self._take(np.array(route), np.array(read))
        doubles = again.conductance.reshape(-1, 2)
        self._scatter += doubles.var(axis=1, ddof=1).tolist()
        # Without the outliers, since a jump between two readings must not pass for noise.
        scatter = np.minimum(self._scatter, 25 * np.median(self._scatter))
        self._noise.variance = float(scatter.mean())
        variance = 1.5 * self._noise.variance * (1 + 2 / len(scatter))
        return self._pairs(indices, again.time[::2], doubles.mean(axis=1), variance)

    def _take(self, route: Indices, read: NDArray[np.bool_] | None = None) -> Readings:
        """Store the readings along a route as checks, even if it is interrupted."""
        read = np.ones(len(route), bool) if read is None else read
        taken: list[Readings] = []
        try:
            taken.extend(self._rack.step(self._patterns[route], read))
        finally:
            if taken:
                checks = Readings.joined(taken)
                checked = route[read][: len(checks)].astype(float)
                self._ledger.keep(CHECKS, replace(checks, raw={**checks.raw, "checks": checked}))
        return checks

    def _pairs(self, indices: Indices, times: Floats, again: Floats, variance: float) -> Pairs:
        floor = (self._tolerance / 8) ** 2
        difference = again - self._conductance[indices]
        return Pairs(self._time[indices], times, difference, np.full(len(times), variance + floor))


def _runs(indices: Indices, kind: NDArray[np.bool_]) -> list[Indices]:
    """Ascending indices, cut wherever they skip one or their ``kind`` changes."""
    cuts = (np.diff(indices) != 1) | np.diff(kind[indices])
    return np.split(indices, np.flatnonzero(cuts) + 1) if len(indices) else []
