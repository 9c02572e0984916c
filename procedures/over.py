"""``--over AXIS=START:STOP:COUNT``: one procedure, repeated along an axis, as one run."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mesoq.errors import InputError
from mesoq.procedures import scores
from mesoq.procedures.context import Run, Work
from mesoq.procedures.folder import RESULT, read_result
from mesoq.procedures.outcome import Figure, Outcome, Plan, Table, duration
from mesoq.typing import Floats

if TYPE_CHECKING:
    import matplotlib.figure

MOST_VALUES = 1000
_SHARED = ("resampled", "readings_per_item", "synthetic")  # details that hold for every value
_STYLES = ("o-", "s--", "^:", "v-.", "d--", "x:", "+-.", "*--")
# (the whole run, the folder of one value, what to do after its last reading) -> its outcome
RunPoint = Callable[[Run, Path, Callable[[], None]], Outcome]


class Over:
    """Sets the axis to each value in turn, and runs the procedure there in a folder of its own.

    The axis is a further axis such as ``field``, or a gate, whose operating point then moves.
    """

    def __init__(self, procedure: Work, text: str, run_point: RunPoint) -> None:
        self._procedure, self._run_point = procedure, run_point
        self.axis, self.values = parse_over(text)

    def prepare(self, run: Run) -> Plan:
        """Check the axis and the procedure, and add the repeats to the procedure's plan."""
        plan = self._procedure.prepare(run)
        if run.opened_conductor is None:
            raise InputError("--over does nothing here, since this run measures no conductor")
        conductor, axis = run.conductor, self.axis
        known = [*conductor.axes, *conductor.limits.names]
        if axis not in known:
            raise InputError(f"there is no axis {axis!r}; the station has {', '.join(known)}")
        self._unit = conductor.axes[axis].unit if axis in conductor.axes else "V"
        first, last = self.values[[0, -1]].tolist()
        if axis in conductor.axes:
            seconds = _travel_seconds(run, axis, first, last)
        else:
            run.callback(setattr, conductor, "operating_point", conductor.operating_point)
            for value in (last, first):
                self._shift_gate(run, value)
                plan = self._procedure.prepare(run)
            seconds = 0.0
        seconds += len(self.values) * plan.seconds
        line = (
            f"All this {len(self.values)} times, with {axis} from {first:g} to {last:g} "
            f"{self._unit}: about {duration(seconds)} in all."
        )
        stays = f" Afterwards {axis} is left there." * (axis in ("field", "temperature"))
        # To one value's plan, the axis stands still.
        lines = [re.sub(rf"\b{axis} stays at", f"{axis} starts from", own) for own in plan.lines]
        return replace(plan, lines=[*lines, line + stays], seconds=seconds)

    def compute(self, run: Run) -> Outcome:
        """Run each value that has not finished yet, and set the scores against the axis."""
        results, width = [], len(str(len(self.values)))
        folders = [run.folder / f"{self.axis}-{n + 1:0{width}}" for n in range(len(self.values))]
        for value, folder in zip(self.values.tolist(), folders, strict=True):
            if not (folder / RESULT).exists() or read_result(folder)["status"] != "finished":
                run.say(f"Setting {self.axis} to {value:.4g} {self._unit}.")
                if self.axis in run.conductor.axes:
                    run.conductor.ramp({self.axis: value})
                else:
                    self._shift_gate(run, value)
                is_last = folder == folders[-1]
                self._run_point(run, folder, run.last_reading_taken if is_last else lambda: None)
            results.append(read_result(folder))
        return self._outcome(results, [folder.name for folder in folders])

    def _shift_gate(self, run: Run, volts: float) -> None:
        shifted = run.conductor.operating_point.copy()
        shifted[run.conductor.limits.names.index(self.axis)] = volts
        run.conductor.operating_point = shifted

    def _outcome(self, results: Sequence[dict[str, Any]], folders: list[str]) -> Outcome:
        first, along = results[0], {f"{self.axis}_{self._unit}": self.values}
        over = {"axis": self.axis, "unit": self._unit, "values": self.values, "runs": folders}
        details = {"over": over} | {
            n: first["details"][n] for n in _SHARED if n in first["details"]
        }
        summary = [
            f"At {value:.4g} {self._unit}: {' '.join(result['summary'][:1])}{_claim(result)}"
            for value, result in zip(self.values, results, strict=True)
        ]
        metrics = _gathered([result["metrics"] for result in results])
        caption = "Each value is a run with a report of its own."
        tables = [Table("values", caption, along | {"folder": folders} | metrics)]
        if (key := scores.headline(first["metrics"])) is None:
            return Outcome(summary, along | metrics, details=details, tables=tables)
        controls = {
            name: {key: [result["controls"].get(name, {}).get(key) for result in results]}
            for name in first["controls"]
        }
        summary += [f"Control {n}: {scores.shown(own[key], key)}." for n, own in controls.items()]
        how = scores.how_obtained(details)
        summary += [f"These scores are {how}."] * bool(how)
        if details.get("synthetic"):
            summary.append("The speech is synthetic, so this is no benchmark.")
        curves = {"device": metrics[key]} | {name: own[key] for name, own in controls.items()}
        intervals = [result["metrics"].get(f"{key}_interval") for result in results]
        figure = self._figure(key, curves, np.array(intervals) if all(intervals) else None, how)
        return Outcome(summary, along | {key: metrics[key]}, controls, details, [figure], tables)

    def _figure(
        self, key: str, curves: dict[str, list[Any]], intervals: Floats | None, how: str
    ) -> Figure:
        """The score against the axis. ``intervals`` is (values, 2): the device's, at 95%."""
        factor = 100 if scores.is_share(key) else 1

        def draw(canvas: "matplotlib.figure.Figure") -> None:
            axes = canvas.subplots()
            for (name, curve), style in zip(curves.items(), _STYLES, strict=False):
                shown = f"{name} ({how})" if how and name == "device" else name.replace("_", " ")
                axes.plot(self.values, factor * np.array(curve, float), style, label=shown)
            if intervals is not None:
                axes.vlines(self.values, *(factor * intervals.T), color="C0")
            label = scores.label(key).replace(" of the conductance", "") + " (%)" * (factor > 1)
            axes.set(xlabel=f"{self.axis} ({self._unit})", ylabel=label)
            if len(curves) > 1:
                canvas.legend(loc="outside upper center", ncols=2)

        numbers: dict[str, Any] = {f"{self.axis}_{self._unit}": self.values}
        numbers |= {f"{name}_{key}": own for name, own in curves.items()}
        caption = f"{scores.label(key)} against {self.axis}."
        if intervals is not None:
            numbers |= {"device_low": intervals[:, 0], "device_high": intervals[:, 1]}
            caption += " The bars are the device's 95% intervals."
        return Figure("over", caption, draw, numbers)


