"""Conductors that compute their readings, and the simulated wire among them."""

import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from mesoq.batches import SCATTERED, How
from mesoq.errors import FaultError
from mesoq.files import Json
from mesoq.instruments.acquisition.axes import along_axes, axis_seconds
from mesoq.instruments.backend import ConductorBackend
from mesoq.instruments.guard.axes import Axis
from mesoq.instruments.readings import Ledger, Readings
from mesoq.instruments.station.loading import free_name
from mesoq.instruments.station.schema import Count, NotNegative, Number, Problems, Strict
from mesoq.instruments.station.settings import ConductorSettings, Gate, terminal_units
from mesoq.simulators.wire import MAX_FIELD_T, MAX_TEMPERATURE_K, Wire
from mesoq.typing import Floats, Integers

_CHUNK_S = 0.25
_LARGEST_CHUNK = 2**17
_SECONDS_PER_OPERATION = 5e-10


class ComputedConductor(ConductorBackend):
    """A conductor that needs no hardware: a subclass implements ``answer``.

    The gates stand at their operating point until they are set. It pickles as its settings and
    the values of its axes, so a worker process gets a fresh conductor of the same sample.
    """

    Settings: ClassVar[type[Strict]] = ConductorSettings[Gate]
    moves_hardware = False
    seconds_per_pattern = 1e-6  # a fixed guess, so that one seed gives the same chunks anywhere

    def __init__(self, name: str, **init: Any) -> None:
        super().__init__(name, **init)
        self._init = init
        self._position: dict[str, float] = {}  # of the gates and the axes
        self._ramp(dict(enumerate(self.operating_point.tolist())))

    def __reduce__(self) -> tuple[Any, ...]:
        self._require_open()
        return _reopened, (type(self), self._init, self.axis_position())

    @abstractmethod
    def answer(self, patterns: Floats) -> Floats:
        """The conductances (n,) in e^2/h, at voltages (n, gates) that have been checked.

        With further channels it is (n, 1 + channels), and the conductance comes first.
        """

    def rehearse(self, volts: ArrayLike, how: How = SCATTERED) -> float:
        """Check the limits, and guess the seconds that the batch needs."""
        count = len(self._checked(volts, to_write=False))
        if problems := self.problems():
            raise Problems(problems)
        return count * self.seconds_per_pattern + axis_seconds(self, count, how)

    def stream(
        self, volts: ArrayLike, start: int = 0, how: How = SCATTERED, ledger: Ledger | None = None
    ) -> Iterator[Readings]:
        """Check the whole batch now, then yield its readings from ``start`` on, in chunks."""
        return along_axes(self, self._checked(volts), start, how, self._acquire)

    def describe(self) -> Json:
        """What a result says of its backend, which is that it is simulated."""
        return super().describe() | {"simulated": True}

    def _acquire(self, patterns: Floats, start: int) -> Iterator[Readings]:
        size = min(int(_CHUNK_S / self.seconds_per_pattern) or 1, _LARGEST_CHUNK)
        for first in range(start, len(patterns), size):
            self._stop_if_asked()
            chunk = patterns[first : first + size]
            values = np.asarray(self.answer(chunk.copy()), dtype=float)  # it may scale in place
            shape = (len(chunk), 1 + len(self.channels)) if self.channels else (len(chunk),)
            if values.shape != shape:
                raise FaultError(f"{type(self).__name__} must answer {shape}, not {values.shape}")
            if not np.isfinite(values).all():
                raise FaultError(f"{type(self).__name__} gave no finite number for some pattern")
            self._ramp(dict(enumerate(chunk[-1].tolist())))
            now = np.full(len(chunk), time.time())
            conductance, *further = values.reshape(len(chunk), -1).T
            raw = dict(zip(self.channels, further, strict=True))
            yield Readings(first, chunk, conductance, now, np.zeros(len(chunk), np.int8), raw)

    def _order(self, patterns: Floats, rng: np.random.Generator) -> Integers:
        return rng.permutation(len(patterns))

    def _ramp(self, targets: Mapping[int, float]) -> None:
        self._move_axes({self._stepped[column]: volts for column, volts in targets.items()})

    def _move_axes(self, targets: Mapping[str, float]) -> None:
        for name, value in targets.items():
            if value != self._position.get(name):
                self._position[name] = value
                self.parameters[name].cache.set(value)

    def _value_of(self, name: str) -> float:
        return self._position[name]

    def _read_here(self) -> float:
        return float(self.measure([self.position()])[0])


