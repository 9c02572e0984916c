"""``--seeds N``: the mean and the spread of a task's scores over its seeds."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mesoq.procedures import scores
from mesoq.procedures.folder import LOSSES, Result, read_result
from mesoq.procedures.outcome import Canvas, Figure, Outcome, Table
from mesoq.reservoir.arrays import stored_arrays

_WIDE_SPAN = 30  # from the least score to the largest, for a logarithmic axis


def joined(folders: Sequence[Path]) -> Outcome:
    """The outcome of these finished runs, one for each seed, with the verdict across them."""
    first, *others = results = list(map(read_result, folders))
    if not others:
        return Outcome(first["summary"], first["metrics"], first["controls"], first["details"])
    if not any((folder / LOSSES).exists() for folder in folders):
        return across_seeds(results)
    from mesoq.procedures.verdict import judged
    from mesoq.reservoir.comparison import Losses

    runs = []
    for folder in folders:
        with stored_arrays(folder / LOSSES) as arrays:
            runs.append(Losses.from_arrays(arrays))
    return judged(across_seeds(results), runs)


def across_seeds(results: Sequence[Result]) -> Outcome:
    """The means of runs that differ only in their seed, with their spread."""
    first = results[0]
    runs = {"device": [result["metrics"] for result in results]}
    for name in first["controls"]:
        runs[name] = [result["controls"].get(name, {}) for result in results]
    controls = {name: _means(seeds) for name, seeds in runs.items()}
    metrics = controls.pop("device")
    details = scores.shared_details(first["details"])
    details["per_seed"] = [
        {field: result[field] for field in ("seed", "metrics", "controls")} for result in results
    ]
    key = scores.headline(first["metrics"])
    if key is None or key not in metrics:
        return Outcome(["Not every seed has a score."], metrics, controls, details)

    summary = [
        f"{scores.label(key)} over {len(results)} seeds: {scores.with_spread(metrics, key)}.",
        *(f"Control {name}: {scores.with_spread(means, key)}." for name, means in controls.items()),
        "Each is a mean, with the standard deviation between the seeds.",
        *scores.caveats(details),
    ]
    values = {name: [run.get(key) for run in seeds] for name, seeds in runs.items()}
    numbers = {"seed": [result["seed"] for result in results]}
    numbers |= {f"{name}_{key}": column for name, column in values.items()}
    table = Table("per_seed", "The score of each seed.", numbers)
    return Outcome(summary, metrics, controls, details, [_figure(key, values, numbers)], [table])


def _means(runs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The mean of each number that all runs have, and the spread of their headline."""
    means: dict[str, Any] = {}
    for key, first in runs[0].items():
        values: list[Any] = [run.get(key) for run in runs]
        if key.endswith("_interval"):
            continue
        if all(value == first for value in values):
            means[key] = first
        elif all(isinstance(value, int | float) for value in values):
            means[key] = float(np.mean(values))
        if key in means and key == scores.headline(runs[0]):
            means[f"{key}_deviation"] = float(np.std(np.subtract(values, first), ddof=1))
            means[f"{key}_interval"] = _repeat_interval(runs, key)
    return means


def _repeat_interval(runs: Sequence[Mapping[str, Any]], key: str) -> list[float]:
    """Where 95% of further runs would score, with other masks and other test items.

    Student's prediction interval over the seeds, and a run's own over its items, add in squares.
    """
    from scipy.special import stdtrit

    values = np.array([run[key] for run in runs])
    count, mean = len(values), values.mean()
    of_seeds = stdtrit(count - 1, 0.975) * values.std(ddof=1) * np.sqrt(1 + 1 / count)
    intervals = [run.get(f"{key}_interval") or [run[key]] * 2 for run in runs]
    of_items = np.mean(intervals, axis=0) - mean
    ends = mean + np.hypot(of_seeds, of_items) * [-1, 1]
    return list(np.clip(ends, *scores.possible_range(key)))


def _figure(key: str, values: Mapping[str, list[Any]], numbers: Mapping[str, Any]) -> Figure:
    factor, label = scores.axis_of(key)
    shown = factor * np.array(list(values.values()), float)  # (fits, seeds)
    places = np.arange(len(values))

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        sideways = np.linspace(-0.15, 0.15, shown.shape[1])
        axes.plot(shown.ravel(), np.add.outer(places, sideways).ravel(), "o", alpha=0.6, mew=0)
        axes.vlines(shown.mean(axis=1), places - 0.3, places + 0.3, "k")
        axes.set_yticks(places, [name.replace("_", " ") for name in values])
        axes.invert_yaxis()
        is_wide = 0 < _WIDE_SPAN * np.nanmin(shown) < np.nanmax(shown)
        axes.set(xlabel=label, xscale="log" if is_wide else "linear")

    return Figure("seeds", f"{scores.label(key)} of each seed, with the mean.", draw, numbers)
