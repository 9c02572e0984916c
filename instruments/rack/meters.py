"""What reads a signal: the common interface, and the meter that is any QCoDeS parameter."""

import cmath
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from qcodes.parameters import ParameterBase

from mesoq.errors import InputError
from mesoq.instruments.rack.connections import Connections
from mesoq.instruments.rack.link import Link
from mesoq.instruments.rack.settings import MeterSettings
from mesoq.instruments.rack.sources import SCPI_INFINITY, delegates
from mesoq.instruments.readings import Spoiled

_KEYSIGHT_FUNCTIONS = {"volt": "DC Voltage", "curr": "DC Current"}
_USUAL_SETTINGS = {
    "frequency": "frequency_Hz",
    "amplitude": "amplitude_V",
    "phase": "phase_deg",
    "time_constant": "time_constant_s",
    "filter_slope": "slope_dB_per_octave",
    "sensitivity": "sensitivity",
    "NPLC": "nplc",
}


class Filter(NamedTuple):
    """Equal RC poles, and behind them a moving average over ``average_s``."""

    time_constant_s: float
    poles: int
    average_s: float = 0.0

    def agrees(self, other: "Filter") -> bool:
        """Whether two are set alike. A reference wanders, and a sync filter's period with it."""
        return self[:2] == other[:2] and math.isclose(self.average_s, other.average_s, rel_tol=0.01)

    def settling_time(self, remainder: float) -> float:
        """After t, a step through n equal RC poles lacks Q(n, t / tau) of its height."""
        from scipy.special import gammainccinv  # which parking should not wait for

        return self.time_constant_s * float(gammainccinv(self.poles, remainder)) + self.average_s


class Meter(ABC):
    """One signal of the readout. Each method talks, and is run within a call of ``link``."""

    name: str
    link: Link
    filter: Filter | None = None  # as `begin` found it, if it is known
    reading_share = 1.0  # the questions of `sample` and `verify`, over those of `begin`

    def begin(self) -> None:  # noqa: B027
        """As a wait or a trace begins: forget old trouble, and see how the meter is set."""

    @abstractmethod
    def sample(self) -> complex:
        """X + iY from one instant, in as few messages as can be."""

    def verify(self) -> None:  # noqa: B027
        """Raise ``Spoiled`` if anything since ``begin`` makes the samples no data."""

    def problems(self) -> list[str]:
        """Settings that would falsify a reading."""
        return []

    def conditions(self) -> dict[str, Any]:
        """The meter's settings, as JSON."""
        return {}

    def settling_time(self, remainder: float) -> float:
        """Seconds until a step lacks only this share of its height. It does not talk."""
        return self.filter.settling_time(remainder) if self.filter else 0.0


def one_number(value: Any, path: str) -> complex:
    """A parameter's value as X + iY. It may be a number, a list of one, or a dict with x and y."""
    if isinstance(value, Mapping) and {"x", "y"} <= value.keys():
        return complex(one_number(value["x"], path).real, one_number(value["y"], path).real)
    if isinstance(value, str):
        return complex(float(value))  # a damaged reply raises, and the link asks again
    values = np.asarray(value)
    if values.size != 1 or values.dtype.kind not in "biufc":
        raise InputError(f"{path} gives {repr(value)[:40]}, where one number is needed")
    return complex(values.item())


class ParameterMeter(Meter):
    """A parameter of which nothing else is known. An overload reads as NaN."""

    def __init__(self, path: str, rack: Connections) -> None:
        self.name = path
        self.link = rack[path].link
        self._parameter = readable(rack, path)

    def sample(self) -> complex:
        """The parameter's value."""
        value = one_number(self._parameter.get(), self.name)
        return value if abs(value) < SCPI_INFINITY else math.nan


