"""What stands in for the conductor in the controls. Both are free of noise.

``no_device`` is the sum of the gate voltages. ``digital`` is a fixed random cosine of the pattern,
whose autocorrelation halves over about one correlation voltage.
"""

from dataclasses import replace

import numpy as np

from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.typing import Floats

DRAWS = 6
_COSINES = 256
_LADDERS = 16


def digital_draws(choice: PatternChoice, gates: int) -> list[Floats]:
    """Candidates for the digital control, each with a value for each pattern.

    They are functions of a pattern's place in the encoding, and not of its volts, so the same
    seed gives the same reference on every sample.
    """
    nominal, rng = replace(choice, amplitude=0.0), choice.rng("controls")
    unit, unbounded = np.ones(gates), np.full(gates, np.inf)
    if nominal.tries_amplitudes:
        trials = nominal.trial_offsets(unit, unbounded, unit)
        values = np.concatenate([_cosines(trials, rng) for _ in range(_LADDERS)])
        return [values[most_orderly(values, nominal.pattern_count(gates))]]
    offsets = nominal.offsets(unit, unbounded, unit)
    return [_cosines(offsets, rng) for _ in range(1 if choice.encoding == "pixels" else DRAWS)]


def most_orderly(readings: Floats, words: int) -> slice:
    """Of a ladder of amplitudes, the one whose readings best follow the number of set bits.

    A readout has one weight for each run of pixels, so similar runs must read alike.
    No label is used.
    """
    tables = readings.reshape(-1, words) - readings.reshape(-1, words).mean(axis=1, keepdims=True)
    following = np.abs(tables @ np.bitwise_count(np.arange(words)))
    sizes = np.linalg.norm(tables, axis=1)
    # A correlation, but one that a table too faint to stand out of the noise cannot win.
    best = int(np.argmax(following / np.hypot(sizes, 0.2 * np.median(sizes) + 1e-30)))
    return slice(best * words, (best + 1) * words)


def _cosines(offsets: Floats, rng: np.random.Generator) -> Floats:
    """One cosine cannot tell many gates apart, so beyond two it is a sum of many."""
    moving = offsets[:, np.ptp(offsets, axis=0) > 0]
    gates = moving.shape[1]
    if gates <= 2:
        waves = rng.uniform(0.7, 1.4, (1, gates)) * rng.choice([-1, 1], gates) * np.pi / 3
    else:
        waves = rng.laplace(0, 1, (_COSINES, gates))  # a Lorentzian autocorrelation
    return np.asarray(np.cos(moving @ waves.T + rng.uniform(0, 2 * np.pi, len(waves))).sum(axis=1))
