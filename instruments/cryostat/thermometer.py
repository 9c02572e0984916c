"""A virtual Lakeshore 372, which reads the sample's temperature and may control it."""

import math

from mesoq.instruments.cryostat.clock import Planned
from mesoq.instruments.cryostat.device import Device
from mesoq.instruments.cryostat.sample import BASE_K, Sample

_WARM_K, _HOTTEST_K = 4.0, 300.0
_TICKS = 5  # to a time constant
_ARRIVED_K = 1e-5


class Lakeshore372(Device):
    """While its heater is on, the temperature approaches the setpoint, but never below the base."""

    driver = "qcodes.instrument_drivers.Lakeshore.LakeshoreModel372"
    identity = "LSCI,MODEL372,virtual,1.3"
    terminator = "\r\n"
    own_faults = ("warm",)

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        self.setpoint, self.heater_range = BASE_K, 5 * sample.options.heater
        self._is_warm = False
        self._tick: Planned | None = None

    def moves(self, command: str) -> bool:
        """Whether a command changes the setpoint."""
        return command.startswith("SETP ")

    def suffer(self, kind: str) -> None:
        """Warm up to 4 K, and stay there."""
        self._is_warm, self.sample.temperature = True, _WARM_K

    def heal(self) -> None:
        """Be cold again."""
        if self._is_warm:
            self._is_warm, self.sample.temperature = False, self._goal()

    def _respond(self, command: str) -> str | None:
        match command.replace(",", " ").split():
            case "KRDG?", _:
                return f"{self.sample.temperature:+.5E}"
            case "RDGST?", _:
                return "000"
            case "SETP?", "0":
                return f"{self.setpoint:+.5E}"
            case "RANGE?", "0":
                return str(self.heater_range)
            case "OUTMODE?", "0":
                return "5,6,0,0,0,1"
            case "RAMP?", "0":
                return "0,+0.000"
            case "SETP", "0", kelvin if 0 <= float(kelvin) <= _HOTTEST_K:
                self.setpoint = float(kelvin)
                self.sample.log("temperature", self.setpoint)
            case "RANGE", "0", code:
                self.heater_range = int(code)
            case _:
                return None
        if not self._tick:
            self._plan()
        return None

    def _goal(self) -> float:
        return max(self.setpoint, BASE_K) if self.heater_range else BASE_K

    def _plan(self) -> None:
        self._tick = self.clock.after(self.sample.options.thermal_time / _TICKS, self._approach)

    def _approach(self) -> None:
        self._tick = None
        if not self._is_warm:
            gap = (self.sample.temperature - self._goal()) * math.exp(-1 / _TICKS)
            self.sample.temperature = self._goal() + gap * (abs(gap) > _ARRIVED_K)
            if abs(gap) > _ARRIVED_K:
                self._plan()
