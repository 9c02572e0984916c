"""Ramps as plans: pure functions of where the gates stand and where they must go."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mesoq.typing import Floats

_HIDDEN_S = 0.05  # of the read-backs before a ramp, which count towards its own time


class Step(NamedTuple):
    """One write of a ramp."""

    due: float  # seconds after the ramp began
    volts: float


class RampLimits(NamedTuple):
    """How each gate may move: its largest step in V, and its slew rate in V/s.

    A source rounds a voltage by up to half its ``resolution``. ``own_slew`` is the rate to which
    a source limits itself, and ``slew`` is never above that.
    """

    max_step: Floats
    slew: Floats
    resolution: Floats
    own_slew: Floats = np.array(np.inf)

    @property
    def stride(self) -> Floats:
        """The largest step to plan, which leaves room for rounding."""
        return self.max_step - 2 * self.resolution

    def step_counts(self, distance: Floats) -> Floats:
        """How many steps each gate needs for its distance."""
        return np.ceil(distance / self.stride)

    def seconds(self, distance: Floats) -> Floats:
        """How long each gate needs for its distance."""
        return (distance + self.step_counts(distance) * self.resolution / 2) / self.slew


def plan_ramp(start: Floats, target: Floats, limits: RampLimits) -> dict[int, list[Step]]:
    """Equal steps for each gate that moves, along a nearly straight line to the target.

    No gate arrives sooner than its slew rate allows. The steps before its last are planned one
    interval early, which leaves that much room for the time that messages take.
    """
    distance = np.abs(target - start)
    counts = limits.step_counts(distance)
    seconds = limits.seconds(distance)
    last_write = seconds - distance / np.maximum(counts, 1) / limits.own_slew
    duration = float(seconds.max())
    plan = {}
    for gate in np.flatnonzero(distance).tolist():
        count = int(counts[gate])
        first = float(start[gate])
        last = float(target[gate])
        interval = duration / count
        stride = (last - first) / count
        plan[gate] = [Step(n * interval, first + (n + 1) * stride) for n in range(count - 1)]
        plan[gate].append(Step(max(duration - interval, float(last_write[gate])), last))
    return plan


class Talk(NamedTuple):
    """How fast the sources talk. Each pair in ``interlocks`` is one that shares their link."""

    query_s: float
    write_s: float  # without its read-back
    interlocks: Sequence[tuple[float, float]] = ()  # how long a read takes, and its interval


def travel_seconds(visits: Floats, limits: RampLimits, talk: Talk, checked: int) -> Floats:
    """The time from each row of ``visits`` to the next, with a read-back of ``checked`` gates."""
    query, write, interlocks = talk
    distance = np.abs(np.diff(visits, axis=0))
    counts = limits.step_counts(distance)
    slewing = limits.seconds(distance)
    steps = counts.sum(axis=1)
    # A step is a read, a write and a read. An interlock's read may come before each of them.
    talking = query * checked + (2 * query + write) * steps
    turns = checked + 3 * steps
    each = float(np.median([read for read, _ in interlocks] or [0.0]))
    share = sum(each / (each + interval) for _, interval in interlocks)
    talking = np.minimum(talking + each * turns, talking / max(1 - share, 1e-9))
    # The slew rate counts from a step's read-back, and the next read hides in that wait.
    confirming = write + query + min(share, 1) * each
    late = slewing + np.maximum(confirming * counts - slewing / np.maximum(counts, 1), 0)
    unhidden = max(query * checked - _HIDDEN_S, 0)
    ramping = late.max(axis=1) + confirming * counts.any(axis=1) + unhidden
    return np.asarray(np.maximum(ramping, talking))
