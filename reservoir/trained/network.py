"""Masks, a surface and a readout: all that is needed to answer for an item, without torch."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mesoq.reservoir.arrays import Arrays, prefixed, section
from mesoq.reservoir.readout.ridge import Linear
from mesoq.reservoir.trained.surface import Surface
from mesoq.typing import Floats, Integers

_READINGS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Network:
    """outputs = readout(G(window @ masks + centres)), where G is the conductance.

    Each mask mixes a window of an item's frames into the two numbers of a place on the surface,
    and does so for each window. That gives one reading for each window and mask.
    """

    surface: Surface
    windows: Integers  # (windows, length): the frames in each
    masks: Floats  # (length * bands, masks * 2)
    centres: Floats  # (masks * 2,)
    readout: Linear  # of readings in e^2/h

    @property
    def readings(self) -> int:
        """How many readings one item takes."""
        return len(self.readout.weights)

    def places(self, frames: Floats) -> Floats:
        """Where each reading of each item (items, frames, bands) is taken: (items, readings, 2)."""
        places = np.empty((len(frames), self.readings, 2))
        step = max(_READINGS_AT_ONCE // self.readings, 1)
        for start in range(0, len(frames), step):
            seen = frames[start : start + step, self.windows]
            mixed = seen.reshape(-1, len(self.masks)) @ self.masks + self.centres
            places[start : start + step] = mixed.reshape(len(seen), -1, 2)[:, : self.readings]
        return places.clip(-1, 1, out=places)

    def expected(self, frames: Floats) -> Floats:
        """The readings (items, readings) that the surface predicts."""
        return self.surface.at(self.places(frames))

    def arrays(self) -> dict[str, Any]:
        """Everything that `from_arrays` needs."""
        own = {"windows": self.windows, "masks": self.masks, "centres": self.centres}
        surface = {name: getattr(self.surface, name) for name in Surface.__annotations__}
        parts = {"masks": own, "surface": surface, "readout": vars(self.readout)}
        return {k: v for name, part in parts.items() for k, v in prefixed(name, part).items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """The inverse of `arrays`."""
        surface, readout = section("surface", arrays), section("readout", arrays)
        return cls(Surface(**surface), readout=Linear(**readout), **section("masks", arrays))
