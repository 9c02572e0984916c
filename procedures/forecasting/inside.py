"""A look inside trained QFWPs: how their fast weights, gates and gradient grow along a window."""

from collections.abc import Mapping

import numpy as np

from mesoq.procedures.outcome import PAGE, Canvas, Figure, stacked
from mesoq.reservoir.qfwp.progress import Trained
from mesoq.reservoir.qfwp.runners import built_in, runner_for
from mesoq.reservoir.qfwp.trace import trace
from mesoq.reservoir.qfwp.training import Training
from mesoq.reservoir.temporal.forecaster import evenly
from mesoq.reservoir.windows import windows_before
from mesoq.typing import Floats

_MOST_WINDOWS = 64
_MOST_STEPS = 1024  # of a longer window, the last so many are followed
_MOST_ANGLES = 2**20  # in all windows and steps together
_MOST_POINTS = 32
_LARGEST = 1e150  # that is drawn; a logarithmic axis needs room above it
_LARGEST_LINEAR = 100  # past it an axis is logarithmic, on which exponential growth is a line
_PANELS = {
    "update": "Update |D|",
    "write": "Gate on the update",
    "keep": "Gate on the old Θ",
    "weights": "Fast weights |Θ|",
    "gradient": "Gradient's norm",
}


def inside_figure(
    models: Mapping[str, tuple[Training, Trained]], title: str, suffix: str = ""
) -> Figure:
    """A curve in each panel for each of the named models."""
    curves = {}
    for name, (training, trained) in models.items():
        fate = f", diverged in epoch {trained.diverged_at}" if trained.diverged_at else ""
        curves[name + fate] = _sizes(training, trained.weights)

    def draw(canvas: Canvas) -> None:
        for axes, (key, heading) in zip(canvas.subplots(1, 5), _PANELS.items(), strict=True):
            for name, sizes in curves.items():
                axes.plot(
                    sizes["step"], sizes[key].clip(max=_LARGEST), ".-", ms=2, lw=0.9, label=name
                )
            axes.set(title=heading, xlabel="Step")
            if axes.dataLim.ymax > _LARGEST_LINEAR:
                axes.set_yscale("log")
            else:
                axes.set_ylim(0, 1.1 * max(axes.get_ylim()[1], 1))
            if key == "keep":
                axes.axhline(1, color="k", linestyle=":", linewidth=0.8)
        canvas.legend(handles=axes.lines, loc="outside upper center", ncols=2)

    numbers = stacked("model", curves)
    caption = (
        f"{title}. Along a window: the largest entry in the light cone, over up to "
        f"{_MOST_WINDOWS} training windows. The gradient is that of the forecast by the heads' "
        "lines and the output layer, had the window ended there. Where the gate on the old Θ "
        "passes 1 (dotted), Θ and the gradient grow exponentially with the window; a bounded "
        "gate cannot."
    )
    return Figure(f"inside{suffix}", caption, draw, numbers, (PAGE, 2.1 + 0.1 * len(curves)))


@np.errstate(all="ignore")
def _sizes(training: Training, weights: Floats) -> dict[str, Floats]:
    """The largest size of each panel's quantity, after some numbers of steps."""
    model = training.architecture
    examples = training.examples
    length = min(examples.window, _MOST_STEPS)
    affordable = _MOST_ANGLES // (length * model.layers * model.qubits)
    within_an_epoch = len(examples.training) // _MOST_POINTS
    rows = evenly(examples.training, min(affordable + 1, within_an_epoch + 1, _MOST_WINDOWS))
    steps = evenly(np.arange(1, length + 1), _MOST_POINTS)
    found = trace(model, model.split(weights), windows_before(examples.inputs, rows, length))
    sizes = {
        name: abs(values[:, steps - 1][..., model.shape.cone()]).max(axis=(0, 2))
        for name, values in found._asdict().items()
    }
    norms = []
    for step in steps.tolist():
        runner = runner_for(model, step, 1, built_in(model))
        ((_, jacobian),) = runner.jacobians(weights, examples.inputs, rows - length + step)
        norms.append(np.linalg.norm(jacobian, axis=1).max())
    return {"step": steps, **sizes, "gradient": np.array(norms)}
