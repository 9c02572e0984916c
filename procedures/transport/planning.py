"""What a run will ask of the conductor, worked out before anything moves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mesoq.batches import SCATTERED, How, InOrder, Tabulated
from mesoq.errors import InputError
from mesoq.procedures.outcome import Plan, duration
from mesoq.reservoir.device.calibration import sweep_offsets
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import MAX_READINGS, pass_order
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend

_GUESS = 1 / 15  # of the swing, for a correlation voltage that is yet to be measured
_SAMPLED_USES = 2000
_SAME_V = 1e-4  # a gate that is this near its voltage is said to stay there


@dataclass(frozen=True)
class Batch:
    """Patterns (n, all gates) in their order. ``repeats`` scales a sample up to the whole."""

    volts: Floats
    repeats: float = 1.0
    how: How = SCATTERED


def calibration_batches(
    conductor: "ConductorBackend", amplitude_V: float = 0.0, gates: Sequence[str] | str = ""
) -> list[Batch]:
    """The first sweep of each driven gate."""
    probe = Probe.of(conductor, gates=gates).within(amplitude_V)
    offsets = [sweep_offsets(probe.swing, gate) for gate in range(probe.gates)]
    sweeps = [probe.widened(probe.volts(own)) for own in offsets]
    if conductor.paths_are_final:  # a recording must hold them
        conductor.estimate(np.vstack(sweeps))
    return [Batch(volts, how=Tabulated(2)) for volts in sweeps]


def task_batches(
    conductor: "ConductorBackend",
    choice: PatternChoice,
    uses: int,
    gates: Sequence[str] | str = "",
    block: int = 0,
) -> list[Batch]:
    """What follows the calibration: the task's table, and ``uses`` applied readings."""
    probe = Probe.of(conductor, gates=gates)
    choice.check(probe)
    guess, probe = _GUESS * probe.swing, probe.within(choice.amplitude)
    offsets, batches = choice.offsets(guess, probe.swing, probe.swing), []
    if choice.tries_amplitudes:
        trials = probe.volts(choice.trial_offsets(guess, probe.swing))
        batches.append(sampling_batch(conductor, probe.widened(trials)))
        offsets = offsets / 2
    volts = probe.widened(probe.volts(offsets))
    if choice.sampling == "table":
        batches.append(sampling_batch(conductor, volts, choice.pass_count(probe.gates)))
    if uses:
        batches.append(applied_batch(conductor, volts, uses, block))
    return batches


def applied_batch(conductor: "ConductorBackend", volts: Floats, uses: int, block: int) -> Batch:
    """A stand-in for so many applied readings among these patterns (patterns, all gates).

    ``block`` is that of a method's `Demand`.
    """
    batch = sampling_batch(conductor, volts, 0, uses)
    if not block:
        return batch
    first = batch.volts[: min(uses, block)]
    order = conductor.short_path(first, np.random.default_rng(0))
    return Batch(first[order], uses / len(first), InOrder())


def sampling_batch(
    conductor: "ConductorBackend", volts: Floats, passes: int = 1, uses: int = 0
) -> Batch:
    """Passes over these patterns; or with no passes, so many uses in a random order."""
    readings, rng = passes * len(volts) or uses, np.random.default_rng(0)
    if readings > MAX_READINGS:
        raise InputError(
            f"this would take {readings:,} readings, and the limit is {MAX_READINGS:,}; "
            "use --sampling table, or fewer --nodes or --passes"
        )
    if not passes:
        return Batch(volts[rng.integers(len(volts), size=_SAMPLED_USES)], uses / _SAMPLED_USES)
    if not conductor.moves_hardware:  # the order costs nothing
        return Batch(volts, passes)
    sampled = min(passes, 2)
    order = np.concatenate([pass_order(conductor, volts, rng) for _ in range(sampled)])
    return Batch(volts[order], passes / sampled, Tabulated(sampled))


