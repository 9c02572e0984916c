"""What the virtual voltage sources share, and the simplest of them: a Yokogawa GS200."""

from abc import abstractmethod
from typing import ClassVar

from mesoq.instruments.cryostat.device import Device, is_on
from mesoq.instruments.cryostat.sample import BIAS_DIVIDER, Sample


class Dac(Device):
    """A voltage source."""

    own_faults: ClassVar[tuple[str, ...]] = ("stuck", "restart")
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
    idle_replies: ClassVar = {
        **dict.fromkeys(["PROG:INT?", "PROG:SLOP?", "PROG:REP?", "PROG:COUN?", "*STB?"], "0"),
        **dict.fromkeys(["SENS:REM?", "SENS:GUAR?", "*ESR?", "STAT:EVEN?"], "0"),
        **dict.fromkeys(["ROUT:BNCO?", "ROUT:BNCI?"], "TRIG"),
        **{"PROG:LOAD?": '""', "SOUR:PROT:VOLT?": "30", "SOUR:PROT:CURR?": "0.001"},
        **{"SYST:LFR?": "50", "SYST:ERR?": '0,"No error"'},
    }

    def __init__(self, sample: Sample, line: int) -> None:
        super().__init__(sample)
        self.identity = f"YOKOGAWA,GS210,virtual{line + 1},2.02"
        self.line = line
        self.on = True
        self.shorted = False
        is_bias = line == sample.options.gates
        self.level = sample.bias / BIAS_DIVIDER if is_bias else 0.0
        self.range = 1.0 if is_bias or sample.options.divider == 1 else 10.0

    def moves(self, command: str) -> bool:
        """Whether a command sets the level."""
        return command.lstrip(":").startswith("SOUR:LEV ")

    def restart(self) -> None:
        """A power cycle, after which the output is off."""
        with self.clock:
            self.on = False
            self.sample.log("restart", self.line + 1)
            self._output(0.0)

    def heal(self) -> None:
        """Obey again, with the output on at the voltage that the sample has."""
        super().heal()
        if not self.on:
            self.level = 0.0
            self.on = True

    def _respond(self, command: str) -> str | None:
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
                bit = 11 if self.level > 0 else 10
                return str(1 << bit if limiting else 0)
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
