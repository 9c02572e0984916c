"""Virtual voltage sources and a thermometer, each speaking its instrument's commands."""

import math
import re
from abc import ABC, abstractmethod

from mesoq.instruments.cryostat.sample import Sample


class Device(ABC):
    terminator = "\n"
    identity: str

    def __init__(self, sample: Sample) -> None:
        self.sample = sample

    @abstractmethod
    def respond(self, command: str) -> str | None:
        """Commands arrive in capitals. One that is not understood gets no reply."""


class Dac(Device):
    stuck = False  # takes commands, and stays where it is

    @abstractmethod
    def restart(self) -> None:
        """A power cycle: every output falls to zero."""


class QDac2(Dac):
    identity = "QDevil,QDAC-II,virtual,13-1.57"

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        self.levels = dict.fromkeys(range(1, 25), 0.0)
        self.ranges = dict.fromkeys(self.levels, "HIGH")
        self.modes = dict.fromkeys(self.levels, "FIX")
        self.filters = dict.fromkeys(self.levels, "HIGH")
        self.sensors = dict.fromkeys(self.levels, "LOW")
        self.waves: set[tuple[int, str]] = set()  # running generators, as (channel, "SINE")

    def respond(self, command: str) -> str | None:
        match = re.fullmatch(r"(SOUR|READ|SENS)(\d+)(\S*) ?(.*)", command)
        if not match or int(match[2]) not in self.levels:
            return None
        channel, argument = int(match[2]), match[4]
        wired = channel <= self.sample.options.gates
        match match[1] + match[3]:
            case "READ?":
                amperes = self.sample.leakage(channel - 1) if wired else 0
                most = 200e-9 if self.sensors[channel] == "LOW" else 10e-3
                return f"{min(max(amperes, -most), most):.6g}"
            case "SENS:RANG?":
                return self.sensors[channel]
            case "SENS:RANG" if argument in ("LOW", "HIGH"):
                self.sensors[channel] = argument
            case "SOUR:FILT?":
                return self.filters[channel]
            case "SOUR:FILT" if argument in ("DC", "MED", "HIGH"):
                self.filters[channel] = argument
                self.sample.slow_lines(1 / (2 * math.pi * 10) * ("DC" in self.filters.values()))
            case "SOUR:SINE:NCL?" | "SOUR:SQU:NCL?" | "SOUR:TRI:NCL?" | "SOUR:AWG:NCL?":
                return "-1" if (channel, match[3].split(":")[1]) in self.waves else "0"
            case "SOUR:VOLT?":
                return f"{self.levels[channel]:.9g}"
            case "SOUR:RANG?":
                return self.ranges[channel]
            case "SOUR:VOLT:MODE?":
                return self.modes[channel]
            case "SOUR:VOLT:MODE":
                self.modes[channel] = argument[:3] if argument.startswith("FIX") else argument
            case "SOUR:RANG" if argument in ("LOW", "HIGH"):
                self.ranges[channel] = argument
            case "SOUR:VOLT" if abs(float(argument)) <= (2, 10)[self.ranges[channel] == "HIGH"]:
                self._output(channel, float(argument))
        return None

    def restart(self) -> None:
        for channel in range(1, self.sample.options.gates + 1):
            self._output(channel, 0.0)

    def _output(self, channel: int, volts: float) -> None:
        if not self.stuck:
            self.levels[channel] = volts
            if channel <= self.sample.options.gates:
                self.sample.apply(channel - 1, volts * self.sample.options.divider)


class Gs200(Dac):
    def __init__(self, sample: Sample, gate: int) -> None:
        super().__init__(sample)
        self.identity = f"YOKOGAWA,GS210,virtual{gate + 1},2.02"
        self.gate, self.level, self.on = gate, 0.0, True
        self.shorted = False
        self.range = 1.0 if sample.options.divider == 1 else 10.0

    def respond(self, command: str) -> str | None:
        header, _, argument = command.lstrip(":").partition(" ")
        match header:
            case "*OPT?":
                return "NONE"
            case "SOUR:FUNC?":
                return "VOLT"
            case "SOUR:RANG?":
                return f"{self.range:.0E}"
            case "SOUR:LEV?":
                return f"{self.level:+.5E}"
            case "OUTPUT?":
                return str(int(self.on))
            case "STAT:COND?":
                limiting = self.shorted and self.on and self.level != 0
                return str(limiting << (11 if self.level > 0 else 10))
            case "OUTPUT":
                self.on = argument in ("1", "ON")
                self._output(self.level)
            case "SOUR:RANG":
                self.range = float(argument)
            case "SOUR:LEV" if abs(float(argument)) <= 1.2 * self.range:
                self._output(round(float(argument) / self.range, 5) * self.range)
        return None

    def restart(self) -> None:
        self.on = False
        self._output(0.0)

    def _output(self, volts: float) -> None:
        if not self.stuck:
            self.level = volts
            self.sample.apply(self.gate, self.on * volts * self.sample.options.divider)


class Lakeshore372(Device):
    terminator = "\r\n"
    identity = "LSCI,MODEL372,virtual,1.3"

    def respond(self, command: str) -> str | None:
        return f"{self.sample.temperature:+.5E}" if command.startswith("KRDG?") else None
