"""``mesoq run narma``: a NARMA system, learnt through the conductor."""

from typing import TYPE_CHECKING

import numpy as np
from pymeasure.experiment import IntegerParameter, ListParameter

from mesoq.procedures.outcome import COLUMN, Canvas, Figure, Outcome, Plan
from mesoq.procedures.transport.options import ReadsSeries
from mesoq.procedures.transport.task import ConductorTask
from mesoq.reservoir.temporal.encodings import Bits
from mesoq.reservoir.temporal.narma import NarmaSeries, draw_narma
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.procedures.context import Run

_SHOWN = 40


class Narma(ReadsSeries):
    """Learn a NARMA system through the conductor, beside controls without it."""

    name = "narma"

    order = ListParameter("Order", choices=[2, 10], default=2, description="Of the NARMA system.")
    steps = IntegerParameter(
        "Steps", default=40_000, minimum=400, maximum=1_000_000, description="Half of them train."
    )
    window = IntegerParameter(
        "Window", default=40, minimum=1, maximum=256, description="Past inputs that a node may use."
    )

    def prepare(self, run: "Run") -> Plan:
        """Draw the series, and plan its readings."""
        self._series = draw_narma(self.order, self.steps, self.pattern_choice().rng("narma"))
        self._job = job = ConductorTask(self, run.conductor, self._series.task(self.window))
        each = f"{job.demand.readings_per_item:,} readings a step"
        return job.plan([f"Data: NARMA{self.order}, {self.steps:,} steps, {each}."])

    def compute(self, run: "Run") -> Outcome:
        """Measure, train, and score beside the controls and the floor of the paper's encoding."""
        learnt = self._job.learn(run)
        series = self._series
        outputs = {name: series.outputs(fit) for name, fit in learnt.study.answers.items()}
        scores = {name: series.scores(y) for name, y in outputs.items()}
        bits = learnt.device.choice.bit_count(learnt.device.probe.gates)
        floor = series.floor(Bits.fitted(bits, 1, series.inputs[series.training, None]))
        summary = [
            f"NARMA{self.order}, test NRMSE in standard deviations: "
            f"{scores['device']['test_nrmse']:.3g}."
        ]
        if self.encoding == "pixels":
            summary.append(
                f"{bits} bits allow no less than {floor['test_nrmse']:.3g} "
                f"({floor['test_nrmse_range']:.3g} of the range)."
            )
        if series.discarded:
            summary.append(f"The system diverged in {series.discarded} draw(s), and was redrawn.")
        details = {"floor": floor | {"bits": bits}, "redrawn": series.discarded}
        outcome = Outcome(
            summary, scores.pop("device"), scores, details, [trace_figure(series, outputs)]
        )
        return learnt.compared(outcome)


def trace_figure(series: NarmaSeries, outputs: dict[str, Floats]) -> Figure:
    """The last steps of training and the first of the test, with each output's error."""
    steps = np.arange(series.training.stop - _SHOWN, series.training.stop + _SHOWN)

    def draw(canvas: Canvas) -> None:
        given, output, error = canvas.subplots(3, sharex=True, height_ratios=[1, 2, 2])
        given.step(steps, series.inputs[steps], "k", where="mid", linewidth=0.7)
        output.plot(steps, series.targets[steps], "0.75", linewidth=2.5, label="target")
        output.plot(steps, outputs["device"][steps], linewidth=0.8)
        for n, (label, y) in enumerate(outputs.items()):
            error.plot(steps, (y - series.targets)[steps], lw=0.8, label=label, zorder=9 - n)
        for axes, label in ((given, "Input u"), (output, "Output y"), (error, "Error in y")):
            axes.axvline(series.training.stop, color="k", linestyle=":", linewidth=0.8)
            axes.set_ylabel(label)
        error.set_xlabel("Step")
        error.locator_params(axis="x", nbins=4)
        canvas.align_ylabels()
        canvas.legend(loc="outside upper center", ncols=3)

    return Figure(
        "trace",
        f"NARMA{series.order}: training left of the dotted line, and the test right of it.",
        draw,
        {"step": steps, "input": series.inputs[steps], "target": series.targets[steps]}
        | {label: y[steps] for label, y in outputs.items()},
        inches=(COLUMN, 3.8),
    )
