"""Batches that also move further axes, such as a magnet's field, between their readings."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from mesoq.batches import How, InOrder
from mesoq.errors import InputError
from mesoq.instruments.acquisition.protocols import Movable
from mesoq.instruments.readings import Readings
from mesoq.typing import Floats

Take = Callable[[Floats, int], Iterator[Readings]]  # the patterns from this index on


def checked_axes(conductor: Movable, count: int, how: How) -> dict[str, Floats]:
    """The value of each further axis at each of ``count`` patterns, checked against its limits."""
    if not isinstance(how, InOrder):
        return {}
    axes = {name: np.array(values, dtype=float) for name, values in how.axes.items()}
    for name, values in axes.items():
        if name not in conductor.axes:
            raise InputError(f"the station has no further axis named {name}")
        if values.shape != (count,):
            raise InputError(f"{name} needs {count:,} values, not the shape {values.shape}")
        for extreme in (values.min(), values.max()) if count else ():
            conductor.ramp_seconds({name: float(extreme)})
    for name in how.setpoints:
        if name not in axes and name not in conductor.limits.names:
            raise InputError(f"the setpoint {name} is no gate, and no values are given for it")
    if how.fly and axes:
        raise InputError(f"only gates can fly; {', '.join(axes)} must be stepped")
    return axes


def axis_seconds(conductor: Movable, count: int, how: How) -> float:
    """The time that the further axes spend on their way, at the rate of their longest move."""
    seconds = 0.0
    for name, values in checked_axes(conductor, count, how).items() if count else ():
        here = conductor.axis_position()[name]
        seconds += conductor.ramp_seconds({name: float(values[0])})
        moves, far = np.abs(np.diff(values)), float(values[np.argmax(abs(values - here))])
        if moves.any():
            # A heater also settles after each move, however short.
            whole, half = (conductor.ramp_seconds({name: end}) for end in (far, (here + far) / 2))
            seconds += 2 * (whole - half) * moves.sum() / abs(far - here)
            seconds += max(2 * half - whole, 0.0) * np.count_nonzero(moves)
    return float(seconds)


def along_axes(
    conductor: Movable, patterns: Floats, start: int, how: How, take: Take
) -> Iterator[Readings]:
    """Check the further axes now; then move them, and ``take`` the patterns at each setting."""
    axes = checked_axes(conductor, len(patterns), how)
    if not axes or start >= len(patterns):
        return take(patterns, start)
    moves = np.any([np.diff(values[start:]) for values in axes.values()], axis=0)

    def chunks() -> Iterator[Readings]:
        for first, stop in pairwise([start, *(start + 1 + np.flatnonzero(moves)), len(patterns)]):
            conductor.ramp(
                {
                    name: float(values[first])
                    for name, values in axes.items()
                    if first == start or values[first] != values[first - 1]
                }
            )
            for chunk in take(patterns[:stop], int(first)):
                there = {name: values[chunk.start : chunk.stop] for name, values in axes.items()}
                yield replace(chunk, raw={**chunk.raw, **there})

    return chunks()
