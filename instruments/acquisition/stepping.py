"""Settled readings that all come from one state of the sample.

After each block of readings, a few of them are taken again. If these, or the batch's own repeats,
hint at a change, a survey decides: it repeats readings exactly as they were first approached, so
that hysteresis is not mistaken for a jump. Only the stretch that disagrees is measured again.
Blocks are compared with their neighbours alone, so a slow drift is followed.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mesoq.instruments.acquisition.checks import (
    REPEATS,
    UNSETTLED,
    Indices,
    nearest_first,
    spread,
    take_checks,
)
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.steadiness import Steadiness
from mesoq.instruments.guard import clock
from mesoq.instruments.readings import Ledger, Readings, Status
from mesoq.noise import PROOF, Change, Pairs, slopes_along
from mesoq.typing import Floats

SHORTEST_CHECKED = 17  # patterns; in a smaller batch the checks would take much of the time
_CHUNK_S = 1.0  # of readings that are stored together
_TIMED_PATTERNS = 2000  # from which the time of a longer batch is foreseen
_READINGS_TO_A_CHECK = 25  # with fewer checks, a jump that soon goes back is mostly missed
_FEWEST_CHECKS, _MOST_CHECKS = 2, 256  # spread over a block
_OLDEST_CHECKS = 4  # only readings from before a jump can show it
_HINT = 1.0  # the log-likelihood ratio that is worth a survey
_FIRST_LOOK = 3  # readings that a survey repeats after the faintest hint
_SURVEY_ROUNDS, _SURVEYED = 4, 10  # so many suspects a round, and as many others
_SURE = 2 * PROOF  # a survey needs no further round
_RUN_UP_V, _RUN_UP_PATTERNS = 0.05, 16  # beyond which no hysteresis remembers the path
_SHARE_OF_A_SURVEY = 0.2  # of a batch: what a change costs that spoils only checks


def block_length(rack: Rack, patterns: Floats) -> int:
    """Patterns from one check to the next: equal blocks of about ``references.interval_s``."""
    sample = patterns[:_TIMED_PATTERNS]
    seconds = rack.stepping_seconds(sample) * len(patterns) / len(sample)
    blocks = max(seconds // rack.conductor.settings.references.interval_s, 1)
    return max(math.ceil(len(patterns) / blocks), SHORTEST_CHECKED)


def checking_seconds(rack: Rack, patterns: Floats, steadiness: Steadiness) -> float:
    """What the checks add to a batch on a calm sample."""
    if len(patterns) < SHORTEST_CHECKED:
        return 0.0
    began = clock.now()
    length = block_length(rack, patterns)
    seconds = clock.now() - began  # the batch will ask the rack for its speed too
    checks = _quick_checks(patterns, np.arange(length))
    blocks = math.ceil(len(patterns) / length)
    seconds += blocks * rack.stepping_seconds(patterns[np.r_[length - 1, checks]])
    seconds += (blocks - 1) * rack.stepping_seconds(patterns[[checks[-1], length - 1]])
    if not steadiness.knows_white(rack.settling_s):
        seconds += rack.stepping_seconds(patterns[[0] * REPEATS])
    return seconds


def _quick_checks(patterns: Floats, block: Indices) -> Indices:
    """A short route through a few of a block's readings, from its end."""
    count = np.clip(len(block) // _READINGS_TO_A_CHECK, _FEWEST_CHECKS, _MOST_CHECKS)
    oldest = spread(block[:SHORTEST_CHECKED], _OLDEST_CHECKS)
    return nearest_first(patterns, np.r_[oldest, spread(block, count)], patterns[block[-1]])


def _run_up(path: Floats) -> list[int]:
    """The patterns to pass, so that each gate arrives at the path's end as it first did."""
    way = np.abs(np.diff(path[-_RUN_UP_PATTERNS:][::-1], axis=0)).max(axis=1).cumsum()
    first = len(path) - 1 - min(int(np.searchsorted(way, _RUN_UP_V)) + 1, len(way))
    # A gate that rests along that way remembers its last move before it.
    resting = np.ptp(path[first:], axis=0) == 0
    last_moves = (np.flatnonzero(gate != gate[-1])[-1:] for gate in path[:, resting].T)
    return sorted(np.concatenate([*last_moves, np.arange(first, len(path) - 1)]).tolist())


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
        self, rack: Rack, patterns: Floats, start: int, ledger: Ledger, steadiness: Steadiness
    ) -> None:
        self._rack, self._patterns, self._ledger = rack, patterns, ledger
        self._steadiness = steadiness
        self._conductance, self._time = np.full((2, len(patterns)), np.nan)
        self._missing = np.arange(len(patterns)) >= start
        self._withdrawn = np.zeros(len(patterns), bool)
        if ledger.readings:
            self._note(ledger.readings)

    def chunks(self) -> Iterator[Readings]:
        """Readings as they are taken. Spoiled ones come again: as withdrawn, and then anew."""
        length = block_length(self._rack, self._patterns)
        unchecked = self._standing()  # nothing vouches for what an interrupted run has left
        while True:
            block = np.flatnonzero(self._missing)[:length]
            yield from self._measure(block)
            window = np.r_[unchecked, block]
            changes = self._check(window)
            if not changes and not self._missing.any():
                changes = self._check_whole(len(window))
            if changes:
                yield from self._withdraw(changes)
                # What a jump has spared is checked again, since it may have reached further.
                unchecked = self._standing()[-length:]
            elif self._missing.any():
                unchecked = window[-SHORTEST_CHECKED:]  # which ties each block to the last
            else:
                return

    def _note(self, readings: Readings) -> None:
        rows = slice(readings.start, readings.stop)
        self._conductance[rows], self._time[rows] = readings.conductance, readings.time
        self._missing[rows] = self._withdrawn[rows] = readings.status == Status.WITHDRAWN

    def _standing(self) -> Indices:
        """The patterns that have a reading which stands, in the order of time."""
        standing = np.flatnonzero(~self._missing & np.isfinite(self._time))
        return standing[np.argsort(self._time[standing], kind="stable")]

    def _runs(self, indices: Indices) -> list[Indices]:
        """Ascending indices, cut wherever they skip one, and around withdrawn ones."""
        cuts = (np.diff(indices) != 1) | np.diff(self._withdrawn[indices])
        return np.split(indices, np.flatnonzero(cuts) + 1) if len(indices) else []

    def _measure(self, block: Indices) -> Iterator[Readings]:
        for run in self._runs(block):
            again = self._withdrawn[run[0]]
            for readings in settled(self._rack, self._patterns[: run[-1] + 1], int(run[0])):
                self._note(readings)
                yield readings.marked(Status.REMEASURED) if again else readings

    def _withdraw(self, changes: list[Change]) -> Iterator[Readings]:
        spoils = np.any([change.spoils(self._time, self._time) for change in changes], axis=0)
        spoiled = np.flatnonzero(spoils & ~self._missing)
        for run in self._runs(spoiled):
            status = np.full(len(run), Status.WITHDRAWN, np.int8)
            readings = Readings(
                int(run[0]), self._patterns[run], self._conductance[run], self._time[run], status
            )
            self._note(readings)
            yield readings
        self._steadiness.lose(changes, len(spoiled) / len(self._patterns) or _SHARE_OF_A_SURVEY)

    def _check(self, window: Indices) -> list[Change]:
        """Read a few of the window's patterns again."""
        if not len(window):
            return []
        checks = _quick_checks(self._patterns, window)
        again = take_checks(self._rack, self._ledger, self._patterns, checks)
        if not self._steadiness.knows_white(self._rack.settling_s):
            repeats = take_checks(self._rack, self._ledger, self._patterns, checks[[-1] * REPEATS])
            self._steadiness.note_repeats(np.diff(repeats.conductance), self._rack.settling_s)
        return self._survey(window, self._pairs(checks, again.time, again.conductance), _HINT)

    def _check_whole(self, checked: int) -> list[Change]:
        """By the batch's own repeats; failing those, by its oldest readings if it was long."""
        standing = self._standing()
        which = np.unique(self._patterns[standing], axis=0, return_inverse=True)[1].ravel()
        order = np.argsort(which, kind="stable")
        repeated = np.flatnonzero(np.diff(which[order]) == 0)
        first, second = standing[order[repeated]], standing[order[repeated + 1]]
        if len(repeated) >= SHORTEST_CHECKED:
            pairs = self._pairs(first, self._time[second], self._conductance[second])
            return self._survey(standing, pairs, PROOF)
        if checked < len(standing):
            return self._survey(standing, self._retraced(standing[:_OLDEST_CHECKS]), _HINT)
        return []

    def _survey(self, window: Indices, pairs: Pairs, hint: float) -> list[Change]:
        """While the pairs hint at a change, retrace more of the window, until it is proved."""
        if not (hints := self._steadiness.changes(pairs, hint)):
            return []
        times, unasked = self._time[window], np.ones(len(window), bool)
        retraced = []
        count = min(_FIRST_LOOK + int(hints[0].evidence), _SURVEYED)
        for done in range(_SURVEY_ROUNDS):
            chosen = spread(np.flatnonzero(hints[0].covers(times) & unasked), count)
            if done or not len(chosen):  # others show where it begins and ends
                chosen = np.r_[chosen, spread(np.flatnonzero(unasked)[::-1], count)]
            if not len(chosen):
                break
            unasked[chosen], count = False, _SURVEYED
            retraced.append(self._retraced(window[chosen]))
            pairs = Pairs.joined(retraced)
            if not (hints := self._steadiness.changes(pairs, _HINT)):
                return []
            if done and hints[0].evidence >= _SURE:
                break
        return self._steadiness.to_mend(pairs)

    def _retraced(self, indices: Indices) -> Pairs:
        """Read each pattern twice, after running up to it along the batch's own path."""
        indices = nearest_first(self._patterns, indices, self._rack.conductor.position())
        route, read = [], []
        for index in indices.tolist():
            run_up = _run_up(self._patterns[: index + 1])
            route += [*run_up, index, index]
            read += [False] * len(run_up) + [True, True]
        again = take_checks(
            self._rack, self._ledger, self._patterns, np.array(route), np.array(read)
        )
        first, second = again.conductance.reshape(-1, 2).T
        self._steadiness.note_repeats(second - first, self._rack.settling_s)
        return self._pairs(indices, again.time[::2], (first + second) / 2, readings=1.5)

    def _pairs(self, indices: Indices, times: Floats, again: Floats, readings: float = 2) -> Pairs:
        slopes = slopes_along(self._patterns, self._conductance)[indices]
        difference = again - self._conductance[indices]
        steps = np.nan_to_num(np.diff(self._conductance, prepend=np.nan)[indices])
        unsettled = UNSETTLED * np.hypot(steps, np.diff(again, prepend=again[0]))
        return Pairs.of(self._time[indices], times, difference, slopes, readings, unsettled)
