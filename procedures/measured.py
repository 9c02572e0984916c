"""The part of a report that tells what was measured, and under which conditions."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mesoq import instruments
from mesoq.procedures.curves import signal_figures
from mesoq.procedures.folder import READINGS
from mesoq.procedures.outcome import COLUMN, Figure, Outcome, Table, literal

if TYPE_CHECKING:
    import matplotlib.figure

_PREFIXES = {"A": (1e12, "pA")}


def what_was_measured(folder: Path, result: Mapping[str, Any]) -> Outcome:
    """A rack's batches and its interlocks over time, and the last batch of a run that stopped."""
    stopped, tables, figures = result["status"] != "finished", [], []
    if (stopped or result.get("uses_hardware")) and (folder / READINGS).is_file():
        stages = instruments.read_stages(folder / READINGS)
        stages = {name: stage for name, stage in stages.items() if len(stage.readings)}
        tables = [_batches(stages)] if stages else []
        figures = _last_batch(*list(stages.items())[-1]) if stopped and stages else []
    interlocks = result.get("conditions", {}).get("interlocks", {})
    # A flag, which has no unit, is worth a panel only if it changed.
    histories = {
        name: own
        for name, own in interlocks.items()
        if len(set(own["value"])) > (0 if own["unit"] else 1)
    }
    if histories:
        figures.append(_interlocks(histories, datetime.fromisoformat(result["started"])))
    return Outcome([], {}, figures=figures, tables=tables)


def _batches(stages: Mapping[str, Any]) -> Table:
    times = [stage.readings.time for stage in stages.values()]
    columns = {
        "batch": list(stages),
        "readings": [len(stage.readings) for stage in stages.values()],
        "planned": [stage.planned for stage in stages.values()],
        "began": [f"{datetime.fromtimestamp(own.min()):%Y-%m-%d %H:%M:%S}" for own in times],
        "took": [str(timedelta(seconds=round(np.ptp(own)))) for own in times],
    }
    return Table("batches", f"The batches of readings in {READINGS}.", columns)


def _last_batch(name: str, stage: Any) -> list[Figure]:
    from mesoq.procedures.picture import Picture

    picture = Picture(stage.header)
    picture.add(stage.readings)
    caption = f"{{}} in the last batch, {name}: {picture.count:,} of {stage.planned:,} readings."
    signals = {signal: {"": values} for signal, values in picture.signals.items()}
    return signal_figures("last_batch", caption, picture.dimensions[::-1], signals)


def _interlocks(histories: Mapping[str, Any], started: datetime) -> Figure:
    """One panel for each unit."""
    units = list(dict.fromkeys(own["unit"] for own in histories.values()))
    minutes = {
        n: (np.array(own["time"]) - started.timestamp()) / 60 for n, own in histories.items()
    }
    values = {name: np.array(own["value"], float) for name, own in histories.items()}

    def draw(canvas: "matplotlib.figure.Figure") -> None:
        panels = canvas.subplots(len(units), sharex=True, squeeze=False)[:, 0]
        for axes, unit in zip(panels, units, strict=True):
            factor, shown_unit = _PREFIXES.get(unit, (1, unit))
            names = [name for name, own in histories.items() if own["unit"] == unit]
            lines = [axes.plot(minutes[name], factor * values[name])[0] for name in names]
            what = {"A": "Current", "K": "Temperature"}.get(unit, "Value")
            axes.set_ylabel(literal(f"{what} ({shown_unit})" if unit else what))
            if len(names) <= 8:
                axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), labelspacing=0.2)
        panels[-1].set_xlabel("Time since the start (min)")
        panels[-1].locator_params(axis="x", nbins=4)

    numbers = {
        "interlock": [name for name in histories for _ in minutes[name]],
        "unit": [own["unit"] for name, own in histories.items() for _ in minutes[name]],
        "minutes": np.concatenate(list(minutes.values())),
        "value": np.concatenate(list(values.values())),
    }
    caption = "What the interlocks read during the run."
    return Figure("interlocks", caption, draw, numbers, (COLUMN, 0.5 + 1.25 * len(units)))
