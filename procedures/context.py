"""What a procedure can reach while it runs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mesoq import instruments
from mesoq.batches import SCATTERED, How
from mesoq.errors import Aborted
from mesoq.instruments.readings import Status
from mesoq.procedures.folder import READINGS
from mesoq.procedures.monitor import Advance, Monitor
from mesoq.procedures.outcome import Outcome
from mesoq.simulators.compiled import announcing_compilation
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.procedures.base import Experiment


class Run(ExitStack):
    """The station, the folder and the user. Leaving it closes whatever it opened."""

    folder: Path  # set once `prepare` has passed

    def __init__(
        self, procedure: "Experiment", station: Path, monitor: Monitor, resumed: bool
    ) -> None:
        super().__init__()
        self.station, self.resumed = station, resumed
        self.say, self.plot, self.began = monitor.say, monitor.plot, monitor.began
        self.opened_conductor: instruments.ConductorBackend | None = None
        self._procedure, self._monitor = procedure, monitor
        self.enter_context(announcing_compilation(self.say))
        self._journal: instruments.Journal | None = None

    @property
    def conductor(self) -> "instruments.ConductorBackend":
        """Opened on first use, so that a run which needs no rack never locks one."""
        if self.opened_conductor is None:
            self.opened_conductor = self.enter_context(instruments.open_conductor(self.station))
            self.opened_conductor.should_stop = self.should_stop
        return self.opened_conductor

    @property
    def journal(self) -> "instruments.Journal":
        if self._journal is None:
            path, seed = self.folder / READINGS, self._procedure.seed
            self._journal = self.enter_context(instruments.Journal(path, self.conductor, seed))
        return self._journal

    def should_stop(self) -> bool:
        return self._procedure.should_stop() or self._monitor.should_stop()

    def measure(self, stage: str, volts: Floats, how: How = SCATTERED) -> Floats:
        """Measure a named batch into ``readings.db``, or replay what that holds of it."""
        with self.progress(stage, len(volts)) as advance:

            def arrived(conductance: Floats) -> None:
                self.plot("Conductance (e²/h)", conductance)
                advance(len(conductance))

            return self.journal.measure(stage, volts, arrived, how=how)

    def last_reading_taken(self) -> None:
        """Say that only computing is left, so that the exit policy need not wait for it."""

    def with_repeats(self, outcome: Outcome) -> Outcome:
        """Add how many of a rack's readings had to be taken again, and why."""
        if self._journal is None or not self.conductor.moves_hardware:
            return outcome
        stages = instruments.read_stages(self._journal.path).values()
        retried, remeasured = (
            sum(int((stage.readings.status == status).sum()) for stage in stages)
            for status in (Status.RETRIED, Status.REMEASURED)
        )
        line = (
            f"Readings taken again: {retried:,} after an overload or a fault on a link, "
            f"and {remeasured:,} after drift or a charge jump."
        )
        return replace(
            outcome,
            summary=[*outcome.summary, *[line] * bool(retried or remeasured)],
            details={**outcome.details, "retried": retried, "remeasured": remeasured},
        )

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Advance]:
        """A progress bar. Advancing it raises ``Aborted`` once the user has asked to stop."""
        with self._monitor.progress(label, total) as show:

            def advance(steps: int) -> None:
                show(steps)
                if self.should_stop():
                    raise Aborted("the run was stopped")

            yield advance
