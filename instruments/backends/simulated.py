"""A simulated wire with read noise."""

import math
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import FaultError
from mesoq.instruments.backend import ConductorBackend
from mesoq.instruments.readings import Readings
from mesoq.instruments.station.schema import Count, NotNegative, Number, Strict
from mesoq.instruments.station.settings import ConductorSettings, Gate
from mesoq.simulators import Wire
from mesoq.typing import Floats

_CHUNK_S = 0.25
_LARGEST_CHUNK = 2**17


class ComputedConductor(ConductorBackend):
    """Implement ``answer``. The gates stand at their operating point until they are set."""

    Settings: ClassVar[type[Strict]] = ConductorSettings[Gate]
    moves_hardware = False
    seconds_per_pattern = 1e-6  # a fixed guess, so that one seed gives the same chunks anywhere

    def __init__(self, name: str, **init: Any) -> None:
        super().__init__(name, **init)
        self._position: list[float] = [math.nan] * len(self.gates)
        self._ramp(dict(enumerate(self.operating_point.tolist())))

    @abstractmethod
    def answer(self, patterns: Floats) -> Floats:
        """(n, gates) checked volts -> (n,) conductances."""

    def _acquire(self, patterns: Floats, start: int) -> Iterator[Readings]:
        size = min(int(_CHUNK_S / self.seconds_per_pattern) or 1, _LARGEST_CHUNK)
        for first in range(start, len(patterns), size):
            self._stop_if_asked()
            chunk = patterns[first : first + size]
            conductance = np.asarray(self.answer(chunk), dtype=float)
            if conductance.shape != (len(chunk),) or not np.isfinite(conductance).all():
                raise FaultError(f"{type(self).__name__} gave no finite number for some pattern")
            self._ramp(dict(enumerate(chunk[-1].tolist())))
            now = np.full(len(chunk), time.time())
            yield Readings(first, chunk, conductance, now, np.zeros(len(chunk), np.int8))

    def _seconds(self, patterns: Floats) -> float:
        return len(patterns) * self.seconds_per_pattern

    def _order(self, patterns: Floats, rng: np.random.Generator) -> NDArray[np.int64]:
        return rng.permutation(len(patterns))

    def _ramp(self, targets: Mapping[int, float]) -> None:
        for column, volts in targets.items():
            if volts != self._position[column]:
                self._position[column] = volts
                self.gates[column].cache.set(volts)

    def _gate_volts(self, column: int) -> float:
        return self._position[column]

    def _read_here(self) -> float:
        return float(self.measure([self._position])[0])


class WireSettings(Strict):
    modes: Count
    impurities: Count
    mean_free_path: Number
    seed: Count
    coherence_length: Number | None = None
    members: Count = 2000


class ScatteringSettings(ConductorSettings[Gate]):
    wire: WireSettings
    noise_e2_h: NotNegative


class ScatteringConductor(ComputedConductor):
    """``wire.conductance`` plus Gaussian noise."""

    Settings = ScatteringSettings
    settings: ScatteringSettings

    def __init__(self, name: str, **init: Any) -> None:
        super().__init__(name, **init)
        wire = self.settings.wire
        self.wire = Wire(gates=len(self.gates), **wire.model_dump())
        operations = wire.modes * wire.impurities * (min(wire.modes, wire.impurities) + 4)
        members = 1 if wire.coherence_length is None else wire.members
        self.seconds_per_pattern = 5e-10 * members * (operations + 200)
        self.reseed(wire.seed)

    def reseed(self, seed: int | Sequence[int]) -> None:
        self._noise, self._ensembles = np.random.default_rng(seed).spawn(2)

    def answer(self, patterns: Floats) -> Floats:
        noise = self._noise.normal(0.0, self.settings.noise_e2_h, len(patterns))
        return self.wire.conductance(patterns, rng=self._ensembles) + noise

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"simulated": True}
