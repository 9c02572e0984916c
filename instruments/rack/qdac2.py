"""A channel of a QDAC-II, and its current sensor."""

import math
from typing import Any

from mesoq.files import Json
from mesoq.instruments.rack.connections import Connections
from mesoq.instruments.rack.settings import LabInterlock
from mesoq.instruments.rack.sources import Source

RESOLUTION_V = 2e-5  # 20 bits over 20 V
_REACH_V = {"low": 2.0, "high": 10.0}
_CUTOFF_HZ = {"dc": 10.0, "me": 1e4, "hi": 3e5}
_GENERATORS = {
    "sine": "sine wave",
    "squ": "square wave",
    "tri": "triangle wave",
    "awg": "arbitrary wave",
}
DC_MARKS = ("star", "end", "sst", "send")  # a list's start and end, and each step's
_MARKS = ("star", "end", "pstart", "pend")  # a wave's start and end, and each period's
_MODES = {"fix": None, "lis": "list", "swe": "swe"}  # and the generator that each one plays
_WAITS = {"imm": False, "hol": False, "bus": True, "int": True, "ext": True}
_FASTEST_V_PER_S = 2e7
_LOW_SENSOR_A = 200e-9


def _ask(dac: Any, channel: int, question: str) -> str:
    return str(dac.ask(f"sour{channel}:{question}?")).strip().lower()


def _awaited_trigger(dac: Any, channel: int, generator: str) -> str | None:
    """The trigger, such as ``ext1``, that would start a channel's generator."""
    source = _ask(dac, channel, f"{generator}:trig:sour")
    return source if _WAITS[source[:3]] else None


def triggers_of(dac: Any, channel: int) -> set[str | None]:
    """The triggers that a channel's generators wait for, or may fire. Run it within a call."""
    found = set()
    for generator in ("dc", *_GENERATORS):
        awaited = _awaited_trigger(dac, channel, generator)
        counters = ["list", "swe"] if generator == "dc" else [generator]
        if awaited or any(int(_ask(dac, channel, f"{each}:ncl")) for each in counters):
            found.add(awaited)
            for mark in DC_MARKS if generator == "dc" else _MARKS:
                found.add(f"int{int(_ask(dac, channel, f'{generator}:mark:{mark}'))}")
    return found


class Qdac2Channel(Source):
    """One channel of a QDAC-II."""

    level = "dc_constant_V"
    can_switch_off = False

    @property
    def number(self) -> int:
        """The channel's number, from 1."""
        return int(self._owner.short_name.removeprefix("ch"))

    @property
    def dac(self) -> Any:
        """The whole instrument's driver."""
        return self._owner.parent

    def ask_generator(self) -> str | None:
        """``list`` or ``swe`` by the channel's mode, or None if that is fixed. Within a call."""
        return _MODES[self._ask("volt:mode")[:3]]

    def ask_runs(self, generator: str) -> bool:
        """Whether a generator has cycles left to play. Run it within a call."""
        return bool(int(self._ask(f"{generator}:ncl")))

    def time_constant(self) -> float:
        """Of the output filter, taken as one pole at its cutoff."""
        cutoff_Hz = self.link.call(lambda: _CUTOFF_HZ[self._ask("filt")[:2]])
        return 1 / (2 * math.pi * cutoff_Hz)

    def own_slew(self) -> float:
        """The channel's slew setting, at the sample."""
        return self.divider * self.link.call(self._ask_slew)

    def conditions(self) -> Json:
        """The channel's range, filter and slew setting."""
        return {
            "range_V": self._ask_reach(),
            "filter": self._ask("filt"),
            "slew_V_per_s": min(self._ask_slew(), _FASTEST_V_PER_S),
        }

    def _set(self, value: float) -> None:
        """The driver's two commands, in one packet."""
        self._parameter.validate(value)
        number = self.number
        self._owner.write(f"sour{number}:volt:mode fix\nsour{number}:volt {float(value)!r}")

    def _ask(self, question: str) -> str:
        return _ask(self.dac, self.number, question)

    def _ask_slew(self) -> float:
        slew = float(self._owner.dc_slew_rate_V_per_s())
        if not slew > 0:
            raise ValueError(f"its slew rate reads {slew}")
        return slew if slew < _FASTEST_V_PER_S else math.inf

    def _ask_resolution(self) -> float:
        return RESOLUTION_V

    def _ask_reach(self) -> float:
        return _REACH_V[self._ask("rang")]

    def _ask_wrong_settings(self) -> list[str]:
        mode = self._ask("volt:mode")
        found = [f"its channel is in {mode} mode; set it to fixed"] if _MODES[mode[:3]] else []
        # The generators add to the DC level, which is all that the guard sets and reads.
        for generator, name in _GENERATORS.items():
            if self.ask_runs(generator):
                found.append(f"its channel's {name} is running; abort it")
        for generator, name in (_GENERATORS | {"dc": "DC generator"}).items():
            if trigger := _awaited_trigger(self.dac, self.number, generator):
                found.append(
                    f"its channel's {name} waits for the trigger {trigger}; "
                    "abort it, and set its trigger source to imm"
                )
        return found

    def _ask_why_not_to_write(self) -> list[str]:
        """A write would end a list with a jump. A wave only adds to the level, which may park."""
        generator = self.ask_generator()
        if generator and self.ask_runs(generator):
            return ["its channel is playing a list or a sweep; abort it"]
        return []


def sensor_problems(name: str, interlock: LabInterlock, rack: Connections) -> list[str]:
    """Why an interlock on a channel's current would not see a leak."""
    parameter = rack.original(interlock.parameter)
    if parameter.name != "read_current_A":
        return [f"interlock {name}: use read_current_A, since {parameter.name} measures nothing"]
    channel: Any = parameter.instrument
    is_low = rack[interlock.parameter].link.call(
        lambda: {"low": True, "high": False}[channel.measurement_range().strip().lower()]
    )
    bound = max(map(abs, interlock.range))
    if is_low == (bound < _LOW_SENSOR_A):
        return []
    fault, cure = ("ends below", "high") if is_low else ("is too coarse for", "low")
    return [
        f"interlock {name}: the sensor's range {fault} {bound:g} A; "
        f"set the channel's measurement_range to {cure}"
    ]
