"""Lyon's passive ear.

A cascade of second-order sections, half-wave rectification, four coupled stages of gain control,
differences between neighbouring channels, a low-pass filter and decimation.

The kernel names its vector operations, since the same loops in plain Numba take half as long again.
"""

from functools import cache

import numpy as np

from mesoq.simulators.compiled import inlined, kernel
from mesoq.simulators.simd.lanes import (
    WIDTH,
    Lanes,
    aligned_zeros,
    gather,
    larger,
    left_of,
    load,
    right_of,
    smaller,
    spread,
    store,
)
from mesoq.typing import Floats

RATE_HZ = 8000
CHANNELS = 64  # what the settings below give at this rate
_EAR_Q = 8.0
_STEP = 0.25  # between channels, in bandwidths
_BREAK_HZ = 1000.0  # bandwidths are constant below this, and proportional above
_ZERO_OFFSET = 1.5  # steps from a stage's pole up to its zero
_SHARPNESS = 5.0  # of the zeros, relative to the poles
_PREEMPHASIS_HZ = 300.0
_TOP_HZ = RATE_HZ / 2 - np.hypot(RATE_HZ / 2, _BREAK_HZ) / _EAR_Q * _STEP * (_ZERO_OFFSET - 1)


def centre_frequencies() -> Floats:
    """Each channel's pitch in hertz, highest first, at equal steps in ∫ df / bandwidth."""
    places = np.arcsinh(_TOP_HZ / _BREAK_HZ) - np.arange(1, CHANNELS + 1) * _STEP / _EAR_Q
    return np.asarray(_BREAK_HZ * np.sinh(places))


@cache
def sections() -> Floats:
    """The filters, as rows (b0, b1, b2, a1, a2): two for the outer ear, then one a channel."""
    centres = centre_frequencies()
    bandwidths = np.hypot(centres, _BREAK_HZ) / _EAR_Q
    notches = centres + bandwidths * _STEP * _ZERO_OFFSET
    steady_gains = centres[:-1] / centres[1:]
    rows = [
        _scaled([0, 1, -np.exp(-2 * np.pi * _PREEMPHASIS_HZ / RATE_HZ)], [1, 0, 0], 1, RATE_HZ / 4),
        _scaled([1, 0, -1], _resonance(_TOP_HZ, centres[0] / bandwidths[0]), 1, RATE_HZ / 4),
    ]
    for centre, notch, width, gain in zip(
        centres, notches, bandwidths, [steady_gains[0], *steady_gains], strict=True
    ):
        zeros = _resonance(notch, _SHARPNESS * notch / width)
        rows.append(_scaled(zeros, _resonance(centre, centre / width), gain, 0))
    return np.array(rows)


def _resonance(hertz: float, quality: float) -> list[float]:
    radius = np.exp(-np.pi * hertz / RATE_HZ / quality)
    angle = 2 * np.pi * hertz / RATE_HZ * np.sqrt(1 - 1 / (4 * quality**2))
    return [1, -2 * radius * np.cos(angle), radius**2]


def _scaled(zeros: list[float], poles: list[float], gain: float, hertz: float) -> Floats:
    z = np.exp(2j * np.pi * hertz / RATE_HZ)
    scale = gain / abs(np.polyval(zeros, z) / np.polyval(poles, z))
    return np.concatenate([scale * np.array(zeros), poles[1:]])


