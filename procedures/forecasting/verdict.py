"""A forecast beside its controls: scores, plain words, and the trajectory figure."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from mesoq.procedures.outcome import Figure, Outcome
from mesoq.reservoir.temporal.baselines import autoregression_order, baselines
from mesoq.reservoir.temporal.scaling import Scaled
from mesoq.typing import Floats

if TYPE_CHECKING:
    import matplotlib.figure

_CLOSE_UP = 150
_MOST_DRAWN = 20_000
_NAMES = {
    "persistence": "persistence",
    "linear": "the linear autoregression",
    "linear_changes": "the autoregression of the changes",
    "digital": "the digital control",
}


def forecast_outcome(
    data: Scaled, subject: str, predicted: Floats, controls: Mapping[str, Floats]
) -> Outcome:
    """From scaled predictions for the test part. Persistence and the autoregression are added."""
    others = baselines(data) | dict(controls)
    metrics = data.scores(predicted)
    scores = {name: data.scores(values) for name, values in others.items()}
    ours, theirs = metrics["test_mse"], {name: found["test_mse"] for name, found in scores.items()}
    summary = [
        f"Test MSE on the scaled series: {subject} {_shown(ours)}; "
        + "; ".join(f"{name} {_shown(mse)}" for name, mse in theirs.items())
        + "."
    ]
    if better := [_NAMES.get(name, name) for name, mse in theirs.items() if mse <= ours]:
        summary.append(f"Here the {subject} does no better than {', or '.join(better)}.")
    outside = float(np.mean(abs(data.task.series[data.task.split :]) > 1.1))
    if outside > 0.05:
        summary.append(
            f"{outside:.0%} of the test {data.inputs.noun} lie well outside the range seen in "
            "training, where a bounded model cannot follow."
            + " Try --learn changes."
            * (not data.inputs.changes)
        )
    return Outcome(
        summary=[*summary, *data.source.notes],
        metrics=metrics,
        controls=scores,
        details={
            "series": data.source.name,
            "step_seconds": data.source.step_seconds,
            "first_test_step": data.split,
            "scale": {"low": data.scale.low, "high": data.scale.high},
            "learnt": data.inputs.learnt,
            "autoregression_order": autoregression_order(data),
        },
        figures=[_trajectory(data, {subject: predicted} | others)],
        subject=subject,
    )


def _shown(mse: float) -> str:
    return f"{mse:.3g}" if np.isfinite(mse) else "not finite"


def _trajectory(data: Scaled, predictions: Mapping[str, Floats]) -> Figure:
    values, steps = data.source.values, np.arange(data.split, len(data.values))
    in_units = {name: data.scale.undo(predicted) for name, predicted in predictions.items()}
    subject = next(iter(predictions))

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        from mesoq.procedures.report import literal

        axes = canvas.subplot_mosaic([["whole", "whole"], ["close", "errors"]])
        whole, close, errors = axes.values()
        stride = len(values) // _MOST_DRAWN + 1
        whole.plot(range(0, len(values), stride), values[::stride], "0.6", lw=0.8, label="series")
        whole.plot(steps[::stride], in_units[subject][::stride], lw=0.8, label=subject)
        whole.axvline(data.split, color="k", linestyle=":", label="start of the test")
        whole.set_title(literal(data.source.name), loc="left")
        whole.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        last = slice(-_CLOSE_UP, None)
        close.plot(steps[last], values[steps[last]], "0.6", linewidth=2.5)
        close.plot(steps[last], in_units[subject][last], linewidth=1)
        for panel in (whole, close):
            panel.set(xlabel="Step", ylabel=literal(data.source.quantity))
        for name, predicted in predictions.items():
            running = np.cumsum((predicted - data.values[steps]) ** 2) / (steps - data.split + 1)
            errors.plot(steps[::stride], np.maximum(running, 1e-32)[::stride], label=name)
        errors.set(xlabel="Step", ylabel="Test MSE so far (scaled)", yscale="log")
        errors.legend(loc="center left", bbox_to_anchor=(1, 0.5))

    return Figure(
        "trajectory",
        "Forecasts one step ahead: the whole series, its last steps, and the running error.",
        draw,
        {"step": steps, "series": values[steps]} | in_units,
        inches=(8.5, 5.0),
    )
