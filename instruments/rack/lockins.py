"""A lock-in as a meter: its filter, its status, its buffer, and the settings that falsify X."""

import math
import time
from abc import abstractmethod
from itertools import compress
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pyvisa.resources import SerialInstrument

from mesoq.errors import FaultError
from mesoq.files import Json
from mesoq.instruments.rack.connections import Connection
from mesoq.instruments.rack.link import SpacedCheck
from mesoq.instruments.rack.meters import Filter, Meter
from mesoq.instruments.readings import Spoiled

Phasors = NDArray[np.complex128]
_LOOKS = 4  # at settings, of which two in a row must agree
_STORING_S = 0.02  # by which the last sample may come after the list has ended


class _State(NamedTuple):
    filter: Filter
    amplitude: float

    def agrees(self, other: "_State") -> bool:
        """Whether the two are set alike."""
        return self.filter.agrees(other.filter) and self.amplitude == other.amplitude


class Role(NamedTuple):
    """What the circuit of the conductance expects of a lock-in."""

    in_amperes: bool  # its current input, with no preamplifier
    unbiased: bool  # its sine output drives the sample, and no axis sets that output's DC level


class Lockin(Meter):
    """An SRS lock-in, of whose settings mesoq changes only those of the buffer.

    With no ``role`` it reads a further channel, and may be set as its user likes. The buffer
    takes one sample of X and Y at each trigger.
    """

    trouble: ClassVar[dict[int, str]]  # by the bits of LIAS?, which stay set until they are read
    recorded: ClassVar[tuple[str, ...]]  # parameters that only this model has
    buffer_settings: ClassVar[tuple[str, ...]]  # and states, which a block will ask for
    trigger_lag_s = 0.0  # by which a sample may come after its trigger

    def __init__(self, connection: Connection, role: Role | None) -> None:
        self.link = connection.link
        self.name = self.link.name
        self._driver: Any = connection.instrument
        self._is_serial = isinstance(self._driver.visa_handle, SerialInstrument)
        self._role = role
        self._faults = 0
        self._inspect = SpacedCheck([self.link], self._ask_for_problems)
        self.state = _State(Filter(math.nan, 0), math.nan)  # as `begin` found it
        self._found: list[str] = []
        self.follows = False  # an external reference, as the last look at its settings found

    def begin(self) -> None:
        """Clear the latched status, and read the filter and the excitation."""
        self._status()
        for _ in range(_LOOKS):
            earlier = self.state
            self.state = self._ask_state()
            if self.state.agrees(earlier):  # a change counts once it has been said twice
                self._found = self._inspect() and self._inspect()
                self.filter = self.state.filter
                self._faults = self.link.faults
                return
        raise FaultError(f"the settings of {self.name} keep changing")

    def sample(self) -> complex:
        """X and Y from one ``SNAP?``."""
        self._refuse_wrong_settings()
        x, y = self._snap()
        return complex(x, y)

    def verify(self) -> None:
        """Raise ``Spoiled`` after an overload, a lost reference, a turned knob or a lost reply."""
        self._refuse_wrong_settings()
        status = self._status()
        touched = self._code("*ESR? 6")  # latches any key or knob on the front panel
        if touched and (self._inspect(afresh=True) or not self.state.agrees(self._ask_state())):
            raise Spoiled(f"{self.name} was set differently during the wait")
        if self.link.faults != self._faults:  # the lost reply may have been the status
            raise Spoiled(f"the link to {self.name} failed during the reading")
        if trouble := {text for bit, text in self.trouble.items() if status >> bit & 1}:
            raise Spoiled(f"{self.name} reports {' and '.join(sorted(trouble))}")

    def problems(self) -> list[str]:
        """Settings that would falsify a reading."""
        return self._inspect()

    def frequency(self) -> float:
        """Of its reference, in Hz."""
        return self._number("FREQ?")

    def conditions(self) -> Json:
        """The excitation, the reference, the filter and the input."""
        (time_constant_s, poles, average_s), amplitude = self._ask_state()
        for name in ("amplitude", "frequency", "phase"):  # for the station's snapshot
            self._driver.parameters[name].get()
        named = ("sensitivity", "input_coupling", "harmonic", *self.recorded)
        return {
            "amplitude_V": amplitude,
            "frequency_Hz": self.frequency(),
            "phase_deg": self._number("PHAS?"),
            "reference": self._driver.reference_source().lower(),
            "time_constant_s": time_constant_s,
            "slope_dB_per_octave": 6 * poles,
            "sync_filter": bool(average_s),
        } | {name: self._driver.parameters[name].get() for name in named}

    # The buffer

    def require_readable_buffer(self) -> None:
        """Ask for each setting that a block needs, so that a failure comes before any move."""
        for setting in self.buffer_settings:
            self._code(f"{setting}?")

    @abstractmethod
    def buffer_problems(self) -> list[str]:
        """Why the buffer would not give X and Y."""

    @abstractmethod
    def shortest_dwell(self) -> float:
        """The fewest seconds between two triggers."""

    def arm(self, rows: int) -> bool:
        """Empty the buffer and start it, with room for too many triggers. Says if it is empty."""
        self._start_buffer(rows)
        return self._count() == 0

    @abstractmethod
    def stop(self) -> None:
        """Take no more samples."""

    def collect(self, rows: int) -> Phasors:
        """Stop, and return X + iY of each sample. Raises ``Spoiled`` unless each row has one."""
        count = self._count()
        if 0 < count < rows:
            time.sleep(_STORING_S)
            count = self._count()
        self.stop()
        if not count:
            raise Spoiled(f"{self.name} got no triggers; check the cable and trigger.port")
        if count != rows:
            raise Spoiled(f"{self.name} got {count} triggers for {rows} points; check the cable")
        return self._fetch(rows)

    def _set(self, **codes: int) -> None:
        """Make these settings, and read them back."""
        for setting, code in codes.items():
            self._driver.write(f"{setting} {code}")
        for setting, code in codes.items():
            if (found := self._code(f"{setting}?")) != code:
                raise Spoiled(f"{self.name} has {setting} at {found}, and does not take {code}")

    @abstractmethod
    def _start_buffer(self, rows: int) -> None: ...

    @abstractmethod
    def _count(self) -> int: ...

    @abstractmethod
    def _fetch(self, rows: int) -> Phasors: ...

    # The settings

    def _code(self, question: str) -> int:
        return int(self._driver.ask(question))

    def _number(self, question: str) -> float:
        return float(self._driver.ask(question))

    def _refuse_wrong_settings(self) -> None:
        for problem in self._found:
            raise FaultError(problem)

    def _status(self) -> int:
        return self._code("LIAS?")

    def _ask_state(self) -> _State:
        time_constant = self._driver.time_constant()
        poles = self._driver.filter_slope() // 6
        # The sync filter averages over one period. Without a reference, the status objects.
        frequency = self.frequency() if self._driver.sync_filter().lower() == "on" else 0.0
        # Not through the parameter, which a lab may have given its divider as a scale.
        amplitude = self._number("SLVL?")
        return _State(Filter(time_constant, poles, 1 / frequency if frequency else 0.0), amplitude)

    def _ask_for_problems(self) -> list[str]:
        source = self._driver.reference_source().lower()
        self.follows = source.startswith("ext")
        found = self._ask_for_filter_problems()
        if role := self._role:
            current = self._reads_current()
            offsets = self._offsets()
            found += self._ask_for_circuit_problems(role)
            if current and not role.in_amperes:
                found.append("is set to a current input, where the station expects a voltage")
            if role.in_amperes and not current:
                found.append(
                    "is set to a voltage input, but a gain_V_per_A of 1 means its current input"
                )
            found += [f"has an offset on {part}; turn it off" for part in compress("XY", offsets)]
            if self._driver.harmonic() != 1:
                found.append("is not set to the first harmonic")
            if source[:3] not in ("int", "ext"):
                found.append(
                    f"has its reference set to {source}; use the internal or an external one"
                )
        return [f"{self.name} {problem}" for problem in found]

    def _ask_for_filter_problems(self) -> list[str]:
        return []

    @abstractmethod
    def _ask_for_circuit_problems(self, role: Role) -> list[str]: ...

    @abstractmethod
    def _snap(self) -> tuple[float, float]: ...

    @abstractmethod
    def _reads_current(self) -> bool: ...

    @abstractmethod
    def _offsets(self) -> tuple[float, float]:
        """Those that it takes from X and from Y."""
