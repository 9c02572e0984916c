"""Hardware timing: a QDAC-II plays a block as lists, and triggers the lock-ins' buffers."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import FaultError, InputError
from mesoq.instruments.blocks import Block, ListLimits, Trace
from mesoq.instruments.rack.link import Interrupted, together
from mesoq.instruments.rack.lockins import Lockin
from mesoq.instruments.rack.qdac2 import Qdac2Channel, awaited_trigger
from mesoq.instruments.rack.readout import Readout
from mesoq.instruments.rack.sources import Source
from mesoq.instruments.readings import Reading, Spoiled
from mesoq.typing import Floats

LONGEST_S = 6.0  # for which a list plays on after its link is lost
MOST_ROWS = 16_000  # an SR830 holds 16,383 samples, and an extra trigger must find room
_SHORTEST_DWELL_S = 1e-4
_START, _MARK = 13, 14  # internal triggers: the last two that the driver hands out
_PULSE_S = 2e-6
_LATE_S = 1.0  # by which a list may end later than planned
_CHANNELS = 24


class Lists:
    """The list generators of the QDAC-II channels that drive the gates, in the gates' order.

    ``unless_stopped`` is the guard's: it runs an action, unless parking has begun.
    """

    def __init__(
        self,
        gates: Sequence[Source],
        port: int,
        unless_stopped: Callable[[Callable[[], None]], object],
    ) -> None:
        self._gates = [gate for gate in gates if isinstance(gate, Qdac2Channel)]
        if len(self._gates) < len(gates):
            raise InputError("trigger needs every gate on one QDAC-II")
        self.link, self._port = gates[0].link, port
        self._dac: Any = gates[0].channel.root_instrument
        self._unless_stopped = unless_stopped
        # The last point of each loaded channel. None: another process may have left lists.
        self._loaded: dict[int, float] | None = None
        self._loaded_at = -1  # the link's count of faults as the block was loaded
        self._others_checked = False

    def problems(self) -> list[str]:
        """Other channels that the triggers of a block would start."""
        if self._others_checked:
            return []
        others = sorted(set(range(1, _CHANNELS + 1)) - {gate.number for gate in self._gates})
        found = [
            f"channel {number} of {self.link.name} waits for an internal trigger that lists use "
            f"({_START} or {_MARK}); give it another"
            for number in others
            if self.link.call(partial(awaited_trigger, self._dac, number, "dc"))
            in (f"int{_START}", f"int{_MARK}")
        ]
        self._others_checked = not found
        return found

    def load(self, block: Block) -> None:
        """Upload the block and read it back. Nothing is armed, and nothing moves."""
        moves = np.ptp(block.volts, axis=0) > 0
        moves[0] |= not moves.any()  # one list must run, since it gives the triggers
        self.link.call(self._errors)  # old ones are not this block's
        self._loaded_at = self.link.faults
        for column in np.flatnonzero(moves).tolist():  # the interlocks are read in between
            gate = self._gates[column]
            volts = block.volts[:, column] / gate.divider
            self._unless_stopped(partial(self._upload, gate.number, volts, block.dwell_s))
            if not self.link.read_back(partial(self._holds, gate, volts, block.dwell_s)):
                raise Spoiled(f"{self.link.name} does not read back the list that it was sent")
            # The start goes straight to the first point. A restart from now on erases the list.
            if not any(
                abs(gate.read() - block.volts[0, column]) <= 2 * gate.resolution for _ in range(2)
            ):
                raise FaultError(
                    f"channel {gate.number} of {self.link.name} has left the start of its list"
                )
        route = [
            f"outp:trig{self._port}:{line}" for line in (f"sour int{_MARK}", f"widt {_PULSE_S:g}")
        ]
        self._unless_stopped(
            partial(self._write, [f"sour{self._first}:dc:mark:send {_MARK}", *route])
        )
        if errors := self.link.read_back(self._errors):
            raise Spoiled(f"{self.link.name} reports {errors} for a list")

    def start(self) -> None:
        """Arm the lists for one start, and give it. A second would jump back to the first point."""
        arm = [f"dc:trig:sour int{_START}", "dc:init"]
        lines = [f"sour{number}:{line}" for number in list(self._loaded or ()) for line in arm]
        try:
            self._unless_stopped(partial(self._write, [*lines, f"tint {_START}"], self._loaded_at))
        except Interrupted as error:
            raise Spoiled(str(error)) from error

    def playing(self) -> bool:
        """Whether the list that gives the triggers still runs."""
        question = f"sour{self._first}:list:ncl?"
        return self.link.read_back(lambda: bool(int(self._dac.ask(question))))

    def stop(self) -> None:
        """End and disarm the lists where they are, and return their channels to fixed mode."""
        if self._loaded != {}:
            self.link.call(self._stop)

    @property
    def _first(self) -> int:
        return min(list(self._loaded or ()), default=self._gates[0].number)

    def _stop(self) -> None:
        if self._loaded is None:
            numbers = [gate.number for gate in self._gates]
            self._loaded = {n: math.nan for n in numbers if self._holds_a_block(n)}
        if not self._loaded:
            return
        halt = ("dc:init:cont off", "dc:trig:sour hold", "dc:abor")
        self._write([f"sour{number}:{line}" for line in halt for number in self._loaded])
        for number, last in self._loaded.items():
            level = self._steady_level(number, last)
            # Fixed mode has a setpoint of its own, so the level follows in the same packet.
            lines = ["volt:mode fix", f"volt {level!r}", "dc:mark:send 0", "dc:trig:sour imm"]
            self._write([f"sour{number}:{line}" for line in lines])
        self._loaded = {}

    def _errors(self) -> str:
        """The error queue, which asking empties."""
        reply = str(self._dac.errors()).strip()
        return reply[:100] if int(reply.partition(",")[0]) else ""

    def _holds_a_block(self, number: int) -> bool:
        mode = self._dac.ask(f"sour{number}:volt:mode?").strip().lower()[:3]
        return {"lis": True, "fix": False, "swe": False}[mode]

    def _steady_level(self, number: int, earlier: float) -> float:
        """It is written back, so it counts only if it was expected, or once it is said twice."""
        for _ in range(100):
            level = float(self._dac.ask(f"sour{number}:volt?"))
            if abs(level - earlier) <= 2e-5:
                return level
            earlier = level
        raise FaultError(f"channel {number} of {self.link.name} does not stop its list")

    def _upload(self, number: int, volts: Floats, dwell_s: float) -> None:
        self._loaded = {**(self._loaded or {}), number: float(volts[-1])}
        # The points travel as float32, and none may round past the checked extremes.
        points = volts.astype(np.float32)
        past = (points > volts.max()) | (points < volts.min())
        inward = np.copysign(np.inf, volts - points).astype(np.float32)
        points = np.where(past, np.nextafter(points, inward), points)
        before = ["dc:trig:sour hold", "dc:init:cont off", "volt:mode list"]
        after = [
            "list:tmod auto",
            f"list:dwel {dwell_s:.6f}",
            "dc:del 0",
            "list:dir up",
            "list:coun 1",
        ]
        self._write([f"sour{number}:{line}" for line in before])
        self.link.send(partial(self._dac.write_floats, f"sour{number}:list:volt ", points))
        self._write([f"sour{number}:{line}" for line in after])

    def _holds(self, gate: Qdac2Channel, volts: Floats, dwell_s: float) -> bool:
        def ask(what: str) -> str:
            return str(self._dac.ask(f"sour{gate.number}:list:{what}?"))

        held = np.array(ask("volt").split(","), dtype=float)
        slack = gate.resolution / gate.divider
        same = held.shape == volts.shape and bool(np.all(np.abs(held - volts) <= slack))
        return same and abs(float(ask("dwel")) - dwell_s) < 1e-6 and int(ask("coun")) == 1

    def _write(self, lines: list[str], since: int | None = None) -> None:
        self.link.send(partial(self._dac.write, "\n".join(lines)), since)


class Buffer:
    """A lock-in's memory, taking one sample of X and Y at each trigger: an SR86x's capture.

    Each method talks, and is run within a call of the lock-in's link.
    """

    def __init__(self, lockin: Lockin) -> None:
        self.name, self.link, self._driver = lockin.name, lockin.link, lockin.driver

    def shortest_dwell(self) -> float:
        """The fewest seconds between two triggers."""
        return 2 / float(self._driver.ask("CAPTURERATEMAX?"))

    def problems(self) -> list[str]:
        """Settings under which the buffer would not hold X and Y."""
        return []

    def arm(self, rows: int) -> bool:
        """Empty the buffer and start it, with room for too many triggers. Says if it is empty."""
        kilobytes = 2 * (8 * rows // 2048 + 2)
        for line in ("CAPTURESTOP", "CAPTURECFG 1", f"CAPTURELEN {kilobytes}"):
            self._driver.write(line)
        self._driver.write("CAPTURESTART ONE, SAMP")
        return self.count() == 0

    def count(self) -> int:
        """The samples that it holds."""
        return int(self._driver.ask("CAPTUREBYTES?")) // 8

    def stop(self) -> None:
        """Take no more samples."""
        self._driver.write("CAPTURESTOP")

    def fetch(self, rows: int) -> NDArray[np.complex128]:
        """X + iY of each sample. The driver's own reader drops zeros, and so mixes X with Y."""
        handle, data, kilobytes = self._driver.visa_handle, b"", math.ceil(8 * rows / 1024)
        for offset in range(0, kilobytes, 64):
            handle.write(f"CAPTUREGET? {offset}, {min(64, kilobytes - offset)}")
            mark = handle.read_bytes(2)
            if mark[:1] != b"#":
                raise ValueError(f"a block begins with {mark!r}")
            data += handle.read_bytes(int(handle.read_bytes(int(mark[1:]))))
        return np.frombuffer(data, "<c8", rows).astype(complex)


