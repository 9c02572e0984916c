"""A virtual Lakeshore 372, which reads the sample's temperature and may control it."""

import math
from typing import ClassVar

from mesoq.instruments.cryostat.clock import Timer
from mesoq.instruments.cryostat.device import Device, approach
from mesoq.instruments.cryostat.sample import BASE_K, Sample

_WARM_K = 4.0
_HOTTEST_K = 300.0
_TICKS = 5  # to a time constant
_ARRIVED_K = 1e-5
_SAMPLE_HEATER = "0"
_SAMPLE_SENSOR = "6"
_OHMS = "2"
_DEFAULTS = {
    "OUTMODE": "0,6,0,0,0,1",
    "RAMP": "0,+0.000",
    "INTYPE": "0,4,1,17,0,1",
    "RANGE": "0",
    "SETP": f"{BASE_K:+.5E}",
}


class Lakeshore372(Device):
    """While its heater is on, the temperature approaches the setpoint, but never below the base.

    The setpoint is in the unit that the heater's input prefers, and may ramp to its target.
    """

    driver = "qcodes.instrument_drivers.Lakeshore.LakeshoreModel372"
    identity = "LSCI,MODEL372,virtual,1.3"
    terminator = "\r\n"
    transports = ("gpib",)
    flags_replies = False
    faults = ("warm",)
    moving = "SETP "
    idle_replies: ClassVar = {
        "RDGS?": "000",
        "TLIM?": "0",
        "SRDG?": "2000",
        "INN?": "sensor",
        "INS?": "1,10,3,21,1",
        "PID?": "10,20,0",
        "HTRS?": "0,1,1,0,1",
        "HTR?": "0",
    }

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        self.setpoint = self._target = BASE_K
        self._settings = {
            ("OUTMODE", _SAMPLE_HEATER): f"5,{_SAMPLE_SENSOR},0,0,0,1",
            ("RANGE", _SAMPLE_HEATER): "5" if self.options.heater else "0",
        }
        self._is_warm = False
        self._following = Timer(self.clock)
        self._tick_s = self.options.thermal_time / _TICKS
        self.leftovers = (f"RAMP 0,1,{6 / self.options.thermal_time:g}",)  # 0.1 K a time constant

    def suffer(self, kind: str) -> None:
        """Warm up to 4 K, and stay there."""
        self._is_warm = True
        self.sample.temperature = _WARM_K

    def heal(self) -> None:
        """Be cold again."""
        if self._is_warm:
            self._is_warm = False
            self.sample.temperature = self._goal()

    def _respond(self, header: str, argument: str) -> str | None:
        match header, *argument.replace(",", " ").split():
            case "KRDG?", _:
                return f"{self.sample.temperature:+.5E}"
            case "SETP?", "0":
                return f"{self.setpoint:+.5E}"
            case "RAMPST?", heater:
                return str(int(heater == _SAMPLE_HEATER and self.setpoint != self._target))
            case _, number if header.endswith("?"):
                return ",".join(self._setting(header[:-1], number))
            case "SETP", "0", value if 0 <= float(value) <= _HOTTEST_K:
                self._target = float(value)
                self.sample.log("temperature", self._target)
                self._ramp(0.0)
            case _, number, *values if header in _DEFAULTS:
                self._settings[header, number] = ",".join(values)
        if not self._following:
            self._following.plan(self._tick_s, self._follow)
        return None

    def _setting(self, header: str, number: str = _SAMPLE_HEATER) -> list[str]:
        return self._settings.get((header, number), _DEFAULTS[header]).split(",")

    def _ramp(self, seconds: float) -> None:
        is_on, per_minute = map(float, self._setting("RAMP"))
        reach = per_minute / 60 * seconds if is_on and per_minute else math.inf
        self.setpoint = approach(self.setpoint, self._target, reach)

    def _goal(self) -> float:
        if self._setting("RANGE") == ["0"]:
            return BASE_K
        sensor = self._setting("OUTMODE")[1]
        # The heater runs away if it follows another sensor, or aims at a fraction of an ohm.
        if sensor != _SAMPLE_SENSOR or self._setting("INTYPE", sensor)[-1] == _OHMS:
            return _WARM_K if self._target != BASE_K else BASE_K
        return max(self.setpoint, BASE_K)

    def _follow(self) -> None:
        self._following.cancel()
        self._ramp(self._tick_s)
        if not self._is_warm:
            gap = (self.sample.temperature - self._goal()) * math.exp(-1 / _TICKS)
            has_arrived = abs(gap) <= _ARRIVED_K
            self.sample.temperature = self._goal() + (0.0 if has_arrived else gap)
            if not has_arrived or self.setpoint != self._target:
                self._following.plan(self._tick_s, self._follow)
