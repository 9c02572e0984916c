"""A batch of readings, complete or not, as curves or maps."""

from itertools import compress

import numpy as np

from mesoq.files import Json
from mesoq.instruments.readings import Readings
from mesoq.instruments.storage.database import setpoint_values
from mesoq.procedures.curves import MAIN, Quantity, Setpoints
from mesoq.typing import Floats

_MOST_POINTS = {1: 2**20, 2: 2**10}  # along each dimension, for a curve and for a map
_BACKGROUND_POINTS = 2**14  # in all, between which a background is interpolated
_NUMBER = "Reading"


class Picture:
    """The latest value of each signal at each point of a batch, and NaN where there is none yet.

    Each of ``signals`` is (points,) for a curve and (rows, columns) for a map, with ``dimensions``
    in that order. A batch without setpoints is a curve against the reading's number.
    """

    def __init__(self, header: Json) -> None:
        self._header = header
        spans = {name: span for name, span in header.get("extent", {}).items() if span[2] > 1}
        units = {_NUMBER: ""} | header.get("units", {})
        self.has_setpoints = len(spans) in _MOST_POINTS
        if not self.has_setpoints:
            spans = {_NUMBER: (1, header["planned"], header["planned"])}
        most = _MOST_POINTS[len(spans)]
        self.dimensions = [
            Setpoints(name, units.get(name, "V"), np.linspace(low, high, min(count, most)))
            for name, (low, high, count) in spans.items()
        ]
        shape = [len(dimension.values) for dimension in self.dimensions]
        channels = [Quantity(name, units[name]) for name in header.get("channels", ())]
        self.signals = {signal: np.full(shape, np.nan) for signal in (MAIN, *channels)}
        self.latest: dict[Quantity, float] = {}
        self.count = 0
        self._volts = np.empty((0, len(header["backend"]["gates"])))  # the lowest and the highest

    @property
    def driven_gates(self) -> list[str]:
        """Those that have moved within the batch."""
        moved = self._volts[0] != self._volts[-1]
        return list(compress(self._header["backend"]["gates"], moved))

    def add(self, readings: Readings) -> None:
        """Put further readings in their places."""
        setpoints = {_NUMBER: readings.index + 1} | setpoint_values(self._header, readings)
        places = []
        for dimension in self.dimensions:
            ends = dimension.values[[0, -1]]
            place = np.interp(setpoints[dimension.name], ends, (0, len(dimension.values) - 1))
            places.append(np.rint(place).astype(int))
        read = readings.signals([signal.name for signal in self.signals if signal != MAIN])
        for values, column in zip(self.signals.values(), read.T, strict=True):
            values[tuple(places)] = column
        self.latest = dict(zip(self.signals, read[-1], strict=True))
        volts = np.vstack([self._volts, readings.volts])
        self._volts = np.array([volts.min(axis=0), volts.max(axis=0)])
        self.count += len(readings)

    def without_background(self, signal: Quantity) -> Floats:
        """A signal less its smooth part, as ``characterize`` separates that."""
        from scipy.ndimage import zoom

        from mesoq.reservoir.device.background import separate

        values = self.signals[signal].copy()
        meshes = np.meshgrid(*(dimension.values for dimension in self.dimensions), indexing="ij")
        most = round(_BACKGROUND_POINTS ** (1 / values.ndim))
        kept = np.ix_(
            *(np.linspace(0, n - 1, min(n, most)).round().astype(int) for n in values.shape)
        )
        points = np.column_stack([mesh[kept].ravel() for mesh in meshes])
        background = separate(points, values[kept].ravel()).background(points)
        coarse = background.reshape(values[kept].shape)
        flat: Floats = values - zoom(coarse, np.divide(values.shape, coarse.shape), mode="nearest")
        return flat
