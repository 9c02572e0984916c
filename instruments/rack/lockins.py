"""An SR830 or SR86x as a meter: its filter, its status, and the settings that would falsify X."""

import math
from typing import Any, NamedTuple

from mesoq.errors import FaultError, InputError
from mesoq.instruments.rack.connections import Connection
from mesoq.instruments.rack.link import SpacedCheck
from mesoq.instruments.rack.meters import Filter, Meter
from mesoq.instruments.readings import Spoiled

# Bits of LIAS?, which stay set until they are read. The drivers do not expose them.
_TROUBLE = {
    "SR830": {
        0: "an input overload",
        1: "a filter overload",
        2: "an output overload",
        3: "an unlocked reference",
        5: "a changed time constant",
    },
    "SR86": {
        0: "an output overload",
        1: "an output overload",
        3: "an unlocked reference",
        4: "an input overload",
        5: "a frequency that its sync filter cannot follow",
        6: "a sync filter overload",
    },
}
LOCKIN_MODELS = tuple(_TROUBLE)
_SR86_SYNC_BITS = 1 << 5 | 1 << 6
_SR830_TRIGGER_LAG_S = 0.002  # it samples on a clock of its own, at 512 Hz
# The harmonics of the mains that each setting takes out.
_NOTCHES = {"off": (), "line in": (1,), "2x line in": (2,), "both": (1, 2)}
_NOTCH_Q = 4
_LARGEST_LOSS = 0.01  # of X, to a line notch
_LOOKS = 4  # at settings, of which two in a row must agree
_RECORDED = {
    "SR830": ("input_config", "notch_filter", "reserve"),
    "SR86": ("signal_input", "input_range", "sine_outdc"),
}


class _State(NamedTuple):
    filter: Filter
    amplitude: float

    def agrees(self, other: "_State") -> bool:
        """Whether the two are set alike."""
        return self.filter.agrees(other.filter) and self.amplitude == other.amplitude


def notch_loss(frequency: float, harmonics: tuple[int, ...]) -> float:
    """The share of X that line notches take at this frequency, on 50 or on 60 Hz mains.

    A notch at f0 passes H = (1 - u^2) / (1 - u^2 + i u / Q), with u = f / f0.
    """
    passed = [
        math.prod((1 - u**2) / (1 - u**2 + 1j * u / _NOTCH_Q) for u in ratios).real
        for ratios in ([frequency / (n * mains) for n in harmonics] for mains in (50, 60))
    ]
    return 1 - min(passed)


class Role(NamedTuple):
    """What the circuit of the conductance expects of a lock-in."""

    in_amperes: bool  # its current input, with no preamplifier
    unbiased: bool  # its sine output drives the sample, and no axis sets that output's DC level


