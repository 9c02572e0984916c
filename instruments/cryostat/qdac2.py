"""A virtual QDAC-II: outputs that may slew by themselves, lists, triggers and current sensors."""

import math
import re
from collections import deque
from typing import ClassVar

import numpy as np

from mesoq.instruments.cryostat.cable import PORT, Cable
from mesoq.instruments.cryostat.clock import Timer
from mesoq.instruments.cryostat.device import approach, is_on, short_form
from mesoq.instruments.cryostat.sample import Sample
from mesoq.instruments.cryostat.sources import Dac
from mesoq.typing import Floats

_CHANNELS = 24
_FASTEST_V_PER_S = 2e7
_SLOWEST_V_PER_S = 0.01
_DC_FILTER_FLOOR_V_PER_S = 40.0
_AT_ONCE_V_PER_S = 1e3
_GLIDE_V = 2.5e-4  # a slewing output reaches the sample in steps of this size...
_GLIDE_S = 1e-3  # ...or of this length, whichever is more
_DC_FILTER_S = 1 / (2 * math.pi * 10)
_LONGEST_LIST = 65_536
_LONGEST_TEXT = 1024
_SHORTEST_DWELL_S = 2e-6
_MOST_REPEATS = 100
_NUMB_A = 2e-9
_NO_ERROR = '0,"No error"'
_WAVES = ("SINE", "SQU", "TRI", "AWG")
_GENERATORS = ("DC", *_WAVES)
_GENERATOR_SETTINGS = {  # as a power cycle leaves them
    "VOLT:MODE": "FIX",
    "LIST:DWEL": "0.001",
    "LIST:COUN": "1",
    "LIST:DIR": "UP",
    "LIST:TMOD": "AUTO",
    "DC:DEL": "0",
    **{f"{generator}:TRIG:SOUR": "IMM" for generator in _GENERATORS},
    **{f"{generator}:INIT:CONT": "OFF" for generator in _GENERATORS},
    **{f"DC:MARK:{mark}": "0" for mark in ("STAR", "END", "SST", "SEND")},
    **{f"{wave}:MARK:{mark}": "0" for wave in _WAVES for mark in ("STAR", "END", "PST", "PEND")},
}
_CHOICES = {
    "VOLT:MODE": ("FIX", "LIST", "SWE"),
    "RANG": ("LOW", "HIGH"),
    "FILT": ("DC", "MED", "HIGH"),
    "SENS:RANG": ("LOW", "HIGH"),
}


