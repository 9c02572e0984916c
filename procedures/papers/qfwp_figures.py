"""Figures 1 to 4 of the QFWP paper. The grid's own heat maps are its Figures 5 to 7."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from mesoq.procedures.forecasting.grid.comparisons import mse_panel
from mesoq.procedures.forecasting.grid.heat_maps import heat_figure
from mesoq.procedures.forecasting.grid.runs import GridRuns
from mesoq.procedures.outcome import PAGE, Canvas, Figure
from mesoq.procedures.papers import published

_UNBOUNDED = ("standard", "new", "old", "full")


def runs_of(runs: Any, series: str, variant: str) -> Any:
    """Those rows of a table of runs."""
    return runs[(runs["series"] == series) & (runs["variant"] == variant)]


def trajectories(study: GridRuns) -> Figure:
    """Trains its four models again, since a study keeps only the last weights."""
    columns = list(product(published.SERIES, ("standard", "full")))
    runs = _by_setting(study)
    numbers: dict[str, Any] = {}
    for series, variant in columns:
        training = replace(runs[series, 10, 32, variant].trainings["QFWP"])
        examples = training.examples
        steps = examples.all_rows
        epochs = np.unique(np.minimum((10, 20, 50, 100), training.recipe.epochs))
        numbers |= {"step": steps, series: examples.wanted[steps, 0]}
        for epoch in epochs:
            while training.progress.epoch < epoch:
                training.advance()
            found = training.runner.predict(training.progress.ends[0], examples.series, steps)
            numbers[f"{series}, {variant}, epoch {epoch}"] = found[:, 0]

    def draw(canvas: Canvas) -> None:
        grid = canvas.subplots(len(epochs), len(columns), sharex=True, sharey=True, squeeze=False)
        for panels, (series, variant) in zip(grid.T, columns, strict=True):
            panels[0].set_title(f"{series}\n{variant}")
            for axes, epoch in zip(panels, epochs, strict=True):
                forecast = numbers[f"{series}, {variant}, epoch {epoch}"]
                axes.plot(steps, numbers[series], "0.7", linewidth=1.2, label="series")
                axes.plot(steps, forecast, linewidth=0.5, label="forecast")
                axes.axvline(examples.split, color="k", linestyle=":", label="start of the test")
                axes.set(xlabel="Step", ylabel=f"Epoch {epoch}")
                axes.label_outer()
        canvas.legend(handles=axes.lines, loc="outside upper center", ncols=3)

    caption = "Figure 1: forecasts of the scaled series, with 10 qubits and a window of 32."
    return Figure("trajectories", caption, draw, numbers, (PAGE, 1.0 + len(epochs)))


def convergence(study: GridRuns) -> Figure:
    """Figure 2: the unbounded variants' test MSE after each epoch, at three sizes."""
    runs = _by_setting(study)
    sizes = {(4, 4), (10, 16), (14, 64)} & {(qubits, window) for _, qubits, window, _ in runs}
    panels = list(product(sorted(sizes), published.SERIES))
    numbers = {
        f"{series}, {qubits}, {window}, {variant}": (
            runs[series, qubits, window, variant].results["QFWP"].history[:, 1]
        )
        for ((qubits, window), series), variant in product(panels, _UNBOUNDED)
    }
    epochs = np.arange(1, study.runs[0].trainings["QFWP"].recipe.epochs + 1)

    def draw(canvas: Canvas) -> None:
        grid = canvas.subplots(len(sizes), 2, sharex=True)
        for axes, ((qubits, window), series) in zip(grid.flat, panels, strict=True):
            for variant in _UNBOUNDED:
                curve = numbers[f"{series}, {qubits}, {window}, {variant}"]
                axes.semilogy(epochs, curve, lw=0.9, label=variant)
            title = f"{series}, {qubits} qubits, window {window}"
            axes.set(xlabel="Epoch", ylabel="Test MSE", title=title)
        canvas.legend(handles=axes.lines, loc="outside upper center", ncols=4)

    caption = "Figure 2: test MSE after each epoch."
    inches = (PAGE, 0.5 + 1.7 * len(sizes))
    return Figure("convergence", caption, draw, {"epoch": epochs} | numbers, inches)


def published_maps(runs: Any) -> Iterator[Figure]:
    """Figures 3 and 4: the published MSEs, ours and the digital control's, side by side."""
    for number, series in enumerate(published.SERIES, 3):
        panels = []
        for variant in _UNBOUNDED:
            ours = runs_of(runs, series, variant)
            panels += [
                mse_panel(f"{variant}: published", runs_of(published.RUNS, series, variant)),
                mse_panel(f"{variant}: ours", ours),
                mse_panel(f"{variant}: digital control", ours, "digital"),
            ]
        caption = (
            f"Figure {number}: final test MSE on {series}. A run that diverged is marked with its "
            "epoch. The paper then shows the bounded run, and we the last finite value."
        )
        yield heat_figure(f"figure-{number}", caption, panels)


def _by_setting(study: GridRuns) -> dict[Any, Any]:
    """The runs, by their series, qubits, window and variant."""
    models = ((run, run.trainings["QFWP"].architecture) for run in study.runs)
    return {
        (run.source, model.qubits, run.data.window, model.variant): run for run, model in models
    }
