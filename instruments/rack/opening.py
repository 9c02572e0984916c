"""Opening the instruments that a conductor names, without writing to any."""

import math
import re
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pyvisa
from qcodes.instrument import Instrument, VisaInstrument
from qcodes.parameters import DelegateParameter, ParameterBase

from mesoq.errors import InputError
from mesoq.instruments.rack.drivers import model_of, open_driver
from mesoq.instruments.rack.link import Link
from mesoq.instruments.station import class_named
from mesoq.instruments.station_file import StationFile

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


def chain(parameter: ParameterBase) -> list[ParameterBase]:
    """The parameter, and those that it stands for."""
    if isinstance(parameter, DelegateParameter) and parameter.source is not None:
        return [parameter, *chain(parameter.source)]
    return [parameter]


def place(name: str, station: StationFile) -> str:
    """One spelling for each address, so that two station files meet at the same lock."""
    entry = station.entries.get(name)
    if entry is None or "address" not in entry.arguments:
        return f"{entry.type} {name}" if entry else name
    port = f":{entry.arguments['port']}" if "port" in entry.arguments else ""
    return _canonical(str(entry.arguments["address"])) + port


def _canonical(address: str) -> str:
    try:
        address = str(pyvisa.rname.parse_resource_name(address))
    except ValueError:
        address = address.strip()  # an alias, or a host
    return re.sub(r"^TCPIP\d+", "TCPIP", address.upper()).replace("LOCALHOST", "127.0.0.1")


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
    return Connection(instrument, Link(name, handle, model), model)


def _already_open(name: str, station: StationFile) -> Instrument | None:
    if not Instrument.exist(name) or id(Instrument.find_instrument(name)) in _ours:
        return None
    instrument = Instrument.find_instrument(name)
    if name not in station.entries:
        return instrument if not station.entries else None
    if not isinstance(instrument, class_named(station.entry(name).type, Instrument)):
        return None
    if isinstance(instrument, VisaInstrument):
        return instrument if _canonical(str(instrument.address)) == place(name, station) else None
    return instrument
