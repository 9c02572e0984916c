"""From a diagnosis to plain words: what is wrong, what to change, and whether to go on."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mesoq.procedures.outcome import duration
from mesoq.reservoir.device.characterize import SETTLED, Diagnosis, readings_to_settle
from mesoq.reservoir.device.interference import FieldResponse
from mesoq.reservoir.device.patterns import SPAN
from mesoq.reservoir.device.significance import differ_beyond_noise
from mesoq.reservoir.device.unrest import Unrest
from mesoq.typing import Floats

LEAST_CONTRAST = 3  # fluctuation over repeatability, below which nothing can be computed
GOOD_CONTRAST = 10
_HARMLESS_HYSTERESIS = 0.02  # of the correlation voltage
_WORTH_WAITING = 2  # a lock-in's time constants go in steps of three
_HARMLESS_LACK = 3 * SETTLED
_HARMLESS_DRIFT = 0.1  # of the fluctuation

VERDICTS = {
    "ready": "This sample can compute.",
    "fix first": "This sample responds, but see to the following before a long run.",
    "classical": "This sample is classical: it follows its gates smoothly, as a transistor does, "
    "and shows no sign of interference.",
    "cannot compute": "This sample cannot compute as it stands.",
}


class Finding(NamedTuple):
    """One problem: its name in ``metrics``, and what to do about it."""

    kind: str
    text: str


def findings(
    diagnosis: Diagnosis, gates: Sequence[str], reading_s: float, elapsed_s: float
) -> Iterator[Finding]:
    """The sample's problems. ``reading_s`` is what one more reading of a pattern costs."""
    # Drift or noise can drown the table, and the quick sweeps then tell what there is to see.
    quick = max(response.fluctuation for response in diagnosis.responses)
    fluctuation = diagnosis.fluctuation or diagnosis.spread or quick
    drifts = (
        max(diagnosis.drift / _HARMLESS_DRIFT, LEAST_CONTRAST * diagnosis.slow_noise) > fluctuation
    )
    for gate, response in zip(gates, diagnosis.responses, strict=True):
        if response.correlation_V is None and not differ_beyond_noise(response.conductance):
            seen = "seems dead, unless the drift hides its effect"
            yield Finding(
                "dead gate",
                f"Gate {gate} {seen if drifts else 'is dead: it changes nothing'}. Check its "
                "line, or take it out of the station file, or widen its swing.",
            )
    responding = diagnosis.spread > GOOD_CONTRAST * diagnosis.repeatability
    if responding and not diagnosis.separation.fluctuation and not diagnosis.is_classical:
        yield Finding(
            "narrow swing",
            "The conductance changes too little and too smoothly to tell interference from a "
            "classical slope. Widen swing_V, if the gates can bear it.",
        )
    lack = diagnosis.memory[0]
    too_short = lack.exceeds(_HARMLESS_LACK)
    if too_short:
        needed = readings_to_settle(diagnosis.memory)
        more = ((needed or 2 * len(diagnosis.memory)) - 1) * reading_s
        yield Finding(
            "wait too short",
            f"The wait is too short: a reading still lacks {lack.value:.0%} of the step before it. "
            f"Add {'' if needed else 'at least '}{more:.2g} s to readout.extra_wait_s.",
        )
    all_noise = math.hypot(diagnosis.noise, diagnosis.slow_noise)
    for gate, response, loop in zip(gates, diagnosis.responses, diagnosis.loops, strict=True):
        # Readings lie half the shift to either side, which does no harm within their noise.
        if (
            loop
            and loop.shift.exceeds(_HARMLESS_HYSTERESIS * (response.correlation_V or 0))
            and abs(loop.shift.value) / 2 * loop.slope > all_noise
        ):
            doubt = ", or the lag that is left" if too_short else ""
            yield Finding(
                "hysteresis",
                f"Gate {gate} shows hysteresis{doubt}: up and down sweeps lie "
                f"{1e3 * abs(loop.shift.value):.2g} mV apart. "
                "Try a smaller swing_V or slew_V_per_s.",
            )
    if drifts:
        change = max(diagnosis.drift, diagnosis.slow_noise)
        unwatched = ", or leave out --rest-readings 0, to tell slow noise from a drift"
        yield Finding(
            "drift",
            f"The sample drifts or jumps: patterns changed by {change:.2g} e²/h in "
            f"{elapsed_s:.0f} s. Let it rest at its operating point"
            f"{'' if diagnosis.unrest else unwatched}.",
        )
    longer = (GOOD_CONTRAST * diagnosis.noise / fluctuation) ** 2 if fluctuation else 0
    if longer > _WORTH_WAITING:
        yield Finding(
            "noise",
            f"The noise is {diagnosis.noise / fluctuation:.0%} of the fluctuations. A time "
            f"constant {longer:.1f} times as long would bring it to {1 / GOOD_CONTRAST:.0%}.",
        )


