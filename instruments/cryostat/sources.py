"""What the virtual voltage sources share, and the simplest of them: a Yokogawa GS200."""

from abc import abstractmethod
from typing import ClassVar

from mesoq.instruments.cryostat.device import Device, is_on
from mesoq.instruments.cryostat.sample import Sample


class Dac(Device):
    """A voltage source."""

    faults: ClassVar[tuple[str, ...]] = ("stuck", "restart")
    stuck = False  # takes commands, and stays where it is

    def suffer(self, kind: str) -> None:
        """Get stuck, or lose power for a moment."""
        if kind == "stuck":
            self.stuck = True
        else:
            self.restart()

    def heal(self) -> None:
        """Obey again."""
        self.stuck = False

    @abstractmethod
    def restart(self) -> None:
        """A power cycle: every output falls to zero."""


class Gs200(Dac):
    """One output, which reads back its level whether it is on or off."""

    driver = "qcodes.instrument_drivers.yokogawa.YokogawaGS200"
    transports = ("vxi11", "gpib")
    moving = ":?SOUR:LEV "
    idle_replies: ClassVar = {
        **dict.fromkeys(["PROG:INT?", "PROG:SLOP?", "PROG:REP?", "PROG:COUN?"], "0"),
        **dict.fromkeys(["*STB?", "*ESR?", "STAT:EVEN?", "STAT:COND?"], "0"),
        "SENS:REM?": "0",
        "SENS:GUAR?": "0",
        "ROUT:BNCO?": "TRIG",
        "ROUT:BNCI?": "TRIG",
        "PROG:LOAD?": '""',
        "SOUR:FUNC?": "VOLT",
        "SOUR:PROT:VOLT?": "30",
        "SOUR:PROT:CURR?": "0.001",
        "SYST:LFR?": "50",
        "SYST:ERR?": '0,"No error"',
        "*OPT?": "NONE",
    }

    def __init__(self, sample: Sample, line: int) -> None:
        super().__init__(sample)
        self.identity = f"YOKOGAWA,GS210,virtual{line + 1},2.02"
        self.line = line
        self.on = True
        self.level = sample.first_output(line)
        self.range = 1.0 if line == self.options.gates or self.options.divider == 1 else 10.0

    def restart(self) -> None:
        """A power cycle, after which the output is off."""
        self.on = False
        self.sample.log("restart", self.line + 1)
        self._output(0.0)

    def heal(self) -> None:
        """Obey again, with the output on at the voltage that the sample has."""
        super().heal()
        if not self.on:
            self.level = 0.0
            self.on = True

    def _respond(self, header: str, argument: str) -> str | None:
        match header.lstrip(":"):
            case "SOUR:RANG?":
                return f"{self.range:.0E}"
            case "SOUR:LEV?":
                return f"{self.level:+.5E}"
            case "OUTPUT?":
                return str(int(self.on))
            case "OUTPUT":
                self.on = is_on(argument)
                self._output(self.level)
            case "SOUR:RANG":
                self.range = float(argument)
            case "SOUR:LEV" if abs(float(argument)) <= 1.2 * self.range:
                self._output(round(float(argument) / self.range, 5) * self.range)
        return None

    def _output(self, volts: float) -> None:
        if not self.stuck:
            self.level = volts
            self.sample.apply(self.line, volts if self.on else 0.0)