_STAGES = CHANNELS + 2
_SPAN = -(-_STAGES // WIDTH) * WIDTH
_RING = 8192  # holds the cascade's outputs for more steps than there are stages
_RATES = 1 - np.exp(-1 / (np.array([0.64, 0.16, 0.04, 0.01]) * RATE_HZ))
_FEEDBACK = tuple(_RATES / [0.0032, 0.0016, 0.0008, 0.0004])  # each rate over its target level
_COUPLING = tuple((1 - _RATES) / 3)
_DEEPEST_CUT = 0.9


def passive_ear(signal: Floats, decimation: int, tau_factor: float = 3) -> Floats:
    """The firing rates (samples // decimation, 64) for a signal at 8 kHz, highest pitch first.

    The low-pass filter's time constant is ``tau_factor * decimation`` samples.
    """
    rates = np.empty((len(signal) // decimation, CHANNELS))
    pole = float(np.exp(-1 / (tau_factor * decimation)))
    _hear(np.ascontiguousarray(signal, dtype=float), _bank(), decimation, pole, rates)
    return rates


@cache
def _bank() -> Floats:
    return np.pad(sections().T, [(0, 0), (0, _SPAN - _STAGES)]).flatten()


@inlined
def _cascade(sample: float, bank: Floats, delays: Floats, ring: Floats, step: int) -> None:
    """Stage c works on the sample of c steps ago, so that all the stages advance at once."""
    before = spread(sample)
    for c in range(0, _SPAN, WIDTH):
        previous = load(ring, ((step - 1) * _SPAN + c) & (_RING - 1))
        wave = left_of(before, previous)
        out = wave * load(bank, c) + load(delays, c)
        carried = wave * load(bank, _SPAN + c) + load(delays, _SPAN + c)
        store(delays, c, carried - out * load(bank, 3 * _SPAN + c))
        carried = wave * load(bank, 2 * _SPAN + c)
        store(delays, _SPAN + c, carried - out * load(bank, 4 * _SPAN + c))
        store(ring, (step * _SPAN + c) & (_RING - 1), out)
        before = previous


@inlined
def _control_gain(levels: Floats, cuts: Floats, control: int, last: Lanes) -> None:
    """Each cut follows its own level and its neighbours' cuts; an outer stage mirrors itself."""
    at = control * _SPAN
    before, cut = spread(cuts[at]), load(cuts, at)
    for c in range(0, _SPAN, WIDTH):
        after = load(cuts, at + c + WIDTH)
        right = right_of(cut, after)
        if c == _SPAN - WIDTH:
            right = right + last * (cut - right)
        level = load(levels, c)
        level = level - level * cut
        store(levels, c, level)
        new = level * _FEEDBACK[control] + (left_of(before, cut) + cut + right) * _COUPLING[control]
        store(cuts, at + c, smaller(new, _DEEPEST_CUT))
        before, cut = cut, after


@kernel
def _hear(signal: Floats, bank: Floats, decimation: int, pole: float, rates: Floats) -> None:
    ring, delays, levels = aligned_zeros(_RING), aligned_zeros(2 * _SPAN), aligned_zeros(_SPAN)
    cuts, smoothed = aligned_zeros(4 * _SPAN + WIDTH), aligned_zeros(2 * CHANNELS)
    last = load((np.arange(WIDTH) == (_STAGES - 1) % WIDTH) * 1.0, 0)
    inner_ear = load((np.arange(WIDTH) >= 2) * 1.0, 0)
    frame, phase = 0, 0
    for step in range(len(rates) * decimation + _SPAN):
        _cascade(signal[step] if step < len(signal) else 0.0, bank, delays, ring, step)
        if step < _SPAN:
            continue
        for c in range(0, _SPAN, WIDTH):
            store(levels, c, larger(gather(ring, (step - _SPAN + c) * _SPAN + c, _SPAN + 1), 0.0))
        if phase == 0:
            # The toolbox blanks the outer ear once a frame, and its neighbours feel that.
            store(levels, 0, load(levels, 0) * inner_ear)
        _control_gain(levels, cuts, 0, last)
        _control_gain(levels, cuts, 1, last)
        _control_gain(levels, cuts, 2, last)
        _control_gain(levels, cuts, 3, last)
        phase += 1
        for c in range(0, CHANNELS, WIDTH):
            after = load(levels, c + WIDTH)
            above = right_of(load(levels, c), after)
            rate = larger(above - right_of(above, right_of(after, after)), 0.0)
            # Two poles and, as in the toolbox, two samples of delay.
            once, twice = load(smoothed, c), load(smoothed, CHANNELS + c)
            if phase == decimation:
                store(rates, frame * CHANNELS + c, twice * (1 - pole) ** 2 if phase > 1 else rate)
            store(smoothed, c, once * pole + rate)
            store(smoothed, CHANNELS + c, twice * pole + once)
        if phase == decimation:
            frame, phase = frame + 1, 0
