"""The two things that a batch asks of a rack: settled readings, and a trace along a path.

Either is timed by the computer, or played from a hardware list where the rack has one.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mesoq.errors import FaultError
from mesoq.instruments.acquisition.protocols import Guarded, Readable
from mesoq.instruments.blocks import Block, ListLimits, Response, Trace
from mesoq.instruments.guard import clock
from mesoq.instruments.readings import Reading, Readings, Spoiled, Status
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.instruments.acquisition.filter import Filter

Counts = NDArray[np.int64]

_TRIES = 5  # for one reading
_BLOCK_TRIES = 4
_BLOCK_S = 3.0  # of a block that the computer times; the readout's status is asked after each
_SHORTEST_DWELL_S = 0.005  # the computer's clock cannot place a reading much better
_DWELLS_TO_SETTLE = 16
# On a slow link, the meters' and the sources' other settings are asked only now and then. Each
# takes a thirtieth of the time, which no wait hides.
_SLOW_ASKING_S, _RARE_QUESTIONS = 0.03, 2 / 30
_SLEW_BOUND = 0.95  # of a dwell; a step that must wait so long for its slew rate waits no more
_PAUSE_S = 0.05  # before a third try, and growing after it
_MOST_LOST = 0.5  # of a flown block's readings
_ROUNDED = 1.01  # resolutions, by which a source's step may exceed the one asked for
_FEWEST_LISTED = 4  # patterns; fewer do not repay the upload


def settled_reading(
    hardware: Readable, wait_until: Callable[[float], None]
) -> tuple[Reading, Status]:
    """Wait for the filter, and read. Each try waits anew, since a filter remembers an overload."""
    for attempt in range(_TRIES):
        if attempt > 1:
            wait_until(clock.now() + _PAUSE_S * attempt**2)
        began = clock.now()
        try:
            wait_until(began + hardware.settling_time())
            reading = hardware.read_out()
            if not math.isfinite(reading.conductance):
                raise Spoiled(f"the conductance came out as {reading.conductance}")
            return reading, Status.RETRIED if attempt else Status.FIRST_TRY
        except Spoiled as error:
            reason = error
    raise FaultError(f"no good reading in {_TRIES} tries: {reason}")


@dataclass(frozen=True)
class Waveform:
    """Straight moves from each of ``corners`` (moves + 1, gates) to the next.

    Move n takes ``steps[n]`` equal steps and ``rows[n]`` rows; the rows left over are a wait.
    """

    corners: Floats
    steps: Counts
    rows: Counts
    dwell_s: float

    def volts(self, first: int, stop: int) -> Floats:
        """The rows from ``first`` up to ``stop``. Row 0 is the first corner."""
        ends, row = np.cumsum(self.rows), np.arange(first, stop)
        move = np.searchsorted(ends, row)
        left = np.maximum(1 - (row - ends[move] + self.rows[move]) / self.steps[move], 0)
        start, target = self.corners[move], self.corners[move + 1]
        volts = target + left[:, None] * (start - target)
        return np.asarray(volts.clip(np.minimum(start, target), np.maximum(start, target)))


class Rack:
    """A guarded conductor for the length of one batch. Times are seconds since 1970."""

    def __init__(self, conductor: Guarded) -> None:
        self.conductor, self._hardware = conductor, conductor.shielded
        self.ramps = conductor.ramp_limits
        self._epoch = time.time() - clock.now()

    @cached_property
    def response(self) -> Response | None:
        """How the readout follows the gates, if that is known."""
        return self._hardware.response()

    @cached_property
    def filter(self) -> "Filter":
        """The same as an impulse response. Only a rack that knows it can fly."""
        from mesoq.instruments.acquisition.filter import Filter  # SciPy is slow to import

        assert self.response is not None
        return Filter.of(self.response)

    @cached_property
    def lists(self) -> ListLimits | None:
        """What the rack can play by hardware, if anything."""
        return self._hardware.list_limits()

    @cached_property
    def settling_s(self) -> float:
        """The wait before a settled reading."""
        return self._hardware.settling_time()

    @cached_property
    def _asking_s(self) -> float:
        return _seconds_of(self._hardware.settling_time)

    @cached_property
    def _unsettled_s(self) -> float:
        try:
            return _seconds_of(self._hardware.read_unsettled)
        except Spoiled:
            return self._asking_s / 3

    def dwell_for(self, step: Floats) -> float:
        """The shortest dwell after which each gate may take a step of this size again."""
        slewing = np.where(step > 0, (step + _ROUNDED * self.ramps.resolution) / self.ramps.slew, 0)
        shortest_s = self.lists.shortest_dwell_s if self.lists else _SHORTEST_DWELL_S
        return max(float(slewing.max()), shortest_s)

    def steps_for(self, distance: Floats, dwell_s: float) -> Counts:
        """How many steps each of the moves (..., gates) needs, at one step a dwell."""
        slewed = dwell_s * self.ramps.slew - _ROUNDED * self.ramps.resolution
        largest = np.minimum(self.ramps.stride, slewed * (1 + 1e-12)).clip(1e-300)
        return np.asarray(np.ceil(distance / largest).max(axis=-1).clip(1), np.int64)

    def step(self, volts: Floats, read: ArrayLike = True) -> Iterator[Readings]:
        """Visit the patterns in turn, and take settled readings, which are numbered from 0.

        Where ``read`` is false, the gates only pass through the pattern.
        """
        read = np.broadcast_to(read, len(volts))
        if len(volts) >= _FEWEST_LISTED and self.lists:
            yield from self._step_by_list(volts, read)
            return
        done = 0
        for pattern, wanted in zip(volts, read, strict=True):
            if wanted:
                yield self.visit(pattern, done)
                done += 1
            else:
                self.conductor.go_to(pattern)

    def visit(self, volts: Floats, index: int = 0) -> Readings:
        """Ramp to one pattern, and take a settled reading there."""
        self.conductor.go_to(volts)
        reading, status = settled_reading(self._hardware, self.conductor.wait_until)
        read_at = clock.now()
        self.conductor.require_at(volts)  # or the reading is of some other pattern
        return Readings(
            index,
            volts[None],
            np.array([reading.conductance]),
            np.array([self._epoch + read_at]),
            np.array([status], np.int8),
            {name: np.array([value]) for name, value in reading.raw.items()},
        )

    def fly(self, waveform: Waveform) -> Iterator[Readings]:
        """An unsettled reading for each row but row 0, where the gates must stand already.

        The raw signal ``moved`` tells when the gates took the row's voltages.
        """
        return self._blocks(waveform, np.empty(0, np.int64))

    def stepping_seconds(self, visits: Floats) -> float:
        """How long ``step`` takes from the first of these patterns through the others."""
        if len(visits) > _FEWEST_LISTED and self.lists:
            return self.flying_seconds(self._stepping_waveform(visits, True))
        waiting_s = max(self.settling_s, self._asking_s)  # the settings are asked meanwhile
        reading_s = waiting_s + self._hardware.reading_share() * self._asking_s
        seconds = float(self.conductor.travel_seconds(visits).sum()) + (len(visits) - 1) * reading_s
        is_slow = self._asking_s > max(self.settling_s, _SLOW_ASKING_S)
        return seconds * (1 + _RARE_QUESTIONS) if is_slow else seconds

    def flying_seconds(self, waveform: Waveform) -> float:
        """How long ``fly`` takes, at the speed that the links have now."""
        rows = int(waveform.rows.sum())
        blocks = math.ceil(rows / self._rows_in_a_block(waveform.dwell_s))
        if self.lists:
            return (rows + blocks) * waveform.dwell_s + blocks * self.lists.overhead_s
        query_s = self.conductor.query_seconds()
        moving = np.count_nonzero(np.diff(waveform.corners, axis=0), axis=1)
        # A step is a read, a write and a read-back. The slew's clock starts after the last.
        talking = 3 * query_s * moving + self._unsettled_s
        row_s = np.maximum(waveform.dwell_s + 2 * query_s * (moving > 0), talking)
        checking_s = 1.5 * self._asking_s + query_s * waveform.corners.shape[1]
        return float(row_s @ waveform.rows + blocks * checking_s)

    def _stepping_waveform(self, visits: Floats, read: NDArray[np.bool_] | bool) -> Waveform:
        # Short dwells waste less on rounding, but a step must stay well above the resolution.
        stride_s = float((self.ramps.stride / self.ramps.slew).min())
        dwell_s = max(
            min(self.settling_s / _DWELLS_TO_SETTLE, stride_s),
            self.dwell_for(np.minimum(20 * self.ramps.resolution, self.ramps.stride)),
        )
        steps = self.steps_for(np.abs(np.diff(visits, axis=0)), dwell_s)
        waits = max(math.ceil(self.settling_s / dwell_s) - 1, 0)  # the last step's dwell counts
        return Waveform(visits, steps, steps + waits * np.asarray(read), dwell_s)

    def _step_by_list(self, volts: Floats, read: NDArray[np.bool_]) -> Iterator[Readings]:
        found = self.conductor.position()
        here = np.where(abs(found - volts[0]) <= self.ramps.resolution, volts[0], found)
        waveform = self._stepping_waveform(np.vstack([here, volts]), read)
        settled = np.cumsum(waveform.rows)[read]
        for block in self._blocks(waveform, settled):
            first, stop = np.searchsorted(settled, [block.start, block.stop])
            if stop > first:
                readings = block.rows(settled[first:stop] - block.start, int(first))
                raw = {name: column for name, column in readings.raw.items() if name != "moved"}
                yield replace(readings, raw=raw)

    def _rows_in_a_block(self, dwell_s: float) -> int:
        limits = self.lists or ListLimits(0.0, 2**16, _BLOCK_S, 0.0)
        return max(min(int(limits.longest_s / dwell_s), limits.most_rows) - 1, 1)

    def _blocks(self, waveform: Waveform, needed: Counts) -> Iterator[Readings]:
        """Readings numbered by their rows. Those in the rows ``needed`` must be numbers."""
        total, length = int(waveform.rows.sum()), self._rows_in_a_block(waveform.dwell_s)
        for first in range(0, total, length):
            block = Block(waveform.volts(first, min(first + length, total) + 1), waveform.dwell_s)
            inside = slice(*np.searchsorted(needed, [first + 1, first + len(block.volts)]))
            trace, status = self._good_trace(block, needed[inside] - first)
            yield Readings(
                first + 1,
                block.volts[1:],
                trace.conductance[1:],
                self._epoch + trace.read_at[1:],
                np.full(len(block.volts) - 1, status, np.int8),
                {name: values[1:] for name, values in trace.raw.items()}
                | {"moved": self._epoch + trace.moved_at[1:]},
            )

    def _good_trace(self, block: Block, needed: Counts) -> tuple[Trace, Status]:
        for attempt in range(_BLOCK_TRIES):
            try:
                if attempt:
                    self.visit(block.volts[0])  # back to the start, until the filter has forgotten
                trace = self.conductor.play(block) if self.lists else self._timed_here(block)
                lost = ~np.isfinite(trace.conductance)
                if lost[needed].any() or (not len(needed) and lost[1:].mean() > _MOST_LOST):
                    raise Spoiled("its signals give no conductance")
                return trace, Status.RETRIED if attempt else Status.FIRST_TRY
            except Spoiled as error:
                reason = error
        raise FaultError(f"no good block of readings in {_BLOCK_TRIES} tries: {reason}")

    def _timed_here(self, block: Block) -> Trace:
        conductor, hardware = self.conductor, self._hardware
        conductor.check_block(block)
        moved_at, read_at, lasted, conductance = np.full((4, len(block.volts)), np.nan)
        raw: dict[str, Floats] = {}
        hardware.begin_trace()
        due = 0.0
        for row in range(1, len(block.volts)):
            # The guard's wait for the slew limit ends a little later, and has its talk in it.
            conductor.wait_until(due)
            moved_at[row] = conductor.step_to(block.volts[row])
            slewing = self.ramps.seconds(np.abs(block.volts[row] - block.volts[row - 1])).max()
            due = moved_at[row] + block.dwell_s if slewing < _SLEW_BOUND * block.dwell_s else 0.0
            conductor.wait_until(moved_at[row] + _SHORTEST_DWELL_S / 3)  # well after the step
            asked = clock.now()
            reading = hardware.read_unsettled()
            lasted[row], conductance[row] = clock.now() - asked, reading.conductance
            read_at[row] = asked + lasted[row] / 2
            for name, value in reading.raw.items():
                raw.setdefault(name, np.full(len(block.volts), np.nan))[row] = value
        hardware.end_trace()
        conductor.require_at(block.volts[-1])
        # A reading that was held up has no known time, and the filter has moved on meanwhile.
        patience_s = max(self.filter.time_constant_s, _SHORTEST_DWELL_S / 5)
        conductance[lasted > np.nanmedian(lasted) + patience_s] = np.nan
        return Trace(moved_at, read_at, conductance, raw)


def _seconds_of(ask: Callable[[], object]) -> float:
    """The median time that three askings take."""
    seconds = []
    for _ in range(3):
        began = clock.now()
        ask()
        seconds.append(clock.now() - began)
    return float(np.median(seconds))
