"""Training items as the masks are to see them, and the settings that suit each kind."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from mesoq.reservoir.task import spreads
from mesoq.reservoir.trained.frames import BANDS, FRAMES, band_means, conditioned, frame_means
from mesoq.typing import Floats, Integers, Singles

_WARPS = 512  # of time and of pitch, from which each batch draws
_HAZES = 2048
_FEW = 32  # patterns
_MANY = 128  # patterns; from here on the same masks serve several windows, and so see more examples
_MOMENTS = (np.arange(FRAMES) + 0.5) / FRAMES
_PITCHES = np.linspace(0, 1, BANDS)
# The ways in which a word's timing varies, in words, and its pitch, in channels.
_TIME_WARPS = [
    0.06 * (1 - _MOMENTS),
    0.06 * _MOMENTS,
    0.08 * np.sin(np.pi * _MOMENTS),
    0.04 * np.sin(2 * np.pi * _MOMENTS),
]
_PITCH_WARPS = [np.full(BANDS, 1.5), 1.9 * (2 * _PITCHES - 1), np.sin(2 * np.pi * _PITCHES)]
_MICROPHONES = 0.12 * np.cos(np.pi * np.outer(range(1, 7), _PITCHES))  # how they colour a clip


@dataclass(frozen=True)
class Recipe:
    """How one kind of item is trained."""

    steps: int
    batch: int
    start: float  # the spread of the first drives, in widths
    mask_rate: float
    readout_rate: float
    extra_noise: float = 0.0  # on each reading, in heights
    smoothing: float = 0.0  # of the labels
    decay: float = 0.0


@dataclass(frozen=True)
class _ClipStyle:
    recipe: Recipe
    frames: float  # the standard deviation of a mask's support in time
    bands: float  # and in pitch
    pitch: float  # the size of the warps in pitch
    haze: float  # the spread of the smooth noise on a clip's frames
    blending: float  # the largest share of another clip


@dataclass(frozen=True)
class Items:
    """A source of batches, and where the masks may look in them."""

    draw: Callable[[int], tuple[Singles, Singles]]  # so many (frames, labels) at random
    mean: Floats  # (bands,): taken off the frames
    spread: Floats  # (bands,): by which they are then divided
    windows: Integers
    support: Floats  # (length * bands, masks): how much of each input a mask may draw on
    recipe: Recipe


def row_items(inputs: Floats, labels: Singles, patterns: int, rng: np.random.Generator) -> Items:
    """Each mask mixes all the columns."""
    count, columns = inputs.shape
    mean = inputs.mean(axis=0)
    spread = spreads(inputs)
    frames = singles((inputs - mean) / spread)[:, None]

    def draw(batch: int) -> tuple[Singles, Singles]:
        if batch == count:
            return frames, labels
        chosen = rng.integers(count, size=batch)
        return frames[chosen], labels[chosen]

    recipe = Recipe(int(np.clip(count, 600, 4000)), min(256, count), 0.15, 0.04, 0.01)
    return Items(draw, mean, spread, np.zeros((1, 1), int), np.ones((columns, patterns)), recipe)


def clip_items(
    images: NDArray[Any], labels: Singles, patterns: int, rng: np.random.Generator
) -> Items:
    """Each mask keeps to some bands and frames. Clips are warped, hazed and blended in pairs."""
    clips = conditioned(images)
    mean = band_means() @ clips.mean(axis=(0, 1), dtype=float)
    style = _clip_style(patterns)
    over_time = singles(frame_means(rng.normal(size=(_WARPS, 4)) @ _TIME_WARPS))
    over_pitch = singles(band_means(rng.normal(0, style.pitch, (_WARPS, 3)) @ _PITCH_WARPS).mT)
    haze = gaussian_filter(rng.normal(size=(_HAZES, FRAMES, BANDS)), (0, 1.5, 1))
    colours = rng.normal(size=(_HAZES, 1, len(_MICROPHONES))) @ _MICROPHONES
    hazes = singles(style.haze * haze / haze.std() + colours - mean)

    def draw(batch: int) -> tuple[Singles, Singles]:
        chosen = rng.integers(len(clips), size=batch)
        warped = rng.choice(over_time, batch) @ clips[chosen]
        frames = rng.choice(hazes, batch) + warped @ rng.choice(over_pitch, batch)
        share = singles(rng.uniform(0, style.blending, (batch, 1)))
        return _blended(frames, share[:, :, None]), _blended(labels[chosen], share)

    count = min(patterns // 32, 8) if patterns >= _MANY else 1
    length = min(max(6, FRAMES // count + 4), FRAMES)
    masks = int(np.ceil(patterns / count))
    windows = np.linspace(0, FRAMES - length, count).round().astype(int)[:, None] + range(length)
    bands = np.subtract.outer(_PITCHES, np.linspace(0, 1, masks)) * BANDS / style.bands
    frames = np.subtract.outer(range(length), rng.uniform(0, length - 1, masks)) / style.frames
    support = np.exp(-0.5 * (frames[:, None] ** 2 + bands**2)).reshape(-1, masks)
    support[support < 1e-3] = 0  # no denormals
    steps = int(np.clip(len(clips) * 3 // 4, 200, style.recipe.steps))
    return Items(draw, mean, np.ones(BANDS), windows, support, replace(style.recipe, steps=steps))


def _blended(batch: Singles, share: Singles) -> Singles:
    """Each item with this share of the one before it."""
    return batch + share * (np.roll(batch, 1, axis=0) - batch)


def _clip_style(patterns: int) -> _ClipStyle:
    """A few masks must each see much of a clip. Many can keep to a part, and bear more haze."""
    if patterns < _FEW:
        return _ClipStyle(Recipe(1800, 128, 0.3, 0.06, 0.04, 0.15, 0.1, 0.15), 6, 6, 0.8, 0.4, 0.2)
    strength = min(np.sqrt(patterns / 256), 1)
    steps, frames, bands = (1800, 4, 3) if patterns < _MANY else (1000, np.inf, 2)
    recipe = Recipe(steps, 128, 0.5, 0.03, 0.02, 0.4 * strength, 0.1 * strength**2, 0.05)
    return _ClipStyle(recipe, frames, bands, strength, strength / 2, max(strength - 0.5, 0))


def singles(values: Any) -> Singles:
    """In single precision, as training counts."""
    return np.ascontiguousarray(values, np.float32)
