"""Axes that ramp by themselves: an AMI 430, a Mercury iPS, and a setpoint that a sensor follows."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mesoq.errors import FaultError, InputError
from mesoq.instruments.guard.axes import Mover
from mesoq.instruments.guard.threads import Callback
from mesoq.instruments.rack.connections import Connections
from mesoq.instruments.rack.drivers import LAKE_SHORE
from mesoq.instruments.rack.link import Link
from mesoq.instruments.rack.parameters import behind_the_guard, unit_of
from mesoq.instruments.rack.settings import LabAxis, instrument_of

_FIELD_TOLERANCE_T = 1e-3
_TESLA = {"tesla": 1.0, "kilogauss": 0.1}
_SECONDS = {"seconds": 1.0, "minutes": 60.0}
_MERCURY_QUENCH = 0x100  # in a supply's status word
_MERCURY_HEATER_MISMATCH = 0x1
_PERSISTENT = "is in persistent mode or its switch is cold; heat the switch, or remove the axis"
_QUENCHED = "reports a quench; see to the magnet, and clear it on the supply"
_MOVING = "is ramping by itself; wait, or pause it"


def mover_for(name: str, axis: LabAxis, rack: Connections) -> "RackMover":
    """The mover that suits the axis' driver. It opens no instrument until it is used."""
    model = None
    with suppress(InputError):  # which its first use will report
        model = rack.model(instrument_of(axis.source))
    return _MOVERS.get(model, Setpoint)(name, axis, rack)


class RackMover(Mover):
    """What the movers share: an axis has arrived once it has stayed there for ``settling_s``."""

    def __init__(self, name: str, axis: LabAxis, rack: Connections) -> None:
        self._name = name
        self._axis = axis
        self._rack = rack
        self._tolerance = axis.tolerance or _FIELD_TOLERANCE_T  # a setpoint has one of its own
        self._there_since = math.inf

    def arrived(self, target: float) -> bool:
        """Whether the axis has been within its tolerance of the target for long enough."""
        now = time.monotonic()
        self._there_since = min(self._there_since, now) if self._is_at(target) else math.inf
        return now - self._there_since >= self._axis.settling_s

    def start(self, target: float) -> None:
        """Set the target and return at once."""
        self._there_since = math.inf
        self._start(target)

    def problems(self) -> list[str]:
        """Why the axis may not move."""
        return [f"axis {self._name}: {problem}" for problem in self._problems()]

    @abstractmethod
    def verify_wiring(self) -> None:
        """Raise ``InputError`` if the station's parameters or unit do not suit this mover."""

    @property
    def _link(self) -> Link:
        return self._rack[self._axis.source].link

    @property
    def _owner(self) -> Any:
        return self._rack.original(self._axis.source).instrument

    def _refusal(self, why: str) -> InputError:
        return InputError(f"axis {self._name}: {why}")

    def _is_at(self, target: float) -> bool:
        return self._is_near(self.position(), target)

    def _is_near(self, found: float, target: float) -> bool:
        return abs(found - target) <= self._tolerance

    def _set_and_confirm(self, write: Callback, read: Callable[[], float], value: float) -> int:
        """Returns the link's count of faults at the read-back."""
        self._link.send(write)
        found, faults = self._link.read_back(lambda: (read(), self._link.faults))
        if not self._is_near(found, value):
            raise FaultError(
                f"{self._link.name} did not take the target {value:g} {self._axis.unit} for "
                f"{self._name}, and reads back {found:g}"
            )
        return faults

    @abstractmethod
    def _problems(self) -> list[str]: ...

    @abstractmethod
    def _start(self, target: float) -> None: ...


