"""What a run will ask of the conductor, worked out before anything moves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from mesoq.batches import SCATTERED, How, InOrder, Tabulated
from mesoq.errors import InputError
from mesoq.procedures.outcome import Plan, duration
from mesoq.procedures.over import parse_over
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.calibration import sweep_offsets
from mesoq.reservoir.device.lines import LINE_POINTS
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import FLOWN, MAX_READINGS, REPEATED_LINES, REPEATS, pass_order
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend

_GUESS = 1 / 15  # of the swing, for a correlation voltage that is yet to be measured
_SAMPLED_USES = 2000
_ROUNDING = 1e-9  # of a sweep's largest value, by which its middle may miss 0
_SAME_V = 1e-4  # a gate that is this near its voltage is said to stay there


@dataclass(frozen=True)
class Batch:
    """Patterns (n, all gates) in their order. ``repeats`` scales a sample up to the whole."""

    volts: Floats
    repeats: float = 1.0
    how: How = SCATTERED


def table_batch(conductor: "ConductorBackend", volts: Floats, passes: int) -> Batch:
    """Passes over these patterns (patterns, all gates). Two of them stand for all."""
    _require_few(passes * len(volts))
    if not conductor.moves_hardware:  # the order costs nothing
        return Batch(volts, passes)
    rng = np.random.default_rng(0)
    sampled = min(passes, 2)
    order = np.concatenate([pass_order(conductor, volts, rng) for _ in range(sampled)])
    return Batch(volts[order], passes / sampled, Tabulated(sampled))


def table_batches(
    conductor: "ConductorBackend", choice: PatternChoice, volts: Floats, passes: int, lines: int
) -> list[Batch]:
    """What `PatternChoice.measure_table` takes of these patterns, and so many further lines."""
    still = [Batch(volts[[0] * REPEATS], how=InOrder())] if choice.encoding == "trained" else []
    if not choice.on_lines:
        return [table_batch(conductor, volts, passes), *still]
    return [*still, Batch(volts, 1 + (REPEATED_LINES + lines) * LINE_POINTS / len(volts), FLOWN)]


def applied_batch(conductor: "ConductorBackend", volts: Floats, uses: int, block: int) -> Batch:
    """A stand-in for so many applied readings among these patterns (patterns, all gates).

    ``block`` is that of a method's `Demand`.
    """
    _require_few(uses)
    rng = np.random.default_rng(0)
    if not block:
        return Batch(rng.choice(volts, _SAMPLED_USES), uses / _SAMPLED_USES)
    first = rng.choice(volts, min(uses, block))
    return Batch(first[conductor.short_path(first, rng)], uses / len(first), InOrder())


def _require_few(readings: int) -> None:
    if readings > MAX_READINGS:
        raise InputError(
            f"this would take {readings:,} readings, and the limit is {MAX_READINGS:,}; "
            "use --sampling table, or fewer --nodes or --passes"
        )


def task_plan(
    conductor: "ConductorBackend",
    choice: PatternChoice,
    uses: int,
    lines: Sequence[str],
    digest: str = "",
    gates: str = "",
    block: int = 0,
    closer_lines: int = 0,
    over: str = "",
) -> Plan:
    """The plan of a calibration, a table and ``uses`` applied readings.

    ``block`` and ``closer_lines`` are those of a method's `Demand`.
    """
    probe = Probe.of(conductor, gates=gates)
    choice.check(probe)
    guess = _GUESS * probe.swing
    swing = probe.within(choice.amplitude).swing

    def volts(offsets: Floats) -> Floats:
        return probe.widened(probe.volts(offsets))

    batches = [Batch(volts(sweep_offsets(swing, n)), how=Tabulated(2)) for n in range(probe.gates)]
    offsets = choice.offsets(guess, swing, swing)
    if choice.tries_amplitudes:
        batches.append(table_batch(conductor, volts(choice.trial_offsets(guess, swing)), 1))
        offsets /= 2  # the middle of the ladder
    patterns = f"Patterns: {len(offsets):,} ({choice.encoding})"
    if choice.sampling == "table":
        passes = choice.pass_count(probe.gates)
        batches += table_batches(conductor, choice, volts(offsets), passes, closer_lines)
        flown = f"on lines, and {closer_lines * LINE_POINTS:,} on more where the masks go"
        patterns += f", {flown}" if choice.on_lines else f", in {passes} passes"
    each_seed = 0.0
    if uses:
        batches.append(applied := applied_batch(conductor, volts(offsets), uses, block))
        patterns += f", and {uses:,} applied readings"
        each_seed = applied.repeats * conductor.rehearse(applied.volts, applied.how)
    if conductor.paths_are_final:
        _try_replay(conductor, probe, choice, uses)
    lines = [*lines, f"{patterns}, after a calibration."]
    if choice.channels:
        lines.append(f"Channels that compute: the conductance, {', '.join(choice.channels)}.")
    role = ""
    if (axes := choice.axes(probe.gates)) < probe.gates:
        role = (
            f"Gates swept in the calibration: {', '.join(probe.names)}. It picks the {axes} that "
            "will compute; the others then stay at their operating point."
        )
    plan = conductor_plan(conductor, batches, lines, digest, role, over)
    return replace(plan, further_seed_seconds=each_seed)


def _try_replay(recording: Any, probe: Probe, choice: PatternChoice, applied: int) -> None:
    """A recording answers at once, so its dry run can ask for the very patterns that it will."""
    with recording.rewinding():
        CalibratedDevice.prepare(probe, choice)
        if applied > recording.unused:
            raise InputError(
                f"{recording.run} holds {recording.unused:,} further readings, and this task "
                f"would apply {applied:,}; ask with the parameters in its result.json"
            )


def conductor_plan(
    conductor: "ConductorBackend",
    batches: Sequence[Batch],
    lines: Sequence[str],
    digest: str = "",
    role: str = "",
    over: str = "",
) -> Plan:
    """Check every batch against the limits, and add each gate's and axis's moves, and the time.

    ``role`` is a sentence on the gates, where it would mislead to call them all driven.
    ``over`` is the option of that name, whose axis or gate moves further than the batches do.
    """
    seconds = [conductor.rehearse(batch.volts, batch.how) for batch in batches]
    names = conductor.limits.names
    repeats = [batch.repeats for batch in batches]
    # Each batch is timed from where the gates stand now, but only the first starts there.
    approach = conductor.ramp_seconds(dict(zip(names, conductor.operating_point, strict=True)))
    total = float(np.subtract(seconds, approach).clip(0) @ repeats) + min(approach, seconds[0])
    readings = round(sum(batch.repeats * len(batch.volts) for batch in batches))
    volts = np.vstack([batch.volts for batch in batches])
    low, high = volts.min(axis=0), volts.max(axis=0)
    role = role or f"Gates driven: {', '.join(compress(names, low < high)) or 'none'}."
    stepped = dict([parse_over(over)] if over else [])
    gates = []
    for name, now, rest, *ends in zip(
        names, conductor.position(), conductor.operating_point, low, high, strict=True
    ):
        visited = np.add.outer(ends, stepped.get(name, rest) - rest)
        gates.append(_move(name, now, visited, "V", _SAME_V))
    swept = [batch.how.axes for batch in batches if isinstance(batch.how, InOrder)]
    described = conductor.describe()
    time = f"{max(total, 0.1):.1f} s" if total < 120 else f"{total:.0f} s ({duration(total)})"
    lines = [
        f"Sample: {described['sample']} ({described['backend']})",
        *lines,
        role,
        f"Voltages: {', '.join(gates)}",
        *_axis_moves(conductor, [*swept, stepped]),
        f"Time: about {time} for {readings:,} readings.",
    ]
    return Plan(lines, conductor.moves_hardware, digest, total)


def _axis_moves(conductor: "ConductorBackend", settings: list[Mapping[str, Floats]]) -> list[str]:
    """A simulator's axes are worth a line only if one of them is set."""
    moves = []
    is_told = conductor.moves_hardware
    excitation = getattr(getattr(conductor.settings, "readout", None), "excitation", None)
    for name, now in conductor.axis_position().items():
        values = [axes[name] for axes in settings if name in axes]
        is_told |= bool(values)
        visited = np.hstack(values or [np.array(now)])
        if name == excitation and abs(visited).min() <= _ROUNDING * abs(visited).max():
            raise InputError(
                f"{name} drives the current, so nothing can be read where it is 0; "
                "`mesoq set` it first, or step over 0 with an even count"
            )
        moves.append(_move(name, now, visited, conductor.axes[name].unit, 0.0))
    return [f"Axes: {', '.join(moves)}"] if moves and is_told else []


def _move(name: str, now: float, visited: Floats, unit: str, slack: float) -> str:
    low, high = visited.min(), visited.max()
    if low < high:
        return f"{name} {low:+.4g} to {high:+.4g} {unit} (now at {now:.4g})"
    if abs(now - low) <= slack:
        return f"{name} stays at {low:.4g} {unit}"
    return f"{name} is ramped from {now:.4g} to {low:.4g} {unit}"
