"""``--over AXIS=START:STOP:COUNT``: the axis that a run is repeated along, and its scores there."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.instruments.guard.axes import Stepped
from mesoq.procedures import scores
from mesoq.procedures.outcome import COLUMN, Canvas, Figure, Outcome, Plan, Table, duration
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend

MOST_VALUES = 1000
_SQUEEZED = 4  # times the span of the device's bars
_STYLES = ("o-", "s--", "^:", "v-.", "d--", "x:", "+-.", "*--")


def axes_left(conductor: "ConductorBackend", ends: Mapping[str, float]) -> list[str]:
    """A line for each of a rack's axes that stays at its end. Only stepped ones are ever parked."""
    lines = []
    for name, axis in conductor.axes.items():
        if name in ends and axis.mover:
            until = ", until the gates are parked" if isinstance(axis.mover, Stepped) else ""
            lines.append(f"Afterwards {name} is left at {ends[name]:g} {axis.unit}{until}.")
    return lines


@dataclass(frozen=True)
class Over:
    """A further axis such as ``field``, or a gate's operating point, and its values."""

    axis: str
    values: list[float]
    unit: str

    @classmethod
    def parse(cls, text: str, conductor: "ConductorBackend") -> "Over":
        """From the flag's text, unless the conductor has no such axis."""
        axis, values = parse_over(text)
        known = [*conductor.axes, *conductor.limits.names]
        if axis not in known:
            raise InputError(f"there is no axis {axis!r}; the station has {', '.join(known)}")
        unit = conductor.axes[axis].unit if axis in conductor.axes else "V"
        return cls(axis, values.tolist(), unit)

    def move(self, conductor: "ConductorBackend", value: float) -> None:
        """Ramp the axis to this value, or make it the gate's operating point."""
        if self.axis in conductor.axes:
            conductor.ramp({self.axis: value})
            return
        shifted = conductor.operating_point.copy()
        shifted[conductor.limits.names.index(self.axis)] = value
        conductor.operating_point = shifted

    def plan(self, one: Plan, conductor: "ConductorBackend") -> Plan:
        """The plan for all values, from that for one."""
        seconds = len(self.values) * one.seconds
        if self.axis in conductor.axes:
            seconds += self._travel_seconds(conductor)
        line = (
            f"All this {len(self.values)} times, with {self.axis} from {self.values[0]:g} to "
            f"{self.values[-1]:g} {self.unit}: about {duration(seconds)} in all."
        )
        left = axes_left(conductor, {self.axis: self.values[-1]})
        return replace(one, lines=[*one.lines, line, *left], seconds=seconds)

    def _travel_seconds(self, conductor: "ConductorBackend") -> float:
        """To the first value and on to the last, at the pace of the longer way from here."""
        first = self.values[0]
        last = self.values[-1]
        here = conductor.axis_position()[self.axis]
        seconds = {end: conductor.ramp_seconds({self.axis: end}) for end in (first, last)}
        far = max(seconds, key=lambda end: abs(end - here))
        return seconds[first] + seconds[far] * abs(last - first) / (abs(far - here) or 1)

    def outcome(self, points: Sequence[Outcome], folders: Sequence[str]) -> Outcome:
        """The scores at each value, set against the axis."""
        first = points[0]
        along = {f"{self.axis}_{self.unit}": self.values}
        details = scores.shared_details(first.details)
        details["over"] = vars(self) | {"runs": folders}
        summary = [
            f"At {value:.4g} {self.unit}: {_in_one_line(point)}"
            for value, point in zip(self.values, points, strict=True)
        ]
        metrics = along | _gathered([point.metrics for point in points])
        tables = [Table("values", "The results at each value.", metrics)]
        key = scores.headline(first.metrics)
        if key is None:
            return Outcome(summary, metrics, details=details, tables=tables)

        curves = {"device": metrics[key]}
        controls = {}
        for name in first.controls:
            curves[name] = curve = [point.controls.get(name, {}).get(key) for point in points]
            controls[name] = {key: curve}
            summary.append(f"Control {name}: {scores.shown(curve, key)}.")
        summary += scores.caveats(details)
        if "beats" in first.details:
            for claims in ("beats", "loses_to"):
                details["over"][claims] = [point.details.get(claims) for point in points]
            answers = _gathered([point.details.get("verdict", {}) for point in points])
            tables.append(Table("verdict", "The three questions at each value.", along | answers))
            if len(points) > 1:
                summary.append(
                    "Each value is tested by itself, so one claim in twenty may be chance."
                )
        if "per_seed" in first.details:
            seeds = zip(*(point.details["per_seed"] for point in points), strict=True)
            details["per_seed"] = [*map(_along_axis, seeds)]
        figure = self._figure(key, curves, points, along)
        return Outcome(summary, along | {key: metrics[key]}, controls, details, [figure], tables)

    def _figure(
        self,
        key: str,
        curves: dict[str, list[Any]],
        points: Sequence[Outcome],
        along: Mapping[str, Any],
    ) -> Figure:
        factor, label = scores.axis_of(key)
        how = scores.how_obtained(points[0].details)
        shown = factor * np.array(list(curves.values()), float)  # (fits, values)
        numbers = {**along, **{f"{name}_{key}": curve for name, curve in curves.items()}}
        caption = f"{scores.label(key)} against {self.axis}."
        intervals = [point.metrics.get(f"{key}_interval") for point in points]
        is_squeezed = False
        if has_bars := all(intervals):
            numbers["device_low"], numbers["device_high"] = zip(*intervals, strict=True)
            caption += _meaning_of_bars(len(points[0].details.get("per_seed", ())))
            bars = factor * np.array(intervals).T
            # A control that lies far off would squeeze the device's bars into its markers.
            is_squeezed = 0 < _SQUEEZED * np.ptp(bars) < np.ptp(shown)

        def draw(canvas: Canvas) -> None:
            panels = canvas.subplots(2 if is_squeezed else 1, sharex=True, squeeze=False)[:, 0]
            for axes in panels:
                for curve, style in zip(shown, cycle(_STYLES)):
                    axes.plot(self.values, curve, style)
                axes.lines[0].set_zorder(3)
                if has_bars:
                    axes.vlines(self.values, *bars, color="C0", zorder=3)
            if is_squeezed:
                margin = np.ptp(bars) / 4
                panels[0].set_ylim(bars.min() - margin, bars.max() + margin)
            axes.set_xlabel(f"{self.axis} ({self.unit})")
            canvas.supylabel(label)
            if len(curves) > 1:
                names = [name.replace("_", " ") for name in curves]
                names[0] += f" ({how})" if how else ""
                canvas.legend(axes.lines, names, loc="outside upper center", ncols=3)

        if is_squeezed:
            caption += " The upper panel enlarges the lower one around the device."
        return Figure("over", caption, draw, numbers, (COLUMN, 3.6 if is_squeezed else 2.5))