class Magnet(RackMover):
    """A magnet, in tesla. It ramps at the rates that its supply holds, which mesoq never sets."""

    def verify_wiring(self) -> None:
        """The axis must be in tesla, and name the supply's field."""
        axis = self._axis
        if axis.unit != "T":
            raise self._refusal(f"a magnet's field is given in 'T', not {axis.unit!r}")
        if self._rack.original(axis.source).name != "field" or axis.sensor:
            raise self._refusal("name the supply's field as source, and no sensor")

    def seconds(self, start: float, target: float) -> float:
        """The ramp through the supply's segments of rate, and the settling."""
        seconds = self._axis.settling_s
        inner = 0.0
        for rate, outer in self._link.call(self._ask_segments):
            for low, high in ((inner, outer), (-outer, -inner)):
                covered = min(high, max(start, target)) - max(low, min(start, target))
                if covered > 0:
                    if rate <= 0:
                        raise self._refusal(f"the ramp rate of {self._link.name} is 0")
                    seconds += covered / rate
            inner = outer
        return seconds

    def _problems(self) -> list[str]:
        """A quench, a persistent or moving magnet, and a rate above the station's."""
        found = [_QUENCHED] if self.quenched() else self._link.call(self._ask_for_problems)
        fastest = max(rate for rate, _ in self._link.call(self._ask_segments))
        self._link.call(self._ask_target)  # which a ramp must read back
        if (most := self._axis.rate_per_s) and fastest > most * (1 + 1e-6):
            found.append(f"ramps at {fastest:g} T/s, above the rate_per_s of {most:g}")
        return [f"{self._link.name} {problem}" for problem in found]

    def arrived(self, target: float) -> bool:
        """Whether the field has been at its target for long enough. Raises after a quench."""
        if self.quenched():
            raise FaultError(f"the magnet on {self._link.name} has quenched")
        return super().arrived(target)

    def quenched(self) -> float:
        """1 after a quench, and else 0."""
        return float(self._link.call(self._ask_quenched))

    @abstractmethod
    def _ask_target(self) -> float: ...

    @abstractmethod
    def _ask_quenched(self) -> bool: ...

    @abstractmethod
    def _ask_segments(self) -> list[tuple[float, float]]:
        """Each rate in T/s, with the field up to which it holds. The last holds for ever."""

    @abstractmethod
    def _ask_for_problems(self) -> list[str]: ...


class Ami430(Magnet):
    """An American Magnetics 430, whose own units may be kilogauss and minutes."""

    _halted = False

    def position(self) -> float:
        """The magnet's field in tesla."""
        return self._link.call(lambda: self._ask_field("FIELD:MAG?"))

    def halt(self) -> None:
        """Pause the ramp where it is."""
        self._halted = True
        self._link.send(self._owner.pause)
        self._link.read_back(self._owner.ramping_state.get)

    def _start(self, target: float) -> None:
        supply = self._owner
        unit = self._link.call(self._ask_unit)
        self._halted = False
        self._link.send(supply.pause)  # or it would set off before the target is confirmed
        command = f"CONF:FIELD:TARG {target / unit:.8f}"
        confirmed = self._set_and_confirm(lambda: supply.write(command), self._ask_target, target)
        self._link.send(supply.ramp, confirmed)
        self._link.read_back(supply.ramping_state.get)

    def _is_at(self, target: float) -> bool:
        state = self._link.call(self._owner.ramping_state.get)
        if self._halted:  # by the guard, which tells why
            return False
        if state not in ("ramping", "holding", "at zero current"):
            raise FaultError(f"{self._link.name} has left its ramp, and is {state}")
        return state != "ramping" and super()._is_at(target)

    def _ask_target(self) -> float:
        return self._ask_field("FIELD:TARG?")

    def _ask_quenched(self) -> bool:
        return bool(self._owner.is_quenched())

    def _ask_unit(self) -> float:
        return _TESLA[self._owner.field_units()]

    def _ask_field(self, question: str) -> float:
        return self._ask_unit() * float(self._owner.ask(question))

    def _ask_segments(self) -> list[tuple[float, float]]:
        supply = self._owner
        unit = self._ask_unit()
        per = _SECONDS[supply.ramp_rate_units()]
        segments = []
        for number in range(1, int(supply.ask("RAMP:RATE:SEG?")) + 1):
            rate, outer, *_ = map(float, supply.ask(f"RAMP:RATE:FIELD:{number}?").split(","))
            segments.append((rate * unit / per, outer * unit))
        return [*segments[:-1], (segments[-1][0], math.inf)]

    def _ask_for_problems(self) -> list[str]:
        supply = self._owner
        switch = supply.switch_heater
        state = supply.ramping_state()
        if switch.in_persistent_mode() or (switch.enabled() and not switch.state()):
            return [_PERSISTENT]
        if state not in ("holding", "paused", "at zero current"):
            return [_MOVING if state == "ramping" else f"is busy: {state}"]
        most = self._ask_field("COIL?") * float(supply.ask("CURR:LIMIT?"))
        if max(map(abs, self._axis.range)) > most * (1 + 1e-9):
            return [f"is limited to {most:g} T, which is less than the range"]
        return []


