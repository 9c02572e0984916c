"""What stands in for the conductor in the controls. Both are free of noise."""

import numpy as np

from mesoq.typing import Floats

_COSINES = 256


def control_tables(
    offsets_V: Floats, correlation_V: Floats, rng: np.random.Generator
) -> dict[str, Floats]:
    """A value for each pattern.

    ``no_device`` is the sum of the gate voltages. ``digital`` is a fixed random cosine of them,
    whose autocorrelation halves at about the conductor's correlation voltages. One cosine cannot
    tell many gates apart, so beyond two it is a sum of many, with a Lorentzian autocorrelation.
    """
    gates = len(correlation_V)
    if np.count_nonzero(np.ptp(offsets_V, axis=0)) <= 2:
        wave_numbers = rng.uniform(0.7, 1.4, (1, gates)) * rng.choice([-1, 1], gates) * np.pi / 3
    else:
        wave_numbers = rng.laplace(0, 1, (_COSINES, gates))
    phases = offsets_V / correlation_V @ wave_numbers.T + rng.uniform(
        0, 2 * np.pi, len(wave_numbers)
    )
    return {"no_device": offsets_V.sum(axis=1), "digital": np.cos(phases).sum(axis=1)}
