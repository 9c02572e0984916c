"""One repeat of a procedure: an ordinary run in a folder inside that of the whole run."""

from dataclasses import dataclass, replace
from typing import Any

from mesoq.procedures import folder as layout
from mesoq.procedures.context import Run, Runnable
from mesoq.procedures.lifetime import carry_out, first_result, resumed_result
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.over import Over


@dataclass(frozen=True)
class Part:
    """All that defines a repeat, as a value that another process can take on."""

    name: str  # of its folder
    kind: type[Runnable]
    settings: dict[str, Any]
    over: Over | None
    value: float  # on that axis
    draws_figures: bool
    first_seed: str | None  # the part whose calibration and table it may share

    def finish_within(self, whole: Run, is_last: bool) -> None:
        """Begin or finish it on the whole run's conductor."""
        folder = whole.folder / self.name
        stored = layout.read_result(folder) if (folder / layout.RESULT).exists() else None
        begun = stored["format"] if stored else None
        procedure = self.kind(**self.settings)
        procedure.checked_settings()
        with Run(procedure, whole.station, whole.monitor, whole.opened_conductor, begun) as run:
            run.folder = folder
            run.after_last_reading = whole.last_reading_taken if is_last else lambda: None
            plan = procedure.prepare(run)
            folder.mkdir(exist_ok=True)
            with layout.sole_writer(folder):
                if stored:
                    result = resumed_result(stored, plan, folder)
                else:
                    result = first_result(procedure, plan, run)
                carry_out(procedure if self.draws_figures else _Undrawn(procedure), run, result)


@dataclass(frozen=True)
class _Undrawn:
    """A procedure that stores the numbers behind its figures, and spends no time on drawing."""

    procedure: Runnable

    def prepare(self, run: Run) -> Plan:
        return self.procedure.prepare(run)

    def compute(self, run: Run) -> Outcome:
        from mesoq.procedures.report import write_csv

        outcome = self.procedure.compute(run)
        for figure in outcome.figures:
            write_csv(run.folder / f"{figure.name}.csv", figure.numbers)
        return replace(outcome, figures=[])
