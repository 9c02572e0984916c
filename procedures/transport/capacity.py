"""``mesoq run capacity``: how many functions of past inputs the readings hold."""

from dataclasses import replace
from statistics import stdev
from typing import TYPE_CHECKING

import numpy as np
from pymeasure.experiment import IntegerParameter, ListParameter

from mesoq.procedures.migrations import migrated_choice
from mesoq.procedures.outcome import COLUMN, Canvas, Figure, Outcome, Plan
from mesoq.procedures.transport.device_report import device_choices, device_details, device_notes
from mesoq.procedures.transport.options import ReadsSeries
from mesoq.procedures.transport.planning import task_plan
from mesoq.reservoir.comparison import DRAWS, Losses, time_blocks
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.controls import STAND_INS
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.task import Settings, Task
from mesoq.reservoir.temporal.capacity import CapacityTask
from mesoq.reservoir.temporal.encodings import delayed, untrained_encoding
from mesoq.reservoir.temporal.model import RowMethod
from mesoq.typing import Floats, Singles

if TYPE_CHECKING:
    from mesoq.procedures.context import Run

_USUAL_NODES = 200
_NO_CONTEST = {"digital": "a computer works out each of these targets exactly"}


class Capacity(ReadsSeries):
    """Count the independent functions of past inputs that a linear readout can recover."""

    name = "capacity"

    encoding = ListParameter(
        "Encoding",
        choices=["pixels", "masked"],
        default="pixels",
        description="Bits on four or five gates, or random pairs of uniform inputs on two.",
    )
    readings = None  # masks that are trained for one target would not count the others
    steps = IntegerParameter(
        "Steps", default=20_000, minimum=400, maximum=1_000_000, description="Half of them train."
    )
    window = IntegerParameter(
        "Window", default=8, minimum=1, maximum=64, description="Delays that targets may reach."
    )
    degree = IntegerParameter(
        "Degree", default=5, minimum=1, maximum=12, description="The highest degree of a target."
    )

    def prepare(self, run: "Run") -> Plan:
        """Draw the inputs, list the targets, and plan the readings."""
        choice = self.pattern_choice()
        gates = self.checked_probe(run.conductor).gates
        binary = self.encoding == "pixels"
        self._task = task = CapacityTask.draw(
            self.steps, self.window, self.degree, binary, choice.rng("inputs")
        )
        self._inputs = delayed(task.inputs, self.window)
        rows = Task.in_time(self._inputs, task.inputs[:, None], task.first_test)
        demand = RowMethod(Settings(choice, gates, self.nodes or _USUAL_NODES)).demand(rows)
        self._nodes = demand.readings_per_item
        line = f"Data: {self.steps:,} random inputs, {len(task.terms):,} targets."
        return task_plan(
            run.conductor,
            choice,
            demand.applied_readings(),
            [line],
            gates=self.gates,
            over=self.over,
        )

    def compute(self, run: "Run") -> Outcome:
        """Read the inputs through the device and each control, and fit every target."""
        task = self._task
        probe = Probe.of(run.conductor, run.measure, self.gates)
        device = CalibratedDevice.prepare(probe, migrated_choice(self.pattern_choice(), run.format))
        tables, losses = self._capacities(run, device)
        scores = {
            name: {"capacity": c.sum(), "by_degree": c.sum(axis=1), "by_delay": c.sum(axis=0)}
            for name, c in tables.items()
        }
        chosen = device_choices(device)
        bound = self._nodes
        if self.encoding == "pixels":
            bound = min(bound, 2 ** chosen["bits"] - 1)
        else:
            chosen["nodes"] = self._nodes
        totals = "; ".join(f"{name} {table.sum():.2f}" for name, table in tables.items())
        summary = [
            f"Capacity, of at most {bound} for the sample: {totals}.",
            f"That is the sum of R² over the targets, where it exceeds {task.threshold:.2g}. "
            "The delays are digital.",
            f"It is {'resampled' if device.table else 'applied'}, with {self._nodes:,} "
            "readings a step.",
            *device_notes(device),
        ]
        details = device_details(device) | {
            "bound": bound,
            "threshold": task.threshold,
            "targets": len(task.terms),
            "readings_per_item": self._nodes,
        }
        figures = [_figure(tables)]
        return Outcome(
            summary, scores.pop("device"), scores, details, figures, chosen=chosen, losses=losses
        )

    def _capacities(self, run: "Run", device: CalibratedDevice) -> tuple[dict[str, Floats], Losses]:
        """Each fit's capacities (degrees, delays), and what it misses of all targets at a step."""
        task = self._task
        tables: dict[str, Floats] = {}
        missed: dict[str, list[Floats]] = {}
        draws = 1 if run.is_one_of_seeds else DRAWS
        with run.progress("capacity", draws * (len(STAND_INS) + 2)) as advance:
            for draw in range(draws):
                for name in ("device", *STAND_INS, "linear"):
                    features = self._features(device, name, draw)
                    run.last_reading_taken()
                    by_term, by_step = task.capacities(features)
                    tables.setdefault(name, task.by_degree_and_delay(by_term))
                    missed.setdefault(name, []).append(len(task.terms) - by_step)
                    advance(1)
        steps = np.arange(task.first_test, self.steps)
        losses = Losses(steps, {name: missed[name][0] for name in missed}, time_blocks(len(steps)))
        reasons = {name: control.moot(device.survey) for name, control in STAND_INS.items()}
        losses = replace(losses, moot=_NO_CONTEST | {n: why for n, why in reasons.items() if why})
        if draws > 1:
            luck = {name: stdev(map(losses.level, missed[name])) for name in missed}
            losses = replace(losses, luck=luck)
        return tables, losses

    def _features(self, device: CalibratedDevice, name: str, draw: int) -> Singles:
        """A fit's features (steps, nodes). A further draw has other masks, and reads no sample."""
        if name == "linear":
            return self._inputs.astype(np.float32)
        first_test = self._task.first_test
        choice = replace(device.choice, seed=self.seed + draw)
        seen = self._inputs[:first_test]
        uses = untrained_encoding(choice, device.probe.gates, self._nodes, seen).uses(self._inputs)
        responder = device.responder(name, draw)
        if draw:
            responder = responder.stand_in()
        return responder.read_rows(0, uses, np.arange(first_test, self.steps))[0]


def _figure(tables: dict[str, Floats]) -> Figure:
    def draw(canvas: Canvas) -> None:
        panels = canvas.subplots(len(tables), sharex=True, sharey=True)
        for axes, (name, table) in zip(panels, tables.items(), strict=True):
            bottoms = np.cumsum(table, axis=0) - table
            for degree, (row, bottom) in enumerate(zip(table, bottoms, strict=True), 1):
                axes.bar(range(len(row)), row, bottom=bottom, label=f"degree {degree}")
            axes.set_title(f"{name}: {table.sum():.2f}", loc="left")
            axes.set_ylabel("Capacity")
        panels[-1].set_xlabel("Longest delay (steps)")
        canvas.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)

    degrees, delays = np.indices(tables["device"].shape).reshape(2, -1)
    numbers = {"degree": degrees + 1, "delay": delays} | {n: t.ravel() for n, t in tables.items()}
    return Figure("capacity", "Capacity by degree and delay.", draw, numbers, (COLUMN, 5.6))
