"""Taking one batch on a rack in the way that it asks for, and foreseeing how long that takes."""

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mesoq.batches import How, InOrder, Scattered, Tabulated
from mesoq.errors import InputError
from mesoq.instruments.acquisition.axes import along_axes, axis_seconds
from mesoq.instruments.acquisition.protocols import Guarded
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.steadiness import Steadiness, report, time_of_day
from mesoq.instruments.acquisition.stepping import (
    SHORTEST_CHECKED,
    CheckedBatch,
    checking_seconds,
    settled,
)
from mesoq.instruments.readings import Ledger, Readings
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.instruments.acquisition.flying import FlyingScan

_WORTH_FLYING = 0.7  # of the time that stepping takes


class Acquisition:
    """Takes the batches of one conductor, each by stepping or flying, and estimates their time."""

    def __init__(self, conductor: Guarded) -> None:
        self._conductor = conductor
        self._steadiness = Steadiness(conductor)

    def seconds(self, patterns: Floats, how: How) -> float:
        """The time for checked patterns on a calm sample, from where the gates stand."""
        seconds = axis_seconds(self._conductor, len(patterns), how)
        if not len(patterns):
            return 0.0
        rack, start = Rack(self._conductor), self._conductor.position()
        if scan := self._scan(rack, patterns, how):
            return scan.seconds(start)
        if not isinstance(how, InOrder):
            seconds += checking_seconds(rack, patterns, self._steadiness)
        return seconds + rack.stepping_seconds(np.vstack([start, patterns]))

    def chunks(
        self, patterns: Floats, start: int, how: How, ledger: Ledger | None
    ) -> Iterator[Readings]:
        """Refuse a batch that cannot be taken so; else yield its readings from ``start`` on."""
        rack = Rack(self._conductor)
        ledger = ledger or Ledger(channels=list(self._conductor.channels))
        if ledger.readings and ledger.readings.has_fits:
            start, ledger.readings = 0, None  # cut off as it was stored; the trace has it all
        scan = None if start else self._scan(rack, patterns, how)
        unchecked = along_axes(self._conductor, patterns, start, how, partial(settled, rack))
        self._conductor.flight = None

        def readings() -> Iterator[Readings]:
            self._steadiness.begin_batch()
            if scan and (flown := scan.take(ledger)):
                fitted, self._conductor.flight = flown
                yield fitted
            elif isinstance(how, InOrder) or len(patterns) < SHORTEST_CHECKED:
                yield from unchecked
            else:
                yield from CheckedBatch(rack, patterns, start, ledger, self._steadiness).chunks()

        def guarded() -> Iterator[Readings]:
            if start >= len(patterns) and not ledger.readings:
                return
            taken = [ledger.readings] if ledger.readings else []
            with self._conductor.measuring():
                for chunk in readings():
                    taken.append(chunk)
                    yield chunk
                may_hold_jumps = taken and (scan is None or scan.may_hold_jumps)
                if may_hold_jumps and isinstance(how, InOrder) and how.setpoints:
                    self._mark_jumps(rack, ledger, Readings.joined(taken), how)

        return guarded()

    def _mark_jumps(self, rack: Rack, ledger: Ledger, sweep: Readings, how: InOrder) -> None:
        """Report each charge jump, and note the first pattern after it."""
        from mesoq.instruments.acquisition.seams import jumps_in_sweep, sides_of_jumps

        names, inner = self._conductor.limits.names, how.setpoints[-1]
        values = sweep.volts[:, names.index(inner)] if inner in names else sweep.raw[inner]
        # A sweep that was to fly may leave its order to make sure, as its scan would have.
        is_unsure = how.fly and not sweep.has_fits
        if is_unsure and not sides_of_jumps(rack, ledger, self._steadiness, sweep, values):
            return
        for jump in jumps_in_sweep(sweep.conductance, values, self._steadiness):
            index = math.ceil(jump.at)
            when = f"at about {time_of_day(sweep.time[index])}"
            seam = f"{jump.size:.2g} e^2/h {when}, before its reading {sweep.start + index}"
            if index % len(np.unique(values)):
                message = f"The sweep shows a charge jump of {seam}."
                report(self._conductor, "jump", message, sweep.time[index])
                ledger.jumps.append(sweep.start + index)
            else:
                message = (
                    f"Two lines of the sweep differ by {seam}. That is a feature of the sample "
                    "that runs along them, or a charge jump just at the turn."
                )
                report(self._conductor, "seam", message, sweep.time[index])

    def _scan(self, rack: Rack, patterns: Floats, how: How) -> "FlyingScan | None":
        """The flying scan that takes this batch, if one does."""
        if isinstance(how, Scattered) or not len(patterns):
            return None
        if isinstance(how, InOrder) and not how.fly:
            return None
        if rack.response is None:
            if isinstance(how, InOrder) and how.setpoints:
                raise InputError("a flying scan needs the readout's filter, and it is not known")
            return None
        from mesoq.instruments.acquisition.flying import FlyingSweep
        from mesoq.instruments.acquisition.flying_table import FlyingTable
        from mesoq.instruments.acquisition.routes import EvenGrid

        if not isinstance(how, Tabulated):
            return FlyingSweep(rack, patterns, self._steadiness)
        if not (grid := EvenGrid.of(patterns, how.passes)):
            return None
        scan = FlyingTable(rack, patterns, self._steadiness, grid)
        # By the settings alone, so that a run and its dry run choose alike.
        ramps = (np.abs(np.diff(patterns, axis=0)) / rack.ramps.slew).max(axis=1).sum()
        stepping = ramps + len(patterns) * rack.settling_s
        return scan if scan.nominal_seconds() < _WORTH_FLYING * stepping else None
