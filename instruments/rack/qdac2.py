"""A channel of a QDAC-II, and its current sensor."""

import math
from typing import Any

from mesoq.errors import FaultError
from mesoq.instruments.rack.opening import Connection
from mesoq.instruments.rack.settings import LabInterlock
from mesoq.instruments.rack.sources import Source

_REACH_V = {"low": 2.0, "high": 10.0}
_CUTOFF_HZ = {"dc": 10.0, "me": 1e4, "hi": 3e5}
_GENERATORS = {"sine": "sine", "squ": "square", "tri": "triangle", "awg": "arbitrary"}
_LOW_SENSOR_A = 200e-9


def _word(reply: str) -> str:
    return reply.strip().lower()


class Qdac2Channel(Source):
    level = "dc_constant_V"

    def _ask_resolution(self) -> float:
        return 2e-5  # 20 bits over 20 V

    def _ask_reach(self) -> float:
        return _REACH_V[_word(self._owner.output_range())]

    def _ask_time_constant(self) -> float:
        return 1 / (2 * math.pi * _CUTOFF_HZ[_word(self._owner.output_filter())[:2]])

    def _ask_setup_problems(self) -> list[str]:
        mode = _word(self._owner.dc_mode())
        fixed = {"fix": True, "lis": False, "swe": False}[mode[:3]]
        found = [] if fixed else [f"its channel is in {mode} mode; set it to fixed"]
        # The generators add to the DC level, which is all that the guard sets and reads.
        return found + [
            f"its channel's {name} wave is running; abort it"
            for generator, name in _GENERATORS.items()
            if int(self._owner.ask_channel(f"sour{{0}}:{generator}:ncl?"))
        ]


def sensor_problems(name: str, interlock: LabInterlock, connection: Connection) -> list[str]:
    """Why an interlock on a channel's current would not see a leak."""
    if interlock.unit != "A":
        return []
    parameter = connection.parameter(interlock.parameter)
    if parameter.name != "read_current_A":
        return [f"interlock {name}: use read_current_A, since {parameter.name} measures nothing"]
    channel: Any = parameter.instrument
    try:
        is_low = connection.link.call(
            lambda: {"low": True, "high": False}[_word(channel.measurement_range())]
        )
    except FaultError as error:
        return [str(error)]
    bound = max(map(abs, interlock.range))
    if is_low == (bound < _LOW_SENSOR_A):
        return []
    fault, cure = ("ends below", "high") if is_low else ("is too coarse for", "low")
    return [
        f"interlock {name}: the sensor's range {fault} {bound:g} A; "
        f"set the channel's measurement_range to {cure}"
    ]
