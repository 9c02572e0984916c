"""Gradient descent on masks and readout, through the device's surface and those of its controls.

All the surfaces train side by side, on the same batches and with the same noise. Drives count in a
surface's widths and readings in its heights, so that the settings suit any sample.

The loss is the cross-entropy for classes. For values it is half the logarithm of the mean squared
error, to which the readings' noise adds its variance. Places past the `EDGE` cost their square.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from mesoq.reservoir.readout.ridge import Linear
from mesoq.reservoir.trained.adam import Adam
from mesoq.reservoir.trained.items import Items, singles
from mesoq.reservoir.trained.network import Network
from mesoq.reservoir.trained.surface import EDGE, Surface
from mesoq.simulators.compiled import kernel
from mesoq.typing import Floats, Singles

EDGE_PENALTY = 100
_CENTRE_RATE = 0.01
_WARMING = 0.15  # of the steps, in which the rates rise
_NOISE_POOL = 16  # batches of noise, from which each step cuts its own
_LEAST_VARIANCE = 1e-9  # of the errors, so that an exact fit has a gradient too
_STEPS_TO_A_POLL = 50


class Learner:
    """The parameters of one network for each surface, stacked along a first axis."""

    def __init__(
        self, items: Items, surfaces: Sequence[Surface], patterns: int, outputs: int, seed: int
    ) -> None:
        self.items = items
        self.surfaces = surfaces
        self.patterns = patterns
        self.rng = np.random.default_rng(seed)
        self.axes = len(surfaces[0].moving)
        count = len(surfaces)
        masks = items.support.shape[1]
        # A drive is as long on any number of gates as on two.
        support = items.support / np.linalg.norm(items.support, axis=0) * np.sqrt(2 / self.axes)
        self.widths = singles([np.tile(one.widths, (1, masks)) for one in surfaces])
        self.support = singles(np.repeat(support, self.axes, axis=1)) * self.widths
        self.heights = singles([np.tile(one.height, (1, patterns)) for one in surfaces])
        bends = [one.bends(masks, np.random.default_rng(seed)) for one in surfaces]
        self.bends = singles(bends).reshape(count, 1, -1)
        self.rest = self._read(self._by_pattern(self.bends.repeat(len(items.windows), axis=1)))[0]
        self.noise, self.wander = self._noises()
        first = self.rng.normal(0, items.recipe.start, self.support.shape[1:])
        self.masks = singles([first] * count)
        self.shifts = np.zeros_like(self.bends)
        self.weights = np.zeros((count, self.rest.shape[2], outputs), np.float32)
        self.intercept = np.zeros((count, 1, outputs), np.float32)

    def descend(
        self, penalties: Floats, effort: float, classes: bool, poll: Callable[[], object]
    ) -> None:
        """Adam for ``effort`` times the usual steps, at a rate that rises and falls."""
        recipe = self.items.recipe
        moving = [
            Adam(self.masks, recipe.mask_rate, recipe.decay),
            Adam(self.shifts, _CENTRE_RATE),
            Adam(self.weights, recipe.readout_rate, recipe.decay),
            Adam(self.intercept, _CENTRE_RATE),
        ]
        steps = int(effort * recipe.steps)
        pool = _NOISE_POOL * recipe.batch
        noises = singles(self.rng.normal(size=(pool, self.noise.shape[2])))
        wanders = singles(self.rng.normal(size=(pool, self.patterns, self.axes)))
        for step in range(steps):
            if not step % _STEPS_TO_A_POLL:
                poll()
            frames, labels = self.items.draw(recipe.batch)
            first = self.rng.integers(pool - recipe.batch)
            drawn = slice(first, first + recipe.batch)
            luck = noises[drawn], wanders[drawn]
            gradients = self.gradients(frames, labels, *luck, singles(penalties), classes)
            pace = min((step + 1) / (_WARMING * steps), np.cos(np.pi / 2 * step / steps) ** 2)
            for adam, gradient in zip(moving, gradients, strict=True):
                adam.descend(gradient, float(pace))

    def gradients(
        self,
        frames: Singles,
        labels: Singles,
        noises: Singles,
        wanders: Singles,
        penalties: Singles,
        classes: bool,
    ) -> list[NDArray[Any]]:
        """Of one batch's loss: by the masks, the shifts, the weights and the intercept."""
        wanted = labels[:, :-1]
        counts = labels[:, -1:] / len(labels)
        seen = frames[:, self.items.windows].reshape(-1, self.masks.shape[1])
        mixed = seen @ (self.masks * self.support) + self._centres
        places = self._by_pattern(mixed)
        wandered = places + self.wander * wanders
        read, tangents = self._read(wandered)
        read -= self.rest
        penalties = 2 * penalties[:, None, None]
        by_weights = penalties * self.weights
        if classes:
            read += self.noise * noises
            smoothing = self.items.recipe.smoothing
            wanted = wanted * (1 - smoothing) + smoothing / wanted.shape[1]
            by_output = counts * (softmax(read @ self.weights + self.intercept, axis=2) - wanted)
        else:
            errors = read @ self.weights + self.intercept - wanted
            variance = counts.T @ errors**2 + self.noise**2 @ self.weights**2 + _LEAST_VARIANCE
            by_output = counts * errors / variance
            by_weights += self.noise.mT**2 * self.weights / variance
        by_weights += read.mT @ by_output
        by_reading = by_output @ self.weights.mT / self.heights
        by_mixed = np.zeros_like(mixed)
        _pull_back(by_reading, tangents, places, wandered, self._by_pattern(by_mixed))
        by_masks = seen.T @ by_mixed * self.support + penalties / seen.shape[1] * self.masks
        by_shifts = by_mixed.sum(axis=1, keepdims=True) * self.widths
        return [by_masks, by_shifts, by_weights, by_output.sum(axis=1, keepdims=True)]

    def network(self, number: int, offset: Floats, scale: Floats) -> Network:
        """One surface's, in plain units, for targets that were trained as (y - offset) / scale."""
        items = self.items
        surface = self.surfaces[number]
        length = items.windows.shape[1]
        masks = (self.masks * self.support)[number] / np.tile(items.spread, length)[:, None]
        centres = self._centres[number, 0] - np.tile(items.mean, length) @ masks
        rest = self.rest[number].reshape(self.patterns, -1)
        resting = surface.waves.offset + surface.height * rest
        units = np.outer(np.tile(surface.live / surface.height, self.patterns), scale)
        weights = self.weights[number] * units
        intercept = offset + scale * self.intercept[number, 0] - resting.ravel() @ weights
        return Network(surface, items.windows, masks, centres, Linear(weights, intercept))

    @property
    def _centres(self) -> Singles:
        return self.bends + self.shifts * self.widths

    def _by_pattern(self, places: Singles) -> Singles:
        """(surfaces, items * windows, masks * axes) -> (surfaces, items, patterns, axes)."""
        items = places.shape[1] // len(self.items.windows)
        return places.reshape(len(places), items, -1, self.axes)[:, :, : self.patterns]

    def _read(self, places: Singles) -> tuple[Singles, Singles]:
        """The readings (surfaces, items, patterns * channels) in heights, and `Waves.tangents`."""
        pairs = zip(self.surfaces, places.clip(-1, 1), strict=True)
        tangents = np.stack([surface.waves.tangents(where) for surface, where in pairs])
        return tangents[:, :, :, 0].reshape(*places.shape[:2], -1) / self.heights, tangents

    def _noises(self) -> tuple[Singles, Singles]:
        """The spread of each reading in heights, and of each gate in places.

        As in `Noise`, half of the slow noise moves the active gates, and half is of the others.
        """
        added = []
        wander = []
        for surface in self.surfaces:
            variance = (surface.white**2 + surface.error**2 / 2) / surface.height**2
            added.append(np.tile(variance + self.items.recipe.extra_noise**2, (1, self.patterns)))
            wander.append(surface.wander_V / surface.reach_V / np.sqrt(2))
        return singles(np.sqrt(added)), singles(wander)[:, None, None].repeat(self.patterns, axis=2)


@kernel
def _pull_back(
    by_reading: Singles, tangents: Singles, places: Singles, wandered: Singles, by_place: Singles
) -> None:
    """Fill in the gradient by the places. Beyond the box a reading no longer follows its place."""
    channels = tangents.shape[4]
    steepness = 2 * EDGE_PENALTY / places[0].size
    for surface, item, pattern in np.ndindex(places.shape[:3]):
        for axis in range(places.shape[3]):
            place = places[surface, item, pattern, axis]
            pull = steepness * (place - min(max(place, -EDGE), EDGE))
            if abs(wandered[surface, item, pattern, axis]) <= 1:
                for channel in range(channels):
                    slope = tangents[surface, item, pattern, 1 + axis, channel]
                    pull += slope * by_reading[surface, item, pattern * channels + channel]
            by_place[surface, item, pattern, axis] = pull
