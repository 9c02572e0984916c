"""What sets the SR830 and the SR86x lock-ins apart."""

import math
import time
from functools import partial
from typing import Any, ClassVar

import numpy as np

from mesoq.errors import InputError
from mesoq.instruments.rack.connections import Connection
from mesoq.instruments.rack.lockins import Lockin, Phasors, Role
from mesoq.instruments.readings import Spoiled

# The harmonics of the mains that each setting takes out.
_NOTCHES = {"off": (), "line in": (1,), "2x line in": (2,), "both": (1, 2)}
_NOTCH_Q = 4
_LARGEST_LOSS = 0.01  # of X, to a line notch
_TEXT_VALUES = 32  # in one reply: half a second at 9,600 baud
_SYNC_BITS = 0b110_0000  # in an SR86x's status
_STOPPING_S = 2.0  # for which an SR86x may go on capturing, to fill its last block
_SAMPLE_BYTES = 8
_BLOCK_BYTES = 2048
_LARGEST_FETCH_KB = 64


def notch_loss(frequency: float, harmonics: tuple[int, ...]) -> float:
    """The share of X that line notches take at this frequency, on 50 or on 60 Hz mains.

    A notch at f0 passes H = (1 - u^2) / (1 - u^2 + i u / Q), with u = f / f0.
    """
    u = frequency / np.outer([50, 60], harmonics)
    passed = (1 - u**2) / (1 - u**2 + 1j * u / _NOTCH_Q)
    return 1 - float(passed.prod(axis=1).real.min())


class Sr830(Lockin):
    """Its two buffers hold what its two displays show."""

    trouble: ClassVar = {
        0: "an input overload",
        1: "a filter overload",
        2: "an output overload",
        3: "an unlocked reference",
        5: "a changed time constant",
    }
    recorded = ("input_config", "notch_filter", "reserve")
    buffer_settings = ("SRAT", "SEND", "TSTR", "FAST", "SPTS")
    reading_share = 3 / 5
    trigger_lag_s = 0.002  # it samples on a clock of its own, at 512 Hz

    def buffer_problems(self) -> list[str]:
        """The displays must show X and Y."""
        shown = [int(code) for n in (1, 2) for code in self._driver.ask(f"DDEF? {n}").split(",")]
        if shown == [0, 0, 0, 0]:
            return []
        return [f"{self.name} must display X and Y, with no ratio, since its buffers store those"]

    def shortest_dwell(self) -> float:
        """One tick of its clock."""
        return self.trigger_lag_s

    def stop(self) -> None:
        """Pause the scan."""
        self._driver.write("PAUS")

    def _start_buffer(self, rows: int) -> None:
        """One scan on triggers, which sends nothing by itself."""
        self._driver.write("REST")
        self._set(SRAT=14, SEND=0, TSTR=0, FAST=0)
        self._driver.write("STRT")

    def _count(self) -> int:
        return self._code("SPTS?")

    def _fetch(self, rows: int) -> Phasors:
        return self._display(1, rows) + 1j * self._display(2, rows)

    def _display(self, display: int, rows: int) -> Phasors:
        if not self._is_serial:
            handle = self._driver.visa_handle
            handle.write(f"TRCB? {display},0,{rows}")
            return np.frombuffer(handle.read_bytes(4 * rows), "<f4").astype(complex)
        # The manual advises against binary data over RS-232. A call for each part shows the
        # link that the driver does not hang.
        values = []
        for first in range(0, rows, _TEXT_VALUES):
            count = min(_TEXT_VALUES, rows - first)
            values += self.link.call(partial(self._text, f"TRCA? {display},{first},{count}", count))
        return np.array(values, complex)

    def _text(self, question: str, count: int) -> list[float]:
        words = self._driver.ask(question).rstrip(", \r\n").split(",")
        if len(words) != count:
            raise ValueError(f"it sends {len(words)} values for {count}")
        return [float(word) for word in words]

    def _snap(self) -> Any:
        return self._driver.snap("X", "Y")

    def _reads_current(self) -> bool:
        return bool(self._driver.input_config().startswith("I"))

    def _offsets(self) -> tuple[float, float]:
        return self._driver.X_offset()[0], self._driver.Y_offset()[0]

    def _ask_for_circuit_problems(self, role: Role) -> list[str]:
        if notches := _NOTCHES[self._driver.notch_filter()]:
            hertz = self.frequency()
            if not (loss := notch_loss(hertz, notches)) <= _LARGEST_LOSS:
                return [f"has a line notch on, which takes up to {loss:.0%} of X at {hertz:g} Hz"]
        return []