def _reopened(
    kind: type[ComputedConductor], init: dict[str, Any], axes: dict[str, float]
) -> ComputedConductor:
    conductor = kind(free_name("conductor"), **init)
    conductor.ramp(axes)
    return conductor


class WireSettings(Strict):
    """The arguments of ``Wire``, but for the number of gates."""

    modes: Count
    impurities: Count
    mean_free_path: Number
    seed: Count
    coherence_length: Number | None = None
    members: Count = 2000
    pinch_off: Number | None = None
    terminals: Count = 1


class FieldAxis(Strict):
    """The fields that a simulated sample may be put in."""

    unit: Literal["T"] = "T"
    range: tuple[Number, Number]


class TemperatureAxis(Strict):
    """The temperatures that a simulated sample may have."""

    unit: Literal["K"] = "K"
    range: tuple[Number, Number]


class ModelledAxes(Strict):
    """The axes of a simulated sample. Each starts at the value in its range nearest to zero."""

    field: FieldAxis = Field(default_factory=lambda: FieldAxis(range=(-10, 10)))
    temperature: TemperatureAxis = Field(default_factory=lambda: TemperatureAxis(range=(0, 20)))

    @model_validator(mode="after")
    def _are_possible(self) -> Self:
        for name, (low, high), least, most in (
            ("field", self.field.range, -MAX_FIELD_T, MAX_FIELD_T),
            ("temperature", self.temperature.range, 0, MAX_TEMPERATURE_K),
        ):
            if not least <= low < high <= most:
                raise ValueError(f"{name} needs [lowest, highest] from {least:g} to {most:g}")
        return self


class ModelledSettings(ConductorSettings[Gate]):
    """What a station file says about any simulated sample."""

    noise_e2_h: NotNegative
    axes: ModelledAxes = Field(default_factory=ModelledAxes)


class ModelledConductor(ComputedConductor):
    """A physical model with Gaussian read noise, and the axes ``field`` and ``temperature``."""

    settings: ModelledSettings

    def __init__(self, name: str, **init: Any) -> None:
        super().__init__(name, **init)
        axes = [Axis(key, axis.unit, *axis.range) for key, axis in self.settings.axes]
        self._add_axes([axis for axis in axes if axis.name not in self.limits.names])
        self._move_axes({key: min(max(0.0, a.low), a.high) for key, a in self.axes.items()})

    def reseed(self, seed: int | Sequence[int]) -> None:
        """Restart the read noise, and the ensembles of a wire with decoherence."""
        self._noise, self._ensembles = np.random.default_rng(seed).spawn(2)

    @property
    def _conditions(self) -> dict[str, float]:
        values = self.axis_position()  # an axis whose name a gate has taken stays at zero
        return {
            "field_T": values.get("field", 0.0),
            "temperature_K": values.get("temperature", 0.0),
        }

    def _read_noise(self, exact: Floats) -> Floats:
        return self._noise.normal(0.0, self.settings.noise_e2_h, exact.shape)


class ScatteringSettings(ModelledSettings):
    """What a station file says about a simulated wire."""

    wire: WireSettings


class ScatteringConductor(ModelledConductor):
    """A simulated ``Wire``. Its terminals are further channels."""

    Settings = ScatteringSettings
    settings: ScatteringSettings

    def __init__(self, name: str, **init: Any) -> None:
        super().__init__(name, **init)
        self.wire = Wire(gates=len(self.gates), **self.settings.wire.model_dump())
        self._add_channels(terminal_units(self.wire.terminals))
        self.reseed(self.wire.seed)

    @property
    def seconds_per_pattern(self) -> float:  # type: ignore[override]
        """A guess from the count of operations."""
        wire = self.wire
        kelvin = self._conditions["temperature_K"]
        operations = wire.modes * wire.impurities * (min(wire.modes, wire.impurities) + 4)
        copies = wire.members if wire.coherence_length else len(wire.thermal_energies(kelvin)[0])
        return _SECONDS_PER_OPERATION * copies * (operations + 200)

    def answer(self, patterns: Floats) -> Floats:
        """The wire's conductances at the present field and temperature, each with its noise."""
        shares = self.wire.terminal_conductances(patterns, self._ensembles, **self._conditions)
        exact = np.column_stack([shares.sum(axis=1), shares]) if self.channels else shares[:, 0]
        return exact + self._read_noise(exact)
