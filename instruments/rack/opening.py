"""Opening the instruments that a conductor names, without writing to any."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from qcodes.instrument import Instrument, VisaInstrument
from qcodes.parameters import ParameterBase

from mesoq.errors import InputError
from mesoq.instruments.rack.addresses import canonical, place
from mesoq.instruments.rack.drivers import model_of, open_driver
from mesoq.instruments.rack.link import Link
from mesoq.instruments.station.file import StationFile
from mesoq.instruments.station.loading import class_named

_ours: set[int] = set()


@dataclass(frozen=True)
class Connection:
    instrument: Instrument
    link: Link
    model: str | None

    def parameter(self, path: str) -> ParameterBase:
        """``dac.ch01.dc_constant_V`` or ``dac.channels[0].dc_constant_V``."""
        found: Any = self.instrument
        try:
            for part in path.split(".")[1:]:
                name, *indices = part.replace("]", "").split("[")
                found = getattr(found, name)
                for index in indices:
                    found = found[int(index)]
        except (AttributeError, LookupError, TypeError, ValueError):
            found = None
        if not isinstance(found, ParameterBase):
            raise InputError(f"{path} is no parameter of {type(self.instrument).__name__}")
        return found


def connect(name: str, station: StationFile, on_close: ExitStack) -> Connection:
    """Open the named entry. One that the user has opened already is shared, and stays open."""
    instrument = _already_open(name, station)
    if instrument is None:
        instrument = open_driver(name, station.entry(name))
        _ours.add(id(instrument))
        on_close.callback(_ours.discard, id(instrument))
        on_close.callback(instrument.close)
    handle = instrument.visa_handle if isinstance(instrument, VisaInstrument) else None
    if handle is not None and not 0 < handle.timeout < math.inf:
        raise InputError(f"{name} needs a finite timeout, or a lost reply would hang the run")
    model = model_of(type(instrument))
    link = Link(name, handle, model)
    on_close.enter_context(_taking_turns(instrument, link))
    return Connection(instrument, link, model)


@contextmanager
def _taking_turns(instrument: Instrument, link: Link) -> Iterator[None]:
    """The user's own questions to the driver must not cross those of the guard's thread.

    Neither QCoDeS nor PyVISA locks a session, and both replies would go to the wrong asker.
    """

    def in_turn(talk: Callable[[str], object]) -> Callable[[str], object]:
        def wait_and_talk(cmd: str) -> object:
            with link.turn:
                return talk(cmd)

        return wait_and_talk

    names, own = ("ask_raw", "write_raw"), vars(instrument)
    before = {name: own[name] for name in names if name in own}
    own.update({name: in_turn(getattr(instrument, name)) for name in names})
    try:
        yield
    finally:
        for name in names:
            own.pop(name, None)  # gone already, if the user has closed the instrument
        own.update(before)


def _already_open(name: str, station: StationFile) -> Instrument | None:
    if not Instrument.exist(name) or id(Instrument.find_instrument(name)) in _ours:
        return None
    instrument = Instrument.find_instrument(name)
    if name not in station.entries:
        return instrument if not station.entries else None
    if not isinstance(instrument, class_named(station.entry(name).type, Instrument)):
        return None
    if isinstance(instrument, VisaInstrument):
        return instrument if canonical(str(instrument.address)) == place(name, station) else None
    return instrument
