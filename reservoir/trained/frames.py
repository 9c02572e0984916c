"""What trained masks see of an item: frames of bands for a clip, or one frame for a row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mesoq.reservoir.speech import cochleagram, ear
from mesoq.typing import Floats, Singles

FRAMES = 20
BANDS = 32
_COMPRESSION = 0.35
_TILT_REMOVED = 0.6  # the share of each frame's broad shape, so that formants stand out
_SPECTRUM_REMOVED = 0.6  # the share of a clip's mean spectrum: much of it is the microphone
_CLIPS_AT_ONCE = 512
_BROAD_CHANNELS = 10  # the width of that shape
_NEAR_CHANNELS = 2  # a clip's spread is taken over so many, so that single harmonics do not count


def frames_of(inputs: NDArray[Any]) -> Floats:
    """Cochleagrams (items, 64, 40) as (items, 20, 32), and rows as (items, 1, columns)."""
    if inputs.ndim == 2:
        return np.asarray(inputs[:, None], float)
    return frame_means() @ conditioned(inputs) @ band_means().T


def conditioned(images: Singles) -> Singles:
    """Cochleagrams as (items, 40, 64), compressed and with a spread near one whatever the level."""
    channels = np.arange(ear.CHANNELS)
    broad = _means(channels, ear.CHANNELS, _BROAD_CHANNELS)
    near = _means(channels, ear.CHANNELS, _NEAR_CHANNELS)
    found = np.empty(images.mT.shape, np.float32)
    for start in range(0, len(images), _CLIPS_AT_ONCE):
        some = slice(start, start + _CLIPS_AT_ONCE)
        clips = images[some].mT.astype(float) ** _COMPRESSION
        clips -= _TILT_REMOVED * clips @ broad.T
        clips -= _SPECTRUM_REMOVED * clips.mean(axis=1, keepdims=True)
        clips -= clips.mean(axis=(1, 2), keepdims=True)
        found[some] = clips / ((clips @ near.T).std(axis=(1, 2), keepdims=True) + 1e-30)
    return found


def frame_means(warp: Floats | float = 0.0) -> Floats:
    """Weights (..., 20, 40) that average over time, with each frame moved by ``warp`` words."""
    moments = (np.arange(FRAMES) + 0.5) / FRAMES + warp
    return _means(cochleagram.FRAMES * moments - 0.5, cochleagram.FRAMES, 1.0)


def band_means(warp: Floats | float = 0.0) -> Floats:
    """Weights (..., 32, 64) that average over pitch, with each band moved by ``warp`` channels."""
    return _means(np.linspace(0, ear.CHANNELS - 1, BANDS) + warp, ear.CHANNELS, 1.3)


def _means(centres: NDArray[Any], count: int, width: float) -> Floats:
    gaps = centres.clip(0, count - 1)[..., None] - np.arange(count)
    weights = np.exp(-0.5 * (gaps / width) ** 2) * (abs(gaps) < 5 * width)  # no denormals
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
