"""``mesoq run capacity``"""

from typing import TYPE_CHECKING

import numpy as np
from pymeasure.experiment import IntegerParameter, ListParameter

from mesoq.procedures.outcome import Figure, Outcome, Plan
from mesoq.procedures.transport.device_report import bench_details, bench_notes
from mesoq.procedures.transport.options import ReadsSeries
from mesoq.procedures.transport.planning import task_plan
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.temporal.capacity import CapacityTask
from mesoq.reservoir.temporal.encodings import delayed, untrained_encoding
from mesoq.reservoir.temporal.model import SeriesTask
from mesoq.typing import Floats

if TYPE_CHECKING:
    import matplotlib.figure

    from mesoq.procedures.context import Run

_USUAL_NODES = 200


class Capacity(ReadsSeries):
    """Count the independent functions of past inputs that a linear readout can recover."""

    name = "capacity"

    encoding = ListParameter(
        "Encoding",
        choices=["pixels", "masked"],
        default="pixels",
        description="Bits on four or five gates, or random pairs of uniform inputs on two.",
    )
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
        setup, gates = self.setup(self.voltages), len(run.conductor.gates)
        binary = self.encoding == "pixels"
        self._task = task = CapacityTask.draw(
            self.steps, self.window, self.degree, binary, setup.rng("inputs")
        )
        self._inputs = delayed(task.inputs, self.window)
        rows = SeriesTask(self._inputs, task.inputs, slice(task.first_test), in_time=False)
        self._nodes = rows.node_count(setup, gates, self.nodes or _USUAL_NODES)
        line = f"Data: {self.steps:,} random inputs, {len(task.terms):,} targets."
        return task_plan(run.conductor, setup, self._nodes * self.steps, [line])

    def compute(self, run: "Run") -> Outcome:
        task, gates = self._task, run.conductor.limits.names
        bench = CalibratedDevice.prepare(
            Probe.of(run.conductor, run.measure), self.setup(self.voltages)
        )
        seen = self._inputs[: task.first_test]
        uses = untrained_encoding(bench.setup, len(gates), self._nodes, seen).uses(self._inputs)
        tables = {}
        for name, read in bench.series_readers().items():
            features = read(0, uses, task.first_test)
            with run.progress(f"capacity, {name}", 1) as advance:
                tables[name] = task.by_degree_and_delay(task.capacities(features))
                advance(1)
        scores = {
            name: {"capacity": own.sum(), "by_degree": own.sum(axis=1), "by_delay": own.sum(axis=0)}
            for name, own in tables.items()
        }
        bound = self._nodes
        if self.encoding == "pixels":
            bound = min(bound, (1 << bench.setup.bit_count(len(gates))) - 1)
        totals = "; ".join(f"{name} {own['capacity']:.2f}" for name, own in scores.items())
        return Outcome(
            [
                f"Capacity, of at most {bound}: {totals}.",
                f"A target counts above {task.threshold:.2g}. The delays are digital.",
                *bench_notes(bench),
            ],
            scores.pop("device"),
            scores,
            {"bound": bound, "threshold": task.threshold, "targets": len(task.terms)}
            | bench_details(bench, gates),
            [_figure(tables)],
        )


def _figure(tables: dict[str, Floats]) -> Figure:
    def draw(canvas: "matplotlib.figure.Figure") -> None:
        panels = canvas.subplots(1, len(tables), sharey=True)
        for axes, (name, table) in zip(panels, tables.items(), strict=True):
            bottoms = np.cumsum(table, axis=0) - table
            for degree, (row, bottom) in enumerate(zip(table, bottoms, strict=True), 1):
                axes.bar(range(len(row)), row, bottom=bottom, label=f"degree {degree}")
            axes.set(xlabel="Longest delay (steps)", title=f"{name}: {table.sum():.2f}")
        panels[0].set_ylabel("Capacity")
        panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))

    degrees, delays = np.indices(tables["device"].shape).reshape(2, -1)
    numbers = {"degree": degrees + 1, "delay": delays} | {n: t.ravel() for n, t in tables.items()}
    return Figure("capacity", "Capacity by degree and delay.", draw, numbers, inches=(8.5, 3.0))
