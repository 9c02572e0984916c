"""A recording as 64 channels by 40 frames, whatever its level and the silence around it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.speech.audio import read_recording
from mesoq.reservoir.speech.ear import CHANNELS, RATE_HZ, passive_ear
from mesoq.simulators.compiled import in_threads, kernel
from mesoq.typing import Floats, Singles

FRAMES = 40
_STEP = 40  # samples between the ear's outputs: 5 ms
_RUMBLE_HZ = 100.0
_EAR_LEVEL = 0.003  # RMS of the loudest 20 ms; the ear's gain control makes the level matter
_EDGE = 0.06  # of the peak envelope: the word's ends
_LONGEST_PAUSE = int(0.3 * RATE_HZ / _STEP)  # within a word
_BACKGROUND = int(0.25 * RATE_HZ / _STEP)
_PADDED = int(1.0 * RATE_HZ / _STEP)  # a longer clip is taken to hold some background
_LISTED = 10  # unusable clips that a message names


def cochleagram(signal: Floats) -> Floats:
    """The firing rates (64, 40) for the word in a signal at 8 kHz, highest pitch first."""
    word, envelope = isolate_word(signal)
    rates = passive_ear(word * _EAR_LEVEL, _STEP, tau_factor=1)
    # Quiet stretches get fewer frames, so that it matters little where exactly a word was cut.
    return _stretched(rates, np.sqrt(envelope))


def cochleagrams(
    clips: Sequence[Any],
    advance: Callable[[int], None] = lambda count: None,
    read: Callable[[Any], Floats] = read_recording,
) -> Singles:
    """The cochleagrams (clips, 64, 40) of files, or of whatever ``read`` turns into a signal.

    All the clips that cannot be used are counted in one `InputError`.
    """
    images = np.empty((len(clips), CHANNELS, FRAMES), np.float32)
    refused: dict[int, str] = {}

    def hear(part: slice) -> None:
        for n in range(part.start, part.stop):
            try:
                images[n] = cochleagram(read(clips[n]))
            except InputError as error:
                refused[n] = str(error)
            advance(1)

    in_threads(hear, len(clips), 16)
    causes = [refused[n] for n in sorted(refused)]
    if len(causes) > 1:
        listed = ". ".join(cause.rstrip(".") for cause in causes[:_LISTED])
        more = f". And {len(causes) - _LISTED:,} more" if len(causes) > _LISTED else ""
        raise InputError(f"{len(causes):,} of {len(clips):,} clips cannot be used: {listed}{more}")
    if causes:
        raise InputError(causes[0])
    return images


def isolate_word(signal: Floats) -> tuple[Floats, Floats]:
    """The stretch that holds the most sound, and its envelope every 5 ms, whose peak is one."""
    clean, envelope = _filtered(np.ascontiguousarray(signal, dtype=float))
    peak = envelope.max() or 1.0
    edge = _EDGE * peak
    if len(envelope) > _PADDED:
        background = np.partition(envelope, _BACKGROUND)[_BACKGROUND]
        edge = max(edge, min(2 * background, 0.4 * peak))
    first, last = _loudest_stretch(envelope, edge)
    peak = envelope[first:last].max() or 1.0
    return clean[first * _STEP : last * _STEP] / peak, envelope[first:last] / peak


@kernel
def _filtered(signal: Floats) -> tuple[Floats, Floats]:
    """A second-order Butterworth high-pass, and the RMS over 25 ms about each step."""
    k = np.tan(np.pi * _RUMBLE_HZ / RATE_HZ)
    gain = 1 / (1 + np.sqrt(2) * k + k * k)
    a1, a2 = 2 * (k * k - 1) * gain, (1 - np.sqrt(2) * k + k * k) * gain
    steps = -(-len(signal) // _STEP)
    clean, power = np.zeros(steps * _STEP), np.zeros(steps + 4)
    first = second = 0.0
    for n in range(len(signal)):
        x = (signal[n] - signal[0]) * gain  # a step at the start would ring
        y = x + first
        first, second = second - 2 * x - a1 * y, x - a2 * y
        clean[n] = y
        power[n // _STEP + 2] += y * y
    envelope = np.empty(steps)
    for n in range(steps):
        envelope[n] = np.sqrt(power[n : n + 5].sum() / (5 * _STEP))
    return clean, envelope


@kernel
def _loudest_stretch(envelope: Floats, edge: float) -> tuple[int, int]:
    """A click or a breath that lies apart from the word is left out."""
    best, most = (0, len(envelope)), 0.0
    first, last, total = 0, -_LONGEST_PAUSE - 1, 0.0
    for n in range(len(envelope)):
        if envelope[n] > edge:
            if n - last > _LONGEST_PAUSE:
                first, total = n, 0.0
            last, total = n, total + envelope[n]
            if total > most:
                best, most = (first, n + 1), total
    return best


@kernel
def _stretched(rates: Floats, weights: Floats) -> Floats:
    """Averages over 40 frames that each hold the same weight."""
    image = np.zeros((FRAMES, CHANNELS))
    scale, start = FRAMES / (weights.sum() + 1e-12), 0.0
    for n in range(len(rates)):
        stop = start + weights[n] * scale
        for frame in range(int(start), min(int(stop) + 1, FRAMES)):
            share = min(stop, frame + 1) - max(start, frame)
            for channel in range(CHANNELS):
                image[frame, channel] += share * rates[n, channel]
        start = stop
    return image.T