def verdict(diagnosis: Diagnosis, found: Sequence[Finding]) -> str:
    """The key in ``VERDICTS`` that fits."""
    if diagnosis.is_classical:
        return "classical"
    if diagnosis.fluctuation <= LEAST_CONTRAST * min(diagnosis.noise, diagnosis.repeatability):
        return "cannot compute"
    if found:
        return "fix first"
    repeats = diagnosis.fluctuation >= LEAST_CONTRAST * diagnosis.repeatability
    return "ready" if repeats else "cannot compute"


def unrest_verdict(
    unrest: Unrest, gates: Sequence[str], has_others: bool, reading_s: float | None
) -> str:
    """What the slow noise consists of, as the driven ``gates`` show it.

    A simulator has no ``reading_s``.
    """
    parts = []
    if flicker_V := unrest.noise.flicker_V:
        parts.append(f"1/f noise of {1e6 * flicker_V:.0f} µV/√Hz at 1 Hz on each gate")
    if hopping := unrest.hopping:
        hops = unrest.noise.fluctuators[0]
        where = "all gates" if hopping.gate is None else gates[hopping.gate]
        if has_others:
            where += " (or on a gate that was not driven, which looks the same)"
        seconds = f", or {duration(hops.lifetime * reading_s)}" if reading_s else ""
        parts.append(
            f"a fluctuator of {1e3 * hops.size_V:.2g} mV on {where}, which switches about every "
            f"{round(hops.lifetime, -1):.0f} readings{seconds} ({hopping.switches} times seen)"
        )
    if not parts:
        return "No slow noise stands out of the white noise."
    return (
        f"Slow noise of {unrest.rms:.2g} e²/h: {'; and '.join(parts)}. "
        "Neither rest nor a longer time constant removes that."
    )


def field_verdict(field: FieldResponse) -> str:
    """What a sweep of the magnetic field says about interference."""
    if not field.fluctuation:
        return (
            "In the field the conductance is smooth, which is no evidence for interference. "
            "Ripples wider than the sweep, or finer than its steps, would be missed, so try a "
            "larger --field, or a smaller one."
        )
    width = field.correlation_T
    scale = f", with a correlation field of {1e3 * width:.2g} mT" if width else ""
    seen = (
        f"In the field the conductance fluctuates reproducibly, by {field.fluctuation:.2g} e²/h"
        f"{scale}. Corrected for their noise, the ripples at B and -B correlate by "
        f"{field.symmetry:.2f}"
    )
    if field.shows_interference:
        return f"{seen}. This is evidence for quantum interference."
    return (
        f"{seen}. Interference would be symmetric between two terminals, so this is no proof: "
        "check the magnet's zero, and whether four terminals mix in a Hall voltage."
    )


def suggested_swing(diagnosis: Diagnosis, swing: Floats) -> list[float]:
    """What the encodings would use, if the station allowed it."""
    return [
        float(f"{SPAN * response.correlation_V:.2g}") if response.correlation_V else float(present)
        for response, present in zip(diagnosis.responses, swing, strict=True)
    ]
