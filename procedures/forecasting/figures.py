"""A forecast's figures, each one journal column wide."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mesoq.procedures.outcome import COLUMN, Figure, literal
from mesoq.reservoir.qfwp.progress import Trained
from mesoq.reservoir.qfwp.recipes import Recipe
from mesoq.reservoir.temporal.backtests import VALID_ERROR
from mesoq.reservoir.temporal.scaling import Scaled
from mesoq.typing import Floats, Integers

if TYPE_CHECKING:
    import matplotlib.figure

_CLOSE_UP = 100
_MOST_DRAWN = 20_000
_MOST_COLUMNS = 3
_BAND: dict[str, Any] = {"color": "C0", "alpha": 0.25, "linewidth": 0, "label": "90% interval"}


def trajectory_figure(
    data: Scaled, forecasts: Mapping[str, Floats], reach: Floats | None
) -> Figure:
    """The series, the model's last forecasts one step ahead, and each control's running error."""
    values, steps = data.source.values.reshape(len(data.values), -1), data.test
    own = {name: data.scale.undo(x).reshape(len(steps), -1) for name, x in forecasts.items()}
    subject, stride = next(iter(forecasts)), len(values) // _MOST_DRAWN + 1
    model, last = own[subject][:, 0], slice(-_CLOSE_UP, None)

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        whole, close, errors = canvas.subplots(3)
        drawn = np.arange(0, len(values), stride)
        whole.plot(*_broken(data, drawn, values[drawn, 0]), "0.6", lw=0.7, label="series")
        whole.plot(*_broken(data, steps[::stride], model[::stride]), lw=0.7)
        whole.axvline(data.split, color="k", linestyle=":", lw=0.8, label="test begins")
        if 1 < len(data.source.starts) <= 100:
            marks = data.source.starts[1:]
            where = whole.get_xaxis_transform()
            whole.plot(marks, np.full(len(marks), 0.04), "k^", ms=3, transform=where, label="gap")
        close.plot(*_broken(data, steps[last], values[steps[last], 0]), "0.6", linewidth=2)
        close.plot(*_broken(data, steps[last], model[last]), linewidth=0.8)
        if reach is not None:
            x, low = _broken(data, steps[last], (model - reach[:, 0])[last])
            close.fill_between(
                x, low, _broken(data, steps[last], (model + reach[:, 0])[last])[1], **_BAND
            )
        for panel in (whole, close):
            panel.set(ylabel=_labels(data)[0])
        for name, predicted in forecasts.items():
            squares = ((predicted - data.values[steps]) ** 2).reshape(len(steps), -1).mean(axis=1)
            running = np.maximum(squares.cumsum() / np.arange(1, len(steps) + 1), 1e-32)
            errors.plot(steps[::stride], running[::stride], label=name, **_style(name == subject))
        errors.set(xlabel="Step", ylabel="Test MSE so far", yscale="log")
        canvas.legend(loc="outside upper center", ncols=3)

    numbers: dict[str, Any] = {"step": steps}
    if reach is not None:
        own |= {"low": own[subject] - reach, "high": own[subject] + reach}
    for name, columns in ({"series": values[steps]} | own).items():
        headers = [f"{name} {column}" for column in data.source.columns] or [name]
        numbers |= dict(zip(headers, columns.T, strict=True))
    caption = (
        f"{data.source.name}, one step ahead: the whole series, its last steps, and the running "
        "error on the scaled series."
        + " The upper panels show the first column."
        * (data.columns > 1)
    )
    return Figure("trajectory", caption, draw, numbers, inches=(COLUMN, 4.8))


def horizon_figure(
    data: Scaled,
    curves: Mapping[str, Floats],
    starts: Integers,
    errors: Floats,
    reach: Floats | None,
) -> Figure:
    """The NRMSE against the steps ahead, and the closed loop whose error is the median one."""
    subject, horizon = next(iter(curves)), errors.shape[1]
    ahead, shown = np.arange(1, horizon + 1), min(data.columns, _MOST_COLUMNS)
    typical = np.argsort(abs(errors / data.scale.half_range).mean(axis=(1, 2)))[len(errors) // 2]
    truth = data.source.values[starts[typical] :][:horizon].reshape(horizon, -1)
    forecast = truth + errors[typical]

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        top, *panels = canvas.subplots(1 + shown, sharex=True, height_ratios=[1.6, *[1] * shown])
        for name, curve in curves.items():
            top.plot(ahead, curve.clip(1e-16, 1e3), label=name, **_style(name == subject))
        top.axhline(VALID_ERROR, color="k", linestyle=":", linewidth=0.8)
        top.set(ylabel="NRMSE", yscale="log")
        top.set_ylim(top=min(top.get_ylim()[1], 10))
        for n, (panel, label) in enumerate(zip(panels, _labels(data), strict=False)):
            panel.plot(ahead, truth[:, n], "0.6", linewidth=2, label="truth" * (n == 0))
            panel.plot(ahead, forecast[:, n], linewidth=0.8)
            if reach is not None:
                ends = (forecast[:, n] + sign * reach[typical, :, n] for sign in (-1, 1))
                panel.fill_between(ahead, *ends, **_BAND | {"label": _BAND["label"] * (n == 0)})
            panel.set(ylabel=label)
        panels[-1].set(xlabel="Steps ahead")
        canvas.legend(loc="outside upper center", ncols=3)

    caption = (
        f"Closed loops from {len(starts):,} starts in the test part. Above: the error against the "
        "horizon; the dotted line ends the valid time. Below: the loop with the median error."
    )
    inches = (COLUMN, 2.4 + 0.9 * shown)
    return Figure("horizon", caption, draw, {"steps ahead": ahead} | dict(curves), inches)


def convergence_figure(recipe: Recipe, model: Trained, control: Trained) -> Figure:
    """A QFWP's errors after each epoch, beside its digital control's."""
    epochs = np.arange(1, recipe.epochs + 1)
    curves = {
        "QFWP, training": model.history[:, 0],
        "QFWP, test": model.history[:, 1],
        "digital control, test": control.history[:, 1],
    }
    stages = np.repeat([s.name for s in recipe.stages], [s.epochs for s in recipe.stages])

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        axes = canvas.subplots()
        axes.set(xlabel="Epoch", ylabel="MSE (scaled series)", yscale="log")
        for name, curve in curves.items():
            axes.plot(epochs, curve, ".-" if len(epochs) < 30 else "-", linewidth=0.8, label=name)
        for edge in np.flatnonzero(stages[1:] != stages[:-1]):
            axes.axvline(edge + 1.5, color="0.8", linewidth=0.8, zorder=0)
        if model.diverged_at:
            axes.axvline(model.diverged_at, color="k", linestyle=":", label="diverged")
        else:
            kept = epochs[stages == recipe.stages[model.stage].name][-1]
            axes.plot(kept, model.test_mse, "ko", ms=4, label="kept")
        canvas.legend(loc="outside upper center", ncols=2)

    names = ", ".join(stage.name for stage in recipe.stages)
    caption = f"Error after each epoch. Stages: {names}. The test error decides nothing."
    return Figure("convergence", caption, draw, {"epoch": epochs, "stage": stages} | curves)


def _style(is_subject: bool) -> dict[str, float]:
    return {"linewidth": 1.5, "zorder": 3} if is_subject else {"linewidth": 0.8}


def _labels(data: Scaled) -> list[str]:
    return [literal(name[:24]) for name in data.source.columns or [data.source.quantity]]


def _broken(data: Scaled, steps: Integers, values: Floats) -> tuple[Floats, Floats]:
    """A curve with NaN at each gap, so that no line crosses one."""
    at = np.flatnonzero(np.diff(np.searchsorted(data.source.starts, steps, "right"))) + 1
    return np.insert(steps.astype(float), at, np.nan), np.insert(values, at, np.nan)
