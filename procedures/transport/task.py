"""A task on the station's conductor: its plan, its run beside the controls, and its report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from mesoq.batches import InOrder
from mesoq.procedures.models.conductor import Predictor, StoredModel, StoredSample, predictor
from mesoq.procedures.outcome import Outcome, Plan, duration
from mesoq.procedures.transport.device_report import (
    conductance_figure,
    device_details,
    device_notes,
)
from mesoq.procedures.transport.options import UsesConductor
from mesoq.procedures.transport.planning import Batch, sampling_batch, task_plan
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import MAX_READINGS
from mesoq.reservoir.speech.recognition import ClipMethod
from mesoq.reservoir.study import STEPS, Study, choose_method
from mesoq.reservoir.task import Fit, Method, Task
from mesoq.reservoir.temporal.model import RowMethod
from mesoq.typing import Floats, Integers

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend
    from mesoq.procedures.context import Run
    from mesoq.reservoir.software import SoftwareFit
    from mesoq.reservoir.trained.method import TrainedMasks

USUAL_READING_S = 0.3  # ten time constants of 30 ms; it stands in for a simulator's own time
_NOTABLE_ROUNDING = 0.15
_TRAINED_BLOCK = 1024


class ConductorTask:
    """A task with the method that a procedure's options name. Nothing moves before `learn`.

    ``tuned`` is that of `choose_method`.
    """

    def __init__(
        self, options: UsesConductor, conductor: "ConductorBackend", task: Task, tuned: bool = False
    ) -> None:
        self.task, self.conductor, self.gates = task, conductor, options.gates
        self.choice = choice = options.pattern_choice()
        probe = options.checked_probe(conductor)
        method = choose_method(
            task, choice, probe.gates, options.nodes, options.readings, tuned=tuned
        )
        if isinstance(method, ClipMethod):
            method = replace(method, readout=options.readout, epochs=options.epochs, curves=True)
        self.method: Method = method
        self.readings_per_item = self.method.readings_per_item(task)

    @property
    def resampled(self) -> bool:
        """Whether the test items are looked up in a table, and never applied to the sample."""
        return self.choice.sampling == "table" and not self.method.applied

    def plan(self, lines: Sequence[str], digest: str = "", further_items: int = 0) -> Plan:
        """What the run will ask of the conductor, after these ``lines`` about the data.

        ``further_items`` will be given to a `Learnt.predictor`.
        """
        items = len(self.task.tested) if self.method.applied else len(self.task.targets)
        if isinstance(self.method, RowMethod):  # its nodes differ from split to split
            items *= len(self.task.all_splits)
        uses = 0 if self.resampled else (items + further_items) * self.readings_per_item
        applied = None
        if self.method.applied:  # the grid's width is yet to be measured, so a usual one is timed
            probe = Probe.of(self.conductor, gates=self.gates).within(self.choice.amplitude)
            grid = self.choice.offsets(probe.swing / 15, probe.swing, probe.swing)
            applied = [applied_batch(self.conductor, probe.widened(probe.volts(grid)), uses, True)]
        return task_plan(self.conductor, self.choice, uses, lines, digest, self.gates, applied)

    def learn(self, run: "Run") -> "Learnt":
        """Calibrate and measure the sample, then fit the device and the controls."""
        probe, method = Probe.of(self.conductor, run.measure, self.gates), self.method
        device = CalibratedDevice.prepare(probe, self.choice)
        seconds = USUAL_READING_S
        if self.conductor.moves_hardware:
            volts = probe.widened(device.volts)
            batch = applied_batch(self.conductor, volts, MAX_READINGS, method.applied)
            seconds = self.conductor.rehearse(batch.volts) / len(batch.volts)
        if self.resampled:
            run.last_reading_taken()
        if method.applied:
            method = replace(cast("TrainedMasks", method), folder=run.folder)
        with run.progress("fitting", STEPS) as advance:
            study = Study.of(self.task, method, device, advance)
        # After a charge jump, trained masks belong to a newer table.
        device = replace(device, table=study.fits["device"].details.get("table", device.table))
        return Learnt(self, run, device, study, seconds)


def applied_batch(conductor: "ConductorBackend", volts: Floats, uses: int, trained: bool) -> Batch:
    """A stand-in for so many applied readings among these patterns (patterns, all gates).

    Trained masks apply theirs in blocks, along short paths. The others keep a random order.
    """
    batch = sampling_batch(conductor, volts, 0, uses)
    if not trained:
        return batch
    block = batch.volts[: min(uses, _TRAINED_BLOCK)]
    order = conductor.short_path(block, np.random.default_rng(0))
    return Batch(block[order], uses / len(block), InOrder())


@dataclass(frozen=True)
class Learnt:
    """What a run has learnt, and the parts of its report that all tasks share."""

    job: ConductorTask
    run: "Run"
    device: CalibratedDevice
    study: Study
    seconds_per_reading: float

    @property
    def fits(self) -> dict[str, "Fit | SoftwareFit"]:
        """The fits of ``device``, ``no_device``, ``digital`` and ``software``."""
        return self.study.answers

    @property
    def stored(self) -> StoredModel:
        """The device's model, ready to be saved."""
        return StoredModel(StoredSample.of(self.device), self.study.fits["device"].model)

    def predictor(self, name: str) -> Predictor:
        """A function from new inputs to the outputs of the device or of a control."""
        if name == "software":
            return self.study.software.predict
        return predictor(self.study.fits[name].model, self.study.responders[name])

    def compared(self, outcome: Outcome, key: str, form: str) -> Outcome:
        """Add the paired test against each control, whose score ``key`` is shown in this form."""
        comparisons, lines = self.study.comparisons(), []
        for name, own in comparisons.items():
            gain = ""
            if self.job.task.classes:
                low, high = 100 * np.array(own.interval)
                gain = f": {100 * own.gain:+.2f} points ({low:+.2f} to {high:+.2f})"
            lines.append(
                f"Control {name}: {outcome.controls[name][key]:{form}}. "
                f"The device {own.words}{gain}, p = {own.p_value:.2g}."
            )
        measure = "accuracy" if self.job.task.classes else "r2"
        gains = {name: asdict(own) for name, own in comparisons.items()}
        details = {
            "beats": [name for name, own in comparisons.items() if own.better],
            "device_minus_control": {
                n: {measure: own.pop("gain")} | own for n, own in gains.items()
            },
        }
        summary = [*outcome.summary, *lines]
        return replace(outcome, summary=summary, details={**outcome.details, **details})

    def completed(self, outcome: Outcome) -> Outcome:
        """Add how the score was read, what the controls were, and the device's own figure."""
        self.run.last_reading_taken()
        device, model = self.device, self.study.fits["device"].model
        details: dict[str, Any] = device_details(device) | {
            "readings_per_item": self.job.readings_per_item,
            "resampled": self.job.resampled,
            "test_rack_seconds": self._test_readings * self.seconds_per_reading,
            "software": self.study.software.name,
            "digital_draws_nrmse": self.study.draw_errors,
            "rounding_share": self.study.rounding,
        }
        chosen = {"passes": len(device.table.passes)} if device.table else {}
        if device.choice.encoding == "pixels":
            chosen["bits"] = device.choice.bit_count(device.probe.gates)
        if isinstance(self.job.method, RowMethod):
            details["nodes"] = model.readings_per_item
        elif isinstance(self.job.method, ClipMethod):
            details["features"] = len(self.job.method.encoding.uses(self.job.task.inputs[0]))
        if device.choice.encoding == "masked":
            chosen["nodes"] = details.get("nodes") or details["features"]
        notes, figures = self._notes(), []
        if self.job.method.applied:
            from mesoq.procedures.transport.figures import trained

            notes[1:1] = trained.notes(self.study.fits)
            details |= trained.details(self.study.fits)
            figures = trained.figures(self.job.task, self.study.fits, self.seconds_per_reading)
        return replace(
            outcome,
            summary=[*outcome.summary, *notes, *device_notes(device)],
            details={**outcome.details, **details},
            figures=[*outcome.figures, *figures, conductance_figure(device)],
            chosen={**outcome.chosen, **chosen, "gates": ",".join(device.driven)},
        )

    @property
    def _test_readings(self) -> int:
        return self.job.readings_per_item * len(self.job.task.tested)

    def _notes(self) -> list[str]:
        study, task = self.study, self.job.task
        item = "clip" if task.inputs.ndim == 3 else "step" if task.ordered else "row"
        each = f"{self.job.readings_per_item:,} readings a {item}"
        time = duration(self._test_readings * self.seconds_per_reading)
        pace = f"{self.seconds_per_reading:.2g} s a reading"
        notes = [f"Each test {item} was really applied to the sample, with {each}."]
        if self.job.resampled:
            notes = [
                f"This score is resampled, not applied: it looks up {each} in a table. Applying "
                f"the {len(task.tested):,} test {item}s would take {time}, at {pace}."
            ]
        draws = ""
        if errors := study.draw_errors:
            draws = (
                f" digital is the best of {len(errors)} draws on validation data, where a small "
                f"model's NRMSE ran from {min(errors):.3g} to {max(errors):.3g}."
            )
        notes.append(
            f"The controls are free of noise, unlike the device.{draws} "
            f"software is {study.software.name}."
        )
        if study.rounding > _NOTABLE_ROUNDING:
            notes.append(
                f"Rounding to the grid limits this score: without it, a small model's validation "
                f"error is {study.rounding:.0%} lower. More --max-patterns make the grid finer."
            )
        return notes


def unequal_classes(truth: Integers, device: Mapping[str, Any]) -> list[str]:
    """A warning where one class is so common among the test items that accuracy flatters."""
    shares = np.bincount(truth) / len(truth)
    if shares.max() <= 1.5 / max(len(shares), 2):
        return []
    return [
        f"The classes are unequal: always guessing the commonest gives {shares.max():.1%}. "
        f"With equal weight for each, the device has {device['test_balanced_accuracy']:.1%}."
    ]
