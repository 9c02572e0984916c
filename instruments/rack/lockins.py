"""An SR830 or SR86x: its filter, its status, and X and Y from one instant. Nothing is set."""

import math
from dataclasses import dataclass, replace
from typing import Any

from scipy.special import gammainccinv

from mesoq.errors import FaultError, InputError
from mesoq.instruments.rack.opening import Connection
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
_SR86_SYNC_BITS = 1 << 5 | 1 << 6


@dataclass(frozen=True)
class Setup:
    time_constant: float
    poles: int
    sync_period: float
    amplitude: float
    problems: tuple[str, ...] = ()

    def settling_time(self, remainder: float) -> float:
        """After t, a step through n equal RC poles lacks Q(n, t / tau) of its height."""
        return self.time_constant * float(gammainccinv(self.poles, remainder)) + self.sync_period

    def agrees(self, other: "Setup") -> bool:
        """An external reference wanders, and the sync filter's period with it."""
        near = math.isclose(self.sync_period, other.sync_period, rel_tol=0.01)
        return near and self == replace(other, sync_period=self.sync_period)


class Lockin:
    """``in_amperes`` says that the station expects its current input, with no preamplifier."""

    def __init__(self, name: str, connection: Connection, in_amperes: bool) -> None:
        if connection.model not in _TROUBLE:
            raise InputError(f"{name} must be an SR830, SR860 or SR865 to serve as the readout")
        self.name, self._link, self._model = name, connection.link, str(connection.model)
        self._driver: Any = connection.instrument
        self._in_amperes, self._faults = in_amperes, 0
        self.setup = Setup(math.nan, 0, 0.0, math.nan)

    def begin(self) -> None:
        """As a wait begins: forget old trouble, and see how the lock-in is set now."""
        self._link.call(self._status)
        for _ in range(4):
            earlier, self.setup = self.setup, self._link.call(self._ask_setup)
            if self.setup.agrees(earlier):  # a change counts once it has been said twice
                self._faults = self._link.faults
                return
        raise FaultError(f"the settings of {self.name} keep changing")

    def read(self) -> tuple[float, float]:
        for problem in self.setup.problems:
            raise FaultError(problem)
        x, y = self._link.call(self._snap)
        status = self._link.call(self._status)
        if self._link.call(self._touched) and not self.setup.agrees(
            self._link.call(self._ask_setup)
        ):
            raise Spoiled(f"{self.name} was set differently during the wait")
        if self._link.faults != self._faults:  # the lost reply may have been the status
            raise Spoiled(f"the link to {self.name} failed during the reading")
        trouble = {text for bit, text in _TROUBLE[self._model].items() if status >> bit & 1}
        if trouble:
            raise Spoiled(f"{self.name} reports {' and '.join(sorted(trouble))}")
        return x, y

    def problems(self) -> list[str]:
        try:
            return self._link.call(self._ask_for_problems)
        except FaultError as error:
            return [str(error)]

    def _snap(self) -> tuple[float, float]:
        snap = self._driver.snap if self._model == "SR830" else self._driver.get_values
        x, y = snap("X", "Y")
        return float(x), float(y)

    def _status(self) -> int:
        status = int(self._driver.ask("LIAS?"))
        if self._model == "SR830":
            return status
        if not self.setup.sync_period:
            status &= ~_SR86_SYNC_BITS
        # An overload that never ended might not be latched a second time.
        return status | int(self._driver.ask("CUROVLDSTAT?"))

    def _touched(self) -> int:
        """Bit 6 of the event register latches any key or knob on the front panel."""
        return int(self._driver.ask("*ESR? 6"))

    def _ask_setup(self) -> Setup:
        driver = self._driver
        time_constant, poles = driver.time_constant(), driver.filter_slope() // 6
        # The sync filter averages over one period. Without a reference, the status objects.
        frequency = driver.frequency() if self._is_on("sync_filter") else 0.0
        period = 1 / frequency if frequency else 0.0
        problems = tuple(self._ask_for_problems())
        return Setup(time_constant, poles, period, driver.amplitude(), problems)

    def _is_on(self, parameter: str) -> bool:
        return bool(self._driver.parameters[parameter].get().lower() == "on")

    def _ask_for_problems(self) -> list[str]:
        driver, found = self._driver, []
        if self._model == "SR830":
            current, offset = driver.input_config().startswith("I"), driver.X_offset()[0]
        else:
            current = driver.signal_input() == "current"
            offset = int(driver.ask("COFA? 0")) and driver.X_offset()
            if self._is_on("adv_filter"):
                found.append("has its advanced filter on; the waits are known for RC filters only")
        if current and not self._in_amperes:
            found.append("is set to a current input, where the station expects a voltage")
        if self._in_amperes and not current:
            found.append(
                "is set to a voltage input, but a gain_V_per_A of 1 means its current input"
            )
        if offset:
            found.append("has an offset on X; turn it off")
        if driver.harmonic() != 1:
            found.append("is not set to the first harmonic")
        return [f"{self.name} {problem}" for problem in found]
