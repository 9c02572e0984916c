"""Instruments that the virtual cryostat does not serve."""

import threading
import time

import numpy as np
from qcodes.instrument import Instrument, InstrumentChannel
from qcodes.instrument_drivers.stanford_research import SR860

from mesoq.instruments.cryostat.device import Device


def add(lab, name, driver, vouch=True):
    """Give the rig's station one more entry."""
    lab.edit(("  fridge:\n", f"  {name}: {{type: {__name__}.{driver.__name__}}}\n  fridge:\n"))
    return say(lab, f"safe_to_open: [{name}]") if vouch else lab


def say(lab, *lines):
    """Give the rig's conductor more keys."""
    return lab.edit(("      gates:\n", "".join(f"      {line}\n" for line in (*lines, "gates:"))))


def read_with(lab, readout):
    """Replace the rig's readout."""
    text = lab.station.read_text()
    old = text[text.index("      readout:") : text.index("      references:")]
    return lab.edit((old, f"      readout: {readout}\n"))


class Demodulator(Instrument):
    """Shaped like a Zurich MFLI: no VISA, a keyword for its name, and a dict for a sample."""

    def __init__(self, serial="dev1", *, name):
        super().__init__(name)
        self.x, self.y, self.overloads = 2e-9, 1e-11, []
        demod = InstrumentChannel(self, "demod")
        sample = lambda: {"x": np.array([self.x]), "y": np.array([self.y])}  # noqa: E731
        demod.add_parameter("sample", get_cmd=sample, unit="Dependent")
        demod.add_parameter("timeconstant", initial_cache_value=1e-3, set_cmd=None, unit="s")
        demod.add_parameter("order", initial_cache_value=3, set_cmd=None)
        self.demods = [demod]
        self.add_parameter("clips", get_cmd=lambda: bool(self.overloads and self.overloads.pop(0)))


class SourceMeter(Instrument):
    """It reads back its level with the output off, and its thermometer's driver can hang."""

    def __init__(self, name, timeout=5):
        super().__init__(name)
        self.levels, self.free = [0.0], threading.Event()
        self.free.set()
        level = {"get_cmd": lambda: self.levels[-1], "set_cmd": self.levels.append}
        self.add_parameter("volt", unit="V", **level)
        self.add_parameter("output", initial_cache_value="on", set_cmd=None)
        self.add_parameter("kelvin", unit="K", get_cmd=lambda: 0.1 * self.free.wait(60))


class Plain(SR860):
    """A lab's subclass that adds nothing to the constructor."""


class Eager(SR860):
    def __init__(self, name, **arguments):
        super().__init__(name, **arguments)
        self.amplitude(2)


class BaspiSP1060(Instrument):
    pass


class Mercury(Device):
    """The z axis of a Mercury iPS, which ramps at 60 T/min."""

    identity = "IDN:OXFORD INSTRUMENTS:MERCURY IPS:virtual:2.5"

    def __init__(self, sample):
        super().__init__(sample)
        self.state = {"ACTN": "HOLD", "SIG:SWHT": "ON", "SIG:FSET": "0.0", "SIG:RFST": "60.0"}
        self.state["STAT"] = "00000000"
        self.field, self.refuses, self._since = 0.0, False, 0.0

    def _respond(self, command, argument):
        verb, _, group, _, what = command.split(":", 4)
        if self.state["ACTN"] == "RTOS":
            reach, target = time.monotonic() - self._since, float(self.state["SIG:FSET"])
            self.field = min(max(target, self.field - reach), self.field + reach)
            self.state["ACTN"] = "HOLD" if self.field == target else "RTOS"
        self._since = time.monotonic()
        if verb == "SET":
            key, _, value = what.rpartition(":")
            self.state |= {} if self.refuses else {key: value}
            return f"STAT:{command}:{'INVALID' if self.refuses else 'VALID'}"
        value = (self.state | {"SIG:FLD": f"{self.field * (group == 'GRPZ'):.4f}"})[what]
        unit = {"SIG:FLD": "T", "SIG:FSET": "T", "SIG:RFST": "T/m"}.get(what, "")
        return f"STAT:{command.removeprefix('READ:')}:{value}{unit}"