def parse_over(text: str) -> tuple[str, Floats]:
    """The axis and its values, from ``AXIS=START:STOP:COUNT``."""
    try:
        axis, *ends, number = re.split("[=:]", text)
        start, stop = np.asarray_chkfinite(ends, float)
        count = int(number)
    except ValueError:
        raise InputError(
            f"--over takes AXIS=START:STOP:COUNT, as in field=0:0.5:6, not {text!r}"
        ) from None
    if not 1 <= count <= MOST_VALUES:
        raise InputError(f"--over takes from 1 to {MOST_VALUES:,} values, not {count:,}")
    if (start == stop) != (count == 1):
        raise InputError("in --over, START and STOP are equal for one value, and else differ")
    return axis.strip(), np.linspace(start, stop, count)


def _in_one_line(point: Outcome) -> str:
    """One value's score, and the controls that it is better and worse than."""
    key = scores.headline(point.metrics)
    if key is None or "beats" not in point.details:
        return " ".join(point.summary[:1])
    line = f"{scores.label(key)} {scores.with_spread(point.metrics, key)}."
    claims = {"Better": point.details["beats"], "Worse": point.details.get("loses_to")}
    said = [f"{word} than {', '.join(names)}." for word, names in claims.items() if names]
    return " ".join([line, *(said or ["Not clearly different from any control."])])


def _meaning_of_bars(seeds: int) -> str:
    if seeds:
        return (
            f" Each point is the mean of {seeds} seeds. Its bar holds 95% of further runs, with "
            "other masks and other test items."
        )
    return (
        " The bars are 95% intervals over the test items alone. They leave out the scatter "
        "between runs, so a difference between points shows nothing until --seeds confirms it."
    )


def _along_axis(runs: Sequence[Mapping[str, Any]]) -> Json:
    """One seed's entries of ``per_seed`` at each value, as one entry that holds lists."""
    first = runs[0]
    controls = {n: _gathered([run["controls"][n] for run in runs]) for n in first["controls"]}
    return {**first, "metrics": _gathered([run["metrics"] for run in runs]), "controls": controls}


def _gathered(runs: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Each single number or word of the runs, as a list with one entry for each run."""
    keys = [key for key, value in runs[0].items() if not isinstance(value, list | dict)]
    return {key: [run.get(key) for run in runs] for key in keys}