class Lockin(Meter):
    """An SRS lock-in, none of whose settings mesoq changes.

    With no ``role`` it reads a further channel, and may be set as its user likes.
    """

    def __init__(self, connection: Connection, role: Role | None = None) -> None:
        self.name = connection.link.name
        self.link = connection.link
        self.model = connection.model
        if self.model not in LOCKIN_MODELS:
            raise InputError(
                f"{self.name} must be an SR830, SR860 or SR865 to serve as a lockin; "
                "name any other meter's parameter as the signal"
            )
        self.driver: Any = connection.instrument
        self._role = role
        self._faults = 0
        self.reading_share = 3 / 5 if self.model == "SR830" else 4 / 6
        self.trigger_lag_s = _SR830_TRIGGER_LAG_S if self.model == "SR830" else 0.0
        self._inspect = SpacedCheck([self.link], self._ask_for_problems)
        self._state = _State(Filter(math.nan, 0), math.nan)
        self._found: list[str] = []
        self.follows = False  # an external reference, as the last look at its settings found

    @property
    def amplitude(self) -> float:
        """Of the sine output in volts, as ``begin`` found it."""
        return self._state.amplitude

    def begin(self) -> None:
        """Clear the latched status, and read the filter and the excitation."""
        self._status()
        for _ in range(_LOOKS):
            earlier = self._state
            self._state = self._ask_state()
            if self._state.agrees(earlier):  # a change counts once it has been said twice
                self._found = self._inspect() and self._inspect()
                self.filter = self._state.filter
                self._faults = self.link.faults
                return
        raise FaultError(f"the settings of {self.name} keep changing")

    def sample(self) -> complex:
        """X and Y from one ``SNAP?``."""
        self._refuse_wrong_settings()
        snap = self.driver.snap if self.model == "SR830" else self.driver.get_values
        x, y = snap("X", "Y")
        return complex(float(x), float(y))

    def verify(self) -> None:
        """Raise ``Spoiled`` after an overload, a lost reference, a turned knob or a lost reply."""
        self._refuse_wrong_settings()
        status = self._status()
        touched = int(self.driver.ask("*ESR? 6"))  # latches any key or knob on the front panel
        if touched and (self._inspect(afresh=True) or not self._state.agrees(self._ask_state())):
            raise Spoiled(f"{self.name} was set differently during the wait")
        if self.link.faults != self._faults:  # the lost reply may have been the status
            raise Spoiled(f"the link to {self.name} failed during the reading")
        trouble = {text for bit, text in _TROUBLE[str(self.model)].items() if status >> bit & 1}
        if trouble:
            raise Spoiled(f"{self.name} reports {' and '.join(sorted(trouble))}")

    def problems(self) -> list[str]:
        """Settings that would falsify a reading."""
        return self._inspect()

    def frequency(self) -> float:
        """Of its reference, in Hz."""
        return float(self.driver.ask("FREQ?"))

    def conditions(self) -> dict[str, Any]:
        """The excitation, the reference, the filter and the input."""
        state = self._ask_state()
        for name in ("amplitude", "frequency", "phase"):  # for the station's snapshot
            self.driver.parameters[name].get()
        named = ("sensitivity", "input_coupling", "harmonic", *_RECORDED[str(self.model)])
        return {
            "amplitude_V": state.amplitude,
            "frequency_Hz": self.frequency(),
            "phase_deg": float(self.driver.ask("PHAS?")),
            "reference": self._ask_source(),
            "time_constant_s": state.filter.time_constant_s,
            "slope_dB_per_octave": 6 * state.filter.poles,
            "sync_filter": bool(state.filter.average_s),
        } | {name: self.driver.parameters[name].get() for name in named}

    def _refuse_wrong_settings(self) -> None:
        for problem in self._found:
            raise FaultError(problem)

    def _status(self) -> int:
        status = int(self.driver.ask("LIAS?"))
        if self.model == "SR830":
            return status
        if not self._state.filter.average_s:
            status &= ~_SR86_SYNC_BITS
        # An overload that never ended might not be latched a second time.
        return status | int(self.driver.ask("CUROVLDSTAT?"))

    def _ask_state(self) -> _State:
        driver = self.driver
        time_constant = driver.time_constant()
        poles = driver.filter_slope() // 6
        # The sync filter averages over one period. Without a reference, the status objects.
        frequency = self.frequency() if self._is_on("sync_filter") else 0.0
        # Not through the parameter, which a lab may have given its divider as a scale.
        amplitude = float(driver.ask("SLVL?"))
        return _State(Filter(time_constant, poles, 1 / frequency if frequency else 0.0), amplitude)

    def _ask_source(self) -> str:
        return str(self.driver.reference_source()).lower()

    def _is_on(self, parameter: str) -> bool:
        return bool(self.driver.parameters[parameter].get().lower() == "on")

    def _ask_for_problems(self) -> list[str]:
        source = self._ask_source()
        found = []
        self.follows = source.startswith("ext")
        if self.model != "SR830" and self._is_on("adv_filter"):
            found.append("has its advanced filter on; the waits are known for RC filters only")
        if self._role:
            found += self._ask_for_circuit_problems(self._role)
            if source[:3] not in ("int", "ext"):
                found.append(
                    f"has its reference set to {source}; use the internal or an external one"
                )
        return [f"{self.name} {problem}" for problem in found]

    def _ask_for_circuit_problems(self, role: Role) -> list[str]:
        driver = self.driver
        if self.model == "SR830":
            current = driver.input_config().startswith("I")
            offsets = {"X": driver.X_offset()[0], "Y": driver.Y_offset()[0]}
            found = self._ask_for_sr830_problems()
        else:
            current = driver.signal_input() == "current"
            offsets = {
                "X": int(driver.ask("COFA? 0")) and driver.X_offset(),
                "Y": int(driver.ask("COFA? 1")) and driver.Y_offset(),
            }
            found = self._ask_for_sr86_problems(role)
        if current and not role.in_amperes:
            found.append("is set to a current input, where the station expects a voltage")
        if role.in_amperes and not current:
            found.append(
                "is set to a voltage input, but a gain_V_per_A of 1 means its current input"
            )
        found += [f"has an offset on {part}; turn it off" for part, on in offsets.items() if on]
        if driver.harmonic() != 1:
            found.append("is not set to the first harmonic")
        return found

    def _ask_for_sr830_problems(self) -> list[str]:
        if not (notches := _NOTCHES[self.driver.notch_filter()]):
            return []
        frequency = self.frequency()
        if (loss := notch_loss(frequency, notches)) <= _LARGEST_LOSS:
            return []
        return [f"has a line notch on, which takes up to {loss:.0%} of X at {frequency:g} Hz"]

    def _ask_for_sr86_problems(self, role: Role) -> list[str]:
        found = [
            f"has its ratio function on, which divides {part}; turn it off"
            for code, part in enumerate("XY")
            if int(self.driver.ask(f"CRAT? {code}"))
        ]
        if role.unbiased and (level := float(self.driver.ask("SOFF?"))):
            found.append(
                f"adds a DC level of {level:g} V to its sine output, which biases the sample; "
                "set it to 0, or declare sine_outdc as an axis"
            )
        return found
