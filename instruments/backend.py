"""The one door to a conductor: volts in, conductance out, every limit checked on the way."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mesoq.errors import Aborted, InputError
from mesoq.instruments.guard.limits import Limits
from mesoq.instruments.readings import Readings
from mesoq.instruments.station.loading import StationEntry
from mesoq.typing import Floats


class ConductorBackend(StationEntry):
    """A conductor with gates. Conductance is in e^2/h, spin included; volts are at the sample.

    Subclass ``HardwareConductor`` for anything that moves, and ``ComputedConductor`` otherwise.
    """

    moves_hardware: ClassVar[bool]
    paths_are_final: ClassVar[bool] = False  # `short_path` tells the order of a recording
    _is_open = False  # QCoDeS strips an instrument's own attributes when it closes

    def __init__(self, name: str, *, tolerant: bool = False, **init: Any) -> None:
        super().__init__(name, **init)
        self.tolerant = tolerant
        self.should_stop: Callable[[], bool] = lambda: False
        self.watches_drift = True  # on a rack, by reference patterns
        self.limits = Limits.of(self.settings.gates)
        self.operating_point = self.limits.operating_point
        self.swing = self.limits.swing
        self.conductance = self.add_parameter(
            "conductance", unit="e^2/h", get_cmd=self._read_here, snapshot_get=False
        )
        for gate in self.limits.names:
            if hasattr(self, gate) or gate == "gates":
                raise InputError(f"a gate cannot be named {gate}: the conductor uses that name")
        self.gates = tuple(
            self.add_parameter(
                gate,
                unit="V",
                get_cmd=partial(self._gate_volts, column),
                set_cmd=partial(self._set_gate, gate),
                vals=self.limits.validator(gate),
            )
            for column, gate in enumerate(self.limits.names)
        )
        self._is_open = True

    def estimate(self, volts: ArrayLike) -> float:
        """Check every limit, and return the seconds that ``measure`` needs. Nothing moves."""
        return self.rehearse(volts)

    def rehearse(self, volts: ArrayLike) -> float:
        """``estimate`` for guessed patterns, which a recording need not hold."""
        return self._seconds(self._checked(volts, to_write=False))

    def measure(self, volts: ArrayLike) -> Floats:
        """(n, gates) volts -> (n,) conductances, measured in the order given."""
        patterns = self._checked(volts)
        conductance = np.empty(len(patterns))
        for chunk in self._acquire(patterns, 0):
            conductance[chunk.start : chunk.stop] = chunk.conductance
        return conductance

    def stream(self, volts: ArrayLike, start: int = 0) -> Iterator[Readings]:
        """Check the whole batch now, then yield its readings from ``start`` on, in chunks.

        When the sample has changed, the chunks start again at an earlier pattern, and replace
        what came before from there on. ``Readings.joined`` applies that rule.
        """
        return self._acquire(self._checked(volts), start)

    def ramp(self, targets: Mapping[str, float]) -> None:
        """Bring the named gates to these voltages together, and leave the others alone."""
        self._require_open()
        self._ramp(self.limits.checked_targets(targets))

    def park(self) -> None:
        """Bring every gate to its ``park_V``."""
        self.ramp(dict(zip(self.limits.names, self.limits.park, strict=True)))

    def stay(self) -> None:
        """Leave the gates where they stand on closing, unless they are moved again."""

    def position(self) -> Floats:
        """Where the gates stand, read afresh."""
        return np.array([gate() for gate in self.gates])

    def short_path(self, volts: ArrayLike, rng: np.random.Generator) -> NDArray[np.int64]:
        """An order for the patterns that spends little time on ramps, and differs with ``rng``."""
        patterns = self._checked(volts, to_write=False)
        # One draw on every backend, so that a replay leaves `rng` as the recorded run left it.
        return self._order(patterns, np.random.default_rng(rng.integers(2**63)))

    def reseed(self, seed: int | Sequence[int]) -> None:
        """Restart a simulator's noise. Other backends have none to restart."""

    def skip(self, volts: Floats) -> None:
        """Note that an interrupted run has measured these patterns already."""

    def problems(self) -> list[str]:
        """Whatever would stop a measurement now, found by reading only."""
        return []

    def describe(self) -> dict[str, Any]:
        """What a result says of its backend, as JSON."""
        return {
            "backend": type(self).__name__,
            "sample": self.settings.sample,
            "cooldown": self.settings.cooldown,
            "simulated": False,
            "gates": list(self.limits.names),
            "settings": self.settings.model_dump(mode="json"),
        }

    def raw_units(self) -> dict[str, str]:
        """The name and unit of each raw signal that is stored beside a conductance."""
        return {}

    def station_snapshot(self) -> dict[str, Any]:
        """The station as QCoDeS stores it with a run, without asking any instrument."""
        entries = self.station.entries.items()
        config = {
            name: entry.model_dump(mode="json", exclude_unset=True) for name, entry in entries
        }
        instruments = {self.name: self.snapshot(update=False)}
        return {
            "instruments": instruments,
            "parameters": {},
            "components": {},
            "config": {"instruments": config},
        }

    def _checked(self, volts: ArrayLike, to_write: bool = True) -> Floats:
        self._require_open()
        return self.limits.checked_batch(volts, to_write)

    def _require_open(self) -> None:
        if not self._is_open:
            raise InputError("the conductor is closed")

    def _stop_if_asked(self) -> None:
        if self.should_stop():
            raise Aborted("the measurement was stopped")

    def _set_gate(self, gate: str, volts: float) -> None:
        self.ramp({gate: volts})

    @abstractmethod
    def _acquire(self, patterns: Floats, start: int) -> Iterator[Readings]: ...

    @abstractmethod
    def _seconds(self, patterns: Floats) -> float: ...

    @abstractmethod
    def _order(self, patterns: Floats, rng: np.random.Generator) -> NDArray[np.int64]: ...

    @abstractmethod
    def _ramp(self, targets: Mapping[int, float]) -> None: ...

    @abstractmethod
    def _gate_volts(self, column: int) -> float: ...

    @abstractmethod
    def _read_here(self) -> float: ...
