"""One spelling for each address, so that two station files meet at the same lock."""

import os
import re
import socket

from pyvisa.rname import parse_resource_name

from mesoq.instruments.station.file import StationFile


def place(name: str, station: StationFile) -> str:
    """Where the named instrument is: its address, else its serial number, else its name."""
    if name not in station.entries:
        return name
    entry = station.entry(name)
    if "address" not in entry.arguments:
        return f"{entry.type} {str(entry.arguments.get('serial', '')).lower() or name}"
    address = str(entry.arguments["address"])
    if "port" in entry.arguments:  # a driver with a socket of its own
        return f"{_numeric(address.strip())}:{entry.arguments['port']}"
    return canonical(address)


def wire(path: str, station: StationFile) -> str:
    """Where a parameter is: its instrument's place, and its own name under any alias."""
    name, _, parameter = path.partition(".")
    if name in station.entries:
        entry = station.entry(name)
        meant = {options.alias: key for key, options in entry.parameters.items()}
        meant |= {key: options.source or key for key, options in entry.add_parameters.items()}
        channel, dot, short = parameter.rpartition(".")
        parameter = meant.get(parameter) or channel + dot + meant.get(short, short).split(".")[-1]
    parameter = re.sub(r"channels\[(\d+)\]", lambda index: f"ch{int(index[1]) + 1:02}", parameter)
    return f"{place(name, station)} {parameter}"


def canonical(address: str) -> str:
    """A VISA address with its defaults filled in, its host as a number and its links followed."""
    try:
        interface, *parts = str(parse_resource_name(address)).split("::")
    except ValueError:
        return address.strip().upper()  # an alias
    if interface.startswith("TCPIP"):
        interface = "TCPIP"
        parts[0] = _numeric(parts[0])
    elif interface.startswith("ASRL/"):
        interface = "ASRL" + os.path.realpath(interface.removeprefix("ASRL"))
    return "::".join([interface, *parts]).upper()


def _numeric(host: str) -> str:
    """``host`` may end in a comma and a port."""
    name, comma, port = host.partition(",")
    try:
        return socket.gethostbyname(name) + comma + port
    except (OSError, UnicodeError):  # opening it will fail too, and say why
        return host.upper()
