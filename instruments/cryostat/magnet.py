"""A virtual AMI 430 and its superconducting magnet."""

from mesoq.instruments.cryostat.clock import Planned
from mesoq.instruments.cryostat.device import Device, is_on, short_form
from mesoq.instruments.cryostat.sample import Sample

_RAMPING, _HOLDING, _PAUSED, _QUENCHED = 1, 2, 3, 7
_TESLA_PER_AMPERE = 0.1
_MOST_AMPERES = 80.0
_KNEE_T = 3.0  # above this field the magnet takes only half the rate
_TICK_S = 0.02


class Ami430(Device):
    """Ramps by itself at the rate of each segment, and quenches if that is set too high."""

    driver = "qcodes.instrument_drivers.american_magnetics.AMIModel430"
    identity = "AMERICAN MAGNETICS INC.,MODEL 430,virtual,2.55"
    terminator = "\r\n"
    greeting = ("American Magnetics Model 430 IP Interface", "Hello.")
    own_faults = ("quench", "persistent")

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        rate = sample.options.magnet_rate
        most = _TESLA_PER_AMPERE * _MOST_AMPERES
        self.in_tesla = self.in_seconds = not sample.options.kilogauss
        self._rated = [(rate, _KNEE_T), (rate / 2, most)]
        self.segments = list(self._rated)  # T/s, up to so many tesla
        self.target = 0.0
        self.state = _PAUSED
        self.persistent = False
        self._ramping: Planned | None = None
        self._since = 0.0

    def moves(self, command: str) -> bool:
        """Whether a command starts a ramp."""
        return command in ("RAMP", "ZERO")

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

    def _respond(self, command: str) -> str | None:
        header, _, argument = command.partition(" ")
        header = short_form(header)
        self._follow()
        if header.endswith("?"):
            return self._answer(header)
        unit, minute = self._units()
        match header:
            case "CONF:FIEL:TARG" if abs(float(argument)) / unit <= self._rated[-1][1]:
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
                self.in_tesla = is_on(argument)
            case "CONF:RAMP:RATE:UNIT":
                self.in_seconds = not is_on(argument)
            case "CONF:RAMP:RATE:SEG" if int(argument) >= 1:
                self.segments = (self.segments + self.segments[-1:] * 10)[: int(argument)]
            case "CONF:RAMP:RATE:FIEL" if float(argument.split(",")[1]) > 0:
                number, rate, bound = map(float, argument.split(","))
                self.segments[int(number) - 1] = (rate / unit / minute, bound / unit)
        return None

    def _units(self) -> tuple[int, int]:
        """The supply's units of field in a tesla, and the seconds in its unit of time."""
        return 1 if self.in_tesla else 10, 1 if self.in_seconds else 60

    def _answer(self, header: str) -> str:
        unit, minute = self._units()
        if header.startswith("RAMP:RATE:FIEL:"):
            rate, bound = self.segments[int(header[:-1].rpartition(":")[2]) - 1]
            return f"{rate * unit * minute:.10g},{bound * unit:.10g}"
        if header == "SYST:ERR?":
            return "0,No errors"
        value = {
            "FIEL:MAG?": self.sample.field * unit,
            "FIEL:TARG?": self.target * unit,
            "FIEL:UNIT?": self.in_tesla,
            "RAMP:RATE:UNIT?": not self.in_seconds,
            "RAMP:RATE:SEG?": len(self.segments),
            "COIL?": _TESLA_PER_AMPERE * unit,
            "CURR:LIM?": _MOST_AMPERES,
            "CURR:MAG?": self.sample.field / _TESLA_PER_AMPERE,
            "STAT?": self.state,
            "QU?": self.state == _QUENCHED,
            "PERS?": self.persistent,
            "PS?": not self.persistent,
            "PS:INST?": 1,
            "PS:CURR?": 45,
            "PS:HTIM?": 20,
            "PS:CTIM?": 20,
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
        if self._ramping:
            self._ramping.cancel()
        self.state = state
        self._since = self.clock.now
        self._ramping = self.clock.after(_TICK_S, self._follow) if state == _RAMPING else None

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
            self.sample.set_field(min(max(self.target, field - reach), field + reach))
            self._enter(_HOLDING if self.sample.field == self.target else _RAMPING)


def _rate_at(tesla: float, segments: list[tuple[float, float]]) -> float:
    return next((rate for rate, bound in segments if abs(tesla) < bound), segments[-1][0])
