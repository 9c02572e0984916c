"""What a batch does about charge jumps and drift: it tells of them, and bounds what they cost."""

import logging

from mesoq.errors import FaultError
from mesoq.instruments.acquisition.changes import Jump
from mesoq.instruments.acquisition.protocols import Guarded

log = logging.getLogger(__name__)
FOLLOWED_DRIFT = 1.5  # tolerances from one check to the next


def report(conductor: Guarded, kind: str, message: str, at: float | None = None) -> None:
    """Add an event to the run's record, and tell the user."""
    conductor.record(kind, message, at)
    log.warning("%s", message)


class Setbacks:
    """The share of a batch that jumps have spoiled so far, against ``references.retries``."""

    def __init__(self, conductor: Guarded) -> None:
        self._conductor, self._references = conductor, conductor.settings.references
        self._spoiled, self._drift_told = 0.0, False
        self.wary = False  # small jumps that keep coming are a drift

    def jumped(self, jumps: list[Jump], share: float) -> None:
        """Report jumps that have spoiled this share of the batch."""
        for jump in jumps:
            report(self._conductor, "jump", f"{jump}.", jump.at)
        self._spoiled += share
        self.wary |= all(jump.may_be_drift for jump in jumps)

    def require_patience(self) -> None:
        """Stop once the batch has been lost more than twice for each retry."""
        if self._spoiled > 2 * self._references.retries:
            raise FaultError(
                f"the sample does not hold still: charge jumps have spoiled {self._spoiled:.1f} "
                "times this batch; let it rest and resume, or raise references.tolerance_e2_h "
                "or references.retries"
            )

    def drifted(self, size: float, seconds: float) -> None:
        """Report a drift of this RMS size, in e^2/h, if it nears the tolerance."""
        if size > 0.7 * self._references.tolerance_e2_h and not self._drift_told:
            self._drift_told = True
            message = (
                f"A slow drift moved the readings by about {size:.2g} e^2/h in {seconds:.0f} s; "
                "they are kept."
            )
            report(self._conductor, "drift", message)