def task_plan(
    conductor: "ConductorBackend",
    choice: PatternChoice,
    uses: int,
    lines: Sequence[str],
    digest: str = "",
    gates: Sequence[str] | str = "",
    block: int = 0,
) -> Plan:
    """The plan of a calibration, a table and ``uses`` applied readings."""
    batches = calibration_batches(conductor, choice.amplitude, gates)
    batches += task_batches(conductor, choice, uses, gates, block)
    probe = Probe.of(conductor, gates=gates)
    if conductor.paths_are_final:
        _try_replay(conductor, probe, choice, uses)
    count = probe.gates
    how = [f"in {choice.pass_count(count)} passes"] * (choice.sampling == "table")
    how += [f"{uses:,} applied readings"] * bool(uses)
    patterns = (
        f"Patterns: {choice.pattern_count(count):,} ({choice.encoding}), {', and '.join(how)}, "
        "after a calibration."
    )
    return conductor_plan(conductor, batches, [*lines, patterns], digest)


def _try_replay(recording: Any, probe: Probe, choice: PatternChoice, applied: int) -> None:
    """A recording answers at once, so its dry run can ask for the very patterns that it will."""
    from mesoq.reservoir.device.calibrated import CalibratedDevice

    with recording.rewinding():
        CalibratedDevice.prepare(probe, choice)
        if applied > recording.unused:
            raise InputError(
                f"{recording.run} holds {recording.unused:,} further readings, and this task "
                f"would apply {applied:,}; ask with the parameters in its result.json"
            )


def conductor_plan(
    conductor: "ConductorBackend", batches: Sequence[Batch], lines: Sequence[str], digest: str = ""
) -> Plan:
    """Check every batch against the limits, and add each gate's and axis's moves, and the time."""
    seconds = [conductor.rehearse(batch.volts, batch.how) for batch in batches]
    names, repeats = conductor.limits.names, np.array([batch.repeats for batch in batches])
    # Each batch is timed from where the gates stand now, but only the first starts there.
    approach = conductor.ramp_seconds(dict(zip(names, conductor.operating_point, strict=True)))
    total = np.maximum(np.subtract(seconds, approach), 0) @ repeats + min(approach, seconds[0])
    readings = round(repeats @ [len(batch.volts) for batch in batches])
    ends = np.array([[(gate.min(), gate.max()) for gate in batch.volts.T] for batch in batches])
    low, high = ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)
    gates = list(zip(names, conductor.position(), low, high, strict=True))
    driven = [name for name, _, lowest, highest in gates if lowest < highest]
    described = conductor.describe()
    time = f"{max(total, 0.1):.1f} s" if total < 120 else f"{total:.0f} s ({duration(total)})"
    lines = [
        f"Sample: {described['sample']} ({described['backend']})",
        *lines,
        f"Gates driven: {', '.join(driven) or 'none'}.",
        "Voltages: " + ", ".join(_move(*gate, "V", _SAME_V) for gate in gates),
        *_axis_moves(conductor, batches),
        f"Time: about {time} for {readings:,} readings.",
    ]
    return Plan(lines, conductor.moves_hardware, digest, float(total))


def _axis_moves(conductor: "ConductorBackend", batches: Sequence[Batch]) -> list[str]:
    moved = [batch.how.axes for batch in batches if isinstance(batch.how, InOrder)]
    moves = []
    for name, now in conductor.axis_position().items():
        values = np.concatenate([[], *(axes[name] for axes in moved if name in axes)])
        low, high = (values.min(), values.max()) if len(values) else (now, now)
        moves.append(_move(name, now, low, high, conductor.axes[name].unit, 0.0))
    return (
        ["Axes: " + ", ".join(moves)] if moves and (any(moved) or conductor.moves_hardware) else []
    )


def _move(name: str, now: float, low: float, high: float, unit: str, slack: float) -> str:
    if low < high:
        return f"{name} {low:+.4g} to {high:+.4g} {unit} (now at {now:.4g})"
    if abs(now - low) <= slack:
        return f"{name} stays at {low:.4g} {unit}"
    return f"{name} is ramped from {now:.4g} to {low:.4g} {unit}"
