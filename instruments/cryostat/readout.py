"""What lock-ins and multimeters share: a filter through which signal and noise pass."""

import math
from abc import abstractmethod

import numpy as np

from mesoq.instruments.cryostat.buffers import Buffer
from mesoq.instruments.cryostat.device import Device
from mesoq.instruments.cryostat.sample import CHANNEL_V_PER_E2_H, Sample
from mesoq.simulators.low_pass import through_poles
from mesoq.typing import Floats

_BANDWIDTHS = (1 / 4, 1 / 8, 3 / 32, 5 / 64)  # times 1 / tau, for one to four poles


class Readout(Device):
    """Follows the sample through up to four RC poles.

    The noise is white before the filter, so readings within a time constant share most of it.
    It has the size of the option ``noise`` at the filter's first setting.
    """

    def __init__(self, sample: Sample, excitation_V: float, column: int = 0) -> None:
        """It reads this ``column`` of the sample's signals: the conductance, or a further channel.

        ``excitation_V`` turns noise and hum into volts; a readout that gives 0 has neither.
        """
        super().__init__(sample)
        self.readings = 0
        self.spoil_next = 0  # status bits that the next reading will raise
        self.buffer = Buffer(sample)
        self._excitation_V = excitation_V
        self._first_bandwidth = _BANDWIDTHS[self._poles() - 1] / self.time_constant()
        self._stages = np.zeros((3, 4))  # the signal, and the noise of X and of Y
        self._column = column
        self._stages[0] = self._input(sample.true_signals([sample.volts]), np.full(1, sample.bias))
        sample.followers.append(self)

    def heal(self) -> None:
        """Spare the next reading."""
        self.spoil_next = 0

    def time_constant(self) -> float:
        """The filter's true time constant, in seconds."""
        return self._nominal_time_constant() * (1 + self.options.filter_error)

    def stored_times(self) -> Floats:
        """The times up to now at which it stores a reading by itself, each given once."""
        return self.buffer.due()

    def follow(self, edges: Floats, signals: Floats, bias: Floats, stored: Floats) -> None:
        """Take in the signals (n, 1 + channels) that held between ``edges`` (n + 1,)."""
        seconds = edges[1:] - edges[:-1]
        before = self._stages.copy()
        inputs = np.zeros((len(seconds), 3))
        inputs[:, 0] = self._input(signals, bias)
        if self._noise_V_per_e2_h() and self.options.noise:
            sizes = np.sqrt(0.5 / self._first_bandwidth / seconds)
            inputs[:, 1:] = sizes[:, None] * self.sample.rng.standard_normal((len(seconds), 2))
        outputs = through_poles(self._stages, inputs, seconds / self.time_constant())
        if len(stored):
            at_edges = np.concatenate([before[None], outputs])
            self._store(stored, *self._seen(stored, at_edges[np.searchsorted(edges, stored)]))

    def _nominal_time_constant(self) -> float:
        return self.options.time_constant

    def _poles(self) -> int:
        return 1

    @abstractmethod
    def _signal(self, conductance: Floats, bias: Floats) -> Floats:
        """The volts at the input."""

    def _input(self, signals: Floats, bias: Floats) -> Floats:
        if self._column:
            return self.sample.channel_signal(signals, self._column)
        return self._signal(signals[:, 0], bias)

    def _noise_V_per_e2_h(self) -> float:
        return (
            CHANNEL_V_PER_E2_H if self._column else self.sample.volts_per_e2_h(self._excitation_V)
        )

    def _store(self, times: Floats, signal: Floats, noise: Floats) -> None:
        """Keep the readings that were due at ``stored_times``."""

    def _read(self) -> tuple[Floats, Floats]:
        self.sample.catch_up()
        return self._seen(np.array([self.clock.now]), self._stages[None])

    def _seen(self, times: Floats, stages: Floats) -> tuple[Floats, Floats]:
        """The filtered signal (n,), and the noise and hum on X and Y (n, 2), in volts."""
        options = self.options
        filtered = stages[:, :, self._poles() - 1]
        self.readings += len(times)
        noise = options.noise * filtered[:, 1:]
        if options.hum:
            beat = 2 * math.pi * options.hum_frequency * times
            noise += options.hum * np.column_stack([np.sin(beat), np.cos(beat)])
        return filtered[:, 0], noise * self._noise_V_per_e2_h()
