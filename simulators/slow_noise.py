"""The charge noise of a real sample, which never rests: 1/f, and a single fluctuator."""

import math

import numpy as np

from mesoq.simulators.compiled import kernel
from mesoq.typing import Floats

_LIFETIMES = 10.0 ** np.arange(7)  # one to a decade gives 1/f within a few percent


class SlowNoise:
    """An offset on each gate's voltage, as time passes. Time is counted in readings.

    Each gate has 1/f noise of its own, of the RMS ``flicker_rms_V``: a sum of equal
    Ornstein-Uhlenbeck processes, with lifetimes from one reading to a million. The gate in column
    ``gate`` also has a fluctuator, which steps by ``fluctuator_V`` at random, on average once in
    ``lifetime``. One seed gives one history, however the time is cut into calls.
    """

    def __init__(
        self,
        gates: int,
        seed: int,
        flicker_rms_V: float,
        fluctuator_V: float,
        gate: int,
        lifetime: float,
    ) -> None:
        self._flicker_rng, self._switch_rng = np.random.default_rng([seed, 4]).spawn(2)
        self._share_V = flicker_rms_V / math.sqrt(len(_LIFETIMES))
        self._processes = self._flicker_rng.standard_normal((len(_LIFETIMES), gates))
        self._step_V = fluctuator_V * np.eye(gates)[gate]
        self._lifetime = lifetime
        self.switches = 0  # of the fluctuator, so far

    @property
    def offset(self) -> Floats:
        """The present one (gates,), in volts."""
        flicker = self._share_V * self._processes.sum(axis=0)
        return np.asarray(flicker + self.switches % 2 * self._step_V)

    def advance(self, spans: Floats) -> Floats:
        """Let spans (n,) of time pass, and return the offsets (n, gates) at the end of each."""
        flicker = np.zeros((len(spans), len(self._step_V)))
        if self._share_V:
            draws = self._flicker_rng.standard_normal((len(spans), *self._processes.shape))
            _wander(self._processes, spans[:, None] / _LIFETIMES, draws, flicker)
        new = self._switch_rng.poisson(spans / self._lifetime)
        states = (self.switches + np.cumsum(new)) % 2
        self.switches += int(new.sum())
        return np.asarray(self._share_V * flicker + np.outer(states, self._step_V))


@kernel
def _wander(processes: Floats, spans: Floats, draws: Floats, sums: Floats) -> None:
    """Step processes (lifetimes, gates) of unit variance by spans (n, lifetimes), and add them."""
    for n in range(len(spans)):
        for k in range(len(processes)):
            kept = math.exp(-spans[n, k])
            fresh = math.sqrt(1 - kept * kept)
            for gate in range(processes.shape[1]):
                processes[k, gate] = kept * processes[k, gate] + fresh * draws[n, k, gate]
                sums[n, gate] += processes[k, gate]
