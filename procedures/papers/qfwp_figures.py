"""Figures 1 to 4 of the QFWP paper. The grid's own heat maps are its Figures 5 to 7."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mesoq.procedures.forecasting.grid.comparisons import mse_panel
from mesoq.procedures.forecasting.grid.heat_maps import Panel, heat_figure
from mesoq.procedures.forecasting.grid.runs import GridRuns
from mesoq.procedures.outcome import PAGE, Figure
from mesoq.procedures.papers import published
from mesoq.reservoir.qfwp.progress import Trained

if TYPE_CHECKING:
    import matplotlib.figure

_UNBOUNDED = ("standard", "new", "old", "full")


def trajectories(study: GridRuns) -> Figure:
    """Trains its four models again, since a study keeps only the last weights."""
    epochs = sorted({min(epoch, study.trainings[0].recipe.epochs) for epoch in (10, 20, 50, 100)})
    columns = {}
    numbers: dict[str, Any] = {}
    for run in study.runs:
        model, examples = run.training.architecture, run.training.examples
        if model.variant in ("standard", "full") and (model.qubits, examples.window) == (10, 32):
            name, training = f"{run.source}, {model.variant}", replace(run.training)
            targets = examples.all_rows
            columns[name] = targets, examples.wanted[targets, 0], examples.split
            numbers |= {"step": targets, run.source: examples.wanted[targets, 0]}
            for epoch in epochs:
                while training.progress.epoch < epoch:
                    training.advance()
                found = training.runner.predict(training.progress.ends[0], examples.series, targets)
                numbers[f"{name}, epoch {epoch}"] = found[:, 0]

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        grid = canvas.subplots(len(epochs), len(columns), sharex=True, sharey=True, squeeze=False)
        for axes, (epoch, name) in zip(grid.flat, product(epochs, columns), strict=True):
            steps, values, split = columns[name]
            title = name.replace(", ", "\n") * (epoch == epochs[0])
            axes.plot(steps, values, "0.7", linewidth=1.2, label="series")
            axes.plot(steps, numbers[f"{name}, epoch {epoch}"], linewidth=0.5, label="forecast")
            axes.axvline(split, color="k", linestyle=":", label="start of the test")
            axes.set(xlabel="Step", ylabel=f"Epoch {epoch}", title=title)
            axes.label_outer()
        canvas.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)

    caption = "Figure 1: forecasts of the scaled series, with 10 qubits and a window of 32."
    return Figure("trajectories", caption, draw, numbers, (PAGE, 1.0 + 1.0 * len(epochs)))


def convergence(runs: Any, results: Sequence[Trained]) -> Figure:
    """Figure 2: the unbounded variants' test MSE after each epoch, at three sizes."""
    present = set(zip(runs["qubits"], runs["window"], strict=True))
    sizes = [size for size in ((4, 4), (10, 16), (14, 64)) if size in present]
    curves = {
        (run.series, run.qubits, run.window, run.variant): trained.history[:, 1]
        for run, trained in zip(runs.itertuples(), results, strict=False)
        if (run.qubits, run.window) in sizes and run.variant in _UNBOUNDED
    }
    epochs = np.arange(1, len(results[0].history) + 1)

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        grid = canvas.subplots(len(sizes), 2, sharex=True, squeeze=False)
        for axes, ((qubits, window), series) in zip(
            grid.flat, product(sizes, published.SERIES), strict=True
        ):
            for variant in _UNBOUNDED:
                axes.semilogy(
                    epochs, curves[series, qubits, window, variant], lw=0.9, label=variant
                )
            title = f"{series}, {qubits} qubits, window {window}"
            axes.set(xlabel="Epoch", ylabel="Test MSE", title=title)
        canvas.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)

    numbers = {"epoch": epochs} | {", ".join(map(str, key)): curve for key, curve in curves.items()}
    caption = "Figure 2: test MSE after each epoch."
    return Figure("convergence", caption, draw, numbers, (PAGE, 0.5 + 1.7 * len(sizes)))


def published_maps(runs: Any) -> Iterator[Figure]:
    """Figures 3 and 4: the published MSEs, ours and the digital control's, side by side."""
    places = pd.MultiIndex.from_product(
        [published.QUBITS, published.WINDOWS], names=["qubits", "window"]
    )
    for number, series in enumerate(published.SERIES, 3):
        panels = []
        for variant in _UNBOUNDED:
            theirs = pd.Series(np.ravel(published.MAPS[series, variant]), places)
            failed = published.DIVERGED.get((series, variant), {})
            marks = pd.Series(["(B)" * (place in failed) for place in places], places)
            part = runs[(runs["series"] == series) & (runs["variant"] == variant)]
            panels += [
                Panel(f"{variant}: published", "mse", theirs, marks),
                mse_panel(f"{variant}: ours", part),
                mse_panel(f"{variant}: digital control", part, "digital"),
            ]
        caption = (
            f"Figure {number}: final test MSE on {series}. At (B) the paper's run diverged, and it "
            "shows the bounded run. Ours are marked with their epoch, at their last finite value."
        )
        yield heat_figure(f"figure-{number}", caption, panels)
