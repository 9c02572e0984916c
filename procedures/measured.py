"""The part of a report that tells what was measured, and under which conditions."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from mesoq import instruments
from mesoq.files import Json
from mesoq.procedures.curves import dashes_of, signal_figures
from mesoq.procedures.folder import READINGS, Result
from mesoq.procedures.outcome import COLUMN, Canvas, Figure, Outcome, Table, literal, stacked

_AXES = {"A": (1e12, "Current (pA)"), "K": (1, "Temperature (K)"), "": (1, "Value")}  # by unit
_MOST_NAMED = 8  # curves in a panel's legend


def what_was_measured(folder: Path, result: Result) -> Outcome:
    """A rack's batches and its interlocks over time, and the last batch of a run that stopped."""
    stopped = result["status"] != "finished"
    tables = []
    figures = []
    if (stopped or result.get("uses_hardware")) and (folder / READINGS).is_file():
        stages = instruments.read_stages(folder / READINGS)
        stages = {name: stage for name, stage in stages.items() if len(stage.readings)}
        if stages:
            tables.append(_batches(stages))
            if stopped:
                figures += _last_batch(*stages.popitem())
    interlocks = result.get("conditions", {}).get("interlocks", {})
    # A flag, which has no unit, is worth a panel only if it changed.
    histories = {
        name: history
        for name, history in interlocks.items()
        if len(set(history["value"])) > (0 if history["unit"] else 1)
    }
    if histories:
        figures.append(_interlocks(histories, datetime.fromisoformat(result["started"])))
    return Outcome([], {}, figures=figures, tables=tables)


def _batches(stages: Mapping[str, Any]) -> Table:
    times = [stage.readings.time for stage in stages.values()]
    columns = {
        "batch": list(stages),
        "readings": [*map(len, times)],
        "planned": [stage.planned for stage in stages.values()],
        "began": [f"{datetime.fromtimestamp(batch.min()):%Y-%m-%d %H:%M:%S}" for batch in times],
        "took": [str(timedelta(seconds=round(np.ptp(batch)))) for batch in times],
    }
    return Table("batches", f"The batches of readings in {READINGS}.", columns)


def _last_batch(name: str, stage: Any) -> list[Figure]:
    from mesoq.procedures.picture import Picture  # which imports QCoDeS

    picture = Picture(stage.header)
    picture.add(stage.readings)
    caption = f"{{}} in the last batch, {name}: {picture.count:,} of {stage.planned:,} readings."
    signals = {signal: {"": values} for signal, values in picture.signals.items()}
    return signal_figures("last_batch", caption, picture.dimensions[::-1], signals)


def _interlocks(histories: Json, started: datetime) -> Figure:
    """One panel for each unit."""
    names_by_unit = defaultdict(list)
    tables = {}
    for name, history in histories.items():
        unit = history["unit"]
        minutes = (np.array(history["time"]) - started.timestamp()) / 60
        values = np.array(history["value"], float)
        names_by_unit[unit].append(name)
        tables[name] = {"unit": [unit] * len(values), "minutes": minutes, "value": values}

    def draw(canvas: Canvas) -> None:
        panels = canvas.subplots(len(names_by_unit), sharex=True, squeeze=False)[:, 0]
        for axes, (unit, names) in zip(panels, names_by_unit.items(), strict=True):
            factor, label = _AXES.get(unit, (1, f"Value ({unit})"))
            for n, name in enumerate(names):
                table = tables[name]
                axes.plot(table["minutes"], factor * table["value"], ls=dashes_of(n), label=name)
            axes.set_ylabel(literal(label))
            if len(names) <= _MOST_NAMED:
                axes.legend(loc="upper left", bbox_to_anchor=(1, 1), labelspacing=0.2)
        axes.set_xlabel("Time since the start (min)")
        axes.locator_params(axis="x", nbins=4)

    numbers = stacked("interlock", tables)
    caption = "What the interlocks read during the run."
    return Figure("interlocks", caption, draw, numbers, (COLUMN, 0.5 + 1.25 * len(names_by_unit)))
