"""From a cochleagram to gate patterns, and from their readings to features.

Neither encoding is fitted to data, so a clip's patterns depend on that clip alone.
"""

from dataclasses import dataclass

import numpy as np

from mesoq.reservoir.device.patterns import Grid, PatternChoice, nearest_pattern
from mesoq.reservoir.speech.cochleagram import FRAMES
from mesoq.reservoir.speech.ear import CHANNELS
from mesoq.simulators.compiled import inlined, kernel
from mesoq.simulators.simd.lanes import WIDTH, Lanes, aligned_zeros, load, spread, store
from mesoq.typing import Floats, Integers, Singles

USUAL_NODES = {"table": 3000, "every": 100}
STEPS = 3 * WIDTH  # positions of a node's window along the clip
_HEIGHT, _LENGTH = 7, 9  # of a node's window, in bands and in pairs of frames
_GAIN = 0.55  # the spread of a drive, in correlation voltages
_CHANGES = 0.4  # the share of a mask's mean in time that is removed: changes tell more than levels
_COMPRESSION = 0.35  # the power of the firing rates, as loudness grows with intensity
_QUIET = 0.05  # of a clip's mean loudness: frames below it are not raised any further
_LOCAL = 0.6  # the share of a pixel's threshold that its neighbours in pitch set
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
        """The pattern index of each run, at each voltage."""
        runs = np.pad(black_pixels(image), [(0, 0), (0, -FRAMES % self.bits)])
        words = runs.reshape(-1, self.bits) @ (1 << np.arange(self.bits))
        ladder = np.arange(self.voltages) << self.bits
        return np.asarray(np.add.outer(ladder, words), np.uint16).ravel()

    def pool(self, readings: Singles) -> Singles:
        """Each reading is a feature."""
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
        """Random nodes, whose masks are scaled for speech."""
        lags, heights = np.arange(_LENGTH), np.arange(_HEIGHT)
        lag_gaps, band_gaps = np.subtract.outer(lags, lags), np.subtract.outer(heights, heights)
        masks = rng.standard_normal((2, nodes, _HEIGHT, _LENGTH)) @ _bell(lag_gaps, 0.5)
        masks -= _CHANGES * masks.mean(axis=3, keepdims=True)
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
        """The pattern indices (nodes, steps) of one cochleagram."""
        grid = Grid(self.levels, self.axes)
        masks = self.masks.reshape(*self.centres.shape, -1)
        return _slid(
            banded(image),
            masks,
            self.lowest_bands,
            self.centres,
            grid.density,
            grid.points,
            grid.axes,
        )

    def pool(self, readings: Singles) -> Singles:
        """Readings (nodes, steps) -> features (nodes,)."""
        return np.asarray(np.einsum("kt,kt->k", readings, self.pooling))


ClipEncoding = Pixels | Masked


def clip_encoding(choice: PatternChoice, gates: int, nodes: int = 0) -> ClipEncoding:
    """The encoding that ``choice`` names, with the usual number of nodes unless one is given."""
    if choice.encoding == "pixels":
        return Pixels(choice.bit_count(gates))
    nodes = nodes or USUAL_NODES[choice.sampling]
    return Masked.draw(choice.grid(gates), nodes, choice.rng("masks"))


def black_pixels(image: Singles) -> Integers:
    """1 where a pixel passes a blend of the image's mean and of its neighbours' in pitch."""
    conditioned = _conditioned(image)
    threshold = _LOCAL * _NEIGHBOURS @ conditioned + (1 - _LOCAL) * conditioned.mean()
    return np.asarray(conditioned > threshold, np.uint8)


def _conditioned(image: Floats | Singles) -> Floats:
    """Compressed, with loud and quiet frames evened out and part of the mean spectrum removed."""
    compressed = np.asarray(image, float) ** _COMPRESSION
    loudness = np.sqrt((compressed**2).mean(axis=0))
    compressed /= np.sqrt(loudness + _QUIET * loudness.mean() + 1e-30)
    return np.asarray(compressed - _SPECTRUM_REMOVED * compressed.mean(axis=1, keepdims=True))


def banded(image: Singles) -> Floats:
    """What the masks slide along: 22 bands by 20 frames, with a mean of 0 and a spread of 1."""
    conditioned = _conditioned(image)
    bands = _BANDS @ (conditioned[:, ::2] + conditioned[:, 1::2])
    bands -= bands.mean()
    return np.asarray(bands / (bands.std() or 1.0))


@kernel
def _slid(
    bands: Floats,
    masks: Floats,
    lowest_bands: Integers,
    centres: Floats,
    density: float,
    points: int,
    axes: int,
) -> Integers:
    """`Grid.nearest` of each node's two drives, at each step. The clip's ends are repeated."""
    frames = bands.shape[1]
    overhang = (STEPS + _LENGTH - 1 - frames) // 2
    windows = aligned_zeros(len(bands) * _LENGTH * STEPS)
    for n, (band, lag, step) in enumerate(np.ndindex(len(bands), _LENGTH, STEPS)):
        windows[n] = bands[band, min(max(lag + step - overhang, 0), frames - 1)]
    drives = np.empty((2, STEPS))
    uses = np.empty((centres.shape[1], STEPS), np.uint16)
    for node in range(len(uses)):
        # Both gates advance together, or each addition would wait for the one before it.
        x = y = (spread(0.0), spread(0.0), spread(0.0))
        x_row = lowest_bands[0, node] * _LENGTH
        y_row = lowest_bands[1, node] * _LENGTH
        for tap in range(_HEIGHT * _LENGTH):
            x = _plus_row(x, masks[0, node, tap], windows, x_row + tap)
            y = _plus_row(y, masks[1, node, tap], windows, y_row + tap)
        for part in range(3):
            store(drives, part * WIDTH, x[part] + centres[0, node])
            store(drives, part * WIDTH + STEPS, y[part] + centres[1, node])
        for step in range(STEPS):
            uses[node, step] = nearest_pattern(
                drives[0, step], drives[1, step], density, points, axes
            )
    return uses


@inlined
def _plus_row(sums: Lanes, weight: float, windows: Floats, row: int) -> Lanes:
    """The sums at all steps, in three parts, plus so much of one row of the windows."""
    return (
        sums[0] + weight * load(windows, row * STEPS),
        sums[1] + weight * load(windows, row * STEPS + WIDTH),
        sums[2] + weight * load(windows, row * STEPS + 2 * WIDTH),
    )
