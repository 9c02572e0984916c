"""Further channels: where each one's value comes from, beside the conductance."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mesoq.errors import InputError
from mesoq.instruments.rack.connections import Connections
from mesoq.instruments.rack.lockins import Lockin
from mesoq.instruments.rack.meters import Meter, ParameterMeter
from mesoq.instruments.rack.parameters import delegates
from mesoq.instruments.rack.settings import Channel
from mesoq.instruments.rack.srs import LOCKINS, lockin_on

Part = Callable[[Any], Any]
# A lock-in's parameters that follow from one sample of X + iY.
_PARTS: dict[str, Part] = {
    "X": np.real,
    "Y": np.imag,
    "R": np.abs,
    "P": partial(np.angle, deg=True),
}


class Tap(NamedTuple):
    """A channel's meter, and its value in its own unit for that meter's X + iY."""

    meter: Meter
    value: Part


def tap_for(name: str, channel: Channel, rack: Connections, lockins: dict[str, Lockin]) -> Tap:
    """How to read a channel. A lock-in that it needs is taken from ``lockins``, or added there."""
    path = channel.parameter
    connection = rack[path]
    unit = None if channel.scale else channel.unit
    chain = delegates(rack.readable(path, f"channel {name}", unit))
    part = _PARTS.get(chain[-1].name)
    gain = channel.scale or 1.0
    if not (part and connection.model in LOCKINS):
        return Tap(ParameterMeter(path, rack), lambda signal: gain * signal.real)
    shift = 0.0
    # The lock-in is asked directly, so what QCoDeS would do to the value is done here.
    for parameter in chain:
        scale = parameter.scale or 1.0
        offset = parameter.offset or 0.0
        if not (isinstance(scale, int | float) and isinstance(offset, int | float)):
            raise InputError(f"channel {name}: the scale and the offset of {path} must be numbers")
        gain /= scale
        shift -= gain * offset
    lockin = lockins.setdefault(connection.link.name, lockin_on(connection))
    return Tap(lockin, lambda signal: gain * part(signal) + shift)
