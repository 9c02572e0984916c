"""The log of what the virtual sample saw, and a judge of it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TextIO

from mesoq.errors import InputError

_ROUNDING = 1e-9
_ROUNDING_S = 2e-6
_LIST_ROUNDING_V = 1e-7  # a list's points are float32, each rounded by itself
_AXES = ("field", "bias", "temperature")
_STATES = ("quench", "persistent")


class Change(NamedTuple):
    """One line of the log. ``gate`` may also name an axis or an event, with its value."""

    time: float
    gate: str
    volts: float


class Limits(NamedTuple):
    """The range of a gate or an axis, its largest step, and its fastest change in a second."""

    span: tuple[float, float]
    max_step: float = math.inf
    slew: float = math.inf


def open_log(path: Path) -> TextIO:
    """Open a log, to add to it."""
    try:
        return path.open("a", encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write the log {path}: {error.strerror}") from None


def read_log(path: Path) -> list[Change]:
    """Every finished line of a log."""
    *lines, _unfinished = path.read_text(encoding="utf-8").split("\n")
    rows = (line.split(",") for line in lines)
    return [Change(float(time), gate, float(volts)) for time, gate, volts in rows]


def breaches(
    changes: list[Change],
    span: tuple[float, float],
    max_step: float,
    slew: float,
    axes: Mapping[str, Limits] | None = None,
    differences: Iterable[tuple[str, str, float]] = (),
    start: Mapping[str, float] | None = None,
) -> list[str]:
    """Each value that left its range, or came by too large or too quick a step from the last.

    ``span``, ``max_step`` and ``slew`` hold for every gate, and ``axes`` for ``field``, ``bias``
    and ``temperature``. An axis that is not named must not move, and nor may a magnet that is
    quenched or persistent. Each of ``differences`` gives two gates and how far apart they may be.
    All begins at zero, or at ``start``. What a quench or a power cut does is nobody's breach.
    """
    found = []
    axes = axes or {}
    excesses = dict.fromkeys(differences, 0.0)
    values = defaultdict(float, start or {})
    times: defaultdict[str, float] = defaultdict(float)
    for _, together in groupby(changes, lambda change: change.time):  # as the steps of one list
        by_accident = False
        for change in together:
            time, name, value = change
            step = abs(value - values[name])
            seconds = time - times[name]
            values[name] = value
            times[name] = time
            by_accident |= name == "restart" or (name == "quench" and value == 1)
            if by_accident or name in _STATES:
                continue
            axis = name.removesuffix("_target")
            limits = axes.get(axis) if axis in _AXES else Limits(span, max_step, slew)
            if limits is None:
                found.append(f"{change} moves an axis that has no limits")
                continue
            if not limits.span[0] - _ROUNDING <= value <= limits.span[1] + _ROUNDING:
                found.append(f"{change} is out of range")
            if name == "field_target":
                found += [
                    f"{change} starts a ramp during a {s} state" for s in _STATES if values[s]
                ]
                continue
            if step > limits.max_step + _ROUNDING:
                found.append(f"{change} is a step of {step:g}")
            if step > limits.slew * (seconds + _ROUNDING_S) + _ROUNDING:
                found.append(f"{change} is {step:g} in {seconds:g} s")
        for (one, other, most), earlier in excesses.items():
            # After a power cut the gates may be too far apart, but then they may only come closer.
            excess = excesses[one, other, most] = max(abs(values[one] - values[other]) - most, 0.0)
            if excess > max(earlier + _ROUNDING, _LIST_ROUNDING_V) and not by_accident:
                found.append(f"{change} leaves {one} and {other} {most + excess:g} V apart")
    return found
