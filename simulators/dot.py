"""An open quantum dot as labs have them: faint fluctuations on a steep background."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from mesoq.typing import Floats

HALL_V_PER_E2_H = 1e-6  # the Hall voltage fluctuates by this much for each e^2/h that G does
MIDDLE_V = -0.5  # where the point contacts are half open
_OPENING_V = 0.09  # so that they are shut at -1 V, and wide open at 0 V
_SHUT_E2_H = 1.0
_HALL_V_PER_T = 2e-6
_CORRELATION_T = 0.02
_THOULESS_K = 0.3
_WAVES = 256
_HALVED_AT = np.sqrt(np.sqrt(2) - 1)  # (1 + x^2)^-2 is 1/2 there
_ROWS_AT_ONCE = 512  # their phases stay in the cache


class Dot:
    """G = G_L G_R / (G_L + G_R) + dG, for two point contacts and the interference between them.

    Each gate also acts on its neighbours, by half of ``coupling`` or up to all of it. A contact
    opens as a logistic function of the gates near it, so that the background rises from 1 e^2/h
    at -1 V to ``open_e2_h`` at 0 V.

    dG is a random function with the RMS ``fluctuation_e2_h``, and the autocorrelation
    (1 + x^2)^-2 of a chaotic cavity. Along each gate that halves within a third of
    ``correlation_V``. dG is even in the field, which halves its variance, and a temperature T
    divides the variance by 1 + T / 0.3 K. The Hall voltage has fluctuations of its own.
    """

    def __init__(
        self,
        gates: int = 8,
        seed: int = 0,
        *,
        open_e2_h: float = 30.0,
        fluctuation_e2_h: float = 0.1,
        correlation_V: float = 0.018,
        coupling: float = 0.2,
    ) -> None:
        rng = np.random.default_rng([seed, 3])
        self.open_e2_h = open_e2_h
        self.fluctuation_e2_h = fluctuation_e2_h
        self.correlation_V = correlation_V * rng.uniform(2 / 3, 4 / 3, gates)
        neighbours = np.diag(coupling * rng.uniform(0.5, 1, gates - 1), 1)
        coupled = np.eye(gates) + neighbours + neighbours.T

        place = (np.arange(gates) + 0.5) / gates
        levers = coupled @ np.column_stack([1 - place, place]) ** 2
        self._levers = levers / levers.sum(axis=0)

        # A Gaussian whose precision has a gamma distribution of shape 2 is (1 + x^2)^-2.
        waves = (
            coupled @ rng.standard_normal((gates, _WAVES)) * np.sqrt(2 * rng.gamma(2, 1, _WAVES))
        )
        volts_per_radian = np.linalg.norm(coupled, axis=1) * self.correlation_V / _HALVED_AT
        self._waves = waves / volts_per_radian[:, None]
        self._phases = rng.uniform(0, 2 * np.pi, _WAVES)
        self._radians_per_tesla = rng.normal(0, 1 / _CORRELATION_T, _WAVES)
        self._hall_signs = rng.choice([-1, 1], _WAVES)

    def background(self, volts: ArrayLike) -> Floats:
        """The smooth part (n,) of the conductance at gate voltages (n, gates), in e^2/h."""
        opening = expit((np.asarray(volts) @ self._levers - MIDDLE_V) / _OPENING_V)
        contacts = 2 * (_SHUT_E2_H + (self.open_e2_h - _SHUT_E2_H) * opening)
        return np.asarray(1 / (1 / contacts).sum(axis=1))

    def signals(
        self, volts: ArrayLike, *, field_T: ArrayLike = 0.0, temperature_K: float = 0.0
    ) -> Floats:
        """(n, 2): the conductance in e^2/h, and the Hall voltage in volts."""
        patterns = np.asarray(volts, dtype=float)
        fields = np.broadcast_to(field_T, len(patterns))
        sums = np.empty((len(patterns), 2))
        for first in range(0, len(patterns), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            phases = patterns[rows] @ self._waves + self._phases
            flux = np.outer(fields[rows], self._radians_per_tesla) if fields.any() else 0.0
            sums[rows, 0] = np.sum(np.cos(phases) * np.cos(flux), axis=1)
            sums[rows, 1] = np.sin(phases + flux) @ self._hall_signs
        size = self.fluctuation_e2_h * np.sqrt(2 / _WAVES / (1 + temperature_K / _THOULESS_K))
        conductance = self.background(patterns) + size * sums[:, 0]
        hall = _HALL_V_PER_T * fields + HALL_V_PER_E2_H * size * sums[:, 1]
        return np.column_stack([conductance, hall])
