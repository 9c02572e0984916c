"""Backends without hardware: nothing ramps or settles, so whole chunks are answered at once."""

import math
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import FaultError
from mesoq.instruments.backend import ConductorBackend
from mesoq.instruments.readings import Floats, Readings
from mesoq.instruments.schema import Strict
from mesoq.instruments.settings import ConductorSettings, Gate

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
