"""How the readout's filter follows the gates."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaincc, gammainccinv

from mesoq.instruments.blocks import Response
from mesoq.typing import Floats

_FORGOTTEN = 1e-3
SLOWEST_FILTER = 1.12  # times nominal; a longer delay is put down to the gate lines


@dataclass(frozen=True)
class Filter:
    """An impulse response: a gamma distribution, as of equal RC poles, after a pure delay.

    A slow gate line is such a delay, as long as the gates move at an even speed.
    """

    poles: float
    time_constant_s: float
    shift_s: float

    @classmethod
    def of(cls, response: Response) -> "Filter":
        """With the mean and the variance that the instruments' settings give."""
        tau, poles, average = response.time_constant_s, response.poles, response.average_s
        mean = max(poles * tau + average / 2, 1e-9)
        variance = max(poles * tau**2 + average**2 / 12, 1e-19)
        return cls(mean**2 / variance, variance / mean, response.line_s)

    @property
    def delay_s(self) -> float:
        """By how long the readings lag behind a steady ramp."""
        return self.poles * self.time_constant_s + self.shift_s

    @property
    def blur_s(self) -> float:
        """The standard deviation of the impulse response."""
        return float(np.sqrt(self.poles) * self.time_constant_s)

    @property
    def memory_s(self) -> float:
        """After this time, a thousandth of a step remains."""
        return float(gammainccinv(self.poles, _FORGOTTEN)) * self.time_constant_s + self.shift_s

    def delayed_by(self, delay_s: float) -> "Filter":
        """The nearest filter that has this delay."""
        poles_s = self.poles * self.time_constant_s
        scale = float(np.clip((delay_s - self.shift_s) / poles_s, 0.1, SLOWEST_FILTER))
        shift_s = max(delay_s - scale * poles_s, 0.0)
        return replace(self, time_constant_s=scale * self.time_constant_s, shift_s=shift_s)

    def lacking(self, seconds: Floats) -> Floats:
        """Q(t), the share of a step that has not come through after these times."""
        table = np.linspace(self.shift_s, self.memory_s, 512)
        share = gammaincc(self.poles, (table - self.shift_s) / self.time_constant_s)
        return np.asarray(np.interp(seconds, table, share, right=0.0))

    def least_stiffness(self, dwell_s: Floats | float) -> Floats:
        """Enough to keep the fit stable, and too little to touch what the filter lets through."""
        return np.maximum((self.blur_s / dwell_s / 3) ** 6, 1e-4)
