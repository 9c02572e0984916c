"""What a run will ask of the conductor, worked out before anything moves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mesoq.errors import InputError
from mesoq.procedures.outcome import Plan
from mesoq.reservoir.device.calibration import sweep_offsets
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import MAX_READINGS, pass_order
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend

_GUESS = 1 / 12  # of the swing, for a correlation voltage that is yet to be measured
_SAMPLED_USES = 2000


@dataclass(frozen=True)
class Batch:
    """Patterns in their order. ``repeats`` scales a sample of a batch up to the whole."""

    volts: Floats
    repeats: float = 1.0


def calibration_batches(conductor: "ConductorBackend", amplitude_V: float = 0.0) -> list[Batch]:
    probe = Probe.of(conductor).within(amplitude_V)
    sweeps = [probe.volts(sweep_offsets(probe.swing, gate)) for gate in range(probe.gates)]
    conductor.estimate(np.vstack(sweeps))
    return [Batch(volts) for volts in sweeps]


def task_batches(conductor: "ConductorBackend", setup: PatternChoice, uses: int) -> list[Batch]:
    """What follows the calibration, for a task that uses patterns ``uses`` times."""
    probe = Probe.of(conductor)
    setup.check(probe)
    guess, probe = _GUESS * probe.swing, probe.within(setup.amplitude)
    offsets, batches = setup.offsets(guess, probe.swing, probe.swing), []
    if setup.tries_amplitudes:
        batches.append(
            sampling_batch(conductor, probe.volts(setup.trial_offsets(guess, probe.swing)))
        )
        offsets = offsets / 2
    passes = setup.pass_count(probe.gates) if setup.sampling == "table" else 0
    return [*batches, sampling_batch(conductor, probe.volts(offsets), passes, uses)]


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
    if passes:
        return Batch(volts[pass_order(Probe.of(conductor), volts, rng)], passes)
    return Batch(volts[rng.integers(len(volts), size=_SAMPLED_USES)], uses / _SAMPLED_USES)


def task_plan(
    conductor: "ConductorBackend",
    setup: PatternChoice,
    uses: int,
    lines: Sequence[str],
    digest: str = "",
) -> Plan:
    batches = task_batches(conductor, setup, uses) + calibration_batches(conductor, setup.amplitude)
    gates = len(conductor.gates)
    how = f"in {setup.pass_count(gates)} passes" if setup.sampling == "table" else f"{uses:,} uses"
    patterns = f"Patterns: {setup.pattern_count(gates):,} ({setup.encoding}), {how}"
    return conductor_plan(conductor, batches, [*lines, f"{patterns}, after a calibration."], digest)


def conductor_plan(
    conductor: "ConductorBackend", batches: Sequence[Batch], lines: Sequence[str], digest: str = ""
) -> Plan:
    """Check every batch against the limits, and add the extreme voltages and the time."""
    seconds = sum(conductor.rehearse(batch.volts) * batch.repeats for batch in batches)
    readings = round(sum(len(batch.volts) * batch.repeats for batch in batches))
    ends = np.array([[(gate.min(), gate.max()) for gate in batch.volts.T] for batch in batches])
    extremes = zip(conductor.limits.names, ends[..., 0].min(0), ends[..., 1].max(0), strict=True)
    described = conductor.describe()
    return Plan(
        [
            f"Sample: {described['sample']} ({described['backend']})",
            *lines,
            "Voltages: " + ", ".join(f"{gate} {_span(a, b)} V" for gate, a, b in extremes),
            f"Time: about {_duration(seconds)} for {readings:,} readings.",
        ],
        conductor.moves_hardware,
        digest,
    )


def _span(low: float, high: float) -> str:
    return f"stays at {low:.4g}" if low == high else f"{low:+.4g} to {high:+.4g}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s" if seconds > 10 else f"{max(seconds, 0.1):.1f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{seconds:.0f} s ({f'{hours} h ' if hours else ''}{minutes} min)"
