"""Lyon's passive ear.

A cascade of second-order sections, half-wave rectification, four coupled stages of gain control,
differences between neighbouring channels, a low-pass filter and decimation.
"""

from functools import cache

import numpy as np

from mesoq.reservoir.ear_design import CHANNELS, RATE_HZ, sections
from mesoq.simulators.compiled import Floats, inlined, kernel
from mesoq.simulators.lanes import (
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

_STAGES = CHANNELS + 2
_SPAN = -(-_STAGES // WIDTH) * WIDTH
_RING = 8192  # holds the cascade's outputs for more steps than there are stages
_RATES = 1 - np.exp(-1 / (np.array([0.64, 0.16, 0.04, 0.01]) * RATE_HZ))
_FEEDBACK = tuple(_RATES / [0.0032, 0.0016, 0.0008, 0.0004])  # each rate over its target level
_COUPLING = tuple((1 - _RATES) / 3)
_DEEPEST_CUT = 0.9


def passive_ear(signal: Floats, decimation: int, tau_factor: float = 3) -> Floats:
    """A signal at 8 kHz -> firing rates, (samples // decimation, 64), from the highest pitch down.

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