def _claim(result: dict[str, Any]) -> str:
    """Which controls one value's run beat by its paired test."""
    if "beats" not in result["details"]:
        return ""
    return f" It clearly beats {', '.join(result['details']['beats']) or 'no control'}."


def parse_over(text: str) -> tuple[str, Floats]:
    """The axis and its values, from ``AXIS=START:STOP:COUNT``."""
    parts = re.fullmatch(r"\s*(\w+)\s*=([^:]+):([^:]+):([^:]+)", text)
    try:
        start, stop, count = (
            (float(parts[2]), float(parts[3]), int(parts[4])) if parts else (0, 0, 0)
        )
    except ValueError:
        parts = None
    if parts is None or not math.isfinite(start + stop):
        raise InputError(f"--over takes AXIS=START:STOP:COUNT, as in field=0:0.5:6, not {text!r}")
    if not 1 <= count <= MOST_VALUES:
        raise InputError(f"--over takes from 1 to {MOST_VALUES:,} values, not {count:,}")
    if (start == stop) != (count == 1):
        raise InputError("in --over, START and STOP are equal for one value, and else differ")
    return parts[1], np.linspace(start, stop, count)


def _travel_seconds(run: Run, axis: str, first: float, last: float) -> float:
    """To the first value and on to the last, at the pace of the longer way from here."""
    here = run.conductor.axis_position()[axis]
    seconds = {end: run.conductor.ramp_seconds({axis: end}) for end in (first, last)}
    far = max(seconds, key=lambda end: abs(end - here))
    return seconds[first] + seconds[far] * abs(last - first) / (abs(far - here) or 1)


def _gathered(metrics: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    """Each single number or word of the runs, as a list with one entry for each run."""
    keys = [key for key, value in metrics[0].items() if not isinstance(value, list | dict)]
    return {key: [own.get(key) for own in metrics] for key in keys}
