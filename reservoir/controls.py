"""What stands in for the conductor in the controls. Both are free of noise."""

import numpy as np

from mesoq.simulators.compiled import Floats


def control_tables(
    offsets_V: Floats, correlation_V: Floats, rng: np.random.Generator
) -> dict[str, Floats]:
    """A value for each pattern.

    ``no_device`` is the sum of the gate voltages. ``digital`` is a fixed random cosine of them,
    whose autocorrelation halves at about the conductor's correlation voltages. One cosine cannot
    tell many gates apart, so beyond two it is a sum of several.
    """
    driven = np.count_nonzero(np.ptp(offsets_V, axis=0))
    shape = (1 if driven <= 2 else 2 * driven, len(correlation_V))
    wave_numbers = rng.uniform(0.7, 1.4, shape) * rng.choice([-1, 1], shape) * np.pi / 3
    phases = offsets_V / correlation_V @ wave_numbers.T + rng.uniform(0, 2 * np.pi, shape[0])
    return {"no_device": offsets_V.sum(axis=1), "digital": np.cos(phases).sum(axis=1)}
