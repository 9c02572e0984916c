"""A forecast's figures, each one journal column wide."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mesoq.procedures.curves import COLOURS
from mesoq.procedures.outcome import COLUMN, Canvas, Figure, literal
from mesoq.reservoir.qfwp.progress import Trained
from mesoq.reservoir.qfwp.recipes import Recipe
from mesoq.reservoir.temporal.forecaster import VALID_ERROR, Forecasts
from mesoq.reservoir.temporal.windowed import WindowedSeries
from mesoq.typing import Floats, Integers

_CLOSE_UP = slice(-100, None)
_MOST_DRAWN = 20_000
_MOST_GAPS_DRAWN = 100
_MOST_COLUMNS = 3
_MOST_DOTS = 30
_LONGEST_LABEL = 24
_ROUNDING = 1e-16  # stands for an error of zero on a logarithmic axis
_LOST = 10  # an NRMSE past which a curve is cut off


def trajectory_figure(forecasts: Forecasts, reach: Floats | None) -> Figure:
    """The series, the model's last forecasts one step ahead, and each control's running error."""
    data = forecasts.data
    steps = data.test
    thinned = slice(None, None, data.end // _MOST_DRAWN + 1)
    curves = {"series": data.values[steps]}
    running = {}
    for name, errors in forecasts.one_step.items():
        curves[name] = curves["series"] + errors * data.scale.half_range
        so_far = np.mean(errors**2, axis=1).cumsum() / np.arange(1, len(steps) + 1)
        running[name] = so_far[thinned]
    model = curves[forecasts.subject]
    band = {} if reach is None else {"low": model - reach[:, 0], "high": model + reach[:, 0]}

    def draw(canvas: Canvas) -> None:
        whole, close, below = canvas.subplots(3)
        places = np.arange(data.end)[thinned]
        whole.plot(*_broken(data, places, data.values[places]), "0.6", lw=0.7, label="series")
        whole.plot(*_broken(data, steps[thinned], model[thinned]), lw=0.7)
        whole.axvline(data.split, color="k", linestyle=":", lw=0.8, label="test begins")
        if 0 < len(gaps := data.source.starts[1:]) < _MOST_GAPS_DRAWN:
            where = whole.get_xaxis_transform()
            whole.plot(gaps, np.full(len(gaps), 0.04), "k^", ms=3, transform=where, label="gap")
        last = (curve[_CLOSE_UP] for curve in (curves["series"], model, *band.values()))
        _beside_truth(close, *_broken(data, steps[_CLOSE_UP], *last))
        for axes in (whole, close):
            axes.set_ylabel(_labels(data)[0])
        _errors(below, steps[thinned], running)
        below.set(xlabel="Step", ylabel="Test MSE so far")
        canvas.legend(loc="outside upper center", ncols=3)

    numbers: dict[str, Any] = {"step": steps}
    for name, columns in (curves | band).items():
        headers = [f"{name} {column}" for column in data.source.columns] or [name]
        numbers |= zip(headers, columns.T, strict=True)
    caption = (
        f"{data.source.name}, one step ahead: the whole series, its last steps, and the running "
        "error on the scaled series."
    )
    if data.columns > 1:
        caption += " The upper panels show the first column."
    return Figure("trajectory", caption, draw, numbers, inches=(COLUMN, 4.8))


def horizon_figure(forecasts: Forecasts, reach: Floats | None) -> Figure:
    """The NRMSE against the steps ahead, and the closed loop whose error is the median one."""
    data = forecasts.data
    errors = forecasts.looped[forecasts.subject]
    curves = {name: np.sqrt(losses.mean(axis=0)) for name, losses in forecasts.losses.items()}
    ahead = np.arange(1, forecasts.horizon + 1)
    typical = np.argsort(abs(errors).mean(axis=(1, 2)))[len(errors) // 2]
    truth = data.values[forecasts.starts[typical] + ahead - 1]
    forecast = truth + errors[typical] * data.scale.half_range
    band = [] if reach is None else [forecast - reach[typical], forecast + reach[typical]]
    labels = _labels(data)[:_MOST_COLUMNS]

    def draw(canvas: Canvas) -> None:
        heights = [1.6] + [1] * len(labels)
        top, *panels = canvas.subplots(len(heights), sharex=True, height_ratios=heights)
        _errors(top, ahead, {name: curve.clip(max=_LOST**2) for name, curve in curves.items()})
        top.axhline(VALID_ERROR, color="k", linestyle=":", linewidth=0.8)
        top.set(ylabel="NRMSE", ylim=(None, min(top.get_ylim()[1], _LOST)))
        for n, panel in enumerate(panels):
            _beside_truth(panel, ahead, *(curve[:, n] for curve in (truth, forecast, *band)))
            panel.set(ylabel=labels[n])
            if n == 0:  # the other panels would repeat its entries
                panel.lines[0].set_label("truth")
                canvas.legend(loc="outside upper center", ncols=3)
        panels[-1].set(xlabel="Steps ahead")

    caption = (
        f"Closed loops from {len(errors):,} starts in the test part. Above: the error against the "
        "horizon; the dotted line ends the valid time. Below: the loop with the median error."
    )
    inches = (COLUMN, 2.4 + 0.9 * len(labels))
    return Figure("horizon", caption, draw, {"steps ahead": ahead} | curves, inches)


def convergence_figure(recipe: Recipe, trained: Mapping[str, Trained]) -> Figure:
    """A QFWP's errors after each epoch, beside its controls'."""
    epochs = np.arange(1, recipe.epochs + 1)
    model = trained["QFWP"]
    curves = {"QFWP, training": model.history[:, 0]}
    curves |= {f"{name}, test": one.history[:, 1] for name, one in trained.items()}
    names = [stage.name for stage in recipe.stages]

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        axes.set(xlabel="Epoch", ylabel="MSE (scaled series)", yscale="log")
        for name, curve in curves.items():
            axes.plot(epochs, curve, ".-" if len(epochs) < _MOST_DOTS else "-", lw=0.8, label=name)
        for edge in recipe.starts[1:-1]:
            axes.axvline(edge + 0.5, color="0.8", linewidth=0.8, zorder=0)
        if model.diverged_at:
            axes.axvline(model.diverged_at, color="k", linestyle=":", label="diverged")
        else:
            axes.plot(recipe.starts[model.stage + 1], model.test_mse, "ko", ms=4, label="kept")
        canvas.legend(loc="outside upper center", ncols=2)

    caption = f"Error after each epoch. Stages: {', '.join(names)}. The test error decides nothing."
    stages = np.repeat(names, np.diff(recipe.starts))
    return Figure("convergence", caption, draw, {"epoch": epochs, "stage": stages} | curves)


def _errors(axes: Any, steps: Integers, curves: dict[str, Floats]) -> None:
    """On a logarithmic axis, with the first curve thick and on top."""
    for name, curve in curves.items():
        axes.semilogy(steps, curve.clip(_ROUNDING**2), label=name, linewidth=0.8)
    axes.lines[0].set(linewidth=1.5, zorder=3)
    for line in axes.lines[COLOURS:]:
        line.set(linestyle="--")


def _beside_truth(axes: Any, steps: Any, truth: Floats, forecast: Floats, *band: Floats) -> None:
    axes.plot(steps, truth, "0.6", linewidth=2)
    axes.plot(steps, forecast, linewidth=0.8)
    if band:
        axes.fill_between(steps, *band, color="C0", alpha=0.25, lw=0, label="90% interval")


def _labels(data: WindowedSeries) -> list[str]:
    names = data.source.columns or [data.source.quantity]
    return [literal(name[:_LONGEST_LABEL]) for name in names]


def _broken(data: WindowedSeries, steps: Integers, *curves: Floats) -> Any:
    """The steps and each curve's first column, with NaN at each gap so that no line crosses one."""
    gaps = np.flatnonzero(np.diff(np.searchsorted(data.source.starts, steps, "right"))) + 1
    return np.insert([steps, *(curve[:, 0] for curve in curves)], gaps, np.nan, axis=1)
