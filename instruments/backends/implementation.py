"""What a hardware backend supplies: four methods, and optional hooks."""

import math
from abc import abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, ClassVar

from mesoq.files import Json
from mesoq.instruments.blocks import Block, ListLimits, Response, Trace
from mesoq.instruments.guard.axes import Axis
from mesoq.instruments.guard.interlocks import Interlock
from mesoq.instruments.guard.threads import Callback
from mesoq.instruments.readings import Reading


class Implementation:
    """A backend's own part: it reads, moves and reads out, and never clips, reorders or averages.

    Volts are those at the sample. Gates are counted in the order of the station file, and stepped
    axes after them. Any exception counts as a fault of the instrument.
    """

    settings: Any
    # Set this if a read-back that succeeds proves that each earlier write has arrived or is lost.
    reads_follow_writes: ClassVar[bool] = False

    @abstractmethod
    def read_gate(self, gate: int) -> float:
        """The gate's voltage. Ask the source, never a cache."""

    @abstractmethod
    def write_gate(self, gate: int, volts: float) -> None:
        """Send one step, once. Raise ``TimeoutError`` if it may still arrive."""

    @abstractmethod
    def settling_time(self) -> float:
        """Seconds from the last step to a good reading. Asked as each wait begins."""

    @abstractmethod
    def read_out(self) -> Reading:
        """One reading. Raise ``Spoiled`` for one that is no data."""

    # Opening

    def resources(self) -> list[str]:
        """Names for what no second process may use, a source's first. Asked before ``connect``."""
        return [f"{type(self).__name__} of {self.settings.sample}"]

    def wires(self) -> dict[str, str]:
        """What drives each gate, by which two station files are seen to mean the same one."""
        return {name: f"{self.resources()[0]} {name}" for name in self.settings.gates}

    def connect(self, on_close: ExitStack) -> None:
        """Open the instruments, writing nothing."""

    def can_reopen(self) -> bool:
        """Whether another process can open the sources and interlocks from the station alone."""
        return True

    def make_interlocks(self) -> list[Interlock]:
        """The readings that must stay within bounds."""
        return []

    def make_axes(self) -> list[Axis]:
        """What a run may set besides the gates."""
        return []

    def hardware_conditions(self) -> Json:
        """The instruments' settings that a run should record, as JSON."""
        return {}

    # The sources

    def source_of(self, gate: int) -> str | None:
        """The name of the instrument that drives the gate.

        A backend that names its sources is called from several threads at once, and must lock
        each instrument itself. One that does not is called from one thread at a time.
        """
        return None

    def send_step(self, gate: int, volts: float, leaving: Callback) -> None:
        """``write_gate``, with ``leaving`` called as late as can be before the write goes out.

        It raises if the write may no longer go. Once it has returned, whoever takes the gate over
        waits for that write.
        """
        leaving()
        self.write_gate(gate, volts)

    def resolution(self, gate: int) -> float:
        """By how much a read-back may differ from what was set."""
        return 1e-9

    def own_slew(self, gate: int) -> float:
        """The rate, in V/s, to which the source itself limits the gate."""
        return math.inf

    def write_refusal(self, gate: int) -> str | None:
        """Why not even parking may write to the gate, such as an output that is off."""
        return None

    def resynchronise(self) -> None:
        """A reply was unexpected: make sure that the next one answers the next question."""

    def source_problems(self) -> list[str]:
        """Why no gate may move, other than to park."""
        return []

    # The readout

    def readout_problems(self) -> list[str]:
        """Why no reading could be trusted."""
        return []

    def reading_problems(self, reading: Reading) -> list[str]:
        """What a trial reading shows to be wrong. If overridden, one precedes the first write."""
        return []

    def response(self) -> Response | None:
        """How the readout follows the gates, if that is known. Flying scans need it."""
        return None

    def begin_trace(self) -> None:
        """Get ready for a series of unsettled readings."""

    def read_unsettled(self) -> Reading:
        """What the readout shows now, in as few messages as possible."""
        return self.read_out()

    def reading_share(self) -> float:
        """How long ``read_out`` talks, as a share of how long ``settling_time`` does."""
        return 1.0

    def end_trace(self) -> None:
        """Raise ``Spoiled`` if any reading since ``begin_trace`` may be no data."""

    # Hardware-timed lists

    def list_limits(self) -> ListLimits | None:
        """What the rack can play from a list, if it can."""
        return None

    def play_list(self, block: Block, wait_until: Callable[[float], None]) -> Trace:
        """Play a checked block. Whatever starts the source goes through ``unless_stopped``.

        The guard stops a list from another thread, so a backend with lists names its sources.
        """
        raise NotImplementedError("a backend that has list_limits must play lists")

    def stop_lists(self) -> None:
        """Stop and disarm any list without a jump, even one that another process started."""
