"""Backends and instruments as a user would write them."""

import math

from qcodes.instrument import Instrument
from qcodes.validators import Numbers

from mesoq.instruments import HardwareConductor, Reading


class CalibratedDevice(HardwareConductor):
    def connect(self, on_close):
        self.outputs = [0.0] * len(self.gates)

    def read_gate(self, gate):
        return self.outputs[gate]

    def write_gate(self, gate, volts):
        self.outputs[gate] = volts

    def settling_time(self):
        return 0.0

    def read_out(self):
        return Reading(10 + math.sin(30 * self.outputs[0]) + self.outputs[1])


class Supply(Instrument):
    """A source that mesoq knows nothing about, with a thermometer."""

    def __init__(self, name):
        super().__init__(name)
        self.history, self.kelvin = [0.0], 0.1
        sets = {"set_cmd": self.history.append, "unit": "V"}
        self.add_parameter("level", get_cmd=lambda: self.history[-1], vals=Numbers(-2, 2), **sets)
        self.add_parameter("blind", get_cmd=None, **sets)
        self.add_parameter("temperature", get_cmd=lambda: self.kelvin, unit="K")
