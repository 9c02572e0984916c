"""The block, which is the unit of acquisition: a path of the gates, and the readings along it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mesoq.typing import Floats


@dataclass(frozen=True)
class Block:
    """A waveform for all gates. Each row is held for ``dwell_s``, and read at the end of that.

    Row 0 is where the gates stand. From one row to the next, no gate moves by more than its
    largest step, or by more than its slew rate allows in one dwell. A wait is a repeated row.
    """

    volts: Floats  # (rows, gates), at the sample
    dwell_s: float

    @property
    def listed(self) -> list[int]:
        """The gates that get a list. If none moves, the first does: a list gives the triggers."""
        return np.flatnonzero(np.ptp(self.volts, axis=0)).tolist() or [0]


@dataclass(frozen=True)
class Trace:
    """One unsettled reading for each row of a block. Times are those of ``perf_counter``."""

    moved_at: Floats  # (rows,): when the gates took each row's voltages
    read_at: Floats  # (rows,)
    conductance: Floats  # (rows,), in e^2/h
    raw: Mapping[str, Floats] = field(default_factory=dict)  # as in a ``Reading``


class Response(NamedTuple):
    """How the readout follows the gates, by the instruments' settings."""

    time_constant_s: float  # of each of the filter's equal RC poles
    poles: int
    average_s: float = 0.0  # a moving average behind them: a sync filter, or a meter's aperture
    line_s: float = 0.0  # the time constant of the sources' output filters and the gate lines


class ListLimits(NamedTuple):
    """What a rack can play from a hardware-timed list."""

    shortest_dwell_s: float
    most_rows: int
    longest_s: float  # of one block
    overhead_s: float  # to upload, verify, arm and fetch one block
