"""What a procedure can reach while it runs, and what the runner asks of a procedure."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np

from mesoq import instruments
from mesoq.batches import SCATTERED, How
from mesoq.errors import Aborted
from mesoq.files import Json
from mesoq.instruments.tuning import tuned_keys, tuned_point
from mesoq.procedures.folder import FORMAT, READINGS
from mesoq.procedures.migrations import migrate_masks
from mesoq.procedures.monitor import Advance, Monitor, Progress
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.simulators.compiled import announcing_compilation
from mesoq.typing import Floats


class Work(Protocol):
    """Something that is first planned and then carried out."""

    def prepare(self, run: "Run") -> Plan:
        """Load and check every input. Nothing moves, and the run folder does not exist yet."""

    def compute(self, run: "Run") -> Outcome:
        """Do the work. A resumed run calls this again, from the start."""


class Runnable(Work, Protocol):
    """A procedure as the runner sees it. ``Experiment`` is the class to derive one from."""

    name: ClassVar[str]
    draws_each_value: ClassVar[bool]
    seed: Any
    over: Any

    @property
    def seed_count(self) -> int:
        """How many seeds the run takes."""

    def checked_settings(self) -> Json:
        """Every parameter, converted to its type."""

    def idle_options(self) -> Mapping[str, str]:
        """The parameters that do nothing under the other settings, each with the reason."""

    def refuse_idle_options(self) -> None:
        """Refuse a parameter that was changed although it does nothing."""

    def should_stop(self) -> bool:
        """Whether a PyMeasure worker wants the run to stop."""


class Run(ExitStack):
    """The station, the folder and the user. Leaving it closes whatever it opened.

    A ``lent`` conductor belongs to the caller: it stays open, and its exit policy does not run.
    """

    folder: Path  # set once `prepare` has passed
    rest: Floats  # the conductor's operating point, before `--over` moves it
    earlier_readings: Path | None = None  # a readings.db whose first batches may be shared
    witness: Any = None  # hears each test item, for an export
    is_part = False  # of a run with repeats, which writes the report
    is_one_of_seeds = False  # then that run gives the verdict too
    draws_figures = True

    def __init__(
        self,
        procedure: Runnable,
        station: Path,
        monitor: Monitor,
        lent: "instruments.ConductorBackend | None" = None,
        resumed_format: int | None = None,
    ) -> None:
        super().__init__()
        self.station = station
        self.monitor = monitor
        self.opened_conductor = lent
        self.resumed = resumed_format is not None
        self.format = resumed_format or FORMAT
        self.say = monitor.say
        self.plot = monitor.plot
        self.is_lent = lent is not None
        # The gates and axes that the plan sets to values of its own.
        self.swept = {procedure.over.partition("=")[0].strip()} if procedure.over else set()
        self.described: Json | None = None  # the conductor, as the run found it
        self.tuning: Mapping[str, Mapping[str, float]] = {}  # where that differs from its file
        self.after_last_reading: Callable[[], None] = self._apply_exit_policy
        self.procedure = procedure
        self.shared: dict[object, Any] = {}  # what its parts would each compute alike
        self.rivals: dict[str, Any] = {}  # the controls that are the same at each value of an axis
        self._is_measured = False
        self._journal: instruments.Journal | None = None
        self.enter_context(announcing_compilation(self.say))
        if lent is not None:
            theirs = lent.should_stop
            lent.should_stop = lambda: self.should_stop() or theirs()
            self.callback(setattr, lent, "should_stop", theirs)
            self.work_at(lent.operating_point, lent.swing)

    @property
    def conductor(self) -> "instruments.ConductorBackend":
        """The station's conductor, opened on first use: a run that needs no rack locks none."""
        if self.opened_conductor is None:
            opened = instruments.open_conductor(self.station, reuse=False)
            self.opened_conductor = self.enter_context(opened)
            opened.should_stop = self.should_stop
            self.keep_hand_tuning()
        return self.opened_conductor

    def keep_hand_tuning(self) -> None:
        """Work with each fixed gate that its user has tuned where that stands."""
        self.work_at(tuned_point(self.conductor), self.conductor.swing)

    def work_at(self, operating_point: Floats, swing: Floats) -> None:
        """Give the conductor these for the length of the run, and note them for its record."""
        conductor = self.conductor
        self.callback(setattr, conductor, "operating_point", conductor.operating_point)
        self.callback(setattr, conductor, "swing", conductor.swing)
        conductor.operating_point = self.rest = np.array(operating_point, float)
        conductor.swing = swing
        self.described = conductor.describe()
        self.tuning = tuned_keys(conductor)

    @property
    def journal(self) -> "instruments.Journal":
        """The run's ``readings.db``, made on first use."""
        if self._journal is None:
            migrate_masks(self.folder)  # they decide which of its patterns are asked for again
            path = self.folder / READINGS
            seed = self.procedure.seed
            journal = instruments.Journal(path, self.conductor, seed, self.earlier_readings)
            self._journal = self.enter_context(journal)
        return self._journal

    @property
    def is_measuring_real_sample(self) -> bool:
        """Whether its readings come from a rack or a recording, and so are not to be wasted."""
        conductor = self.opened_conductor
        return conductor is not None and (conductor.moves_hardware or conductor.paths_are_final)

    def should_stop(self) -> bool:
        """Whether the user has asked the run to stop."""
        return self.procedure.should_stop() or self.monitor.should_stop()

    def measure(
        self, stage: str, volts: Floats, how: How = SCATTERED, channels: Sequence[str] = ()
    ) -> Floats:
        """Measure a named batch into ``readings.db``, or replay what that holds of it.

        Returns the conductances (n,), or with further ``channels`` (n, 1 + channels).
        """
        with self.progress(stage, len(volts)) as advance:
            journal = self.journal
            found = journal.measure_channels(
                stage, volts, channels, lambda new: advance(len(new)), how
            )
        return found if channels else found[:, 0]

    def last_reading_taken(self) -> None:
        """Say that only computing is left, so that the exit policy need not wait for it."""
        if not self._is_measured and self.opened_conductor is not None:
            self._is_measured = True
            self.after_last_reading()

    def _apply_exit_policy(self) -> None:
        conductor = self.conductor
        # A resumed run may have written nothing, and yet the last attempt may not have parked.
        if self.resumed and conductor.moves_hardware and conductor.settings.on_exit == "park":
            conductor.park()
        conductor.finish()

    def with_readings_told(self, outcome: Outcome) -> Outcome:
        """Add how a rack's readings came about: how many were fitted or taken again, and why."""
        if self._journal is None or not self.conductor.moves_hardware:
            return outcome
        return outcome.extended(summary=self._journal.notes(), details=self._journal.counts())

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Advance]:
        """A progress bar. Advancing it raises ``Aborted`` once the user has asked to stop."""
        state = Progress(label, total)
        with self.monitor.progress(label, total) as show:

            def advance(steps: int) -> None:
                show(steps)
                if self.opened_conductor is not None and self.opened_conductor.moves_hardware:
                    state.advance(steps)
                    self.opened_conductor.announce(progress=str(state))
                if self.should_stop():
                    raise Aborted("the run was stopped")

            advance(0)
            yield advance