class Signal(ParameterMeter):
    """The readout from any parameter: a multimeter, a source-meter, or an MFLI's sample."""

    def __init__(self, settings: MeterSettings, rack: Connections, in_amperes: bool | None) -> None:
        assert settings.signal
        super().__init__(settings.signal, rack)
        self._settings = settings
        self._rack = rack
        self._connection = rack[self.name]
        self._parameters = {path: readable(rack, path) for path in settings.paths}
        self.unit = str(getattr(self._parameter, "unit", ""))
        if in_amperes is not None and self.unit == ("V" if in_amperes else "A"):
            needs = "a current, since gain_V_per_A is 1" if in_amperes else "a voltage"
            raise InputError(f"{self.name} is in {self.unit!r}, and the readout expects {needs}")
        self._overloaded = False

    def begin(self) -> None:
        """Read the filter's settings, where the station names parameters for them."""
        self._overloaded = False
        if self._settings.overload:
            self._value(self._settings.overload)  # which clears a flag that latches
        self.filter = self._ask_filter()

    def sample(self) -> complex:
        """The parameter's value less the offset."""
        value = super().sample()
        flagged = self._settings.overload and self._value(self._settings.overload)
        self._overloaded |= bool(flagged) or cmath.isnan(value)
        return value - self._settings.offset

    def verify(self) -> None:
        """Raise ``Spoiled`` after an overload, or if the filter has changed."""
        if self._overloaded:
            raise Spoiled(f"{self.name} reports an overload")
        if self._ask_filter() != self.filter:
            raise Spoiled(f"the filter of {self.name} was set differently during the wait")

    def problems(self) -> list[str]:
        """A Keysight multimeter must take one plain reading at once, in the function asked."""
        driver: Any = self._connection.instrument
        wanted = _KEYSIGHT_FUNCTIONS.get(delegates(self._parameter)[-1].name)
        if self._connection.model != "344" or not wanted:
            return []
        if driver.sense_function() != wanted:
            return [f"{self.link.name} must be set to measure {wanted}"]
        if int(driver.ask(f"SENSe:{'VOLTage' if 'Volt' in wanted else 'CURRent'}:DC:NULL:STATe?")):
            return [f"{self.link.name} subtracts a null; turn it off, and give it as offset"]
        if driver.trigger.source() != "IMM" or driver.trigger.count() * driver.sample.count() != 1:
            return [f"{self.link.name} must have its trigger source at IMM, and both counts at 1"]
        if not driver.is_34410A_34411A and int(driver.ask("CALCulate:SCALe:STATe?")):
            return [f"{self.link.name} has its scaling on; turn it off"]
        return []

    def conditions(self) -> dict[str, Any]:
        """The filter, if it is known, and the settings that its driver has under usual names."""
        owner = delegates(self._parameter)[-1].instrument
        offered = owner.parameters if owner else {}
        found = {
            key: offered[name].get()
            for name, key in _USUAL_SETTINGS.items()
            if name in offered and offered[name].gettable
        }
        if known := self._ask_filter():
            found |= {"time_constant_s": known.time_constant_s, "poles": known.poles}
        return found

    def settling_time(self, remainder: float) -> float:
        """The station's ``settling_s``, or else the filter's."""
        given = self._settings.settling_s
        return super().settling_time(remainder) if given is None else given

    def _ask_filter(self) -> Filter | None:
        if self._settings.time_constant_s is None or self._settings.poles is None:
            return None
        tau, poles = map(self._value, (self._settings.time_constant_s, self._settings.poles))
        if not (0 < tau < math.inf and poles in range(1, 17)):
            raise InputError(f"{self.name} cannot have {poles:g} poles of {tau:g} s")
        return Filter(tau, int(poles))

    def _value(self, given: str | float) -> float:
        if not isinstance(given, str):
            return given
        read = self._parameters[given].get
        return self._rack[given].link.call(lambda: one_number(read(), given).real)


def readable(
    rack: Connections, path: str, title: str = "", unit: str | None = None
) -> ParameterBase:
    """The parameter at ``path``, which must be gettable, and in ``unit`` if that is given."""
    parameter = rack[path].parameter(path)
    named = f"{title}: {path}" if title else path
    if unit is not None and (stated := getattr(parameter, "unit", "")) != unit:
        raise InputError(f"{named} is in {stated!r}, not {unit!r}")
    if not parameter.gettable:
        raise InputError(f"{named} cannot be read")
    return parameter
