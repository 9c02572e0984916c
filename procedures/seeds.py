"""``--seeds N``: the mean and the spread of a task's scores over its seeds."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mesoq.procedures import scores
from mesoq.procedures.outcome import Figure, Outcome, Table

if TYPE_CHECKING:
    import matplotlib.figure

Result = Mapping[str, Any]


def across_seeds(results: Sequence[Result]) -> Outcome:
    """The means of runs that differ only in their seed, with their spread."""
    metrics = _means([result["metrics"] for result in results])
    controls = {
        name: _means([result["controls"].get(name, {}) for result in results])
        for name in results[0]["controls"]
    }
    details = scores.shared_details(results[0]["details"])
    details["per_seed"] = [
        {field: result[field] for field in ("seed", "metrics", "controls")} for result in results
    ]
    key = scores.headline(results[0]["metrics"])
    if key is None or key not in metrics:
        return Outcome(["Not every seed has a score."], metrics, controls, details)

    values = {"device": [result["metrics"][key] for result in results]}
    for name in controls:
        values[name] = [result["controls"].get(name, {}).get(key) for result in results]
    summary = [f"{scores.label(key)} over {len(results)} seeds: {_with_spread(metrics, key)}."]
    for name, control in controls.items():
        summary.append(f"Control {name}: {_with_spread(control, key)}.")
    summary.append("Each is a mean, with the standard deviation between the seeds.")
    summary += scores.caveats(details)
    numbers = {"seed": [result["seed"] for result in results]}
    numbers |= {f"{name}_{key}": column for name, column in values.items()}
    figure = _figure(key, values, numbers)
    table = Table("per_seed", "The score of each seed.", numbers)
    return Outcome(summary, metrics, controls, details, [figure], [table])


def _means(runs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The mean of each number that all runs have, and the spread of their headline."""
    means: dict[str, Any] = {}
    headline = scores.headline(runs[0])
    for key, first in runs[0].items():
        values: list[Any] = [run.get(key) for run in runs]
        if key in means or key.endswith("_interval"):
            continue
        if all(value == first for value in values):
            means[key] = first
        elif all(isinstance(value, int | float) for value in values):
            means[key] = float(np.mean(values))
        if key == headline and key in means:
            means[f"{key}_deviation"] = float(np.std(values, ddof=1))
            means[f"{key}_interval"] = _repeat_interval(runs, key)
    return means


def _repeat_interval(runs: Sequence[Mapping[str, Any]], key: str) -> list[float]:
    """Where 95% of further runs would score, with other masks and other test items.

    Student's prediction interval over the seeds, and a run's own over its items, add in squares.
    """
    from scipy.special import stdtrit

    values = np.array([run[key] for run in runs])
    count = len(values)
    of_seeds = stdtrit(count - 1, 0.975) * values.std(ddof=1) * np.sqrt(1 + 1 / count)
    intervals = [run.get(f"{key}_interval") or [run[key]] * 2 for run in runs]
    of_items = np.mean(intervals, axis=0) - values.mean()
    ends = values.mean() + np.hypot(of_seeds, of_items) * [-1, 1]
    return list(np.clip(ends, *scores.possible_range(key)))


def _with_spread(means: Mapping[str, Any], key: str) -> str:
    if means.get(key) is None:
        return "not every seed has a score"
    return f"{scores.shown(means[key], key)} ± {scores.shown(means[f'{key}_deviation'], key)}"


def _figure(key: str, values: Mapping[str, list[Any]], numbers: Mapping[str, Any]) -> Figure:
    factor, label = scores.axis_of(key)
    shown = factor * np.array(list(values.values()), float)  # (fits, seeds)
    places = np.arange(len(values))

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        axes = canvas.subplots()
        sideways = np.linspace(-0.15, 0.15, shown.shape[1])
        axes.plot(shown.ravel(), np.add.outer(places, sideways).ravel(), "o", alpha=0.6, mew=0)
        axes.vlines(shown.mean(axis=1), places - 0.3, places + 0.3, "k")
        axes.set_yticks(places, [name.replace("_", " ") for name in values])
        axes.invert_yaxis()
        spans_decades = 0 < 30 * np.nanmin(shown) < np.nanmax(shown)
        axes.set(xlabel=label, xscale="log" if spans_decades else "linear")

    return Figure("seeds", f"{scores.label(key)} of each seed, with the mean.", draw, numbers)
