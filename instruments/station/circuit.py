"""Opening the engine that runs the QFWP's circuit, which the station's ``circuit`` entry names."""

import os
from pathlib import Path

from mesoq.errors import InputError
from mesoq.instruments.station.circuit_settings import CircuitSettings
from mesoq.instruments.station.file import PACKAGED, find_station, read_station
from mesoq.instruments.station.schema import checked
from mesoq.simulators.engine import Engine


def open_engine(station: str | os.PathLike[str] | None = None) -> Engine:
    """The engine that the station names, or the built-in one if it has no ``circuit``."""
    path = find_station(station)
    try:
        content = read_station(path)
        if "circuit" not in content.entries:
            return CircuitSettings().build()
        entry = content.entry("circuit")
        if entry.type == "mesoq.instruments.Circuit":  # spared the second that QCoDeS takes
            return checked(CircuitSettings, entry.arguments, "circuit").build()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

    from mesoq.instruments.station.circuit_entry import Circuit
    from mesoq.instruments.station.loading import load_entry

    with load_entry(path, "circuit", Circuit) as circuit:
        return circuit.engine


def shipped_engines() -> dict[Path, str | None]:
    """Each shipped station file for an engine, and why this machine cannot run it, if it cannot."""
    found: dict[Path, str | None] = {}
    for path in sorted(PACKAGED.glob("*.yaml")):
        if path.name.startswith(("cudaq-", "torch-")):
            try:
                open_engine(path)
                found[path] = None
            except InputError as error:
                found[path] = str(error).removeprefix(f"{path}: ")
    return found
