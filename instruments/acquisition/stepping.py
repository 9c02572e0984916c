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
    UNSETTLED,
    Indices,
    nearest_first,
    runs_of,
    spread,
    take_checks,
    white_noise,
)
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.steadiness import Steadiness, spoiled_by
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
_LEEWAY = np.arange(-10, 11)  # places by which a check may move, to shorten the way
_REPEATS = 6  # of one pattern, which give a first idea of the white noise
_HINT = 1.8  # the evidence that is worth a survey
_GROWTH = 0.14  # of the evidence with each pattern of a survey, which keeps it going
_FIRST_LOOK = 4  # readings that a survey repeats at first
_SURVEY_ROUNDS, _SURVEYED = 4, 10  # so many suspects a round, and as many others
_SURE = 3 * PROOF  # a survey needs no further round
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
    if not steadiness.knows_white(rack.settling_s, _REPEATS):
        seconds += rack.stepping_seconds(patterns[[0] * (_REPEATS + 2)])
    return seconds


def _quick_checks(patterns: Floats, block: Indices) -> Indices:
    """A short route through a few of a block's readings, from its end."""
    count = np.clip(len(block) // _READINGS_TO_A_CHECK, _FEWEST_CHECKS, _MOST_CHECKS)
    oldest = spread(block[:SHORTEST_CHECKED], _OLDEST_CHECKS)
    places = spread(np.arange(len(block)), count)[1:, None] + _LEEWAY
    choices = np.r_[oldest[:, None].repeat(len(_LEEWAY), 1), block.take(places, mode="clip")]
    return nearest_first(patterns, choices, patterns[block[-1]])


def _run_up(path: Floats) -> list[int]:
    """The patterns to pass, so that each gate arrives at the path's end as it first did."""
    way = np.abs(np.diff(path[-_RUN_UP_PATTERNS:][::-1], axis=0)).max(axis=1).cumsum()
    first = len(path) - 1 - min(int(np.searchsorted(way, _RUN_UP_V)) + 1, len(way))
    # A gate that rests along that way remembers its last move before it.
    resting = np.ptp(path[first:], axis=0) == 0
    last_moves = (np.flatnonzero(gate != gate[-1])[-1:] for gate in path[:, resting].T)
    return sorted(np.concatenate([*last_moves, np.arange(first, len(path) - 1)]).tolist())


def settled(rack: Rack, patterns: Floats, start: int) -> Iterator[Readings]:
    """The patterns from ``start`` on, with no checks, in chunks of about a second.

    If the batch fails, what was read is passed on first.
    """
    waiting: list[Readings] = []
    began = previous = clock.now()
    try:
        for new in rack.step(patterns[start:]):
            waiting.append(replace(new, start=start + new.start))
            # Look one reading ahead: with a long time constant, each is stored at once.
            if 2 * clock.now() - previous - began >= _CHUNK_S:
                chunk, waiting = Readings.joined(waiting), []
                yield chunk
                began = clock.now()
            previous = clock.now()
    finally:
        if waiting:
            yield Readings.joined(waiting)


class CheckedBatch:
    """Measures the patterns from ``start`` on, and checks them and those stored in the ledger."""

    def __init__(
        self, rack: Rack, patterns: Floats, start: int, ledger: Ledger, steadiness: Steadiness
    ) -> None:
        self._rack, self._patterns, self._ledger = rack, patterns, ledger
        self._steadiness = steadiness
        self._conductance, self._time = np.full((2, len(patterns)), np.nan)
        self._missing = np.arange(len(patterns)) >= start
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
        self._missing[rows] = readings.status == Status.WITHDRAWN

    def _standing(self) -> Indices:
        """The patterns that have a reading which stands, in the order of time."""
        standing = np.flatnonzero(~self._missing & np.isfinite(self._time))
        return standing[np.argsort(self._time[standing], kind="stable")]

    def _measure(self, block: Indices) -> Iterator[Readings]:
        for run in runs_of(block):
            if run[0]:  # after the way from the checks, one wait may not settle the filter
                self._rack.visit(self._patterns[run[0] - 1])
            for readings in settled(self._rack, self._patterns[: run[-1] + 1], int(run[0])):
                readings.status[np.isfinite(self._time[readings.index])] = Status.REMEASURED
                self._note(readings)
                yield readings

    def _withdraw(self, changes: list[Change]) -> Iterator[Readings]:
        spoiled = np.flatnonzero(spoiled_by(changes, self._time, self._time) & ~self._missing)
        self._missing[spoiled] = True
        status = np.full(len(self._time), Status.WITHDRAWN, np.int8)
        whole = Readings(0, self._patterns, self._conductance, self._time, status)
        yield from (whole.rows(run, int(run[0])) for run in runs_of(spoiled))
        self._steadiness.lose(changes, len(spoiled) / len(self._patterns) or _SHARE_OF_A_SURVEY)

    def _check(self, window: Indices) -> list[Change]:
        """Read a few of the window's patterns again."""
        if not len(window):
            return []
        checks = _quick_checks(self._patterns, window)
        pairs = self._reread(checks)
        white_noise(self._rack, self._ledger, self._patterns, self._steadiness, _REPEATS)
        return self._survey(window, pairs, _HINT)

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
        times, unasked = self._time[window], np.ones(len(window), bool)
        retraced: list[Pairs] = []
        while hints := self._steadiness.changes(pairs, hint):
            is_past = hints[0].spoiled[1] < pairs.second_at.min()  # or it may touch the survey
            is_sure = len(retraced) > 1 and hints[0].evidence >= _SURE and is_past
            if is_sure or len(retraced) == _SURVEY_ROUNDS or not unasked.any():
                return self._steadiness.to_mend(self._steadiness.changes(pairs), pairs)
            if len(retraced) != 1:  # a first look is too small to tell where the change lies
                covered = hints[0].covers(times)
            suspects = np.flatnonzero(covered & unasked)
            chosen = spread(suspects, 2 * (_SURVEYED if retraced else _FIRST_LOOK))[::-2]
            if retraced or not len(chosen):  # others show where it begins and ends
                others = np.flatnonzero(unasked)
                chosen = np.r_[chosen, others[:_OLDEST_CHECKS], spread(others[::-1], _SURVEYED)]
            unasked[chosen] = False
            retraced.append(self._retraced(window[chosen]))
            pairs = Pairs.joined(retraced)
            hint = min(_GROWTH * len(pairs.apart), PROOF)
        return []

    def _reread(self, indices: Indices) -> Pairs:
        again = take_checks(self._rack, self._ledger, self._patterns, indices)
        # As if at one moment, so that a hint points into the window and not among the checks.
        return self._pairs(indices, again.time[-1:], again.conductance)

    def _retraced(self, indices: Indices) -> Pairs:
        """Read each pattern twice, after running up to it along the batch's own path."""
        indices = nearest_first(self._patterns, indices[:, None], self._rack.conductor.position())
        route, read = [], []
        for index in indices.tolist():
            run_up = _run_up(self._patterns[: index + 1])
            route += [*run_up, index, index]
            read += [False] * len(run_up) + [True, True]
        again = take_checks(self._rack, self._ledger, self._patterns, route, read)
        first, second = again.conductance.reshape(-1, 2).T
        self._steadiness.note_repeats(second - first, self._rack.settling_s)
        return self._pairs(indices, again.time[::2], (first + second) / 2, readings=1.5)

    def _pairs(self, indices: Indices, times: Floats, again: Floats, readings: float = 2) -> Pairs:
        slopes = slopes_along(self._patterns, self._conductance)[indices]
        difference = again - self._conductance[indices]
        steps = np.nan_to_num(np.diff(self._conductance, prepend=np.nan)[indices])
        unsettled = UNSETTLED * np.hypot(steps, np.diff(again, prepend=again[0]))
        return Pairs.of(self._time[indices], times, difference, slopes, readings, unsettled)
