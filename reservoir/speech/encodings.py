"""From a cochleagram to gate patterns, and from their readings to features.

Neither encoding is fitted to data, so a clip's patterns depend on that clip alone.
"""

from dataclasses import dataclass

import numpy as np

from mesoq.reservoir.device.patterns import Grid, PatternChoice
from mesoq.reservoir.speech.cochleagram import FRAMES
from mesoq.reservoir.speech.ear import CHANNELS
from mesoq.simulators.compiled import kernel
from mesoq.simulators.simd.lanes import WIDTH, aligned_zeros, load, multiply_add, spread, store
from mesoq.typing import Floats, Integers, Singles

USUAL_NODES = {"table": 3000, "every": 100}
STEPS = 3 * WIDTH  # positions of a node's window along the clip
_HEIGHT, _LENGTH = 7, 9  # of a node's window, in bands and in pairs of frames
_GAIN = 0.55  # the spread of a drive, in correlation voltages
_COMPRESSION = 0.35
_SPECTRUM_REMOVED = 0.6  # the share of a clip's mean spectrum: much of it is the microphone


def _bell(distances: Floats, width: Floats | float) -> Floats:
    return np.asarray(np.exp(-0.5 * (distances / width) ** 2))


def _means_over_channels(stride: int, width: float) -> Floats:
    weights = _bell(np.subtract.outer(np.arange(0.0, CHANNELS, stride), range(CHANNELS)), width)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


_BANDS, _NEIGHBOURS = _means_over_channels(3, 3), _means_over_channels(1, 8)


@dataclass(frozen=True)
class Pixels:
    """The paper's: each run of ``bits`` pixels along a row switches as many gates to 0 or V."""

    bits: int
    voltages: int = 1

    def uses(self, image: Singles) -> Integers:
        runs = np.pad(black_pixels(image), [(0, 0), (0, -FRAMES % self.bits)])
        words = runs.reshape(-1, self.bits) @ (1 << np.arange(self.bits))
        ladder = np.arange(self.voltages) << self.bits
        return np.asarray(np.add.outer(ladder, words), np.uint16).ravel()

    def pool(self, readings: Singles) -> Singles:
        return readings


@dataclass(frozen=True)
class Masked:
    """Each node drives two gates with its own mixes of a window that slides along the clip.

    Its feature is the mean of its readings under its own bell curve in time.
    """

    levels: int
    axes: int
    masks: Floats  # (2, nodes, height, length)
    lowest_bands: Integers  # (2, nodes)
    centres: Floats  # (2, nodes), in correlation voltages
    pooling: Singles  # (nodes, steps)

    @classmethod
    def draw(cls, grid: Grid, nodes: int, rng: np.random.Generator) -> "Masked":
        lags, heights = np.arange(_LENGTH), np.arange(_HEIGHT)
        lag_gaps, band_gaps = np.subtract.outer(lags, lags), np.subtract.outer(heights, heights)
        masks = rng.standard_normal((2, nodes, _HEIGHT, _LENGTH)) @ _bell(lag_gaps, 0.5)
        masks -= 0.4 * masks.mean(axis=3, keepdims=True)  # changes tell more than levels
        # Scaled for an image that is smooth over a few bands and frames, as speech is.
        variance = (_bell(band_gaps, 7 / 3) @ masks @ _bell(lag_gaps, 3) * masks).sum(axis=(2, 3))
        masks *= _GAIN / np.sqrt(variance)[:, :, None, None]
        top = len(_BANDS) - _HEIGHT
        lowest_bands = rng.integers(-1, top + 2, (2, nodes)).clip(0, top)
        moments = np.linspace(-0.5, 0.5, STEPS) - rng.uniform(-0.45, 0.45, (nodes, 1))
        pooling = _bell(moments, 0.6 * np.exp(rng.uniform(-1, 1, (nodes, 1))))
        pooling /= np.linalg.norm(pooling, axis=1, keepdims=True)
        centres = grid.centres(nodes, rng)
        return cls(grid.levels, grid.axes, masks, lowest_bands, centres, pooling.astype(np.float32))

    def uses(self, image: Singles) -> Integers:
        drives = np.empty((*self.centres.shape, STEPS))
        _slide(_banded(image), self.masks, self.lowest_bands, self.centres, drives)
        return Grid(self.levels, self.axes).nearest(drives)

    def pool(self, readings: Singles) -> Singles:
        return np.asarray(np.einsum("kt,kt->k", readings, self.pooling))


ClipEncoding = Pixels | Masked


def clip_encoding(setup: PatternChoice, gates: int, nodes: int = 0) -> ClipEncoding:
    if setup.encoding == "pixels":
        return Pixels(setup.bit_count(gates))
    return Masked.draw(setup.grid(gates), nodes or USUAL_NODES[setup.sampling], setup.rng("masks"))


def black_pixels(image: Singles) -> Integers:
    """The threshold lies between the image's mean and that of a pixel's neighbours in pitch."""
    conditioned = _conditioned(image)
    threshold = 0.6 * _NEIGHBOURS @ conditioned + 0.4 * conditioned.mean()
    return np.asarray(conditioned > threshold, np.uint8)


def _conditioned(image: Floats | Singles) -> Floats:
    """Compressed, with loud and quiet frames evened out and part of the mean spectrum removed."""
    compressed = np.asarray(image, float) ** _COMPRESSION
    loudness = np.sqrt((compressed**2).mean(axis=0))
    compressed /= np.sqrt(loudness + 0.05 * loudness.mean() + 1e-30)
    return np.asarray(compressed - _SPECTRUM_REMOVED * compressed.mean(axis=1, keepdims=True))


def _banded(image: Singles) -> Floats:
    conditioned = _conditioned(image)
    bands = _BANDS @ (conditioned[:, ::2] + conditioned[:, 1::2])
    bands -= bands.mean()
    return np.asarray(bands / (bands.std() or 1.0))


@kernel
def _slide(bands: Floats, masks: Floats, lowest: Integers, centres: Floats, drives: Floats) -> None:
    _, nodes, height, length = masks.shape
    frames = bands.shape[1]
    overhang = (STEPS + length - 1 - frames) // 2
    windows = aligned_zeros(len(bands) * length * STEPS)
    for band in range(len(bands)):
        for lag in range(length):
            for step in range(STEPS):
                frame = min(max(step + lag - overhang, 0), frames - 1)
                windows[(band * length + lag) * STEPS + step] = bands[band, frame]
    weights = masks.reshape(2, nodes, height * length)
    for node in range(nodes):
        a0 = a1 = a2 = spread(centres[0, node])
        b0 = b1 = b2 = spread(centres[1, node])
        a_at, b_at = lowest[0, node] * length * STEPS, lowest[1, node] * length * STEPS
        for n in range(height * length):
            a, b = weights[0, node, n], weights[1, node, n]
            a0 = multiply_add(load(windows, a_at), a, a0)
            a1 = multiply_add(load(windows, a_at + WIDTH), a, a1)
            a2 = multiply_add(load(windows, a_at + 2 * WIDTH), a, a2)
            b0 = multiply_add(load(windows, b_at), b, b0)
            b1 = multiply_add(load(windows, b_at + WIDTH), b, b1)
            b2 = multiply_add(load(windows, b_at + 2 * WIDTH), b, b2)
            a_at, b_at = a_at + STEPS, b_at + STEPS
        for part, (first, second) in enumerate(((a0, b0), (a1, b1), (a2, b2))):
            store(drives, node * STEPS + part * WIDTH, first)
            store(drives, (nodes + node) * STEPS + part * WIDTH, second)