class QDac2(Dac):
    """Channel n drives gate n, and the next one the bias. Errors are silent until asked for.

    Where the real one's behaviour is not documented, this one takes the worse case: a list stays
    armed after it has played, and the DC filter keeps the slew rate at 40 V/s or more.
    """

    driver = "qcodes_contrib_drivers.drivers.QDevil.QDAC2.QDac2"
    identity = "QDevil,QDAC-II,virtual,13-1.57"
    moving = r":?(SOUR\w*:VOLT(AGE)? |TINT |\*TRG)"
    faults = (*Dac.faults, "armed", "numb", "unplugged", "missed_trigger", "extra_trigger")
    leftovers = (
        "OUTP:TRIG1:DEL 0.01",
        "OUTP:TRIG1:POL INV",
        "OUTP:TRIG2:SOUR INT12",
        "SOUR1:DC:DEL 0.1",
        "SOUR1:DC:MARK:STAR 13",
        "SOUR1:LIST:DIR DOWN",
        "SOUR24:SINE:TRIG:SOUR INT13",
        "SOUR24:SINE:MARK:STAR 14",
        "SOUR24:SINE:INIT",
    )
    idle_replies: ClassVar = {
        **dict.fromkeys(["SENS:DEL?", "SENS:NCL?", "SENS:DATA:LAST?", "SENS:DATA:POIN?"], "0"),
        "SENS:APER?": "0.02",
        "SENS:NPLC?": "1",
        "SENS:COUN?": "1",
        "FETC?": "",
        "SOUR:VOLT:TRIG?": "0",
        "SOUR:RANG:LOW:MIN?": "-2",
        "SOUR:RANG:LOW:MAX?": "2",
        "SOUR:RANG:HIGH:MIN?": "-10",
        "SOUR:RANG:HIGH:MAX?": "10",
        "*OPC?": "1",
    }

    def __init__(self, sample: Sample, cable: Cable) -> None:
        super().__init__(sample)
        self.cable = cable
        self.numb = False
        self.lists_played = 0
        self.errors: deque[str] = deque(maxlen=100)
        flaws = np.random.default_rng([self.options.seed, 2]).uniform(0.5, 1, (_CHANNELS, 2))
        self.channels = {line + 1: Channel(self, line, flaw) for line, flaw in enumerate(flaws)}
        self._ports = {
            port: {"SOUR": "HOLD", "WIDT": "0.0001", "DEL": "0", "POL": "NORM"}
            for port in range(1, 6)
        }

    @property
    def is_moving(self) -> bool:
        """Whether a list plays or an output slews."""
        with self.clock:
            return any(channel.playing or channel.gliding for channel in self.channels.values())

    def commands(self, line: str) -> list[str]:
        """After a semicolon, a header without a leading colon goes on from the one before it."""
        whole = []
        path = ""
        for command in super().commands(line):
            if not command.startswith("*"):
                command = command if command.startswith(":") else path + command
                path = "".join(command.partition(" ")[0].rpartition(":")[:2])
            whole.append(command)
        return whole

    def suffer(self, kind: str) -> None:
        """Begin one of ``faults``."""
        match kind:
            case "armed":
                self.carry_out("SOUR1:SINE:TRIG:SOUR EXT1", "SOUR1:SINE:INIT:CONT ON")
            case "numb":
                self.numb = True
            case "unplugged":
                self.cable.plugged_in = False
            case "missed_trigger" | "extra_trigger":
                self.cable.faults += [None, None, None, kind]
            case _:
                super().suffer(kind)

    def heal(self) -> None:
        """Obey again, with sound sensors, a sound cable and no wave armed."""
        super().heal()
        self.numb = False
        self.cable.plugged_in = True
        self.cable.faults.clear()
        self.carry_out("SOUR1:SINE:INIT:CONT OFF", "SOUR1:SINE:TRIG:SOUR IMM")
        self.channels[1].armed.discard("SINE")

    def restart(self) -> None:
        """A power cycle, which also ends every list."""
        for channel in self.channels.values():
            if channel.is_wired:
                channel.restart()

    def fire(self, trigger: str) -> None:
        """Start whatever waits for this trigger."""
        for channel in self.channels.values():
            for generator in channel.armed:
                if channel.settings[f"{generator}:TRIG:SOUR"] == trigger:
                    channel.start(generator)
        for port, settings in self._ports.items():
            if settings["SOUR"] == trigger:
                self._pulse(port)

    def glide(self) -> None:
        """Bring all slewing outputs up to now, so that the log shows their true differences."""
        for channel in self.channels.values():
            if channel.gliding:
                channel.glide()

    def _respond(self, header: str, argument: str) -> str | None:
        try:
            return self._dispatch(short_form(header), argument.strip())
        except LookupError:
            self.errors.append(f'-113,"Undefined header; {header[:40]}"')
        except ValueError:
            self.errors.append(f'-222,"Data out of range; {header[:40]}"')
        return None

    def _dispatch(self, header: str, argument: str) -> str | None:
        if found := re.fullmatch(r"(SOUR|READ|SENS)(\d*):?(.*)", header):
            root, number, rest = found.groups()
            argument, _, listed = argument.partition("(@")
            rest = rest if root == "SOUR" else f"SENS:{rest}"
            numbers = _channel_list(listed or number or "1")
            replies = [self.channels[n].respond(rest, argument.rstrip(", ")) for n in numbers]
            return ",".join(filter(None, replies)) if "?" in rest else None
        match header.split(":"):
            case "OUTP", trigger, "SIGN":
                self._pulse(int(trigger.removeprefix("TRIG")))
            case "OUTP", trigger, name:
                return _setting(self._ports[int(trigger.removeprefix("TRIG"))], name, argument)
            case "SYST", "ERR", "ALL?":
                errors = ",".join(self.errors)
                self.errors.clear()
                return errors or _NO_ERROR
            case "SYST", "ERR?":
                return self.errors.popleft() if self.errors else _NO_ERROR
            case "SYST", "ERR", "COUN?":
                return str(len(self.errors))
            case ["TINT"] if 1 <= int(argument) <= 14:
                self.fire(f"INT{int(argument)}")
            case ["*TRG"]:
                self.fire("BUS")
            case ["ABOR"]:
                self._dispatch("SOUR:ALL:ABOR", f"(@1:{_CHANNELS})")
            case _:
                raise LookupError(header)
        return None

    def _pulse(self, port: int) -> None:
        settings = self._ports[port]
        if port == PORT:
            inverted = settings["POL"] == "INV"
            self.cable.pulse(float(settings["DEL"]), float(settings["WIDT"]), inverted)


