"""The report's figures about trained masks and their applied readings."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mesoq.procedures.outcome import COLUMN, CONDUCTANCE, PAGE, Canvas, Figure
from mesoq.reservoir.task import Answers, Fit, Task, spread_out, spreads

_POINTS_SHOWN = 3000
_PERCENTS = (0, 1, 3, 10, 30, 100)


def figures(task: Task, fits: Mapping[str, Fit], seconds_per_reading: float) -> list[Figure]:
    """The readings against the model, and the score against the readings and the rack time.

    There are none for a method that leaves no such traces.
    """
    if "expected" not in fits["device"].traces:
        return []
    return [
        _against_model(fits["device"].traces),
        _against_budget(task, fits, seconds_per_reading),
    ]


def _against_model(traces: Mapping[str, Any]) -> Figure:
    names = ["conductance", *traces["channels"]]
    noises = traces["noise"]
    every = np.reshape([traces["readings"], traces["expected"]], (2, -1, len(names)))
    measured, expected = every[:, spread_out(np.arange(every.shape[1]), _POINTS_SHOWN)].mT
    labels = [CONDUCTANCE, *traces["channels"]]

    def draw(canvas: Canvas) -> None:
        panels = canvas.subplots(2, len(names), sharex="col", squeeze=False, height_ratios=(2, 1))
        dots = {"linestyle": "", "marker": ".", "markersize": 1.5, "rasterized": True}
        for n, (top, bottom) in enumerate(panels.T):
            top.plot(expected[n], measured[n], **dots)
            top.axline([expected[n].mean()] * 2, slope=1, color="black", linewidth=0.5)
            bottom.plot(expected[n], measured[n] - expected[n], **dots)
            for sign in (-2, 2):
                bottom.axhline(sign * noises[n], color="black", linewidth=0.5, linestyle="--")
            top.set_title(labels[n])
            bottom.set_xlabel("The model's prediction")
        panels[0, 0].set_ylabel("Reading")
        panels[1, 0].set_ylabel("Difference")

    numbers = {"predicted_e2_h": expected[0], "reading_e2_h": measured[0]}
    for n, name in enumerate(names[1:], 1):
        numbers |= {f"predicted_{name}": expected[n], f"reading_{name}": measured[n]}
    return Figure(
        "applied_readings",
        f"{measured.shape[1]:,} of the test readings against the sample's model, which never saw "
        "them. The dashed lines lie at twice its error on readings that its fit held out.",
        draw,
        numbers,
        inches=(PAGE if traces["channels"] else COLUMN, 3.2),
    )


def _against_budget(task: Task, fits: Mapping[str, Fit], seconds_per_reading: float) -> Figure:
    truth = task.targets[task.tested]
    budgets = np.array(fits["device"].traces["budgets"])
    hours_each = len(truth) * seconds_per_reading / 3600
    measure = "error_percent" if task.classes else "nrmse"

    def error(answers: Answers) -> float:
        if task.classes:
            return float(100 * np.mean(answers != truth))
        return float(np.mean(np.sqrt(np.mean((answers - truth) ** 2, axis=0)) / spreads(truth)))

    errors = {name: [*map(error, fit.traces["budget_answers"])] for name, fit in fits.items()}

    def draw(canvas: Canvas) -> None:
        label = "Test errors (%)" if task.classes else "Test NRMSE"
        axes = canvas.add_subplot(xlabel="Readings for each item", ylabel=label)
        for name, curve in errors.items():
            style, layer = ("o-", 4) if name == "device" else (".--", 3)
            axes.plot(budgets, curve, style, label=name, clip_on=False, zorder=layer)
        axes.set_xscale("log", base=2)
        ticks = [n for n in budgets if n == budgets[-1] or n < 0.7 * budgets[-1]]
        axes.set_xticks(ticks, map(str, ticks))
        if task.classes:  # there may be no errors at all
            axes.set_yscale("symlog", linthresh=1, linscale=0.5)
            axes.set_yticks(_PERCENTS, map(str, _PERCENTS))
            axes.set_ylim(0, min(1.3 * max(1, *map(max, errors.values())), 100))
        elif np.min(list(errors.values())) > 0:
            axes.set_yscale("log")
        above = axes.secondary_xaxis("top")
        above.set_xticks(ticks, [f"{float(f'{n * hours_each:.2g}'):g}" for n in ticks])
        above.minorticks_off()
        above.set_xlabel(f"Rack time for the {len(truth):,} test items (h)")
        canvas.legend(loc="outside lower center", ncols=len(errors))

    return Figure(
        "score_by_readings",
        f"The score from the applied readings, at {seconds_per_reading:.2g} s each. Smaller "
        "budgets use some of the same readings with a least-squares readout; masks that were "
        "trained for them would do better.",
        draw,
        {"readings": budgets, "rack_hours": budgets * hours_each}
        | {f"{name}_{measure}": curve for name, curve in errors.items()},
        inches=(COLUMN, 2.9),
    )