class MercuryIps(Magnet):
    """One axis of an Oxford Mercury iPS."""

    def position(self) -> float:
        """The supply's field in tesla."""
        return self._link.call(lambda: float(self._owner.field()))

    def halt(self) -> None:
        """Hold the field where it is. A clamped supply stays clamped."""
        if self._link.call(self._owner.ramp_status.get) == "TO SET":
            self._link.send(lambda: self._owner.ramp_status("HOLD"))
            self._link.read_back(self._owner.ramp_status.get)

    def _start(self, target: float) -> None:
        supply = self._owner
        confirmed = self._set_and_confirm(
            lambda: supply.field_target(target), self._ask_target, target
        )
        self._link.send(lambda: supply.ramp_status("TO SET"), confirmed)
        # The driver only logs a refusal.
        state = self._link.read_back(supply.ramp_status.get)
        if state != "TO SET" and not self._is_near(self.position(), target):
            raise FaultError(f"{self._link.name} refused to ramp")

    def _is_at(self, target: float) -> bool:
        state = self._link.call(self._owner.ramp_status.get)
        if state not in ("TO SET", "HOLD"):
            raise FaultError(f"{self._link.name} has left its ramp for {state}, as after a quench")
        return state == "HOLD" and super()._is_at(target)

    def _ask_segments(self) -> list[tuple[float, float]]:
        return [(float(self._owner.field_ramp_rate()), math.inf)]

    def _ask_target(self) -> float:
        return float(self._owner.field_target())

    def _ask_status(self) -> int:
        """The supply's status word, which the driver does not offer."""
        supply = self._owner
        reply = supply.parent.ask(f"READ:DEV:{supply.uid}:{supply.psu_string}:STAT")
        return int(reply.rpartition(":")[2], 16)

    def _ask_quenched(self) -> bool:
        return bool(self._ask_status() & _MERCURY_QUENCH)

    def _ask_for_problems(self) -> list[str]:
        state = self._owner.ramp_status()
        if self._ask_status() & _MERCURY_HEATER_MISMATCH:
            return ["reports a mismatch of its switch heater; see to it on the supply"]
        if state == "CLAMP":
            return ["is clamped, as after a quench; see to the magnet, and set it to hold"]
        if self._owner.heater_switch() == "OFF":
            return [_PERSISTENT]
        return [] if state == "HOLD" else [_MOVING]


class Setpoint(RackMover):
    """A controller's setpoint, such as a temperature. The axis stands where its sensor reads."""

    def verify_wiring(self) -> None:
        """The sensor must be in the axis' unit, and so must the setpoint if it states one."""
        axis = self._axis
        source = self._rack.parameter(axis.source)
        if not axis.sensor:
            raise self._refusal(
                f"{axis.source} is no magnet that mesoq knows; give max_step to step it, "
                "or the sensor that follows it"
            )
        self._rack.readable(axis.sensor, f"axis {self._name}", axis.unit)
        if unit_of(source) not in ("", axis.unit):
            raise self._refusal(f"{axis.source} is in {unit_of(source)!r}, not {axis.unit!r}")
        if not (source.settable and source.gettable):
            raise self._refusal(f"{axis.source} must be settable and read back")

    def position(self) -> float:
        """What the sensor reads."""
        return self._rack.number(str(self._axis.sensor))

    def seconds(self, start: float, target: float) -> float:
        """At ``rate_per_s``, and the settling."""
        assert self._axis.rate_per_s
        return abs(target - start) / self._axis.rate_per_s + self._axis.settling_s

    def halt(self) -> None:
        """Bring a setpoint that is still above the sensor down to it, so that heating stops."""
        low, high = self._axis.range
        here = max(self.position(), low)
        if self._setpoint() > here:
            self._start(min(here, high))

    def _problems(self) -> list[str]:
        self._setpoint()  # which a move must read back
        return behind_the_guard(self._rack.parameter(self._axis.source))

    def _setpoint(self) -> float:
        return self._rack.number(self._axis.source)

    def _start(self, target: float) -> None:
        source = self._rack.parameter(self._axis.source)
        self._set_and_confirm(lambda: source.set(target), lambda: float(source.get()), target)


