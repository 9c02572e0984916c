"""A virtual QDAC-II: outputs that may slew by themselves, lists, triggers and current sensors."""

import math
import re
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import numpy as np

from mesoq.instruments.cryostat.cable import PORT, Cable
from mesoq.instruments.cryostat.clock import Planned
from mesoq.instruments.cryostat.device import is_on, short_form
from mesoq.instruments.cryostat.sample import BIAS_DIVIDER, Sample
from mesoq.instruments.cryostat.sources import Dac

_CHANNELS = range(1, 25)
_FASTEST_V_PER_S = 2e7
_SLOWEST_V_PER_S = 0.01
_DC_FILTER_FLOOR_V_PER_S = 40.0
_AT_ONCE_V_PER_S = 1e3
_GLIDE_V, _GLIDE_S = 2.5e-4, 1e-3  # a slewing output reaches the sample in steps of either size
_DC_FILTER_S = 1 / (2 * math.pi * 10)
_LONGEST_LIST = 65_536
_LONGEST_TEXT = 1024
_SHORTEST_DWELL_S = 2e-6
_MOST_REPEATS = 100
_NUMB_A = 2e-9
_WAVES = ("SINE", "SQU", "TRI", "AWG")
_MARKS = ("STAR", "END", "SST", "SEND")
_WAVE_MARKS = ("STAR", "END", "PST", "PEND")
_NO_ERROR = '0,"No error"'
_SETTINGS = {
    **{f"{generator}:TRIG:SOUR": "IMM" for generator in ("DC", *_WAVES)},
    **{f"{generator}:INIT:CONT": "OFF" for generator in ("DC", *_WAVES)},
    **{f"DC:MARK:{mark}": "0" for mark in _MARKS},
    **{f"{wave}:MARK:{mark}": "0" for wave in _WAVES for mark in _WAVE_MARKS},
    **{
        "LIST:DWEL": "0.001",
        "LIST:COUN": "1",
        "LIST:DIR": "UP",
        "LIST:TMOD": "AUTO",
        "DC:DEL": "0",
    },
}
_PORT_SETTINGS = {"SOUR": "HOLD", "WIDT": "0.0001", "DEL": "0", "POL": "NORM"}
_HEADER = re.compile(r"([A-Z*]+)(\d*):?(.*)")


@dataclass
class _Channel:
    """What a channel does by itself."""

    settings: dict[str, str] = field(default_factory=_SETTINGS.copy)
    points: list[float] = field(default_factory=list)
    armed: set[str] = field(default_factory=set)  # generators that wait for their trigger
    playing: Planned | None = None
    played: int = 0  # points, over all repeats
    target: float = 0.0
    gliding: Planned | None = None
    glided_at: float = 0.0


