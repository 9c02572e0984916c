"""A task on the station's conductor: its plan, its run beside the controls, and its report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from mesoq.procedures.migrations import migrated_choice, migrated_measure
from mesoq.procedures.models.stored import Adapter, StoredModel, StoredSample
from mesoq.procedures.outcome import Outcome, Plan, duration
from mesoq.procedures.scores import label, shown
from mesoq.procedures.transport.device_report import (
    conductance_figure,
    device_choices,
    device_details,
    device_notes,
)
from mesoq.procedures.transport.figures import trained
from mesoq.procedures.transport.options import UsesConductor
from mesoq.procedures.transport.planning import applied_batch, task_plan
from mesoq.reservoir.comparison import DRAWS
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import MAX_READINGS
from mesoq.reservoir.methods import choose_method
from mesoq.reservoir.study import STEPS, Reframe, Study
from mesoq.reservoir.task import Task

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend
    from mesoq.procedures.context import Run

_COMMON = 1.5  # times an equal share, from where a class is worth a warning
USUAL_READING_S = 0.3  # ten time constants of 30 ms; it stands in for a simulator's own time


class ConductorTask:
    """A task with the method that a procedure's options name. Nothing moves before `learn`."""

    def __init__(self, options: UsesConductor, conductor: "ConductorBackend", task: Task) -> None:
        self.task = task.balanced()
        self._conductor = conductor
        self._options = options
        self.settings = options.method_settings(conductor)
        self.demand = choose_method(task, self.settings).demand(task)

    def plan(self, lines: Sequence[str], digest: str = "", further_items: int = 0) -> Plan:
        """What the run will ask of the conductor, after these ``lines`` about the data.

        ``further_items`` will be given to the device's predictor.
        """
        demand, options = self.demand, self._options
        return task_plan(
            self._conductor,
            self.settings.choice,
            demand.applied_readings(further_items),
            lines,
            digest,
            options.gates,
            demand.block,
            demand.lines,
            options.over,
        )

    def learn(self, run: "Run", reframe: Reframe | None = None) -> "Learnt":
        """Calibrate and measure the sample, then fit the device and the controls."""
        conductor = run.conductor
        probe = Probe.of(conductor, migrated_measure(run.measure, run.format), self._options.gates)
        if run.witness:
            run.witness.expect(self.task, self.demand.readings_per_item)
            probe = replace(probe, witness=run.witness)
        device = CalibratedDevice.prepare(probe, migrated_choice(self.settings.choice, run.format))
        seconds = USUAL_READING_S
        if conductor.moves_hardware:
            volts = probe.widened(device.volts)
            batch = applied_batch(conductor, volts, MAX_READINGS, self.demand.block)
            seconds = conductor.rehearse(batch.volts) / len(batch.volts)
        if self.demand.resampled:
            run.last_reading_taken()
        with run.progress("fitting", STEPS) as advance:
            settings = replace(self.settings, folder=run.folder)
            study = Study.of(self.task, settings, device, advance, reframe, run.rivals)
        if not reframe:  # which may show the rivals another task beside another sample
            run.rivals |= study.rivals
        study = replace(study, redraws=not run.is_one_of_seeds)
        if run.witness:
            run.witness.study = study
        device = replace(device, table=study.fits["device"].table or device.table)
        return Learnt(self, run, device, study, seconds)


@dataclass(frozen=True)
class Learnt:
    """What a run has learnt, and the parts of its report that all tasks share."""

    job: ConductorTask
    run: "Run"
    device: CalibratedDevice
    study: Study
    seconds_per_reading: float

    def store(self, adapter: Adapter) -> None:
        """Save the device's model in the run's folder."""
        sample = StoredSample.of(self.device)
        model = self.study.fits["device"].model
        StoredModel(sample, self.job.settings, model, adapter).save(self.run.folder)

    def compared(self, outcome: Outcome) -> Outcome:
        """Add the losses for the verdict, the controls' scores, and all that `completed` adds."""
        self.run.last_reading_taken()
        with self.run.progress("other masks", DRAWS - 1) as advance:
            losses = self.study.losses(advance)
        task = self.study.task
        score, *notes = outcome.summary
        summary = [score]
        key = "test_nrmse"
        if task.classes:
            key = "test_accuracy" if task.weights is None else "test_balanced_accuracy"
            shares = np.bincount(task.targets[task.tested]) / len(task.tested)
            if shares.max() > _COMMON / task.classes:
                summary.append(
                    f"The classes are unequal: always guessing the commonest gives "
                    f"{shares.max():.1%}. With equal weight for each, the device has "
                    f"{outcome.metrics['test_balanced_accuracy']:.1%}."
                )
        rows = {"device": outcome.metrics, **outcome.controls}
        listed = "; ".join(f"{name} {shown(row[key], key)}" for name, row in rows.items())
        summary += [f"{label(key)}: {listed}.", *notes]
        return self.completed(replace(outcome, summary=summary, losses=losses))

    def completed(self, outcome: Outcome) -> Outcome:
        """Add how the score was read, what the method says of itself, and the device's figure."""
        self.run.last_reading_taken()
        device, study, demand = self.device, self.study, self.job.demand
        fit = study.fits["device"]
        seconds = demand.readings_per_item * len(study.task.tested) * self.seconds_per_reading
        details = device_details(device) | {
            "readings_per_item": demand.readings_per_item,
            "resampled": demand.resampled,
            "test_rack_seconds": seconds,
        }
        details |= {name: rival.description for name, rival in study.rivals.items()}
        figures = trained.figures(study.task, study.fits, self.seconds_per_reading)
        return outcome.extended(
            summary=[self._how_read(seconds), *fit.notes, *device_notes(device)],
            details={**details, **fit.details},
            figures=[*figures, conductance_figure(device)],
            chosen={**device_choices(device), **fit.chosen},
        )

    def _how_read(self, test_seconds: float) -> str:
        task, demand = self.study.task, self.job.demand
        item = "step" if task.ordered else task.kind.removesuffix("s")
        each = f"{demand.readings_per_item:,} readings a {item}"
        if demand.resampled:
            return (
                f"This score is resampled, not applied: it looks up {each} in a table. Applying "
                f"the {len(task.tested):,} test {item}s would take {duration(test_seconds)}, at "
                f"{self.seconds_per_reading:.2g} s a reading."
            )
        if self.run.conductor.describe()["simulated"]:
            return f"Each test {item} was applied to the simulated sample, with {each}."
        return f"Each test {item} was really applied to the sample, with {each}."
