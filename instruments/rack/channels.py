"""Further channels: where each one's value comes from, beside the conductance."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import InputError
from mesoq.instruments.rack.connections import Connections
from mesoq.instruments.rack.lockins import LOCKIN_MODELS, Lockin
from mesoq.instruments.rack.meters import Meter, ParameterMeter, readable
from mesoq.instruments.rack.settings import Channel
from mesoq.instruments.rack.sources import delegates
from mesoq.typing import Floats

# A lock-in's parameters that follow from one sample of X + iY.
_PARTS: dict[str, Callable[[Any], Any]] = {
    "X": np.real,
    "Y": np.imag,
    "R": np.abs,
    "P": partial(np.angle, deg=True),
}


@dataclass(frozen=True)
class Tap:
    """A channel's value is ``gain * part(signal) + shift``, of one meter's X + iY."""

    meter: Meter
    part: Callable[[Any], Any]
    gain: float
    shift: float = 0.0

    def value(self, signal: ArrayLike) -> Floats:
        """In the channel's unit."""
        return np.asarray(self.gain * self.part(signal) + self.shift)


def tap_for(name: str, channel: Channel, rack: Connections, lockins: dict[str, Lockin]) -> Tap:
    """How to read a channel. A lock-in that it needs is taken from ``lockins``, or added there."""
    connection = rack[channel.parameter]
    path = channel.parameter
    chain = delegates(
        readable(rack, path, f"channel {name}", None if channel.scale else channel.unit)
    )
    gain = channel.scale or 1.0
    shift = 0.0
    if connection.model not in LOCKIN_MODELS or chain[-1].name not in _PARTS:
        return Tap(ParameterMeter(path, rack), np.real, gain)
    # The lock-in is asked directly, so what QCoDeS would do to the value is done here.
    for parameter in chain:
        scale, offset = parameter.scale or 1.0, parameter.offset or 0.0
        if not (isinstance(scale, int | float) and isinstance(offset, int | float)):
            raise InputError(f"channel {name}: the scale and the offset of {path} must be numbers")
        gain /= scale
        shift -= gain * offset
    if connection.link.name not in lockins:
        lockins[connection.link.name] = Lockin(connection)
    return Tap(lockins[connection.link.name], _PARTS[chain[-1].name], gain, shift)