class QDac2(Dac):
    """Channel n drives gate n, and the next one the bias. Errors are silent until asked for.

    Where the real one's behaviour is not documented, this one takes the worse case: a list stays
    armed after it has played, and the DC filter keeps the slew rate at 40 V/s or more.
    """

    driver = "qcodes_contrib_drivers.drivers.QDevil.QDAC2.QDac2"
    identity = "QDevil,QDAC-II,virtual,13-1.57"
    own_faults = (
        *Dac.own_faults,
        *("armed", "numb", "unplugged", "missed_trigger", "extra_trigger"),
    )
    idle_replies: ClassVar = {
        **dict.fromkeys(["SENS:DEL?", "SENS:NCL?", "SENS:DATA:LAST?", "SENS:DATA:POIN?"], "0"),
        **{"SENS:APER?": "0.02", "SENS:NPLC?": "1", "SENS:COUN?": "1", "FETC?": ""},
        **{"SOUR:RANG:LOW:MIN?": "-2", "SOUR:RANG:LOW:MAX?": "2", "SOUR:VOLT:TRIG?": "0"},
        **{"SOUR:RANG:HIGH:MIN?": "-10", "SOUR:RANG:HIGH:MAX?": "10"},
    }

    def __init__(self, sample: Sample, cable: Cable) -> None:
        super().__init__(sample)
        options = sample.options
        self.cable = cable
        self.levels = dict.fromkeys(_CHANNELS, 0.0)
        self.ranges = dict.fromkeys(_CHANNELS, "HIGH")
        self.modes = dict.fromkeys(_CHANNELS, "FIX")
        self.filters = dict.fromkeys(_CHANNELS, "HIGH")
        self.sensors = dict.fromkeys(_CHANNELS, "LOW")
        self.slews = dict.fromkeys(_CHANNELS, options.source_slew or _FASTEST_V_PER_S)
        self.waves: set[tuple[int, str]] = set()  # running generators, as (channel, "SINE")
        self.errors: deque[str] = deque(maxlen=100)
        self.lists_played = 0
        self._channels = {number: _Channel() for number in _CHANNELS}
        self._ports = {port: dict(_PORT_SETTINGS) for port in range(1, 6)}
        self._wired = options.gates + options.bias
        self._numb = False
        draws = np.random.default_rng([options.seed, 2]).uniform(0.5, 1, (len(_CHANNELS), 2))
        self._sensor_offsets = options.sensor_offset * draws
        if options.bias:
            first = sample.bias / BIAS_DIVIDER
            self.levels[self._wired] = self._channels[self._wired].target = first

    @property
    def is_moving(self) -> bool:
        """Whether a list plays or an output slews."""
        with self.clock:
            return any(channel.playing or channel.gliding for channel in self._channels.values())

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

    def moves(self, command: str) -> bool:
        """Whether a command sets a level or fires a trigger."""
        return bool(re.match(r":?(SOUR\w*:VOLT(AGE)? |TINT |\*TRG)", command))

    def leave_behind(self) -> None:
        """A late and inverted trigger output, markers, and other users of the last triggers."""
        self._ports[PORT] |= {"DEL": "0.01", "POL": "INV"}
        self._ports[PORT + 1]["SOUR"] = "INT12"
        self._channels[1].settings |= {"DC:MARK:STAR": "13", "LIST:DIR": "DOWN", "DC:DEL": "0.1"}
        self._channels[_CHANNELS[-1]].settings |= {
            "SINE:TRIG:SOUR": "INT13",
            "SINE:MARK:STAR": "14",
        }
        self._arm(_CHANNELS[-1], "SINE")

    def suffer(self, kind: str) -> None:
        """Begin one of ``own_faults``."""
        if kind == "armed":
            self._channels[1].settings |= {"SINE:TRIG:SOUR": "EXT1", "SINE:INIT:CONT": "ON"}
            self._channels[1].armed.add("SINE")
        elif kind == "numb":
            self._numb = True
        elif kind == "unplugged":
            self.cable.plugged_in = False
        elif kind.endswith("_trigger"):
            self.cable.spoil(kind)
        else:
            super().suffer(kind)

    def heal(self) -> None:
        """Obey again, with sound sensors, a sound cable and no wave armed."""
        super().heal()
        self._numb = False
        self.cable.heal()
        self._channels[1].settings |= {"SINE:TRIG:SOUR": "IMM", "SINE:INIT:CONT": "OFF"}
        self._channels[1].armed.discard("SINE")

    def restart(self) -> None:
        """A power cycle, which also ends every list."""
        with self.clock:
            for number in range(1, self._wired + 1):
                self._abort(number, "DC")
                if gliding := self._channels[number].gliding:
                    gliding.cancel()
                self._channels[number] = _Channel()
                self.modes[number] = "FIX"
                self.sample.log("restart", number)
                self._output(number, 0.0)

    def _respond(self, command: str) -> str | None:
        header, _, argument = command.partition(" ")
        try:
            return self._dispatch(short_form(header), argument.strip())
        except LookupError:
            self.errors.append(f'-113,"Undefined header; {header[:40]}"')
        except ValueError:
            self.errors.append(f'-222,"Data out of range; {header[:40]}"')
        return None

    def _dispatch(self, header: str, argument: str) -> str | None:
        match = _HEADER.fullmatch(header)
        if not match:
            raise LookupError(header)
        root, number, rest = match.groups()
        if root not in ("SOUR", "READ", "SENS"):
            return self._global(header, argument)
        argument, _, listed = argument.partition("(@")
        numbers = _channel_list(listed) if listed else [int(number or 1)]
        obey = self._source if root == "SOUR" else self._sensor
        replies = [obey(n, rest, argument.rstrip(", ")) for n in numbers]
        return ",".join(reply for reply in replies if reply is not None) if "?" in rest else None

    def _global(self, header: str, argument: str) -> str | None:
        if port := re.fullmatch(r"OUTP:TRIG(\d):([A-Z]+)(\??)", header):
            settings = self._ports[int(port[1])]
            if port[3]:
                return settings[port[2]]
            if port[2] == "SIGN":
                self._pulse(int(port[1]))
            else:
                settings[port[2]] = _like(settings[port[2]], argument)
            return None
        match header:
            case "*OPC?":
                return "1"
            case "SYST:ERR:ALL?":
                errors = ",".join(self.errors)
                self.errors = deque(maxlen=100)
                return errors or _NO_ERROR
            case "SYST:ERR?":
                return self.errors.popleft() if self.errors else _NO_ERROR
            case "SYST:ERR:COUN?":
                return str(len(self.errors))
            case "TINT" if 1 <= int(argument) <= 14:
                self._fire(f"INT{int(argument)}")
            case "*TRG":
                self._fire("BUS")
            case "ABOR":
                for number in _CHANNELS:
                    self._source(number, "ALL:ABOR", "")
            case _:
                raise LookupError(header)
        return None

    def _sensor(self, number: int, header: str, argument: str) -> str | None:
        match header:
            case "?":
                constant, per_volt = self._sensor_offsets[number - 1]
                amperes = constant + per_volt * self.levels[number]
                if number <= self.sample.options.gates:
                    amperes += self.sample.leakage(number - 1)
                most = 200e-9 if self.sensors[number] == "LOW" else 10e-3
                return f"{_NUMB_A if self._numb else min(max(amperes, -most), most):.6g}"
            case "RANG?":
                return self.sensors[number]
            case "RANG" if argument in ("LOW", "HIGH"):
                self.sensors[number] = argument
                return None
        raise LookupError(header)

    def _source(self, number: int, header: str, argument: str) -> str | None:
        channel = self._channels[number]
        header = header.replace("DC:VOLT", "VOLT").replace("DC:LIST", "LIST")
        match header:
            case "VOLT?":
                self._glide()
                return f"{self.levels[number]:.9g}"
            case "VOLT" if self.modes[number] == "FIX":
                self._move(number, *self._within_reach(number, [float(argument)]))
            case "VOLT":
                self.errors.append('-221,"Settings conflict; not in fixed mode"')
            case "VOLT:LAST?":
                return f"{channel.target:.9g}"
            case "VOLT:MODE?":
                return self.modes[number]
            case "VOLT:MODE" if short_form(argument) in ("FIX", "LIST", "SWE"):
                self.modes[number] = short_form(argument)
                self._stop_list(channel)
            case "VOLT:SLEW?":
                return f"{self.slews[number]:g}"
            case "VOLT:SLEW" if float(argument) >= _SLOWEST_V_PER_S:
                self._glide()
                self.slews[number] = min(float(argument), _FASTEST_V_PER_S)
            case "RANG?":
                return self.ranges[number]
            case "RANG" if argument in ("LOW", "HIGH"):
                self.ranges[number] = argument
            case "FILT?":
                return self.filters[number]
            case "FILT" if argument in ("DC", "MED", "HIGH"):
                self.filters[number] = argument
                self.sample.filter_line(number - 1, _DC_FILTER_S if argument == "DC" else 0.0)
            case _:
                return self._generator(number, header, argument)
        return None

    def _generator(self, number: int, header: str, argument: str) -> str | None:
        channel = self._channels[number]
        (generator, _, rest) = header.partition(":")
        match generator, rest:
            case "LIST", "VOLT" | "VOLT:APP":
                points = _points(argument) if rest == "VOLT" else channel.points + _points(argument)
                if len(points) > _LONGEST_LIST:
                    raise ValueError(header)
                self._stop_list(channel)
                channel.points = self._within_reach(number, points)
            case "LIST", "VOLT?":
                return ",".join(f"{volts:.9g}" for volts in channel.points)
            case "LIST", "POIN?":
                return str(len(channel.points))
            case "LIST", "NCL?":
                done = (channel.played - 1) // len(channel.points) if channel.playing else None
                return "0" if done is None else str(int(channel.settings["LIST:COUN"]) - done)
            case "LIST", "DWEL" if not float(argument) >= _SHORTEST_DWELL_S:
                raise ValueError(header)
            case "LIST", "COUN" if not 1 <= int(argument) <= _MOST_REPEATS:
                raise ValueError(header)
            case _, "NCL?" if generator in (*_WAVES, "SWE"):
                return "-1" if (number, generator) in self.waves else "0"
            case _, "ABOR":
                for each in ("DC", *_WAVES) if generator == "ALL" else (generator,):
                    self._abort(number, each)
            case _, "INIT":
                self._arm(number, generator)
            case _, "INIT:CONT":
                channel.settings[header] = "ON" if is_on(argument) else "OFF"
                if is_on(argument):
                    self._arm(number, generator)
            case _ if header.endswith("?"):
                return channel.settings[header[:-1]]
            case _:
                channel.settings[header] = _like(channel.settings[header], argument)
        return None

    def _within_reach(self, number: int, points: list[float]) -> list[float]:
        reach = 10 if self.ranges[number] == "HIGH" else 2
        if not all(abs(volts) <= reach for volts in points):
            raise ValueError(points)
        return points

    def _arm(self, number: int, generator: str) -> None:
        if self._channels[number].settings[f"{generator}:TRIG:SOUR"] == "IMM":
            self._start(number, generator)
        else:
            self._channels[number].armed.add(generator)

    def _abort(self, number: int, generator: str) -> None:
        channel = self._channels[number]
        if channel.settings[f"{generator}:INIT:CONT"] == "OFF":
            channel.armed.discard(generator)
        if generator == "DC":
            self._stop_list(channel)
        self.waves.discard((number, generator))

    def _fire(self, trigger: str) -> None:
        for number, channel in self._channels.items():
            for generator in channel.armed:
                if channel.settings[f"{generator}:TRIG:SOUR"] == trigger:
                    self._start(number, generator)
        for port, settings in self._ports.items():
            if settings["SOUR"] == trigger:
                self._pulse(port)

    def _pulse(self, port: int) -> None:
        if port == PORT:
            settings = self._ports[port]
            inverted = settings["POL"] == "INV"
            self.cable.pulse(float(settings["DEL"]), float(settings["WIDT"]), inverted)

    def _start(self, number: int, generator: str) -> None:
        channel = self._channels[number]
        if generator != "DC":
            self.waves.add((number, generator))
            self._mark(channel, "STAR", generator)
        elif self.modes[number] == "LIST" and channel.points and not channel.playing:
            if channel.settings["LIST:TMOD"] != "STEP":
                channel.played = 0
            delay = float(channel.settings["DC:DEL"])
            channel.playing = self.clock.after(delay, partial(self._begin_step, number))

    def _stop_list(self, channel: _Channel) -> None:
        if channel.playing:
            channel.playing.cancel()
        channel.playing = None
        channel.played = 0

    def _begin_step(self, number: int) -> None:
        channel = self._channels[number]
        if self.stuck:
            self._stop_list(channel)
            return
        if not channel.played:
            self.lists_played += 1
            self._mark(channel, "STAR")
        index = channel.played % len(channel.points)
        self._move(
            number, channel.points[index if channel.settings["LIST:DIR"] == "UP" else ~index]
        )
        channel.played += 1
        self._mark(channel, "SST")
        dwell = float(channel.settings["LIST:DWEL"])
        channel.playing = self.clock.after(dwell, partial(self._end_step, number))

    def _end_step(self, number: int) -> None:
        channel = self._channels[number]
        self._mark(channel, "SEND")
        if channel.played >= len(channel.points) * int(channel.settings["LIST:COUN"]):
            self._stop_list(channel)
            self._mark(channel, "END")
        elif channel.settings["LIST:TMOD"] == "STEP":
            channel.playing = None
        else:
            self._begin_step(number)

    def _mark(self, channel: _Channel, mark: str, generator: str = "DC") -> None:
        if (trigger := channel.settings[f"{generator}:MARK:{mark}"]) != "0":
            self._fire(f"INT{trigger}")

    def _slew(self, number: int) -> float:
        floor = _DC_FILTER_FLOOR_V_PER_S if self.filters[number] == "DC" else 0.0
        return max(self.slews[number], floor)

    def _is_slower_than_the_limit(self, number: int) -> bool:
        """A faster slew only rounds a step's edge, so the log shows the step and not the slope."""
        return self._slew(number) * self.sample.options.divider <= self.sample.options.slew

    def _move(self, number: int, volts: float) -> None:
        if self.stuck:
            return
        self._glide()
        channel = self._channels[number]
        channel.target = volts
        if self._slew(number) >= _AT_ONCE_V_PER_S:
            self._output(number, volts)
            return
        if number <= self._wired and not self._is_slower_than_the_limit(number):
            self.sample.log_output(number - 1, volts)
        self._glide_on(number)

    def _glide(self) -> None:
        """Bring all slewing outputs up to now, so that the log shows their true differences."""
        for number, channel in self._channels.items():
            if channel.gliding and channel.glided_at < self.clock.now:
                reach = self._slew(number) * (self.clock.now - channel.glided_at)
                level = self.levels[number]
                level = min(max(channel.target, level - reach), level + reach)
                self._output(number, level, self._is_slower_than_the_limit(number))
                self._glide_on(number)

    def _glide_on(self, number: int) -> None:
        channel = self._channels[number]
        slew = self._slew(number)
        if channel.gliding:
            channel.gliding.cancel()
        channel.gliding = None
        channel.glided_at = self.clock.now
        if not self.stuck and (left := abs(channel.target - self.levels[number])):
            seconds = min(left / slew + 1e-9, max(_GLIDE_V / slew, _GLIDE_S))
            channel.gliding = self.clock.after(seconds, self._glide)

    def _output(self, number: int, volts: float, logged: bool = True) -> None:
        if not self.stuck:
            self.levels[number] = volts
            if number <= self._wired:
                self.sample.apply(number - 1, volts, logged)


def _channel_list(text: str) -> list[int]:
    """The channels of ``1,3:5)``."""
    spans = [[int(end) for end in span.split(":")] for span in text.rstrip(") ").split(",")]
    return [number for span in spans for number in range(span[0], span[-1] + 1)]


def _points(argument: str) -> list[float]:
    """A list's voltages, from text or from a binary block in hexadecimal."""
    if argument.startswith("#"):
        return list(np.frombuffer(bytes.fromhex(argument[1:]), "<f4").astype(float).tolist())
    if argument.count(",") >= _LONGEST_TEXT:
        raise ValueError("too long")
    return [float(word) for word in argument.split(",")]


def _like(present: str, argument: str) -> str:
    """A setting's new value: a number that is not negative where it holds one, or else a word."""
    if present[0].isalpha():
        return short_form(argument) or present
    if not 0 <= float(argument) < math.inf:
        raise ValueError(argument)
    return argument
