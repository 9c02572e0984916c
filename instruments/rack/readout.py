"""From lock-in signals to a conductance, with two terminals or four."""

import math
from collections.abc import Sequence

from scipy.constants import e, h

from mesoq.instruments.rack.lockins import Lockin
from mesoq.instruments.rack.settings import Readout
from mesoq.instruments.readings import Reading, Spoiled

SIEMENS = e**2 / h
_TOO_NEGATIVE = -1.0  # e^2/h; noise takes a pinched-off sample only a little below zero
_PINCHED_OFF = 1.0  # e^2/h
_LARGEST_PHASE = 15  # degrees


def read_conductance(settings: Readout, lockins: Sequence[Lockin]) -> Reading:
    """G = I / V, with I = sign X / gain.

    Two terminals: V = oscillator x divider - I R_series. Four: V = X' / gain', from the probes.
    """
    x, y = lockins[0].read()
    raw, current = {"x": x, "y": y}, settings.sign * x / settings.gain_V_per_A
    if settings.voltage:
        raw["x_voltage"], raw["y_voltage"] = lockins[1].read()
        across = raw["x_voltage"] / settings.voltage.gain
        if across == 0:
            raise Spoiled(f"{settings.voltage.lockin} sees no voltage between the probes")
    else:
        assert settings.excitation_divider and settings.series_resistance_ohm is not None
        applied = lockins[0].setup.amplitude * settings.excitation_divider
        across = applied - current * settings.series_resistance_ohm
        if applied <= 0:
            raise Spoiled(f"the sine output of {settings.lockin} is at zero")
        if across <= 0:
            raise Spoiled(
                f"the whole circuit has {applied / current:.4g} ohm, less than "
                "series_resistance_ohm; check that, the gain and the excitation divider"
            )
    conductance = current / across / SIEMENS
    if conductance < _TOO_NEGATIVE:
        raise Spoiled(f"the conductance is {conductance:.3g} e^2/h; check the sign and the phase")
    return Reading(conductance, raw)


def phase_problems(reading: Reading) -> list[str]:
    """Only X enters a conductance. A pinched-off sample is out of phase by its capacitance."""
    found = []
    for signal, suffix in (("current", ""), ("voltage", "_voltage")):
        x, y = reading.raw.get(f"x{suffix}", 1.0), reading.raw.get(f"y{suffix}", 0.0)
        phase = math.atan2(abs(y), abs(x))
        conducts = abs(reading.conductance) > _PINCHED_OFF * math.cos(phase)
        if conducts and math.degrees(phase) > _LARGEST_PHASE:
            found.append(
                f"the {signal} is {math.degrees(phase):.0f} degrees out of phase, so the "
                "conductance is wrong; set the lock-in's phase, or lower the frequency"
            )
    return found
