"""Ramps as plans: pure functions of where the gates stand and where they must go."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mesoq.errors import InputError
from mesoq.instruments.station.settings import RampedGate
from mesoq.typing import Floats


class Step(NamedTuple):
    due: float  # seconds after the ramp began
    volts: float


@dataclass(frozen=True)
class RampLimits:
    """One value for each gate. A source rounds a voltage by up to half its ``resolution``."""

    max_step: Floats
    slew: Floats
    resolution: Floats

    @classmethod
    def of(
        cls, gates: Mapping[str, RampedGate], resolution: Callable[[int], float]
    ) -> "RampLimits":
        rows = [(g.max_step_V, g.slew_V_per_s, resolution(i)) for i, g in enumerate(gates.values())]
        for name, (step, _, finest) in zip(gates, rows, strict=True):
            if step < 4 * finest:
                raise InputError(
                    f"gate {name}: max_step_V {step:g} is under four times the resolution of its "
                    f"source, {finest:g} V at the sample"
                )
        return cls(*np.array(rows).T)

    def step_counts(self, distance: Floats) -> Floats:
        counts: Floats = np.ceil(distance / (self.max_step - 2 * self.resolution))
        return counts

    def seconds(self, distance: Floats) -> Floats:
        """How long each gate needs for its distance."""
        return (distance + self.step_counts(distance) * self.resolution / 2) / self.slew


def plan_ramp(start: Floats, target: Floats, limits: RampLimits) -> dict[int, list[Step]]:
    """Equal steps for each gate that moves, along a nearly straight line to the target.

    No gate arrives sooner than its slew rate allows. The steps before its last are planned one
    interval early, which leaves that much room for the time that messages take.
    """
    distance = np.abs(target - start)
    counts, seconds = limits.step_counts(distance), limits.seconds(distance)
    plan, duration = {}, float(seconds.max())
    for gate in np.flatnonzero(distance).tolist():
        count, first, last = int(counts[gate]), float(start[gate]), float(target[gate])
        interval, stride = duration / count, (last - first) / count
        plan[gate] = [Step(n * interval, first + (n + 1) * stride) for n in range(count - 1)]
        plan[gate].append(Step(max(duration - interval, float(seconds[gate])), last))
    return plan


def travel_seconds(visits: Floats, limits: RampLimits, query: float) -> Floats:
    """The time from each row of ``visits`` to the next, if a message takes ``query`` seconds."""
    distance = np.abs(np.diff(visits, axis=0))
    counts, slewing = limits.step_counts(distance), limits.seconds(distance)
    # Every gate is read first. A step is a read, which hides in the wait for the slew limit,
    # a write that may take two messages, and another read.
    late = slewing + np.maximum(4 * query * counts - slewing / np.maximum(counts, 1), 0)
    talking = query * (visits.shape[1] + 5 * counts.sum(axis=1))
    seconds: Floats = np.maximum(late.max(axis=1) + 4 * query * counts.any(axis=1), talking)
    return seconds
