"""What acquisition asks of a conductor."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

from mesoq.batches import Flight
from mesoq.instruments.blocks import Block, ListLimits, Response, Trace
from mesoq.instruments.guard.axes import Axis
from mesoq.instruments.guard.limits import Limits
from mesoq.instruments.guard.ramps import RampLimits
from mesoq.instruments.readings import Reading
from mesoq.typing import Floats


class Movable(Protocol):
    """Any conductor, with its gates and further axes."""

    limits: Limits
    axes: dict[str, Axis]

    def ramp(self, targets: Mapping[str, float]) -> None:
        """Bring the named gates and axes to these values."""

    def ramp_seconds(self, targets: Mapping[str, float]) -> float:
        """Check such a move, and return its time."""

    def axis_position(self) -> dict[str, float]:
        """Where the further axes stand."""


class Readable(Protocol):
    """The readout of a rack, and what its sources can play."""

    def settling_time(self) -> float:
        """Seconds from the last step to a good reading."""

    def read_out(self) -> Reading:
        """One checked reading."""

    def response(self) -> Response | None:
        """The readout's filter, if it is known."""

    def begin_trace(self) -> None:
        """Forget earlier trouble, before a block."""

    def read_unsettled(self) -> Reading:
        """One quick reading, unchecked."""

    def reading_share(self) -> float:
        """How long ``read_out`` talks, as a share of how long ``settling_time`` does."""

    def end_trace(self) -> None:
        """Raise ``Spoiled`` for any trouble since ``begin_trace``."""

    def list_limits(self) -> ListLimits | None:
        """What can be played from a list, if anything."""


class Guarded(Movable, Protocol):
    """A rack behind its guard, which checks every move."""

    settings: Any
    ramp_limits: RampLimits
    flight: Flight | None
    channels: dict[str, str]

    @property
    def shielded(self) -> Readable:
        """The backend's own methods, whose every failure is a ``FaultError``."""

    def record(self, kind: str, message: str, time: float | None = None) -> None:
        """Add an event."""

    def measuring(self) -> AbstractContextManager[None]:
        """Around a batch: check the rack, and leave safely on an error."""

    def position(self) -> Floats:
        """Where the gates stand."""

    def go_to(self, volts: Floats) -> None:
        """Ramp to a pattern."""

    def step_to(self, volts: Floats) -> float:
        """Take one row of a block, and return when."""

    def require_at(self, volts: Floats) -> None:
        """Read every gate back."""

    def wait_until(self, deadline: float) -> None:
        """Sleep, unless the work is stopped."""

    def check_block(self, block: Block) -> None:
        """Refuse a block that breaks a limit."""

    def play(self, block: Block) -> Trace:
        """Check a block, and play it from a list."""

    def query_seconds(self) -> float:
        """The time of one read-back."""

    def travel_seconds(self, visits: Floats) -> Floats:
        """The time from each of the patterns to the next."""
