"""The one door to a conductor: volts in, conductance out, every limit checked on the way."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from functools import partial
from itertools import compress
from os import PathLike
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from qcodes.parameters import Parameter
from qcodes.validators import Numbers

from mesoq.batches import SCATTERED, Flight, How
from mesoq.errors import Aborted, InputError
from mesoq.files import Json
from mesoq.instruments import tuning
from mesoq.instruments.guard.axes import Axis
from mesoq.instruments.guard.events import EventLog
from mesoq.instruments.guard.interlocks import Interlock
from mesoq.instruments.guard.limits import Limits
from mesoq.instruments.readings import Ledger, Readings
from mesoq.instruments.station.loading import StationEntry
from mesoq.typing import Floats, Integers


class _CheckedRange(Numbers):
    """Lets QCoDeS sweeps check their setpoints before they start, and refuses in mesoq's words."""

    def __init__(self, axis: Axis) -> None:
        super().__init__(axis.low, axis.high)
        self._axis = axis

    def validate(self, value: object, context: str = "") -> None:
        """Raise ``InputError`` for a value outside the range."""
        self._axis.checked(value)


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
        self.limits = Limits.of(self.settings.gates, self.settings.differences)
        self.axes: dict[str, Axis] = {}
        self.channels: dict[str, str] = {}  # the unit of each further channel, by its name
        self.interlocks: list[Interlock] = []
        self._events = EventLog()
        self.events = self._events.events  # what the guard saw and did; it outlasts closing
        self.listeners = self._events.listeners  # given each new event, on a thread of their own
        self.flight: Flight | None = None  # how the last batch was flown, if it was
        self.operating_point = self.limits.operating_point
        self.swing = self.limits.swing
        self.conductance = self.add_parameter(
            "conductance", unit="e^2/h", get_cmd=self._read_here, snapshot_get=False
        )
        self._ranges: dict[str, Axis] = {}  # of the gates and the axes
        self._stepped = self.limits.names  # what `_ramp` moves, by column
        self.gates = tuple(
            self._add_setpoint(key, "a gate", Axis(f"gate {key}", "V", *gate.range_V))
            for key, gate in self.settings.gates.items()
        )
        self._is_open = True

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # an open conductor is one thing, and scikit-learn copies its parameters

    def record(self, kind: str, message: str, time: float | None = None) -> None:
        """Add an event, which happened now or at ``time`` seconds since 1970."""
        self._events.record(kind, message, time)

    def close(self) -> None:
        """Let go of the conductor. Its events can still be read."""
        events = vars(self).get("_events") or EventLog()
        events.close()
        super().close()
        self._events = events
        self.events = events.events
        self.listeners = events.listeners

    def estimate(self, volts: ArrayLike, how: How = SCATTERED) -> float:
        """Check every limit, and return the seconds that ``measure`` needs. Nothing moves."""
        return self.rehearse(volts, how)

    @abstractmethod
    def rehearse(self, volts: ArrayLike, how: How = SCATTERED) -> float:
        """``estimate`` for guessed patterns, which a recording need not hold."""

    def measure(self, volts: ArrayLike, how: How = SCATTERED) -> Floats:
        """(n, gates) volts -> (n,) conductances. ``how`` says how a rack takes the batch."""
        return self.measure_channels(volts, (), how)[:, 0]

    def measure_channels(
        self, volts: ArrayLike, channels: Sequence[str], how: How = SCATTERED
    ) -> Floats:
        """(n, gates) volts -> (n, 1 + channels): the conductance, then each named channel."""
        self.require_channels(channels)
        chunks = self.stream(volts, 0, how, Ledger(channels=channels))
        values = np.empty((len(cast(Sized, volts)), 1 + len(channels)))
        for chunk in chunks:
            values[chunk.start : chunk.stop] = chunk.signals(channels)
        return values

    def require_channels(self, names: Sequence[str]) -> None:
        """Refuse a name that is no further channel's, or that comes twice."""
        self._require_open()
        for name in names:
            if name not in self.channels:
                known = ", ".join(self.channels) or "none besides the conductance"
                raise InputError(f"no channel is named {name} (there are {known})")
            if names.count(name) > 1:
                raise InputError(f"the channel {name} is named twice")

    @abstractmethod
    def stream(
        self, volts: ArrayLike, start: int = 0, how: How = SCATTERED, ledger: Ledger | None = None
    ) -> Iterator[Readings]:
        """Check the whole batch now, then yield its readings from ``start`` on, in chunks.

        After a charge jump, the spoiled patterns come again: first marked as withdrawn, then with
        new readings. ``Readings.joined`` keeps each pattern's latest. ``ledger`` holds what an
        interrupted run had taken.
        """

    def ramp(self, targets: Mapping[str, float]) -> None:
        """Bring the named gates to these voltages together, and then the named axes to theirs.

        All is checked first, and whatever is not named is left alone.
        """
        gates, axes = self._checked_move(targets)
        if gates:
            self._ramp(gates)
        if axes:
            self._move_axes(axes)

    def ramp_seconds(self, targets: Mapping[str, float]) -> float:
        """Check ``targets`` as ``ramp`` would, and return the seconds it needs. Nothing moves."""
        return self._ramp_seconds(*self._checked_move(targets))

    def park(self) -> None:
        """Bring every gate to its ``park_V``."""
        self.ramp(dict(zip(self.limits.names, self.limits.park, strict=True)))

    def stay(self) -> None:
        """Leave the gates where they stand on closing, unless they are moved again."""

    def finish(self) -> None:
        """Run the exit policy now, and stay open. Call it once the last reading is taken."""
        self._events.flush()

    def announce(
        self,
        run: str | PathLike[str] | None = None,
        progress: str | None = None,
        recorder: str | None = None,
    ) -> None:
        """Say what ``mesoq status`` shows of the work. An empty text clears an item.

        ``recorder`` names a function as ``module:function``. Once this process has let go of
        the rack, the watcher calls it with the folder ``run`` and a list of its events as JSON.
        """

    def position(self) -> Floats:
        """Where the gates stand, read afresh."""
        return np.array([gate() for gate in self.gates])

    def save_tuning(self, *gates: str) -> dict[str, float]:
        """Make the position of these gates, or of all, the operating point, in the file too.

        Returns those that have changed. The earlier file is kept beside it, as ``NAME.bak``.
        """
        self._require_open()
        return tuning.save_tuning(self, gates)

    @contextmanager
    def as_tuned(self) -> Iterator[None]:
        """Within this, a fixed gate that was tuned by hand has its operating point where it is."""
        earlier = self.operating_point
        self.operating_point = tuning.tuned_point(self)
        try:
            yield
        finally:
            self.operating_point = earlier

    def axis_position(self) -> dict[str, float]:
        """Where the further axes stand, each in its own unit, read afresh."""
        return {name: self._value_of(name) for name in self.axes}

    def read_interlocks(self) -> dict[str, float]:
        """A fresh value of each interlock. One that is out of bounds takes its action."""
        return {}

    def unwatched_gates(self) -> list[str]:
        """The gates whose leakage no interlock would see, where the station shows that."""
        return []

    def conditions(self) -> Json:
        """What stood still during the work, and the interlocks' values over time, as JSON."""
        return self._conditions_by(self._value_of)

    def short_path(self, volts: ArrayLike, rng: np.random.Generator) -> Integers:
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

    def describe(self) -> Json:
        """What a result says of its backend, as JSON."""
        settings = self.settings.model_dump(mode="json")
        for gate, keys in tuning.tuned_keys(self).items():
            settings["gates"][gate] |= keys
        return {
            "backend": type(self).__name__,
            "sample": self.settings.sample,
            "cooldown": self.settings.cooldown,
            "simulated": False,
            "gates": list(self.limits.names),
            "settings": settings,
        }

    def raw_units(self) -> dict[str, str]:
        """The name and unit of each raw signal that is stored beside a conductance."""
        return dict(self.channels)

    def station_snapshot(self) -> Json:
        """The station as QCoDeS stores it with a run, without asking any instrument."""
        return {
            "instruments": {self.name: self.snapshot(update=False)},
            "parameters": {},
            "components": {},
            "config": {"instruments": self._station_entries()},
        }

    def _station_entries(self) -> Json:
        entries = self.station.entries.items()
        return {name: entry.model_dump(mode="json", exclude_unset=True) for name, entry in entries}

    def _checked(self, volts: ArrayLike, to_write: bool = True) -> Floats:
        self._require_open()
        return self.limits.checked_batch(volts, to_write)

    def _require_open(self) -> None:
        if not self._is_open:
            raise InputError("the conductor is closed")

    def _stop_if_asked(self) -> None:
        if self.should_stop():
            raise Aborted("the measurement was stopped")

    def _conditions_by(self, value_of: Callable[[str], float | None]) -> Json:
        axes = {name: {"value": value_of(name), "unit": a.unit} for name, a in self.axes.items()}
        fixed = compress(self.limits.names, self.limits.fixed)
        return {"axes": axes, "fixed_gates": {name: value_of(name) for name in fixed}}

    def _add_named(self, name: str, what: str, **options: Any) -> Parameter:
        if hasattr(self, name) or name == "gates":
            raise InputError(f"{what} cannot be named {name}: the conductor uses that name")
        return self.add_parameter(name, Parameter, **options)

    def _add_setpoint(self, name: str, what: str, axis: Axis) -> Parameter:
        self._ranges[name] = axis
        return self._add_named(
            name,
            what,
            unit=axis.unit,
            get_cmd=partial(self._value_of, name),
            set_cmd=lambda value: self.ramp({name: value}),
            vals=_CheckedRange(axis),
        )

    def _add_axes(self, axes: Sequence[Axis]) -> None:
        for axis in axes:
            self._add_setpoint(axis.name, "an axis", axis)
            self.axes[axis.name] = axis

    def _add_channels(self, units: Mapping[str, str]) -> None:
        """Declare further channels. ``Readings.raw`` must then hold them with every reading."""
        for name, unit in units.items():
            read = partial(self._channel_here, name)
            self._add_named(name, "a channel", unit=unit, get_cmd=read, snapshot_get=False)
        self.channels |= units

    def _channel_here(self, name: str) -> float:
        return float(self.measure_channels([self.position()], [name])[0, 1])

    def _checked_move(
        self, targets: Mapping[str, float]
    ) -> tuple[dict[int, float], dict[str, float]]:
        """The targets of gates by column, and those of axes by name."""
        self._require_open()
        for name in targets.keys() - self._ranges:
            others = f"; the axes are {', '.join(self.axes)}" if self.axes else ""
            known = ", ".join(self.limits.names)
            raise InputError(f"no gate is named {name} (there are {known}{others})")
        axes = {name: self._ranges[name].checked(value) for name, value in targets.items()}
        gates = {self._stepped.index(n): axes.pop(n) for n in targets if n in self._stepped}
        if any(gate in group.columns for group in self.limits.groups for gate in gates):
            start = self.position()
            end = np.array([[gates.get(gate, volts) for gate, volts in enumerate(start)]])
            if breach := self.limits.too_far_apart(end, start):
                raise InputError(breach[1])
        return gates, axes

    def _ramp_seconds(self, gates: Mapping[int, float], axes: Mapping[str, float]) -> float:
        return 0.0

    @abstractmethod
    def _move_axes(self, targets: Mapping[str, float]) -> None: ...

    @abstractmethod
    def _order(self, patterns: Floats, rng: np.random.Generator) -> Integers: ...

    @abstractmethod
    def _ramp(self, targets: Mapping[int, float]) -> None: ...

    @abstractmethod
    def _value_of(self, name: str) -> float:
        """Where a gate or an axis stands, read afresh."""

    @abstractmethod
    def _read_here(self) -> float: ...
