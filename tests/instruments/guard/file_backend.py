"""A backend that another process can open: its gate is a file, and its port takes one user."""

from pathlib import Path

from mesoq.instruments import HardwareConductor, Interlock, Reading
from mesoq.instruments.guard.lock import exclusive


class FileBackend(HardwareConductor):
    def connect(self, on_close):
        self.folder = Path(self.settings.sample)
        on_close.enter_context(exclusive(self.folder / "port", "the port is taken"))
        (self.folder / "volts").touch()

    def read_gate(self, gate):
        return float(["0", *(self.folder / "volts").read_text().split()][-1])

    def write_gate(self, gate, volts):
        with (self.folder / "volts").open("a") as file:
            print(volts, file=file)

    def settling_time(self):
        return 0.0

    def read_out(self):
        return Reading(1.0)

    def make_interlocks(self):
        return [Interlock("leak", (self.folder / "leak").exists, "park", 0, 0)]