class Channel:
    """One output, with its generators and its current sensor, whose offsets are ``flaw``."""

    def __init__(self, dac: QDac2, line: int, flaw: Floats) -> None:
        self._dac = dac
        self._line = line
        self._sample = dac.sample
        options = self._options = dac.options
        self._sensor_offsets = options.sensor_offset * flaw
        self.is_wired = line < options.gates + options.bias
        self.settings = _GENERATOR_SETTINGS | {"RANG": "HIGH", "FILT": "HIGH", "SENS:RANG": "LOW"}
        self._slew_setting = options.source_slew or _FASTEST_V_PER_S
        self.level = self._target = dac.sample.first_output(line)
        self.armed: set[str] = set()  # generators that wait for their trigger
        self.waves: set[str] = set()  # those that run
        self._points: list[float] = []
        self._played = 0  # points, over all repeats
        self.playing = Timer(dac.clock)
        self.gliding = Timer(dac.clock)
        self._glided_at = 0.0

    def restart(self) -> None:
        """Forget the generators' settings, and fall to zero."""
        self._stop_list()
        self.gliding.cancel()
        self.settings |= _GENERATOR_SETTINGS
        self.armed.clear()
        self._points = []
        self._target = 0.0
        self._sample.log("restart", self._line + 1)
        self._output(0.0)

    def respond(self, header: str, argument: str) -> str | None:
        """Obey what follows the channel's number in a command."""
        header = header.replace("DC:VOLT", "VOLT").replace("DC:LIST", "LIST")
        if header in _CHOICES and short_form(argument) not in _CHOICES[header]:
            raise LookupError(argument)
        generator, _, rest = header.partition(":")
        match generator, rest:
            case "SENS", "?":
                return f"{self._current():.6g}"
            case "VOLT?", "":
                self._dac.glide()
                return f"{self.level:.9g}"
            case "VOLT", "" if self.settings["VOLT:MODE"] == "FIX":
                self._move(*self._within_reach([float(argument)]))
            case "VOLT", "":
                self._dac.errors.append('-221,"Settings conflict; not in fixed mode"')
            case "VOLT", "LAST?":
                return f"{self._target:.9g}"
            case "VOLT", "MODE":
                self.settings[header] = short_form(argument)
                self._stop_list()
            case "VOLT", "SLEW?":
                return f"{self._slew_setting:g}"
            case "VOLT", "SLEW" if float(argument) >= _SLOWEST_V_PER_S:
                self._dac.glide()
                self._slew_setting = min(float(argument), _FASTEST_V_PER_S)
            case "FILT", "":
                self.settings[header] = short_form(argument)
                self._sample.filter_line(self._line, _DC_FILTER_S if argument == "DC" else 0.0)
            case "LIST", "VOLT" | "VOLT:APP":
                kept = [] if rest == "VOLT" else self._points
                points = self._within_reach(kept + _points(argument))
                self._stop_list()
                self._points = points
            case "LIST", "VOLT?":
                return ",".join(f"{volts:.9g}" for volts in self._points)
            case "LIST", "POIN?":
                return str(len(self._points))
            case "LIST", "NCL?" if self.playing:
                done = (self._played - 1) // len(self._points)
                return str(int(self.settings["LIST:COUN"]) - done)
            case _, "NCL?" if generator in ("LIST", "SWE", *_WAVES):
                return "-1" if generator in self.waves else "0"
            case "LIST", "DWEL" if not float(argument) >= _SHORTEST_DWELL_S:
                raise ValueError(header)
            case "LIST", "COUN" if not 1 <= int(argument) <= _MOST_REPEATS:
                raise ValueError(header)
            case _, "ABOR":
                for each in _GENERATORS if generator == "ALL" else [generator]:
                    self._abort(each)
            case _, "INIT":
                self._arm(generator)
            case _, "INIT:CONT":
                self.settings[header] = "ON" if is_on(argument) else "OFF"
                if is_on(argument):
                    self._arm(generator)
            case _:
                return _setting(self.settings, header, argument)
        return None

    def start(self, generator: str) -> None:
        """Start a wave or the list, as its trigger does."""
        if generator != "DC":
            self.waves.add(generator)
            self._mark("STAR", generator)
        elif self.settings["VOLT:MODE"] == "LIST" and self._points and not self.playing:
            if self.settings["LIST:TMOD"] != "STEP":
                self._played = 0
            self.playing.plan(float(self.settings["DC:DEL"]), self._begin_step)

    def glide(self) -> None:
        """Bring the slewing output up to now."""
        if reach := self._slew * (self._dac.clock.now - self._glided_at):
            self._output(approach(self.level, self._target, reach), self._shows_its_slope)
            self._glide_on()

    def _current(self) -> float:
        constant, per_volt = self._sensor_offsets
        amperes = constant + per_volt * self.level
        if self._line < self._options.gates:
            amperes += self._sample.leakage(self._line)
        most = 200e-9 if self.settings["SENS:RANG"] == "LOW" else 10e-3
        return _NUMB_A if self._dac.numb else approach(0.0, amperes, most)

    def _within_reach(self, points: list[float]) -> list[float]:
        reach = 10 if self.settings["RANG"] == "HIGH" else 2
        if len(points) > _LONGEST_LIST or not all(abs(volts) <= reach for volts in points):
            raise ValueError("out of range")
        return points

    def _arm(self, generator: str) -> None:
        if self.settings[f"{generator}:TRIG:SOUR"] == "IMM":
            self.start(generator)
        else:
            self.armed.add(generator)

    def _abort(self, generator: str) -> None:
        if self.settings[f"{generator}:INIT:CONT"] == "OFF":
            self.armed.discard(generator)
        if generator == "DC":
            self._stop_list()
        self.waves.discard(generator)

    def _stop_list(self) -> None:
        self.playing.cancel()
        self._played = 0

    def _begin_step(self) -> None:
        if self._dac.stuck:
            self._stop_list()
            return
        if not self._played:
            self._dac.lists_played += 1
            self._mark("STAR")
        index = self._played % len(self._points)
        self._move(self._points[index if self.settings["LIST:DIR"] == "UP" else ~index])
        self._played += 1
        self._mark("SST")
        self.playing.plan(float(self.settings["LIST:DWEL"]), self._end_step)

    def _end_step(self) -> None:
        self._mark("SEND")
        if self._played >= len(self._points) * int(self.settings["LIST:COUN"]):
            self._stop_list()
            self._mark("END")
        elif self.settings["LIST:TMOD"] == "STEP":
            self.playing.cancel()
        else:
            self._begin_step()

    def _mark(self, mark: str, generator: str = "DC") -> None:
        if (trigger := self.settings[f"{generator}:MARK:{mark}"]) != "0":
            self._dac.fire(f"INT{trigger}")

    @property
    def _slew(self) -> float:
        floor = _DC_FILTER_FLOOR_V_PER_S if self.settings["FILT"] == "DC" else 0.0
        return max(self._slew_setting, floor)

    @property
    def _shows_its_slope(self) -> bool:
        """A slew above the station's limit only rounds a step's edge, so the log shows the step."""
        return self._slew * self._options.divider <= self._options.slew

    def _move(self, volts: float) -> None:
        if self._dac.stuck:
            return
        self._dac.glide()
        self._target = volts
        if self._slew >= _AT_ONCE_V_PER_S:
            self._output(volts)
            return
        if self.is_wired and not self._shows_its_slope:
            self._sample.log_output(self._line, volts)
        self._glide_on()

    def _glide_on(self) -> None:
        self.gliding.cancel()
        self._glided_at = self._dac.clock.now
        if not self._dac.stuck and (left := abs(self._target - self.level)):
            seconds = min(left / self._slew + 1e-9, max(_GLIDE_V / self._slew, _GLIDE_S))
            self.gliding.plan(seconds, self._dac.glide)

    def _output(self, volts: float, logged: bool = True) -> None:
        if not self._dac.stuck:
            self.level = volts
            if self.is_wired:
                self._sample.apply(self._line, volts, logged)


def _channel_list(text: str) -> list[int]:
    """The channels of ``1,3:5)``."""
    spans = [[int(end) for end in span.split(":")] for span in text.rstrip(") ").split(",")]
    return [number for span in spans for number in range(span[0], span[-1] + 1)]


def _points(argument: str) -> list[float]:
    """A list's voltages, from text or from a binary block in hexadecimal."""
    if argument.startswith("#"):
        return list(map(float, np.frombuffer(bytes.fromhex(argument[1:]), "<f4")))
    if argument.count(",") >= _LONGEST_TEXT:
        raise ValueError("too long")
    return list(map(float, argument.split(",")))


def _setting(settings: dict[str, str], header: str, argument: str) -> str | None:
    """Tell or change a setting, which holds a word, or a number that is not negative."""
    present = settings[header.removesuffix("?")]
    if header.endswith("?"):
        return present
    if not (present[0].isalpha() or 0 <= float(argument) < math.inf):
        raise ValueError(argument)
    settings[header] = short_form(argument) or present
    return None