class Sr86x(Lockin):
    """Its capture is read in kilobytes, once it has stopped."""

    trouble: ClassVar = {
        0: "an output overload",
        1: "an output overload",
        3: "an unlocked reference",
        4: "an input overload",
        5: "a frequency that its sync filter cannot follow",
        6: "a sync filter overload",
    }
    recorded = ("signal_input", "input_range", "sine_outdc")
    buffer_settings = ("CAPTURECFG", "CAPTURELEN", "CAPTURESTAT", "CAPTUREBYTES")
    reading_share = 4 / 6

    def buffer_problems(self) -> list[str]:
        """It has no transfer of blocks over RS-232."""
        if not self._is_serial:
            return []
        return [
            f"{self.name} cannot send its capture over RS-232; "
            "connect it by Ethernet, USB or GPIB, or remove trigger"
        ]

    def shortest_dwell(self) -> float:
        """Two samples at the fastest rate, which depends on the time constant."""
        return 2 / self._number("CAPTURERATEMAX?")

    def stop(self) -> None:
        """End the capture, and wait until it has ended: reading it sooner is an error."""
        self._driver.write("CAPTURESTOP")
        deadline = time.monotonic() + _STOPPING_S
        while time.monotonic() < deadline:
            if not self._code("CAPTURESTAT?") & 1:
                return
            time.sleep(0.002)
        raise Spoiled(f"{self.name} does not stop its capture")

    def _start_buffer(self, rows: int) -> None:
        self.stop()
        blocks = _SAMPLE_BYTES * rows // _BLOCK_BYTES + 2
        self._driver.write("CAPTURERATE 0")
        self._set(CAPTURECFG=1, CAPTURELEN=2 * blocks)
        self._driver.write("CAPTURESTART ONE, SAMP")

    def _count(self) -> int:
        return self._code("CAPTUREBYTES?") // _SAMPLE_BYTES

    def _fetch(self, rows: int) -> Phasors:
        """The driver's own reader drops zeros, and so mixes X with Y."""
        handle = self._driver.visa_handle
        data = b""
        kilobytes = math.ceil(_SAMPLE_BYTES * rows / 1024)
        for offset in range(0, kilobytes, _LARGEST_FETCH_KB):
            handle.write(f"CAPTUREGET? {offset}, {min(_LARGEST_FETCH_KB, kilobytes - offset)}")
            mark = handle.read_bytes(2)
            if mark[:1] != b"#":
                raise ValueError(f"a block begins with {mark!r}")
            data += handle.read_bytes(int(handle.read_bytes(int(mark[1:]))))
        return np.frombuffer(data, "<c8", rows).astype(complex)

    def _status(self) -> int:
        status = super()._status()
        if not self.state.filter.average_s:
            status &= ~_SYNC_BITS
        # An overload that never ended might not be latched a second time.
        return status | self._code("CUROVLDSTAT?")

    def _snap(self) -> Any:
        return self._driver.get_values("X", "Y")

    def _reads_current(self) -> bool:
        return bool(self._driver.signal_input() == "current")

    def _offsets(self) -> tuple[float, float]:
        x = self._code("COFA? 0") and self._driver.X_offset()
        return x, self._code("COFA? 1") and self._driver.Y_offset()

    def _ask_for_filter_problems(self) -> list[str]:
        if self._driver.adv_filter().lower() == "on":
            return ["has its advanced filter on; the waits are known for RC filters only"]
        return []

    def _ask_for_circuit_problems(self, role: Role) -> list[str]:
        found = [
            f"has its ratio function on, which divides {part}; turn it off"
            for code, part in enumerate("XY")
            if self._code(f"CRAT? {code}")
        ]
        if role.unbiased and (level := self._number("SOFF?")):
            found.append(
                f"adds a DC level of {level:g} V to its sine output, which biases the sample; "
                "set it to 0, or declare sine_outdc as an axis"
            )
        return found


LOCKINS: dict[str | None, type[Lockin]] = {"SR830": Sr830, "SR86": Sr86x}


def lockin_on(connection: Connection, role: Role | None = None) -> Lockin:
    """The lock-in of this connection's model."""
    if connection.model not in LOCKINS:
        raise InputError(
            f"{connection.link.name} must be an SR830, SR860 or SR865 to serve as a lockin; "
            "name any other meter's parameter as the signal"
        )
    return LOCKINS[connection.model](connection, role)
