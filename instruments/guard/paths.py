"""The one checker of paths. Each write of a ramp, flown line or hardware list has passed it."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from mesoq.errors import InputError
from mesoq.instruments.guard.axes import Axis, Stepped
from mesoq.instruments.guard.limits import Limits
from mesoq.instruments.guard.ramps import RampLimits
from mesoq.instruments.station.settings import RampedGate
from mesoq.typing import Floats

_SLACK_V = 1e-10


class PathChecker:
    """All limits on what mesoq steps: the gates, and after them the stepped axes."""

    def __init__(
        self, limits: Limits, gates: Mapping[str, RampedGate], axes: Iterable[Axis]
    ) -> None:
        rows = {
            name: (*gate.range_V, gate.park_V, gate.max_step_V, gate.slew_V_per_s)
            for name, gate in gates.items()
        }
        for axis in axes:
            if isinstance(mover := axis.mover, Stepped):
                park = axis.checked(mover.park)
                rows[axis.name] = axis.low, axis.high, park, mover.max_step, mover.slew
        low, high, parks, max_step, slew = np.array(list(rows.values()), dtype=float).T
        zeros = np.zeros(len(rows))
        self.limits = Limits(tuple(rows), low, high, parks, zeros, parks, limits.groups)
        self.ramps = RampLimits(max_step, slew.copy(), zeros.copy(), zeros + np.inf)
        self._stated_slew = slew

    def learn(self, gate: int, resolution: float, own_slew: float) -> None:
        """Take in what a gate's source says of itself."""
        step = self.ramps.max_step[gate]
        if step < 4 * resolution:
            raise InputError(
                f"gate {self.limits.names[gate]}: max_step_V {step:g} is under four times the "
                f"resolution of its source, {resolution:g} V at the sample"
            )
        if not own_slew > 0:
            raise InputError(f"gate {self.limits.names[gate]}: its source's slew rate is zero")
        self.ramps.resolution[gate] = resolution
        self.ramps.own_slew[gate] = own_slew
        self.ramps.slew[gate] = min(self._stated_slew[gate], own_slew)

    def breach(self, path: Floats, dwell_s: float, roundings: int = 1) -> str | None:
        """How a path breaks a range, a limit between gates, a step or a slew rate, if it does.

        ``path`` is (rows, outputs) volts. Row 0 is where the outputs stand, and each row follows
        ``dwell_s`` after the last. A step has one rounding if it starts from a read-back, and two
        if it starts from a row that nobody reads back.
        """
        limits = self.limits
        ramps = self.ramps
        start = path[0]
        found = limits.out_of_range(path, start) or limits.too_far_apart(path, start, _SLACK_V)
        if found:
            return found[1]
        steps = np.abs(path[1:] - path[:-1])
        steps += np.where(steps > 0, ramps.resolution * (roundings / 2), 0)
        broken = ~(steps <= np.minimum(ramps.max_step, ramps.slew * dwell_s) + _SLACK_V)
        if not broken.any():
            return None
        row, gate = np.unravel_index(broken.argmax(), broken.shape)
        return (
            f"gate {limits.names[gate]} would step by {steps[row, gate]:.6g} V in {dwell_s:.3g} s, "
            f"where {ramps.max_step[gate]:g} V at {ramps.slew[gate]:g} V/s is allowed"
        )

    def inside(self, gate: int, volts: float) -> float:
        """The voltage to ask for, so that the source's rounding cannot pass the range's ends."""
        low = float(self.limits.low[gate])
        high = float(self.limits.high[gate])
        grain = float(self.ramps.resolution[gate])
        if low + grain < volts < high - grain or not grain:
            return min(max(volts, low), high)
        low_margin, high_margin = (
            0.0 if abs(math.remainder(end, grain)) < 1e-12 else 0.501 * grain for end in (low, high)
        )
        return min(max(volts, low + low_margin), high - high_margin)

    def all_inside(self, volts: Floats) -> Floats:
        """``inside`` for (rows, gates) volts."""
        gates = range(volts.shape[1])
        low, high = ([self.inside(gate, end) for gate in gates] for end in (-math.inf, math.inf))
        return np.clip(volts, low, high)

    def corridor(
        self, gate: int, lowest: Sequence[float], highest: Sequence[float]
    ) -> tuple[float, float]:
        """Where one gate may go while each other one is between its ``lowest`` and ``highest``."""
        low, high = -math.inf, math.inf
        for columns, spread in self.limits.groups:
            if gate in columns:
                others = [other for other in columns if other != gate]
                low = max(low, max(highest[other] for other in others) - spread)
                high = min(high, min(lowest[other] for other in others) + spread)
        return low, high
