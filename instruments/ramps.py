"""Ramps as plans: pure functions of where the gates stand and where they must go."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mesoq.errors import InputError
from mesoq.instruments.readings import Floats
from mesoq.instruments.settings import RampedGate


class Step(NamedTuple):
    due: float  # seconds after the ramp began
    gate: int
    volts: float


@dataclass(frozen=True)
class RampLimits:
    """One value for each gate. The source may round a voltage by its ``resolution``."""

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
        return (distance + self.step_counts(distance) * self.resolution) / self.slew


def plan_ramp(start: Floats, target: Floats, limits: RampLimits) -> list[Step]:
    """Equal steps for each gate, timed so that all arrive together, as soon as the slowest can."""
    distance = np.abs(target - start)
    counts, duration = limits.step_counts(distance), float(limits.seconds(distance).max())
    steps = []
    for gate in np.flatnonzero(distance).tolist():
        count, first, last = int(counts[gate]), float(start[gate]), float(target[gate])
        for step in range(1, count):
            share = step / count
            steps.append(Step(duration * share, gate, first + (last - first) * share))
        steps.append(Step(duration, gate, last))
    return sorted(steps)


def travel_seconds(visits: Floats, limits: RampLimits, query: float) -> Floats:
    """The time from each row of ``visits`` to the next, if a message takes ``query`` seconds."""
    distance = np.abs(np.diff(visits, axis=0))
    counts = limits.step_counts(distance)
    # A step is a read, a write that may take two messages, and a read. The first read hides in
    # the wait for the slew limit. All gates are read before a ramp, and step at its very end.
    slewing = (limits.seconds(distance) + 4 * query * np.maximum(counts - 1, 0)).max(axis=1)
    arriving = 4 * query * np.count_nonzero(counts, axis=1)
    talking = query * (visits.shape[1] + 5 * counts.sum(axis=1))
    seconds: Floats = np.maximum(slewing + arriving, talking)
    return seconds
