"""From the meters' signals to a conductance, with two terminals or four, and to the channels."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import FaultError
from mesoq.instruments.guard.threads import Callback
from mesoq.instruments.rack.channels import tap_for
from mesoq.instruments.rack.connections import Connections
from mesoq.instruments.rack.link import together
from mesoq.instruments.rack.lockins import Lockin, Role
from mesoq.instruments.rack.meters import Filter, Meter, Signal
from mesoq.instruments.rack.settings import LabSettings, MeterSettings
from mesoq.instruments.rack.srs import lockin_on
from mesoq.instruments.readings import Reading, Spoiled
from mesoq.typing import Floats

SIEMENS = 1.602176634e-19**2 / 6.62607015e-34  # e^2/h, exact in the SI
_TOO_NEGATIVE = -1.0  # e^2/h; noise takes a pinched-off sample only a little below zero
_PINCHED_OFF = {"current": 1.0, "voltage": 0.05}  # e^2/h, below which a phase says nothing
_LARGEST_PHASE = 15  # degrees
_LOOKS = 6  # at a wrong phase, before it is believed
_SUFFIXES = {"current": "", "voltage": "_voltage"}


class Readout:
    """The meter of the current, that of the voltage if there is one, and the circuit around them.

    The current is I = sign X / gain, and G = I / V. With two terminals V is the excitation less
    I R_series. With four it is X' / gain', from the probes. ``excitation`` reads a DC one.
    The meters of the further channels follow these in ``meters``, and are treated alike.
    """

    def __init__(
        self, settings: LabSettings, rack: Connections, excitation: Callable[[], float]
    ) -> None:
        self._circuit = circuit = settings.readout
        self._read_excitation = excitation
        self._applied = math.nan
        self.latest = Reading(math.nan)  # the last sample since `begin`
        sources = {axis.source for axis in settings.axes.values()}

        def meter(wanted: MeterSettings) -> Meter:
            in_amperes = wanted is circuit and circuit.gain_V_per_A == 1
            if not wanted.lockin:
                return Signal(wanted, rack, None if circuit.scale_e2_h else in_amperes)
            unbiased = wanted is circuit and f"{wanted.lockin}.sine_outdc" not in sources
            return lockin_on(rack[wanted.lockin], Role(in_amperes, unbiased))

        self._in_circuit = [meter(wanted) for wanted in circuit.meters]
        lockins = {meter.name: meter for meter in self._in_circuit if isinstance(meter, Lockin)}
        self._taps = {
            name: tap_for(name, channel, rack, lockins)
            for name, channel in settings.channels.items()
        }
        self.meters = list(dict.fromkeys(self._in_circuit + [t.meter for t in self._taps.values()]))
        self.lockins = list(lockins.values())
        # By how much a sample may come after its trigger.
        self.trigger_lag_s = max(m.trigger_lag_s for m in self.lockins) if settings.trigger else 0.0
        self._frequencies = [1.0] * len(self.lockins)  # alike, until `problems` has asked

    def begin(self, meanwhile: Callback = lambda: None) -> None:
        """As a wait or a trace begins: clear the meters' status, and see how they are set."""
        self.latest = Reading(math.nan)
        together(((meter.link, meter.begin) for meter in self.meters), meanwhile)
        circuit = self._circuit
        first = self.meters[0]
        if circuit.series_resistance_ohm is not None:
            given = first.state.amplitude if isinstance(first, Lockin) else circuit.excitation_V
            volts = self._read_excitation() if given is None else given
            self._applied = volts * (circuit.excitation_divider or 1)

    def settling_time(self) -> float:
        """Of the slowest meter, as ``begin`` found it. A list's sample may come a lag early."""
        slowest = max(meter.settling_time(self._circuit.settle_to) for meter in self.meters)
        return slowest + self.trigger_lag_s

    def filter(self) -> Filter | None:
        """Of the circuit's slowest meter, if that is known and no channel's lock-in differs."""
        known = [meter.filter for meter in self._in_circuit if meter.filter]
        if len(known) < len(self._in_circuit):
            return None
        slowest = max(known, key=lambda found: found.settling_time(self._circuit.settle_to))
        tapped = [tap.meter.filter for tap in self._taps.values() if tap.meter.filter]
        return slowest if all(found.agrees(slowest) for found in tapped) else None

    def sample(self) -> Reading:
        """What the meters show now, unchecked. An impossible conductance is NaN."""
        conductance, raw = self.converted(together((m.link, m.sample) for m in self.meters))
        self.latest = Reading(float(conductance), {name: float(x) for name, x in raw.items()})
        return self.latest

    def verify(self, meanwhile: Callback = lambda: None) -> None:
        """Raise ``Spoiled`` if anything since ``begin`` makes the samples no data."""
        together(((meter.link, meter.verify) for meter in self.meters), meanwhile)
        for problem in self._apart():
            raise FaultError(problem)

    def read(self) -> Reading:
        """One checked reading, once the signals have settled."""
        reading = self.sample()
        self.verify()
        self.require_possible(reading)
        self.require_in_phase(reading)
        return reading

    def converted(self, signals: Sequence[ArrayLike]) -> tuple[Floats, dict[str, Floats]]:
        """The conductances in e^2/h for each meter's X + iY, and the raw signals and channels."""
        circuit = self._circuit
        raw: dict[str, Floats] = {}
        signal_of = dict(zip(self.meters, map(np.asarray, signals), strict=True))
        for suffix, meter in zip(_SUFFIXES.values(), self._in_circuit, strict=False):
            raw |= {f"x{suffix}": signal_of[meter].real, f"y{suffix}": signal_of[meter].imag}
        raw |= {name: tap.value(signal_of[tap.meter]) for name, tap in self._taps.items()}
        if circuit.scale_e2_h:
            return circuit.scale_e2_h * raw["x"], raw
        current = self._current(raw["x"])
        if circuit.voltage:
            across = raw["x_voltage"] / circuit.voltage.gain
            possible = across != 0
        else:
            across = self._applied - current * circuit.series_resistance_ohm
            possible = across * self._applied > 0
        with np.errstate(all="ignore"):
            return np.where(possible, np.divide(current, across) / SIEMENS, np.nan), raw

    def require_possible(self, reading: Reading) -> None:
        """Raise ``Spoiled``, naming the likely cause, if no such circuit could give this."""
        if reading.conductance >= _TOO_NEGATIVE:
            return
        if not math.isnan(reading.conductance):
            raise Spoiled(
                f"the conductance is {reading.conductance:.3g} e^2/h; check the sign and the phase"
            )
        if self._circuit.voltage:
            raise Spoiled(f"{self.meters[1].name} sees no voltage between the probes")
        if self._applied == 0:
            source = self._circuit.excitation or f"the sine output of {self._circuit.lockin}"
            raise Spoiled(f"{source} is at zero, so no current flows")
        raise Spoiled(
            f"the whole circuit has {self._applied / self._current(reading.raw['x']):.4g} ohm, "
            "less than series_resistance_ohm; check that, the gain and the excitation"
        )

    def require_in_phase(self, reading: Reading) -> None:
        """Refuse a wrong phase if it persists: noise can turn a single reading."""
        if not (problems := phase_problems(reading)):
            return
        for _ in range(_LOOKS):
            time.sleep(self.settling_time() / 3)
            if not phase_problems(self.sample()):
                return
        self.verify()
        raise FaultError("; ".join(problems))

    def problems(self) -> list[str]:
        """Settings that would falsify a reading."""
        found = together((meter.link, meter.problems) for meter in self.meters)
        if len(self.lockins) > 1:
            self._frequencies = together((meter.link, meter.frequency) for meter in self.lockins)
        return list(chain(*found, self._apart()))

    def _apart(self) -> list[str]:
        """Two oscillators drift through every phase, even if they are set to one frequency.

        A channel's lock-in at another frequency has an excitation of its own.
        """
        found = []
        for lockin, frequency in zip(self.lockins[1:], self._frequencies[1:], strict=True):
            first = self.lockins[0]
            is_alike = math.isclose(frequency, self._frequencies[0], rel_tol=0.01)
            is_locked = is_alike and (lockin.follows or first.follows)
            if not is_locked and (is_alike or lockin in self._in_circuit):
                found.append(
                    f"{lockin.name} runs on a reference of its own; "
                    f"set it to external, and wire it to the reference output of {first.name}"
                )
        return found

    def _current(self, x: Any) -> Any:
        assert self._circuit.sign and self._circuit.gain_V_per_A
        return self._circuit.sign * x / self._circuit.gain_V_per_A


def phase_problems(reading: Reading) -> list[str]:
    """Only X enters a conductance. A pinched-off sample is out of phase by its capacitance."""
    found = []
    for signal, suffix in _SUFFIXES.items():
        x = reading.raw.get(f"x{suffix}", 1.0)
        y = reading.raw.get(f"y{suffix}", 0.0)
        phase = math.atan2(abs(y), abs(x))
        conducts = abs(reading.conductance) > _PINCHED_OFF[signal] * math.cos(phase)
        if conducts and math.degrees(phase) > _LARGEST_PHASE:
            found.append(
                f"the {signal} is {math.degrees(phase):.0f} degrees out of phase, so the "
                "conductance is wrong; set the lock-in's phase, or lower the frequency"
            )
    return found
