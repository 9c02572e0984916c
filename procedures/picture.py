"""A batch of readings, complete or not, as a curve or a map."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mesoq.instruments.readings import Readings
from mesoq.instruments.storage.database import setpoint_values
from mesoq.procedures.curves import Setpoints

_MOST_POINTS = {1: 2**20, 2: 2**10}  # along each dimension, for a curve and for a map
_NUMBER = "Reading"


class Picture:
    """The latest conductance at each point of a batch, and NaN where there is none yet.

    ``values`` is (points,) for a curve and (rows, columns) for a map, with ``dimensions`` in that
    order. A batch without setpoints is a curve against the reading's number.
    """

    def __init__(self, header: Mapping[str, Any]) -> None:
        self._header = header
        spans = {name: span for name, span in header.get("extent", {}).items() if span[2] > 1}
        units = {_NUMBER: ""} | header.get("units", {})
        if len(spans) not in _MOST_POINTS:
            spans = {_NUMBER: (1, header["planned"], header["planned"])}
        most = _MOST_POINTS[len(spans)]
        self.dimensions = [
            Setpoints(name, units.get(name, "V"), np.linspace(low, high, min(count, most)))
            for name, (low, high, count) in spans.items()
        ]
        self.values = np.full([len(dimension.values) for dimension in self.dimensions], np.nan)
        self.count = 0

    def add(self, readings: Readings) -> None:
        """Put further readings in their places."""
        setpoints = {_NUMBER: readings.index + 1} | setpoint_values(self._header, readings)
        places = []
        for dimension in self.dimensions:
            ends, last = dimension.values[[0, -1]], len(dimension.values) - 1
            places.append(
                np.rint(np.interp(setpoints[dimension.name], ends, (0, last))).astype(int)
            )
        self.values[tuple(places)] = readings.conductance
        self.count += len(readings)
