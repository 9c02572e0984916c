"""The memories in which lock-ins take one sample of X and Y at each trigger."""

import math
import time
from abc import ABC, abstractmethod
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pyvisa.resources import SerialInstrument

from mesoq.instruments.rack.lockins import Lockin
from mesoq.instruments.readings import Spoiled

Phasors = NDArray[np.complex128]
_STORING_S = 0.02  # by which the last sample may come after the list has ended
_STOPPING_S = 2.0  # for which an SR86x may go on capturing, to fill its last block
_SAMPLE_BYTES = 8
_BLOCK_BYTES = 2048
_LARGEST_FETCH_KB = 64
_TEXT_VALUES = 32  # in one reply: half a second at 9,600 baud


class Buffer(ABC):
    """A lock-in's memory. Each method talks, and is run within a call of ``link``."""

    needed: ClassVar[tuple[str, ...]]  # the settings and states that a block will ask for

    def __init__(self, lockin: Lockin) -> None:
        self.name = lockin.name
        self.link = lockin.link
        self._driver = lockin.driver
        self._is_serial = isinstance(self._driver.visa_handle, SerialInstrument)

    def collect(self, rows: int) -> Phasors:
        """Stop, and return X + iY of each sample. Raises ``Spoiled`` unless each row has one."""
        count = self.count()
        if 0 < count < rows:
            time.sleep(_STORING_S)
            count = self.count()
        self.stop()
        if not count:
            raise Spoiled(f"{self.name} got no triggers; check the cable and trigger.port")
        if count != rows:
            raise Spoiled(f"{self.name} got {count} triggers for {rows} points; check the cable")
        return self._fetch(rows)

    def require_readable(self) -> None:
        """Ask for each setting that a block needs, so that a failure comes before any move."""
        for setting in self.needed:
            int(self._driver.ask(f"{setting}?"))

    @abstractmethod
    def shortest_dwell(self) -> float:
        """The fewest seconds between two triggers."""

    @abstractmethod
    def problems(self) -> list[str]:
        """Why the buffer would not give X and Y."""

    @abstractmethod
    def arm(self, rows: int) -> bool:
        """Empty the buffer and start it, with room for too many triggers. Says if it is empty."""

    @abstractmethod
    def count(self) -> int:
        """The samples that it holds."""

    @abstractmethod
    def stop(self) -> None:
        """Take no more samples."""

    @abstractmethod
    def _fetch(self, rows: int) -> Phasors: ...

    def _set(self, **codes: int) -> None:
        """Make these settings, and read them back."""
        for setting, code in codes.items():
            self._driver.write(f"{setting} {code}")
        for setting, code in codes.items():
            if (found := int(self._driver.ask(f"{setting}?"))) != code:
                raise Spoiled(f"{self.name} has {setting} at {found}, and does not take {code}")


class Sr86xCapture(Buffer):
    """An SR86x's capture, which is read in kilobytes once it has stopped."""

    needed = ("CAPTURECFG", "CAPTURELEN", "CAPTURESTAT", "CAPTUREBYTES")

    def shortest_dwell(self) -> float:
        """Two samples at the fastest rate, which depends on the time constant."""
        return 2 / float(self._driver.ask("CAPTURERATEMAX?"))

    def problems(self) -> list[str]:
        """It has no transfer of blocks over RS-232."""
        if not self._is_serial:
            return []
        return [
            f"{self.name} cannot send its capture over RS-232; "
            "connect it by Ethernet, USB or GPIB, or remove trigger"
        ]

    def arm(self, rows: int) -> bool:
        """Start a capture of X and Y. Says if it is empty."""
        self.stop()
        blocks = _SAMPLE_BYTES * rows // _BLOCK_BYTES + 2
        self._driver.write("CAPTURERATE 0")
        self._set(CAPTURECFG=1, CAPTURELEN=2 * blocks)
        self._driver.write("CAPTURESTART ONE, SAMP")
        return self.count() == 0

    def count(self) -> int:
        """The samples that it holds."""
        return int(self._driver.ask("CAPTUREBYTES?")) // _SAMPLE_BYTES

    def stop(self) -> None:
        """End the capture, and wait until it has ended: reading it sooner is an error."""
        self._driver.write("CAPTURESTOP")
        deadline = time.monotonic() + _STOPPING_S
        while time.monotonic() < deadline:
            if not int(self._driver.ask("CAPTURESTAT?")) & 1:
                return
            time.sleep(0.002)
        raise Spoiled(f"{self.name} does not stop its capture")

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


class Sr830Buffers(Buffer):
    """An SR830's two buffers, which hold what its two displays show."""

    needed = ("SRAT", "SEND", "TSTR", "FAST", "SPTS")

    def shortest_dwell(self) -> float:
        """It takes at most 512 triggers a second."""
        return 0.002

    def problems(self) -> list[str]:
        """The displays must show X and Y."""
        shown = [[int(code) for code in self._driver.ask(f"DDEF? {n}").split(",")] for n in (1, 2)]
        if shown == [[0, 0], [0, 0]]:
            return []
        return [f"{self.name} must display X and Y, with no ratio, since its buffers store those"]

    def arm(self, rows: int) -> bool:
        """Start one scan on triggers, which sends nothing by itself. Says if it is empty."""
        self._driver.write("REST")
        self._set(SRAT=14, SEND=0, TSTR=0, FAST=0)
        self._driver.write("STRT")
        return self.count() == 0

    def count(self) -> int:
        """The samples that it holds."""
        return int(self._driver.ask("SPTS?"))

    def stop(self) -> None:
        """Take no more samples."""
        self._driver.write("PAUS")

    def _fetch(self, rows: int) -> Phasors:
        x, y = (np.array(self._display(display, rows), float) for display in (1, 2))
        signal: Phasors = x + 1j * y
        return signal

    def _display(self, display: int, rows: int) -> list[float]:
        if not self._is_serial:
            self._driver.visa_handle.write(f"TRCB? {display},0,{rows}")
            return list(np.frombuffer(self._driver.visa_handle.read_bytes(4 * rows), "<f4"))
        # The manual advises against binary data over RS-232. A call for each part shows the
        # link that the driver does not hang.
        parts = [(first, min(_TEXT_VALUES, rows - first)) for first in range(0, rows, _TEXT_VALUES)]
        return [x for part in parts for x in self.link.call(partial(self._text, display, *part))]

    def _text(self, display: int, first: int, count: int) -> list[float]:
        words = self._driver.ask(f"TRCA? {display},{first},{count}").rstrip(", \r\n").split(",")
        if len(words) != count:
            raise ValueError(f"it sends {len(words)} values for {count}")
        return [float(word) for word in words]


def buffer_of(lockin: Lockin) -> Buffer:
    """The memory of this model."""
    return Sr830Buffers(lockin) if lockin.model == "SR830" else Sr86xCapture(lockin)
