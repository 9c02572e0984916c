"""What reads a signal: the common interface, and the meter that is any QCoDeS parameter."""

import cmath
import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.instruments.rack.connections import Connections
from mesoq.instruments.rack.link import Link
from mesoq.instruments.rack.parameters import SCPI_INFINITY, one_number, unit_of
from mesoq.instruments.rack.settings import MeterSettings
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

    def conditions(self) -> Json:
        """The meter's settings, as JSON."""
        return {}

    def settling_time(self, remainder: float) -> float:
        """Seconds until a step lacks only this share of its height. It does not talk."""
        return self.filter.settling_time(remainder) if self.filter else 0.0


class ParameterMeter(Meter):
    """A parameter of which nothing else is known. An overload reads as NaN."""

    def __init__(self, path: str, rack: Connections) -> None:
        self.name = path
        self.link = rack[path].link
        self._parameter = rack.readable(path)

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
        self._original = rack.original(self.name)
        for path in settings.paths:
            rack.readable(path)
        unit = unit_of(self._parameter)
        if in_amperes is not None and unit == ("V" if in_amperes else "A"):
            needs = "a current, since gain_V_per_A is 1" if in_amperes else "a voltage"
            raise InputError(f"{self.name} is in {unit!r}, and the readout expects {needs}")
        self._overloaded = False

    def begin(self) -> None:
        """Read the filter's settings, where the station names parameters for them."""
        self._overloaded = False
        self._value(self._settings.overload)  # which clears a flag that latches
        self.filter = self._ask_filter()

    def sample(self) -> complex:
        """The parameter's value less the offset."""
        value = super().sample()
        if self._value(self._settings.overload) or cmath.isnan(value):
            self._overloaded = True
        return value - self._settings.offset

    def verify(self) -> None:
        """Raise ``Spoiled`` after an overload, or if the filter has changed."""
        if self._overloaded:
            raise Spoiled(f"{self.name} reports an overload")
        if self._ask_filter() != self.filter:
            raise Spoiled(f"the filter of {self.name} was set differently during the wait")

    def problems(self) -> list[str]:
        """A Keysight multimeter must take one plain reading at once, in the function asked."""
        driver: Any = self._original.root_instrument
        wanted = _KEYSIGHT_FUNCTIONS.get(self._original.name)
        if self._rack[self.name].model != "344" or not wanted:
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

    def conditions(self) -> Json:
        """The filter, if it is known, and the settings that its driver has under usual names."""
        owner = self._original.instrument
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
        tau = self._value(self._settings.time_constant_s)
        poles = self._value(self._settings.poles)
        if tau is None or poles is None:
            return None
        if not (0 < tau < math.inf and poles in range(1, 17)):
            raise InputError(f"{self.name} cannot have {poles:g} poles of {tau:g} s")
        return Filter(tau, int(poles))

    def _value(self, given: str | float | None) -> float | None:
        """A setting that the station gives as a parameter, as a number, or not at all."""
        return self._rack.number(given) if isinstance(given, str) else given
