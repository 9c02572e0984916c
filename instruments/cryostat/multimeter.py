"""A virtual Keysight 34461A, which reads the current preamplifier at DC."""

from typing import ClassVar

from mesoq.instruments.cryostat.device import is_on, short_form
from mesoq.instruments.cryostat.readout import Readout
from mesoq.instruments.cryostat.sample import DC_EXCITATION_V, Sample
from mesoq.typing import Floats

_OVERLOAD = 9.9e37
_MAINS_HZ = 50
_SCALING = 1.5  # the gain of its scaling function


class Multimeter(Readout):
    """The preamplifier has one pole, and a reading takes the meter's integration time."""

    driver = "qcodes.instrument_drivers.Keysight.Keysight34461A"
    identity = "Keysight Technologies,34461A,virtual,A.03.01-03.15-03.01-00.52-02-01"
    transports = ("vxi11", "gpib")
    faults = ("overload",)
    idle_replies: ClassVar = {
        **dict.fromkeys(["DISP:STAT?", "TRIG:DEL:AUTO?", "SAMP:TIM?"], "1"),
        "DISP:TEXT?": '""',
        "TRIG:DEL?": "0",
        "TRIG:SLOP?": "NEG",
        "SENS:VOLT:DC:RES?": "1E-4",
    }

    def __init__(self, sample: Sample) -> None:
        self.settings = {
            "*OPT": "0",
            "*OPC": "1",
            "FUNC": '"VOLT"',
            "SAMP:COUN": "+1",
            "TRIG:COUN": "+1",
            "TRIG:SOUR": "IMM",
            "SYST:LFR": f"+{_MAINS_HZ}",
            "SYST:ERR": '+0,"No error"',
            "VOLT:NPLC": "0.02",
            "VOLT:RANG": "1",
            "VOLT:RANG:AUTO": "0",
            "VOLT:ZERO:AUTO": "0",
            "VOLT:NULL:STAT": "0",
            "VOLT:NULL:VAL": "0.01",
            "CALC:SCAL:STAT": "0",
        }
        super().__init__(sample, DC_EXCITATION_V)

    def seconds_for(self, command: str) -> float:
        """A reading is integrated over so many cycles of the mains."""
        return float(self.settings["VOLT:NPLC"]) / _MAINS_HZ if command == "READ?" else 0.0

    def suffer(self, kind: str) -> None:
        """Overload the next reading."""
        self.spoil_next = 1

    def _signal(self, conductance: Floats, bias: Floats) -> Floats:
        excitation = bias if self.options.bias else bias + DC_EXCITATION_V
        return self.sample.current_signal(conductance, excitation)

    def _respond(self, header: str, argument: str) -> str | None:
        name = short_form(header).removeprefix("SENS:").replace(":DC", "")
        if name == "READ?":
            count = int(self.settings["SAMP:COUN"]) * int(self.settings["TRIG:COUN"])
            is_waiting = self.settings["TRIG:SOUR"] != "IMM"
            return None if is_waiting else ",".join([f"{self._volts():+.8E}"] * count)
        if name.endswith("?"):
            return self.settings[name[:-1]]
        if name in self.settings:
            is_switch = name.endswith(("STAT", "AUTO"))
            self.settings[name] = str(int(is_on(argument))) if is_switch else argument
        return None

    def _volts(self) -> float:
        signal, noise = self._read()
        volts = float(signal[0] + noise[0, 0]) + self.options.meter_offset
        overloads = self.spoil_next
        self.spoil_next = 0
        fixed_range = not is_on(self.settings["VOLT:RANG:AUTO"])
        if overloads or (fixed_range and abs(volts) > 1.2 * float(self.settings["VOLT:RANG"])):
            return _OVERLOAD
        if is_on(self.settings["VOLT:NULL:STAT"]):
            volts -= float(self.settings["VOLT:NULL:VAL"])
        return _SCALING * volts if is_on(self.settings["CALC:SCAL:STAT"]) else volts
