"""What a station file says about a rack."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from mesoq.instruments.station.schema import (
    Count,
    Name,
    NotNegative,
    Number,
    Positive,
    Range,
    Strict,
    Text,
)
from mesoq.instruments.station.settings import (
    HardwareSettings,
    HoldOrPark,
    RampedGate,
    require_room_to_step,
)

_SIGNAL_KEYS = {"offset", "overload", "settling_s", "time_constant_s", "poles"}
_CIRCUIT_KEYS = {
    "gain_V_per_A",
    "sign",
    "series_resistance_ohm",
    "voltage",
    "excitation_V",
    "excitation",
    "excitation_divider",
}
_COLUMNS = ("pattern", "conductance", "time", "status", "x", "y", "x_voltage", "y_voltage")


def _is_a_fraction(ratio: float) -> float:
    if ratio > 1:
        raise ValueError(f"a divider is output over input, at most 1; did you mean {1 / ratio:g}?")
    return ratio


def _is_a_gain(volts_per_ampere: float) -> float:
    if volts_per_ampere < 1:
        inverse = 1 / volts_per_ampere
        raise ValueError(f"this is in V/A, where a dial may show A/V; did you mean {inverse:g}?")
    return volts_per_ampere


def _names_a_parameter(path: str) -> str:
    if not all(path.split(".")) or "." not in path:
        raise ValueError(f"{path!r} must name an instrument's parameter, as dac.ch01.dc_constant_V")
    return path


def instrument_of(path: str) -> str:
    """``dac`` for ``dac.ch01.dc_constant_V``."""
    return path.split(".")[0]


Wait = Annotated[NotNegative, Field(le=3600)]
Divider = Annotated[Positive, AfterValidator(_is_a_fraction)]
ParameterPath = Annotated[str, AfterValidator(_names_a_parameter)]


class LabGate(RampedGate):
    """A gate, and the instrument's parameter that drives it."""

    source: ParameterPath
    divider: Divider = 1.0
    resolution_V: Positive | None = None  # at the source


class MeterSettings(Strict):
    """What reads one signal: an SRS ``lockin`` by its name, or any parameter as the ``signal``."""

    lockin: str | None = None
    signal: ParameterPath | None = None
    offset: Number = 0.0
    overload: ParameterPath | None = None
    settling_s: Wait | None = None
    time_constant_s: Positive | ParameterPath | None = None
    poles: Annotated[Count, Field(ge=1, le=16)] | ParameterPath | None = None

    @model_validator(mode="after")
    def _names_one_meter(self) -> Self:
        if bool(self.lockin) == bool(self.signal):
            raise ValueError("give lockin for an SR830 or SR86x, or else signal for any parameter")
        if self.lockin and (idle := self.model_fields_set & _SIGNAL_KEYS):
            raise ValueError(f"{min(idle)} goes with signal; a lockin is asked for its settings")
        filtered = [self.time_constant_s is not None, self.poles is not None]
        if self.signal and (any(filtered) if self.settling_s is not None else not all(filtered)):
            raise ValueError("a signal needs settling_s, or else time_constant_s and poles")
        return self

    @property
    def paths(self) -> list[str]:
        """The instruments and parameters that it names."""
        named = (self.lockin, self.signal, self.overload, self.time_constant_s, self.poles)
        return [path for path in named if isinstance(path, str)]


class VoltageProbes(MeterSettings):
    """The meter on the voltage probes, and the gain of their amplifier with its sign."""

    gain: Number


class ReadoutSettings(MeterSettings):
    """The meter of the current, and the circuit that turns its signal into a conductance."""

    gain_V_per_A: Annotated[Positive, AfterValidator(_is_a_gain)] | None = None
    sign: Literal[1, -1] | None = None
    excitation_V: Number | None = None
    excitation: str | None = None
    excitation_divider: Divider | None = None
    series_resistance_ohm: NotNegative | None = None
    voltage: VoltageProbes | None = None
    scale_e2_h: Number | None = None
    settle_to: Number = Field(0.01, ge=1e-9, lt=1)
    extra_wait_s: Wait = 0.0

    @model_validator(mode="after")
    def _describes_one_circuit(self) -> Self:
        given = self.model_fields_set & _CIRCUIT_KEYS
        if self.scale_e2_h is not None:
            if given or not self.signal or not self.scale_e2_h:
                raise ValueError("scale_e2_h needs a signal, is not 0, and replaces the circuit")
            return self
        amplifier = {"gain_V_per_A", "sign"}
        if missing := amplifier - given:
            raise ValueError(f"{min(missing)} is missing")
        two = [{"excitation_divider"}]
        if self.signal:
            two = [{"excitation_V"}, {"excitation"}, {"excitation", "excitation_divider"}]
        if given - amplifier not in [
            {"voltage"},
            *(keys | {"series_resistance_ohm"} for keys in two),
        ]:
            source = "excitation_V (or excitation)" if self.signal else "excitation_divider"
            raise ValueError(
                f"give {source} and series_resistance_ohm for two terminals, "
                "or else voltage for four"
            )
        if self.excitation_V == 0:
            raise ValueError("excitation_V is 0, so no current would flow")
        if self.voltage and (self.voltage.paths[0] == self.paths[0] or not self.voltage.gain):
            raise ValueError("voltage needs a second lock-in or signal, and a gain other than zero")
        return self

    @property
    def excitation_parameter(self) -> str | None:
        """The ``excitation``, unless that is the name of an axis."""
        return self.excitation if "." in str(self.excitation) else None

    @property
    def meters(self) -> list[MeterSettings]:
        """The meter of the current, and that of the voltage if there is one."""
        return [self, self.voltage] if self.voltage else [self]


