"""Masks, a surface and a readout: all that is needed to answer for an item."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mesoq.reservoir.arrays import Arrays, prefixed, section
from mesoq.reservoir.readout.ridge import Linear
from mesoq.reservoir.trained.frames import frames_of
from mesoq.reservoir.trained.surface import Surface
from mesoq.typing import Floats, Integers

_PATTERNS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Network:
    """outputs = readout(G(window @ masks + centres)), where G is what the sample's channels read.

    Each mask mixes a window of an item's frames into a place on the surface, and does so for each
    window. That gives one pattern for each window and mask, and one feature for each channel.
    """

    surface: Surface
    windows: Integers  # (windows, length): the frames in each
    masks: Floats  # (length * bands, masks * axes)
    centres: Floats  # (masks * axes,)
    readout: Linear  # of (patterns * channels) readings, each in its channel's unit

    @property
    def patterns(self) -> int:
        """How many patterns one item takes."""
        return len(self.readout.weights) // len(self.surface.noise)

    def places(self, inputs: NDArray[Any]) -> Floats:
        """Where each item's patterns lie: (items, patterns, axes)."""
        places = np.empty((len(inputs), self.patterns, len(self.surface.moving)))
        step = _PATTERNS_AT_ONCE // max(self.patterns, self.windows.size)
        for start in range(0, len(inputs), step):
            some = slice(start, start + step)
            mixed = frames_of(inputs[some])[:, self.windows].reshape(-1, len(self.masks))
            mixed = mixed @ self.masks + self.centres
            places[some] = mixed.reshape(len(places[some]), -1, places.shape[2])[:, : self.patterns]
        return places.clip(-1, 1, out=places)

    def expected(self, inputs: NDArray[Any]) -> Floats:
        """The readings (items, patterns, channels) that the surface predicts."""
        return self.surface.waves.quickly_at(self.places(inputs))

    def outputs(self, readings: Floats) -> Floats:
        """(items, patterns, channels) -> (items, outputs)."""
        return self.readout(readings.reshape(-1, len(self.readout.weights)))

    def arrays(self) -> Arrays:
        """Everything that `from_arrays` needs, but for the surface."""
        masks = {"windows": self.windows, "masks": self.masks, "centres": self.centres}
        return prefixed("masks", masks) | prefixed("readout", vars(self.readout))

    @classmethod
    def from_arrays(cls, surface: Surface, arrays: Arrays) -> Self:
        """The inverse of `arrays`."""
        readout = Linear(**section("readout", arrays))
        return cls(surface, readout=readout, **section("masks", arrays))
