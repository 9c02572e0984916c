"""``mesoq run narma``"""

from typing import TYPE_CHECKING, Any

import numpy as np
from pymeasure.experiment import IntegerParameter, ListParameter

from mesoq.procedures.outcome import Figure, Outcome, Plan
from mesoq.procedures.transport.device_report import bench_details, bench_notes, conductance_figure
from mesoq.procedures.transport.options import ReadsSeries
from mesoq.procedures.transport.planning import task_plan
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.temporal import narma
from mesoq.reservoir.temporal.encodings import Bits
from mesoq.reservoir.temporal.model import fit_with_controls
from mesoq.typing import Floats

if TYPE_CHECKING:
    import matplotlib.figure

    from mesoq.procedures.context import Run

_SHOWN = 100


class Narma(ReadsSeries):
    """Learn a NARMA system through the conductor, beside two controls without it."""

    name = "narma"

    order = ListParameter("Order", choices=[2, 10], default=2, description="Of the NARMA system.")
    steps = IntegerParameter(
        "Steps", default=40_000, minimum=400, maximum=1_000_000, description="Half of them train."
    )
    window = IntegerParameter(
        "Window", default=40, minimum=1, maximum=256, description="Past inputs that a node may use."
    )

    def prepare(self, run: "Run") -> Plan:
        setup = self.setup(self.voltages)
        self._series = narma.draw_narma(self.order, self.steps, setup.rng("narma"))
        self._task = self._series.task(self.window)
        self._nodes = self._task.node_count(setup, len(run.conductor.gates), self.nodes)
        line = f"Data: NARMA{self.order}, {self.steps:,} steps, {self._nodes:,} nodes."
        return task_plan(run.conductor, setup, self._nodes * self.steps, [line])

    def compute(self, run: "Run") -> Outcome:
        series, gates = self._series, run.conductor.limits.names
        bench = CalibratedDevice.prepare(
            Probe.of(run.conductor, run.measure), self.setup(self.voltages)
        )
        with run.progress("readouts", 3) as advance:
            fitted = fit_with_controls(self._task, bench, self._nodes, advance)
        predictions = {name: predicted for name, (_, predicted) in fitted.items()}
        scores: dict[str, Any] = {name: series.scores(own) for name, own in predictions.items()}
        bits = bench.setup.bit_count(len(gates))
        floor = series.floor(Bits.fitted(bits, 1, series.inputs[series.training, None]))
        summary = [
            f"NARMA{self.order}, test NRMSE in standard deviations: "
            + "; ".join(f"{name} {own['test_nrmse']:.3g}" for name, own in scores.items())
            + ".",
            f"{bits} bits, as pixels uses them, allow no less than {floor['test_nrmse']:.3g} "
            f"({floor['test_nrmse_range']:.3g} of the range).",
            *bench_notes(bench),
        ]
        if series.discarded:
            summary.append(f"The system diverged in {series.discarded} draw(s), and was redrawn.")
        return Outcome(
            summary,
            scores.pop("device"),
            scores,
            {"floor": floor | {"bits": bits}, "nodes": self._nodes, "redrawn": series.discarded}
            | bench_details(bench, gates),
            [trace_figure(series, predictions), conductance_figure(bench, gates)],
        )


def trace_figure(series: narma.Narma, outputs: dict[str, Floats]) -> Figure:
    """The last steps of training and the first of the test, with each output's error."""
    steps = np.arange(series.training.stop - _SHOWN, series.training.stop + _SHOWN)

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        given, output, error = canvas.subplots(3, sharex=True, height_ratios=[1, 3, 2])
        given.step(steps, series.inputs[steps], "k", where="mid", linewidth=0.8)
        output.plot(steps, series.targets[steps], "0.7", linewidth=3, label="target")
        output.plot(steps, outputs["device"][steps], linewidth=0.9, label="device")
        for label, own in outputs.items():
            error.plot(steps, (own - series.targets)[steps], linewidth=0.9, label=label)
        for axes, label in ((given, "Input u"), (output, "Output y"), (error, "Error in y")):
            axes.axvline(series.training.stop, color="k", linestyle=":")
            axes.set_ylabel(label)
        for axes in (output, error):
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        error.set_xlabel("Step")

    return Figure(
        "trace",
        f"NARMA{series.order}: training left of the dotted line, and the test right of it.",
        draw,
        {"step": steps, "input": series.inputs[steps], "target": series.targets[steps]}
        | {label: own[steps] for label, own in outputs.items()},
        inches=(8.5, 4.2),
    )
