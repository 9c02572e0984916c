"""A classical sample: gates that open a channel smoothly, with no interference."""

import numpy as np
from numpy.typing import ArrayLike

from mesoq.typing import Floats

_OPEN_E2_H = 46.0
_WIDTH_V = 0.3
_MOBILITY_M2_PER_VS = 0.3


class Transistor:
    """G = G_0 prod_g (1 + tanh((V_g - T_g) / w)) / 2 / (1 + (mu B)^2), whatever the temperature.

    The thresholds T_g lie between -0.5 and -0.3 V, w is 0.3 V, G_0 is 46 e^2/h and the mobility
    mu is 0.3 m^2/Vs.
    """

    def __init__(self, gates: int = 4, seed: int = 0) -> None:
        self.thresholds = np.random.default_rng(seed).uniform(-0.5, -0.3, gates)

    def conductance(self, volts: ArrayLike, *, field_T: ArrayLike = 0.0) -> Floats:
        """The conductance (n,) at gate voltages (n, gates), in e^2/h."""
        openings = (1 + np.tanh((np.asarray(volts) - self.thresholds) / _WIDTH_V)) / 2
        drude = 1 + (_MOBILITY_M2_PER_VS * np.asarray(field_T)) ** 2
        return np.asarray(_OPEN_E2_H * openings.prod(axis=1) / drude)
