"""Taking one batch on a rack in the way that it asks for, and foreseeing how long that takes."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mesoq.batches import How, InOrder, Tabulated
from mesoq.errors import InputError
from mesoq.instruments.acquisition.axes import along_axes, axis_seconds
from mesoq.instruments.acquisition.changes import time_of_day
from mesoq.instruments.acquisition.protocols import Guarded
from mesoq.instruments.acquisition.rack import Rack
from mesoq.instruments.acquisition.setbacks import report
from mesoq.instruments.acquisition.stepping import (
    SHORTEST_CHECKED,
    CheckedBatch,
    Noise,
    checking_seconds,
    settled,
)
from mesoq.instruments.readings import Ledger, Readings, Status
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.instruments.acquisition.flying import FlyingScan

_WORTH_FLYING = 0.7  # of the time that stepping takes


class Acquisition:
    """Takes the batches of one conductor, each by stepping or flying, and estimates their time."""

    def __init__(self, conductor: Guarded) -> None:
        self._conductor, self._noise = conductor, Noise()

    def seconds(self, patterns: Floats, how: How) -> float:
        """The time for checked patterns on a calm sample, from where the gates stand."""
        further = axis_seconds(self._conductor, len(patterns), how)
        if not len(patterns):
            return 0.0
        rack = Rack(self._conductor)
        start = self._conductor.position()
        if scan := _scan(rack, patterns, how):
            return scan.seconds(start)
        checks = 0.0 if isinstance(how, InOrder) else checking_seconds(rack, patterns, self._noise)
        return further + checks + rack.stepping_seconds(np.vstack([start, patterns]))

    def chunks(
        self, patterns: Floats, start: int, how: How, ledger: Ledger | None
    ) -> Iterator[Readings]:
        """Refuse a batch that cannot be taken so; else yield its readings from ``start`` on."""
        rack, ledger = Rack(self._conductor), ledger or Ledger()
        if ledger.readings and (ledger.readings.status == Status.FITTED).all():
            start, ledger.readings = 0, None  # cut off as it was stored; the trace has it all
        scan = None if start else _scan(rack, patterns, how)
        raw = along_axes(self._conductor, patterns, start, how, partial(settled, rack))
        self._conductor.flight = None

        def readings() -> Iterator[Readings]:
            if scan and (flown := scan.take(ledger)):
                fitted, self._conductor.flight = flown
                yield fitted
            elif isinstance(how, InOrder) or (len(patterns) < SHORTEST_CHECKED):
                yield from raw
            else:
                yield from CheckedBatch(rack, patterns, start, ledger, self._noise).chunks()

        def guarded() -> Iterator[Readings]:
            if start >= len(patterns) and not ledger.readings:
                return
            taken = [ledger.readings] if ledger.readings else []
            setpoints = how.setpoints if isinstance(how, InOrder) else ()
            with self._conductor.measuring():
                for chunk in readings():
                    taken += [chunk] if setpoints else []
                    yield chunk
            if setpoints and taken:
                ledger.jumps += self._marked_jumps(Readings.joined(taken), setpoints[-1])

        return guarded()

    def _marked_jumps(self, sweep: Readings, inner: str) -> list[int]:
        from mesoq.instruments.acquisition.seams import jumps_in_sweep

        conductor = self._conductor
        names = conductor.limits.names
        values = sweep.volts[:, names.index(inner)] if inner in names else sweep.raw[inner]
        tolerance = conductor.settings.references.tolerance_e2_h
        found = jumps_in_sweep(sweep.conductance, values, tolerance)
        for index, size in found.items():
            message = (
                f"The sweep shows a charge jump of {size:.2g} e^2/h at about "
                f"{time_of_day(sweep.time[index])}, before its reading {sweep.start + index}."
            )
            report(conductor, "jump", message, float(sweep.time[index]))
        return [sweep.start + index for index in found]


def _scan(rack: Rack, patterns: Floats, how: How) -> "FlyingScan | None":
    """The flying scan that takes this batch, if one does."""
    wanted = isinstance(how, InOrder) and how.fly and len(patterns) > 0
    if not wanted and not isinstance(how, Tabulated):
        return None
    from mesoq.instruments.acquisition.flying import FlyingSweep
    from mesoq.instruments.acquisition.flying_table import FlyingTable
    from mesoq.instruments.acquisition.routes import EvenGrid

    if not isinstance(how, Tabulated):
        if rack.response is None:
            raise InputError("a flying scan needs the readout's filter, and it is not known")
        return FlyingSweep(rack, patterns)
    grid = EvenGrid.of(patterns, how.passes)
    if grid is None or rack.response is None:
        return None
    scan = FlyingTable(rack, patterns, grid)
    # By the settings alone, so that a run and its dry run choose alike.
    ramps = (np.abs(np.diff(patterns, axis=0)) / rack.ramps.slew).max(axis=1).sum()
    stepping = ramps + len(patterns) * rack.settling_s
    return scan if scan.nominal_seconds() < _WORTH_FLYING * stepping else None
