"""Sending items to the sample, and holding each reading against the sample's model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mesoq.batches import InOrder
from mesoq.noise import Change, Pairs, find_changes
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.trained.surface import Surface
from mesoq.typing import Floats

# Changes count in a surface's heights.
TOLERANCE = 0.15  # what backlash and the faults of flown readings may add
FLUCTUATOR = 0.5  # up to here a change may be slow noise, which masks compute through
_MOST_JUDGED = 8192  # readings; of more, an even share is enough


class Applier:
    """Applies items through one surface, and keeps by how much each reading has missed it."""

    def __init__(self, probe: Probe, channels: Sequence[str], surface: Surface) -> None:
        self._probe, self._channels, self._surface = probe, channels, surface
        self._noises = list(surface.noises)
        self._places = np.empty((0, len(surface.moving)))  # in the order of time
        self._misses = np.empty((0, len(surface.noise)))

    @property
    def taken(self) -> int:
        """How many patterns have been applied. That is the clock of a `Change`."""
        return len(self._places)

    def read(self, stage: str, places: Floats, rng: np.random.Generator) -> Floats:
        """The readings (items, patterns, channels) at places (items, patterns, axes).

        All the items' patterns are visited along one short path, which knows no labels.
        """
        flat = places.reshape(-1, places.shape[2])
        volts = self._surface.volts(flat)
        order = self._probe.short_path(volts, rng)
        in_time = self._probe.read(stage, volts[order], InOrder(), self._channels)
        self._places = np.vstack([self._places, flat[order]])
        self._misses = np.vstack([self._misses, in_time - self._surface.waves.at(flat[order])])
        return in_time[np.argsort(order)].reshape(*places.shape[:2], -1)

    def accept_misses(self) -> None:
        """Count what the readings have missed so far as the surface's error, and not as change."""
        noise = np.maximum(self._surface.noise, np.sqrt(np.mean(self._misses**2, axis=0)))
        self._surface = replace(self._surface, noise=noise)

    def change(self, smallest: float = TOLERANCE) -> Change | None:
        """The largest change that the sample's noise cannot explain, with its size in heights.

        A small one that has come back is a fluctuator, and counts as noise from then on.
        """
        surface = self._surface
        times = np.arange(0, self.taken, 1 + self.taken // _MOST_JUDGED)
        slopes = surface.slope(self._places[times])
        found = []
        for channel in np.flatnonzero(surface.live):
            height = surface.height[channel]
            misses = self._misses[times, channel]
            pairs = Pairs.of(-1, times, misses, slopes[:, channel], 1, surface.error[channel])
            changes = find_changes(pairs, self._noises[channel], smallest * height)
            if hops := [one for one in changes if one.back_at and one.size < FLUCTUATOR * height]:
                self._noises[channel] = self._noises[channel].including(hops[0])
                changes = find_changes(pairs, self._noises[channel], smallest * height)
            found += [replace(one, size=one.size / height) for one in changes if one not in hops]
        return max(found, key=lambda change: change.size, default=None)