class Channel(Strict):
    """A further parameter that is read with each reading, times ``scale``."""

    parameter: ParameterPath
    unit: str
    scale: Number | None = None


class LabAxis(Strict):
    """Something other than a gate that a run may set. All values are in ``unit``, at the sample.

    With ``max_step`` mesoq steps it like a gate. Otherwise it ramps by itself: a magnet, or a
    setpoint that a ``sensor`` follows.
    """

    source: ParameterPath
    unit: Text
    range: Range
    rate_per_s: Positive | None = None
    max_step: Positive | None = None
    divider: Divider = 1.0
    resolution: Positive | None = None  # at the source
    park: Number = 0.0
    sensor: ParameterPath | None = None
    tolerance: Positive | None = None
    settling_s: Wait = 0.0

    @model_validator(mode="after")
    def _has_one_way_to_move(self) -> Self:
        given = self.model_fields_set
        if self.max_step and (idle := given & {"sensor", "tolerance", "settling_s"}):
            raise ValueError(f"{min(idle)} does not go with max_step")
        if not self.max_step and (idle := given & {"divider", "resolution", "park"}):
            raise ValueError(f"{min(idle)} goes with max_step")
        if (self.max_step or self.sensor) and not self.rate_per_s:
            raise ValueError("rate_per_s is missing")
        if self.sensor and not self.tolerance:
            raise ValueError("tolerance is missing: how near must the sensor come?")
        if self.max_step:
            require_room_to_step(self.range, self.park, self.max_step)
        return self


class LabInterlock(Strict):
    """A parameter that must stay within ``range`` for as long as a gate is live."""

    parameter: ParameterPath
    unit: str
    range: Range
    action: HoldOrPark
    interval_s: Positive = Field(0.25, le=600)


class Trigger(Strict):
    """A cable from this trigger output of the QDAC-II to the trigger input of each lock-in."""

    port: Count = Field(ge=1, le=5)


class LabSettings(HardwareSettings[LabGate]):
    """The ``init`` block of a ``LabConductor``."""

    readout: ReadoutSettings
    channels: dict[Name, Channel] = Field(default_factory=dict)
    axes: dict[Name, LabAxis] = Field(default_factory=dict)
    interlocks: dict[Name, LabInterlock] = Field(default_factory=dict)
    trigger: Trigger | None = None
    safe_to_open: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _has_one_use_for_each_source_and_name(self) -> Self:
        users: dict[str, str] = {}
        outputs: list[tuple[str, LabGate | LabAxis]] = [*self.gates.items(), *self.axes.items()]
        for name, output in outputs:
            if (first := users.setdefault(output.source, name)) != name:
                kind = "gates " if name in self.gates else ""
                raise ValueError(f"{kind}{first} and {name} share {output.source}")
        taken = {*_COLUMNS, *(f"{v}{gate}".lower() for gate in self.gates for v in ("", "V_"))}
        for name in [*self.axes, *self.channels]:
            if name.lower() in taken:
                raise ValueError(f"an axis or a channel cannot be named {name}: that name is taken")
            taken.add(name.lower())
        return self

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        source = self.readout.excitation
        axis = self.axes.get(source or "")
        if source != self.readout.excitation_parameter and not (
            axis and axis.max_step and axis.unit == "V"
        ):
            raise ValueError(f"readout.excitation: {source} is no parameter, and no axis in V")
        if axis and self.readout.excitation_divider:
            raise ValueError(f"readout.excitation_divider: give it as the divider of {source}")
        for name, axis in self.axes.items():
            for lock, bounds in self.interlocks.items():
                inside = bounds.range[0] <= axis.range[0] and axis.range[1] <= bounds.range[1]
                if bounds.parameter == (axis.sensor or axis.source) and not inside:
                    raise ValueError(f"the range of {name} would trip the interlock {lock}")
        if self.trigger and not all(meter.lockin for meter in self.readout.meters):
            raise ValueError("trigger needs SR830 or SR86x lock-ins as the readout")
        if self.trigger and len({instrument_of(g.source) for g in self.gates.values()}) > 1:
            raise ValueError("trigger needs every gate on one QDAC-II")
        return self

    @property
    def stepped(self) -> dict[str, LabGate | LabAxis]:
        """All that mesoq steps, in the guard's order: the gates, then the axes with a max_step."""
        return {**self.gates, **{name: axis for name, axis in self.axes.items() if axis.max_step}}

    @property
    def guarded_instruments(self) -> list[str]:
        """The instruments that parking and the interlocks need."""
        paths = [output.source for output in self.stepped.values()]
        paths += [lock.parameter for lock in self.interlocks.values()]
        return _instruments_of(*paths)

    @property
    def instrument_names(self) -> list[str]:
        """Every instrument that the conductor names."""
        return _instruments_of(
            *(gate.source for gate in self.gates.values()),
            *(path for meter in self.readout.meters for path in meter.paths),
            *(lock.parameter for lock in self.interlocks.values()),
            *(path for axis in self.axes.values() for path in (axis.source, axis.sensor)),
            *(channel.parameter for channel in self.channels.values()),
            self.readout.excitation_parameter,
        )


def _instruments_of(*paths: str | None) -> list[str]:
    return list(dict.fromkeys(instrument_of(path) for path in paths if path))
