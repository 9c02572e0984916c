"""A virtual AMI 430 and its superconducting magnet."""

from typing import ClassVar

from mesoq.instruments.cryostat.clock import Timer
from mesoq.instruments.cryostat.device import Device, approach, is_on, short_form
from mesoq.instruments.cryostat.sample import Sample

_RAMPING = 1
_HOLDING = 2
_PAUSED = 3
_QUENCHED = 7
_TESLA_PER_AMPERE = 0.1
_MOST_T = 8.0
_KNEE_T = 3.0  # above this field the magnet takes only half the rate
_TICK_S = 0.02


class Ami430(Device):
    """Ramps by itself at the rate of each segment, and quenches if that is set too high."""

    driver = "qcodes.instrument_drivers.american_magnetics.AMIModel430"
    identity = "AMERICAN MAGNETICS INC.,MODEL 430,virtual,2.55"
    terminator = "\r\n"
    greeting = ("American Magnetics Model 430 IP Interface", "Hello.")
    faults = ("quench", "persistent")
    moving = "(RAMP|ZERO)$"
    idle_replies: ClassVar = {
        "SYST:ERR?": "0,No errors",
        "CURR:LIM?": f"{_MOST_T / _TESLA_PER_AMPERE:g}",
        "PS:INST?": "1",
        "PS:CURR?": "45",
        "PS:HTIM?": "20",
        "PS:CTIM?": "20",
    }

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        rate = self.options.magnet_rate
        self._unit = 10 if self.options.kilogauss else 1  # its units of field in a tesla
        self._seconds = 60 if self.options.kilogauss else 1  # in its unit of time
        self._rated = [(rate, _KNEE_T), (rate / 2, _MOST_T)]
        self.segments = list(self._rated)  # T/s, up to so many tesla
        self.target = 0.0
        self.state = _PAUSED
        self.persistent = False
        self._ramping = Timer(self.clock)
        self._since = 0.0

    def suffer(self, kind: str) -> None:
        """Quench, or let the switch go cold, so that the field no longer follows the supply."""
        self._follow()
        if kind == "quench":
            self._quench()
        else:
            self.persistent = True
            self.sample.log("persistent", 1)
            self._enter(_QUENCHED if self.state == _QUENCHED else _PAUSED)

    def heal(self) -> None:
        """Clear a quench, and heat the switch."""
        for name, holds in (("quench", self.state == _QUENCHED), ("persistent", self.persistent)):
            if holds:
                self.sample.log(name, 0)
                self._enter(_PAUSED)
        self.persistent = False

    def _respond(self, header: str, argument: str) -> str | None:
        header = short_form(header)
        self._follow()
        if header.endswith("?"):
            return self._answer(header)
        unit = self._unit
        match header:
            case "CONF:FIEL:TARG" if abs(float(argument)) / unit <= _MOST_T:
                self.target = float(argument) / unit
                if self.state in (_RAMPING, _HOLDING):  # it heads for a new target at once
                    self._ramp()
            case "RAMP":
                self._ramp()
            case "ZERO":
                self.target = 0.0
                self._ramp()
            case "PAUS" if self.state != _QUENCHED:
                self._enter(_PAUSED)
            case "QU" if is_on(argument):
                self._quench()
            case "QU" if self.state == _QUENCHED:
                self.sample.log("quench", 0)
                self._enter(_PAUSED)
            case "PS":
                self.persistent = not is_on(argument)
                self.sample.log("persistent", self.persistent)
            case "CONF:FIEL:UNIT":
                self._unit = 1 if is_on(argument) else 10
            case "CONF:RAMP:RATE:UNIT":
                self._seconds = 60 if is_on(argument) else 1
            case "CONF:RAMP:RATE:SEG" if int(argument) >= 1:
                self.segments = (self.segments + self.segments[-1:] * 10)[: int(argument)]
            case "CONF:RAMP:RATE:FIEL" if float(argument.split(",")[1]) > 0:
                number, rate, bound = map(float, argument.split(","))
                self.segments[int(number) - 1] = (rate / unit / self._seconds, bound / unit)
        return None

    def _answer(self, header: str) -> str:
        unit = self._unit
        if header.startswith("RAMP:RATE:FIEL:"):
            rate, bound = self.segments[int(header[:-1].rpartition(":")[2]) - 1]
            return f"{rate * unit * self._seconds:.10g},{bound * unit:.10g}"
        value = {
            "FIEL:MAG?": self.sample.field * unit,
            "FIEL:TARG?": self.target * unit,
            "FIEL:UNIT?": unit == 1,
            "RAMP:RATE:UNIT?": self._seconds == 60,
            "RAMP:RATE:SEG?": len(self.segments),
            "COIL?": _TESLA_PER_AMPERE * unit,
            "CURR:MAG?": self.sample.field / _TESLA_PER_AMPERE,
            "STAT?": self.state,
            "QU?": self.state == _QUENCHED,
            "PERS?": self.persistent,
            "PS?": not self.persistent,
        }[header]
        return f"{value:.10g}"

    def _ramp(self) -> None:
        self.sample.log("field_target", self.target)
        if self.state != _QUENCHED:
            self._enter(_RAMPING)

    def _quench(self) -> None:
        self._enter(_QUENCHED)
        self.sample.log("quench", 1)
        self.sample.set_field(0.0)

    def _enter(self, state: int) -> None:
        self.state = state
        self._since = self.clock.now
        self._ramping.plan(_TICK_S, self._follow)

    def _follow(self) -> None:
        """Bring a ramp up to now."""
        if self.state != _RAMPING:
            return
        field = self.sample.field
        rate = _rate_at(field, self.segments)
        if self.persistent:  # only the current in the leads changes
            self._enter(_HOLDING)
        elif rate > 1.001 * _rate_at(field, self._rated):
            self._quench()
        else:
            reach = rate * (self.clock.now - self._since)
            self.sample.set_field(approach(field, self.target, reach))
            self._enter(_HOLDING if self.sample.field == self.target else _RAMPING)


def _rate_at(tesla: float, segments: list[tuple[float, float]]) -> float:
    return next((rate for rate, bound in segments if abs(tesla) < bound), segments[-1][0])
