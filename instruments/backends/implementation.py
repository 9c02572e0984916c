"""The little that a hardware backend has to supply."""

from abc import abstractmethod
from contextlib import ExitStack
from typing import Any

from mesoq.instruments.guard.interlocks import Interlock
from mesoq.instruments.readings import Reading


class Implementation:
    """It reads its position, moves and reads out. It never clips, reorders or averages.

    Volts are those at the sample; gates are counted in the order of the station file.
    A method that fails raises ``FaultError``.
    """

    settings: Any

    @abstractmethod
    def read_gate(self, gate: int) -> float:
        """Ask the source, never a cache."""

    @abstractmethod
    def write_gate(self, gate: int, volts: float) -> None:
        """One step, sent once."""

    @abstractmethod
    def settling_time(self) -> float:
        """Seconds from the last step to a good reading. Asked as each wait begins."""

    @abstractmethod
    def read_out(self) -> Reading:
        """Raise ``Spoiled`` for a reading that is no data."""

    def resources(self) -> list[str]:
        """What no second process may use meanwhile."""
        return [f"{type(self).__name__} of {self.settings.sample}"]

    def connect(self, on_close: ExitStack) -> None:
        """Open the instruments, writing nothing."""

    def resolution(self, gate: int) -> float:
        """By how much a read-back may differ from what was set."""
        return 1e-9

    def resynchronise(self) -> None:
        """A reply was unexpected: make sure that the next one answers the next question."""

    def make_interlocks(self) -> list[Interlock]:
        return []

    def source_problems(self) -> list[str]:
        """Why no gate may move."""
        return []

    def readout_problems(self) -> list[str]:
        """Why no reading could be trusted."""
        return []
