"""A batch of readings, complete or not, as a curve or a map."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mesoq.instruments.readings import Readings
from mesoq.instruments.storage.database import setpoint_values

_MOST_POINTS = 2**20


class Picture:
    """The latest conductance at each point of a batch, and NaN where there is none yet.

    ``values`` is (points,) for a curve and (rows, columns) for a map. ``labels`` and ``ends`` name
    and bound those dimensions. A batch without setpoints is a curve against the reading's number.
    """

    def __init__(self, header: Mapping[str, Any]) -> None:
        self._header = header
        extent = {name: own for name, own in header.get("extent", {}).items() if own[2] > 1}
        self._names = list(extent) if len(extent) <= 2 else []
        units = header.get("units", {})
        self.labels = [f"{name} ({units.get(name, 'V')})" for name in self._names] or ["Reading"]
        spans = [extent[name] for name in self._names] or [
            (1, header["planned"], header["planned"])
        ]
        self.ends = [(low, high) for low, high, _ in spans]
        most = round(_MOST_POINTS ** (1 / len(spans)))
        self.values = np.full([min(count, most) for _, _, count in spans], np.nan)
        self.count = 0

    def add(self, readings: Readings) -> None:
        """Put further readings in their places."""
        setpoints = setpoint_values(self._header, readings) if self._names else {}
        along = [setpoints[name] for name in self._names] or [readings.index.astype(float) + 1]
        places = tuple(
            np.rint(np.interp(values, ends, (0, size - 1))).astype(int)
            for values, ends, size in zip(along, self.ends, self.values.shape, strict=True)
        )
        self.values[places] = readings.conductance
        self.count += len(readings)

    def positions(self, dimension: int) -> Any:
        """The setpoints along one dimension of ``values``."""
        return np.linspace(*self.ends[dimension], self.values.shape[dimension])
