"""Hardware timing: a QDAC-II plays a block as lists, and triggers the lock-ins' buffers."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

import numpy as np

from mesoq.errors import FaultError, InputError
from mesoq.instruments.blocks import Block, ListLimits, Trace
from mesoq.instruments.guard.motion import Disagreement
from mesoq.instruments.guard.threads import Callback
from mesoq.instruments.rack.link import Interrupted, together
from mesoq.instruments.rack.lockins import Lockin
from mesoq.instruments.rack.qdac2 import DC_MARKS, RESOLUTION_V, Qdac2Channel, triggers_of
from mesoq.instruments.rack.readout import Readout
from mesoq.instruments.rack.sources import Source
from mesoq.instruments.readings import Reading, Spoiled
from mesoq.typing import Floats

LONGEST_S = 6.0  # for which a list plays on after its link is lost
MOST_ROWS = 16_000  # an SR830 holds 16,383 samples, and an extra trigger must find room
_SHORTEST_DWELL_S = 1e-4
_TICK_S = 1e-6  # of the QDAC-II's clock
_PULSE_S = 2 * _TICK_S
_LATE_S = 1.0  # by which a list may end later than planned
_CHANNELS = range(1, 25)
_PORTS = range(1, 6)
_TRIGGERS = range(1, 15)
_QUESTIONS_A_GATE = 5
_QUESTIONS_A_BLOCK = 9  # to the QDAC-II; the lock-ins get half as many
_LOOKS = 100  # at a level that still moves after its list was stopped
_SCAN_SPARING = 100  # looking for free triggers takes at most one part in so many of the time
_UPLOAD_S = 0.04  # for one channel's list, and for reading it back

Settings = dict[str, str | float]
Waiting = Callable[[float], None]
_LIST_SETTINGS: Settings = {
    "list:tmod": "auto",
    "list:dir": "up",
    "list:coun": 1,
    "dc:del": 0,
    **{f"dc:mark:{mark}": 0 for mark in DC_MARKS},
}


def _lines(channel: int, *commands: str) -> list[str]:
    return [f"sour{channel}:{command}" for command in commands]


def _under(path: str, settings: Settings) -> Settings:
    return {f"{path}:{name}": value for name, value in settings.items()}


class Lists:
    """The list generators of the QDAC-II channels that drive the gates, in the gates' order.

    ``unless_stopped`` is the guard's: it runs an action, unless parking has begun.
    ``without_handover`` is the keeper's: it reads a level that no other process has moved since.
    """

    def __init__(
        self,
        gates: Sequence[Source],
        port: int,
        unless_stopped: Callable[[Callback], object],
        without_handover: Callable[[Callable[[], float]], float],
    ) -> None:
        self._gates = [gate for gate in gates if isinstance(gate, Qdac2Channel)]
        if len(self._gates) < len(gates):
            raise InputError("trigger needs every gate on one QDAC-II")
        self.link = gates[0].link
        self._port = port
        self._dac = self._gates[0].dac
        self._unless_stopped = unless_stopped
        self._without_handover = without_handover
        # The last point of each loaded channel. None: another process may have left lists.
        self._loaded: dict[int, float] | None = None
        self._loaded_at = -1  # the link's count of faults as the block was loaded
        self._free: list[int] = []
        self._scanned_at: int | None = None  # the link's count of visits by then
        self._scan_due = 0.0
        self._taken: set[tuple[str, str | float, int]] = set()  # settings, with the faults by then
        self._start_trigger = 0

    def problems(self) -> list[str]:
        """Why no block could be played: its triggers are taken, or a setting cannot be read."""
        # Another program may have used the source, which only asking again can show.
        if self._scanned_at != self.link.visits or time.monotonic() > self._scan_due:
            self._scan()
        if len(self._free) > 1:
            return []
        return [
            f"lists need two internal triggers of {self.link.name}, and other channels or trigger "
            f"outputs leave {len(self._free)} of {len(_TRIGGERS)}; set those sources to hold"
        ]

    def load(self, block: Block, lead_s: float) -> None:
        """Upload the block and read it back. Nothing is armed, and nothing moves.

        The lock-ins are triggered ``lead_s`` before each row ends.
        """
        if self._scanned_at != self.link.visits and (found := self.problems()):
            raise FaultError(found[0])
        self._start_trigger, marker = self._free[:2]
        listed = block.listed
        self.link.call(self._errors)  # old ones are not this block's
        self._loaded_at = self.link.faults
        for column in listed:  # the interlocks are read in between
            gate = self._gates[column]
            volts = block.volts[:, column] / gate.divider
            self._unless_stopped(partial(self._upload, gate.number, volts))
            settings = _LIST_SETTINGS | {"list:dwel": round(block.dwell_s, 6)}
            if column == listed[0]:
                settings["dc:mark:sst" if lead_s else "dc:mark:send"] = marker
            self._set(_under(f"sour{gate.number}", settings))
            if not self.link.read_back(partial(self._holds, gate, volts)):
                raise Spoiled(f"{self.link.name} does not read back the list that it was sent")
            # The start goes straight to the first point. A restart from now on erases the list.
            if not any(
                abs(gate.read() - block.volts[0, column]) <= 2 * gate.resolution for _ in range(2)
            ):
                raise FaultError(
                    f"channel {gate.number} of {self.link.name} has left the start of its list"
                )
        delay_s = round(block.dwell_s - lead_s, 6) if lead_s else 0.0
        self._set(self._output_settings(delay_s, marker))
        if errors := self.link.read_back(self._errors):
            raise Spoiled(f"{self.link.name} reports {errors} for a list")

    def start(self) -> None:
        """Arm the lists for one start, and give it. A second would jump back to the first point."""
        lines = []
        for number in list(self._loaded or ()):
            lines += _lines(number, f"dc:trig:sour int{self._start_trigger}", "dc:init")
        lines.append(f"tint {self._start_trigger}")
        try:
            self._unless_stopped(partial(self._write, lines, self._loaded_at))
        except Interrupted as error:
            raise Spoiled(str(error)) from error

    def playing(self) -> bool:
        """Whether the list that gives the triggers still runs."""
        question = f"sour{self._first}:list:ncl?"
        return self.link.read_back(lambda: bool(int(self._dac.ask(question))))

    def require_loaded(self) -> None:
        """Refuse a source that has forgotten its lists. Its gates may well stand on them."""
        (first,) = (gate for gate in self._gates if gate.number == self._first)
        if self.link.read_back(first.ask_generator) != "list":
            raise Disagreement(f"{self.link.name} has lost its list, as after a power cut")

    def stop(self) -> None:
        """End and disarm the lists where they are, and return their channels to fixed mode."""
        if self._loaded != {}:
            self.link.call(self._stop)

    @property
    def _first(self) -> int:
        return min(list(self._loaded or ()), default=self._gates[0].number)

    def _stop(self) -> None:
        if self._loaded is None:
            self._loaded = {g.number: math.nan for g in self._gates if g.ask_generator() == "list"}
        if not self._loaded:
            return
        halt = ("dc:init:cont off", "dc:trig:sour hold", "dc:abor")
        self._write([f"sour{number}:{line}" for line in halt for number in self._loaded])
        for number, last in self._loaded.items():
            level = self._without_handover(partial(self._steady_level, number, last))
            # Fixed mode has a setpoint of its own, so the level follows in the same packet.
            fixed = _lines(number, "volt:mode fix", f"volt {level!r}", "dc:trig:sour imm")
            self._write(fixed + _lines(number, "dc:mark:sst 0", "dc:mark:send 0"))
        self._loaded = {}

    def _errors(self) -> str:
        """The error queue, which asking empties."""
        reply = str(self._dac.errors()).strip()
        return reply[:100] if int(reply.partition(",")[0]) else ""

    def _steady_level(self, number: int, earlier: float) -> float:
        """It is written back, so it counts only if it was expected, or once it is said twice."""
        for _ in range(_LOOKS):
            level = float(self._dac.ask(f"sour{number}:volt?"))
            if abs(level - earlier) <= RESOLUTION_V:
                return level
            earlier = level
        raise FaultError(f"channel {number} of {self.link.name} does not stop its list")

    def _upload(self, number: int, volts: Floats) -> None:
        self._loaded = (self._loaded or {}) | {number: float(volts[-1])}
        # The points travel as float32, and none may round past the checked extremes.
        points = volts.astype(np.float32)
        past = (points > volts.max()) | (points < volts.min())
        inward = np.copysign(np.inf, volts - points).astype(np.float32)
        points = np.where(past, np.nextafter(points, inward), points)
        self._write(_lines(number, "dc:trig:sour hold", "dc:init:cont off", "volt:mode list"))
        self.link.send(partial(self._dac.write_floats, f"sour{number}:list:volt ", points))

    def _holds(self, gate: Qdac2Channel, volts: Floats) -> bool:
        held = np.array(self._dac.ask(f"sour{gate.number}:list:volt?").split(","), dtype=float)
        slack = gate.resolution / gate.divider
        return held.shape == volts.shape and bool(np.all(np.abs(held - volts) <= slack))

    def _scan(self) -> None:
        """Find the internal triggers that nothing else waits for or fires, the last ones first."""
        began = time.monotonic()
        visits = self.link.visits
        taken = set()
        for number in set(_CHANNELS) - {gate.number for gate in self._gates}:
            taken |= self.link.call(partial(triggers_of, self._dac, number))
        for port in set(_PORTS) - {self._port}:
            source = self.link.call(partial(self._dac.ask, f"outp:trig{port}:sour?"))
            taken.add(source.strip().lower())
        # Each setting that a block will read back must be readable, whatever it holds now.
        needed = _under(f"sour{self._first}", _LIST_SETTINGS | {"list:dwel": 0})
        self.link.call(partial(self._differing, needed | self._output_settings(0.0, marker=0)))
        self._free = [number for number in reversed(_TRIGGERS) if f"int{number}" not in taken]
        self._taken.clear()
        self._scanned_at = visits if len(self._free) > 1 else None
        self._scan_due = began + _SCAN_SPARING * (time.monotonic() - began)

    def _output_settings(self, delay_s: float, marker: int) -> Settings:
        settings: Settings = {
            "widt": _PULSE_S,
            "pol": "norm",
            "del": delay_s,
            "sour": f"int{marker}",
        }
        return _under(f"outp:trig{self._port}", settings)

    def _set(self, settings: Settings) -> None:
        """Make these settings, whatever earlier use has left. Each is read back the first time."""
        lines = [f"{name} {value}" for name, value in settings.items()]
        self._unless_stopped(partial(self._write, lines))
        faults = self.link.faults
        new = {name: v for name, v in settings.items() if (name, v, faults) not in self._taken}
        for name in self.link.call(partial(self._differing, new)):
            raise Spoiled(f"{self.link.name} does not take the setting {name} {settings[name]}")
        self._taken.update((*setting, faults) for setting in new.items())

    def _differing(self, settings: Settings) -> list[str]:
        def differs(wanted: str | float, found: str) -> bool:
            if isinstance(wanted, str):
                return not found.strip().lower().startswith(wanted)
            return abs(float(found) - wanted) >= _TICK_S

        return [
            name for name, value in settings.items() if differs(value, self._dac.ask(f"{name}?"))
        ]

    def _write(self, lines: list[str], since: int | None = None) -> None:
        self.link.send(partial(self._dac.write, "\n".join(lines)), since)


class Player:
    """Carries out blocks from lists, and lets only a whole, undisturbed one pass as data."""

    def __init__(self, lists: Lists, readout: Readout) -> None:
        self._lists = lists
        self._readout = readout
        for meter in readout.meters:
            if not isinstance(meter, Lockin):
                raise InputError(
                    f"a list cannot read {meter.name}; with trigger, each channel must be X, Y, R "
                    "or P of an SR830 or SR86x"
                )
        self._lockins = readout.lockins
        together((lockin.link, lockin.require_readable_buffer) for lockin in self._lockins)

    def problems(self) -> list[str]:
        """Why no block could be played."""
        found = together((lockin.link, lockin.buffer_problems) for lockin in self._lockins)
        return list(chain(*found, self._lists.problems()))

    def limits(self, moving: int) -> ListLimits:
        """What can be played. The overhead is counted in replies, at the links' present speed."""
        dac = meters = math.inf
        for _ in range(3):
            began = time.perf_counter()
            dwells = together((lockin.link, lockin.shortest_dwell) for lockin in self._lockins)
            between = time.perf_counter()
            self._lists.playing()
            meters = min(meters, between - began)
            dac = min(dac, time.perf_counter() - between)
        overhead = moving * (_QUESTIONS_A_GATE * dac + _UPLOAD_S)
        overhead += _QUESTIONS_A_BLOCK * (dac + meters / 2)
        return ListLimits(max(*dwells, _SHORTEST_DWELL_S), MOST_ROWS, LONGEST_S, overhead)

    def play(self, block: Block, wait_until: Waiting) -> Trace:
        """One reading at the end of each row. Raises ``Spoiled`` if the block is no data."""
        rows = len(block.volts)
        lead_s = self._readout.trigger_lag_s
        dwell = math.ceil(block.dwell_s / _TICK_S - 1e-6) * _TICK_S
        if rows > MOST_ROWS:
            raise InputError(f"a list may hold at most {MOST_ROWS:,} points")
        try:
            load = partial(self._lists.load, Block(block.volts, dwell), lead_s)
            arming = [(lockin.link, partial(lockin.arm, rows)) for lockin in self._lockins]
            are_empty = together(arming, meanwhile=partial(self._readout.begin, meanwhile=load))
            for lockin, is_empty in zip(self._lockins, are_empty, strict=True):
                if not is_empty:
                    raise Spoiled(f"{lockin.name} is triggered although no list plays")
            wait_until(0.0)
            self._lists.start()
            began = time.perf_counter()
            self._await_end(began + rows * dwell, wait_until)
        except BaseException:
            with suppress(FaultError):  # the guard tries again, and reports it
                self._lists.stop()
            for lockin in self._lockins:
                lockin.link.start(lockin.stop, tries=1)
            raise
        fetching = [(m.link, m.link.start(partial(m.collect, rows))) for m in self._lockins]
        try:
            self._readout.verify(meanwhile=self._lists.stop)
        finally:  # a wrong count of triggers is the first thing to tell
            signals = [link.result(job) for link, job in fetching]
        conductance, raw = self._readout.converted(signals)
        self._require_sound(conductance, raw)
        moved_at = began + dwell * np.arange(rows)
        return Trace(moved_at, moved_at + dwell - lead_s / 2, conductance, raw)

    def _await_end(self, planned: float, wait_until: Waiting) -> None:
        seconds = planned - time.perf_counter()
        self._lists.playing()  # once this is answered, the start has arrived
        latest = time.perf_counter() + 1.01 * seconds + _LATE_S
        wait_until(planned)
        while True:
            is_late = time.perf_counter() > latest
            if not self._lists.playing():
                return self._lists.require_loaded()
            if is_late:
                raise Spoiled(f"the list on {self._lists.link.name} does not end")
            wait_until(time.perf_counter() + 0.005)

    def _require_sound(self, conductance: Floats, raw: Mapping[str, Floats]) -> None:
        """The checks of a settled reading, on the block's median and on its last one."""
        if not all(np.isfinite(values).all() for values in raw.values()):
            raise Spoiled("a lock-in's buffer holds something that is no number")
        medians = {name: float(np.median(values)) for name, values in raw.items()}
        typical = Reading(float(np.sort(conductance)[len(conductance) // 2]), medians)
        self._readout.require_possible(typical)
        last = {name: float(values[-1]) for name, values in raw.items()}
        self._readout.require_in_phase(Reading(float(conductance[-1]), last))
