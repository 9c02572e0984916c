"""Sending items to the sample, and holding each reading against the sample's model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mesoq.batches import InOrder
from mesoq.noise import Change, Pairs, find_changes
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.trained.surface import Surface
from mesoq.typing import Floats, Integers

# Changes count in a surface's heights.
TOLERANCE = 0.15  # what backlash and the faults of flown readings may add
FLUCTUATOR = 0.5  # up to here a change may be slow noise, which masks compute through
_MOST_JUDGED = 8192  # readings; of more, an even share is enough
_WITNESSES = 24  # patterns that are read to confirm a change
_BRIEF = 32  # readings; a shorter excursion spoils too few to matter


class Applier:
    """Applies items through one surface, and keeps by how much each reading has missed it."""

    def __init__(self, probe: Probe, channels: Sequence[str], surface: Surface) -> None:
        self._probe = probe
        self._channels = channels
        self._surface = surface
        self._noises = list(surface.noises)
        self._places = np.empty((0, len(surface.moving)))  # in the order of time
        self._misses = np.empty((0, len(surface.noise)))
        self._cleared = 0  # so many of the first misses have proved to be the surface's fault

    @property
    def taken(self) -> int:
        """How many patterns have been applied. That is the clock of a `Change`."""
        return len(self._places)

    def read(self, stage: str, places: Floats, rng: np.random.Generator) -> Floats:
        """The readings (items, patterns, channels) at places (items, patterns, axes).

        All the items' patterns are visited along one short path, which knows no labels.
        """
        flat = places.reshape(-1, places.shape[2])
        order, in_time, misses = self._measure(stage, flat, rng)
        self._places = np.vstack([self._places, flat[order]])
        self._misses = np.vstack([self._misses, misses])
        return in_time[np.argsort(order)].reshape(*places.shape[:2], -1)

    def accept_misses(self) -> None:
        """Count what the readings have missed so far as the surface's error, and not as change."""
        noise = np.maximum(self._surface.noise, np.sqrt(np.mean(self._misses**2, axis=0)))
        self._surface = replace(self._surface, noise=noise)
        self._cleared = self.taken

    def change(self, smallest: float = TOLERANCE) -> Change | None:
        """The largest change that the sample's noise cannot explain, with its size in heights.

        A small one that has come back is a fluctuator, and counts as noise from then on.
        """
        surface = self._surface
        times = np.arange(self._cleared, self.taken, 1 + self.taken // _MOST_JUDGED)
        slopes = surface.slope(self._places[times])
        found = []
        for channel in np.flatnonzero(surface.live):
            height = surface.height[channel]
            misses = self._misses[times, channel]
            error = surface.error[channel]
            pairs = Pairs.of(self._cleared - 1, times, misses, slopes[:, channel], 1, error)
            changes = find_changes(pairs, self._noises[channel], smallest * height)
            if hops := [one for one in changes if one.back_at and one.size < FLUCTUATOR * height]:
                self._noises[channel] = self._noises[channel].including(hops[0])
                changes = find_changes(pairs, self._noises[channel], smallest * height)
            found += [
                replace(one, size=one.size / height)
                for one in changes
                if one not in hops and (one.back_at or np.inf) > one.at + _BRIEF
            ]
        return max(found, key=lambda change: change.size, default=None)

    def confirms(self, stage: str, change: Change, rng: np.random.Generator) -> bool:
        """Whether the sample has changed, and not just its model is poor where the masks went.

        A sample that has changed is off at the centre too, where the model is surest. One that has
        come back no longer gives the readings that were off.
        """
        surface = self._surface
        stage = f"{stage}, check"
        scale = surface.live / surface.height / np.sqrt(surface.live.sum())

        def size(differences: Floats) -> float:
            return float(np.sqrt(np.mean(np.sum((differences * scale) ** 2, axis=1))))

        if change.back_at is None:
            centre = self._measure(stage, surface.probes[:_WITNESSES] / 2, rng)[2]
            confirmed = size(centre) > np.hypot(size(surface.noise[None]), change.size / 3)
        else:
            times = np.linspace(change.at + 1, change.back_at - 1, _WITNESSES).astype(int)
            order, _, now = self._measure(stage, self._places[times], rng)
            confirmed = size(now - self._misses[times[order]]) > size(now)
        if not confirmed:
            self.accept_misses()
        return bool(confirmed)

    def _measure(
        self, stage: str, places: Floats, rng: np.random.Generator
    ) -> tuple[Integers, Floats, Floats]:
        """A short path through places (n, axes); and along it the readings, and their misses."""
        volts = self._surface.volts(places)
        order = self._probe.short_path(volts, rng)
        readings = self._probe.read(stage, volts[order], InOrder(), self._channels)
        return order, readings, readings - self._surface.waves.at(places[order])
