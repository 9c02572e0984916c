"""From lock-in signals to a conductance, with two terminals or four."""

from collections.abc import Sequence

from scipy.constants import e, h

from mesoq.instruments.rack.lockins import Lockin
from mesoq.instruments.rack.settings import Readout
from mesoq.instruments.readings import Reading, Spoiled

SIEMENS = e**2 / h
_TOO_NEGATIVE = -1.0  # e^2/h; noise takes a pinched-off sample only a little below zero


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