class LakeShore(Setpoint):
    """A Lake Shore's heater. Its setpoint is in the unit of its control input, and may ramp."""

    def seconds(self, start: float, target: float) -> float:
        """With the setpoint's own ramp. Refuses a move that the heater would not make."""
        heater = self._owner
        if target > start + self._tolerance:
            span, mode = self._link.call(lambda: (heater.output_range(), heater.mode()))
            if mode not in ("closed_loop", "zone") or (span == "off" and mode != "zone"):
                raise self._refusal(
                    f"the heater of {self._link.name} is off or not in closed loop; "
                    "choose its mode and range first"
                )
        ramp_s = abs(target - self._setpoint()) / self._ramp_rate()
        return super().seconds(start, target) + ramp_s

    def halt(self) -> None:
        """Stop heating. A setpoint that ramps is stopped even while it is below the sensor."""
        if self._ramp_rate() < math.inf:
            low, high = self._axis.range
            self._start(min(max(min(self.position(), self._setpoint()), low), high))
        else:
            super().halt()

    def _problems(self) -> list[str]:
        self._ramp_rate()  # a move needs this and the heater's range, so both must be readable
        self._link.call(self._owner.output_range)
        return super()._problems() + self._link.call(self._ask_for_problems)

    def _ask_for_problems(self) -> list[str]:
        """A heater that follows another sensor than the axis', or another unit than kelvin."""
        controller = self._owner.root_instrument
        path = str(self._axis.sensor)
        names = controller.input_channel_parameter_values_to_channel_name_on_instrument
        try:
            followed = names.get(self._owner.input_channel(), "no input")
        except ValueError as error:
            if "'A'" not in str(error):
                raise
            followed = "its control input A"  # of a 372, which the stock driver cannot parse
        channel = controller.submodules.get(followed)
        sensor = self._rack.original(path).instrument
        is_on_the_controller = self._rack[path].link is self._link
        if channel is None or (is_on_the_controller and channel is not sensor):
            return [
                f"the heater of {self._link.name} regulates on {followed}, and not on {path}; "
                "set its input_channel, or name that sensor"
            ]
        if (unit := channel.units()) != "kelvin":
            return [
                f"{followed} of {self._link.name} has its units set to {unit}, and so has the "
                "heater's setpoint; set them to kelvin"
            ]
        return []

    def _ramp_rate(self) -> float:
        """Of the setpoint in K/s, and infinite if it jumps."""
        heater = self._owner
        per_minute = self._link.call(
            lambda: heater.setpoint_ramp_enabled() and heater.setpoint_ramp_rate()
        )
        return float(per_minute) / 60 or math.inf

    def _start(self, target: float) -> None:
        if self._ramp_rate() == math.inf:
            super()._start(target)
        else:  # it reads back as the moving value, so only the arrival confirms it
            source = self._rack.parameter(self._axis.source)
            self._link.send(lambda: source.set(target))
            self._link.read_back(source.get)

    def _is_at(self, target: float) -> bool:
        return self._is_near(self._setpoint(), target) and super()._is_at(target)


_MOVERS: dict[str | None, type[RackMover]] = {
    "430": Ami430,
    "MERCURY": MercuryIps,
    LAKE_SHORE: LakeShore,
}