class Sr830Buffer(Buffer):
    """An SR830's two buffers, which hold what its two displays show."""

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
        """Empty the buffers and start them. Says if they are empty."""
        for line in ("SRAT 14", "SEND 0", "TSTR 0", "REST", "STRT"):
            self._driver.write(line)
        return self.count() == 0

    def count(self) -> int:
        """The samples that it holds."""
        return int(self._driver.ask("SPTS?"))

    def stop(self) -> None:
        """Take no more samples."""
        self._driver.write("PAUS")

    def fetch(self, rows: int) -> NDArray[np.complex128]:
        """X + iY of each sample."""
        handle, parts = self._driver.visa_handle, []
        for display in (1, 2):
            handle.write(f"TRCB? {display},0,{rows}")
            parts.append(np.frombuffer(handle.read_bytes(4 * rows), "<f4").astype(float))
        signal: NDArray[np.complex128] = parts[0] + 1j * parts[1]
        return signal


class Player:
    """Carries out blocks from lists, and lets only a whole, undisturbed one pass as data."""

    def __init__(self, lists: Lists, readout: Readout) -> None:
        self._lists, self._readout = lists, readout
        self._buffers = [
            (Sr830Buffer if meter.model == "SR830" else Buffer)(meter) for meter in readout.lockins
        ]

    def problems(self) -> list[str]:
        """Why no block could be played."""
        found = together((buffer.link, buffer.problems) for buffer in self._buffers)
        return [problem for each in found for problem in each] + self._lists.problems()

    def limits(self, moving: int) -> ListLimits:
        """What can be played. The overhead is counted in replies, at the links' present speed."""
        dac, meters = math.inf, math.inf
        for _ in range(3):
            began = time.perf_counter()
            dwells = together((buffer.link, buffer.shortest_dwell) for buffer in self._buffers)
            between = time.perf_counter()
            self._lists.playing()
            meters, dac = min(meters, between - began), min(dac, time.perf_counter() - between)
        overhead = (7 * moving + 8) * dac + 3 * meters + 0.04 * moving
        return ListLimits(max(*dwells, _SHORTEST_DWELL_S), MOST_ROWS, LONGEST_S, overhead)

    def play(self, block: Block, wait_until: Callable[[float], None]) -> Trace:
        """One reading at the end of each row. Raises ``Spoiled`` if the block is no data."""
        rows, dwell = len(block.volts), math.ceil(block.dwell_s * 1e6 - 1e-6) / 1e6
        if rows > MOST_ROWS:
            raise InputError(f"a list may hold at most {MOST_ROWS:,} points")
        try:
            armed = [(b, b.link.start(partial(b.arm, rows))) for b in self._buffers]
            self._readout.begin(meanwhile=partial(self._lists.load, Block(block.volts, dwell)))
            for buffer, empty in armed:
                if not buffer.link.result(empty):
                    raise Spoiled(f"{buffer.name} is triggered although no list plays")
            wait_until(0.0)
            self._lists.start()
            began = time.perf_counter()
            self._await_end(began + rows * dwell, wait_until)
        except BaseException:
            with suppress(FaultError):  # the guard tries again, and reports it
                self._lists.stop()
            for buffer in self._buffers:
                buffer.link.start(buffer.stop, tries=1)
            raise
        fetching = [(b.link, b.link.start(partial(self._collect, b, rows))) for b in self._buffers]
        try:
            self._readout.verify(meanwhile=self._lists.stop)
        finally:  # a wrong count of triggers is the first thing to tell
            signals = [link.result(job) for link, job in fetching]
        conductance, raw = self._readout.converted(signals)
        self._require_sound(conductance, raw)
        moved_at = began + dwell * np.arange(rows, dtype=float)
        return Trace(moved_at, moved_at + dwell, conductance, raw)

    def _await_end(self, planned: float, wait_until: Callable[[float], None]) -> None:
        seconds = planned - time.perf_counter()
        self._lists.playing()  # once this is answered, the start has arrived
        latest = time.perf_counter() + 1.01 * seconds + _LATE_S
        wait_until(planned)
        while True:
            is_late = time.perf_counter() > latest
            if not self._lists.playing():
                return
            if is_late:
                raise Spoiled(f"the list on {self._lists.link.name} does not end")
            wait_until(time.perf_counter() + 0.005)

    @staticmethod
    def _collect(buffer: Buffer, rows: int) -> NDArray[np.complex128]:
        count = buffer.count()
        if 0 < count < rows:  # the last sample may be on its way into the memory
            time.sleep(0.02)
            count = buffer.count()
        buffer.stop()
        if not count:
            raise Spoiled(f"{buffer.name} got no triggers; check the cable and trigger.port")
        if count != rows:
            raise Spoiled(f"{buffer.name} got {count} triggers for {rows} points; check the cable")
        return buffer.fetch(rows)

    def _require_sound(self, conductance: Floats, raw: Mapping[str, Floats]) -> None:
        """The checks of a settled reading, on the block's median and on its last one."""
        if not all(np.isfinite(values).all() for values in raw.values()):
            raise Spoiled("a lock-in's buffer holds something that is no number")
        medians = {name: float(np.median(values)) for name, values in raw.items()}
        typical = Reading(float(np.sort(conductance)[len(conductance) // 2]), medians)
        self._readout.require_possible(typical)
        last = {name: float(values[-1]) for name, values in raw.items()}
        self._readout.require_in_phase(Reading(float(conductance[-1]), last))
