"""The log of what the virtual sample saw, and a judge of it."""

from pathlib import Path
from typing import NamedTuple, TextIO

from mesoq.errors import InputError

_ROUNDING_V, _ROUNDING_S = 1e-9, 2e-6


class Change(NamedTuple):
    time: float
    gate: str
    volts: float


def open_log(path: Path) -> TextIO:
    try:
        return path.open("a", encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write the log {path}: {error.strerror}") from None


def read_log(path: Path) -> list[Change]:
    *lines, _unfinished = path.read_text(encoding="utf-8").split("\n")
    rows = (line.split(",") for line in lines)
    return [Change(float(time), gate, float(volts)) for time, gate, volts in rows]


def breaches(
    changes: list[Change], span: tuple[float, float], max_step: float, slew: float
) -> list[str]:
    """Each voltage that left the range, or came by too large or too quick a step from the last."""
    found = []
    latest: dict[str, Change] = {}
    for change in changes:
        before = latest.get(change.gate, Change(0.0, change.gate, 0.0))
        step, seconds = abs(change.volts - before.volts), change.time - before.time
        if not span[0] - _ROUNDING_V <= change.volts <= span[1] + _ROUNDING_V:
            found.append(f"{change} is out of range")
        if step > max_step + _ROUNDING_V:
            found.append(f"{change} is a step of {step:g} V")
        if step > slew * (seconds + _ROUNDING_S) + _ROUNDING_V:
            found.append(f"{change} is {step:g} V in {seconds:g} s")
        latest[change.gate] = change
    return found
