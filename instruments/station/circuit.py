"""Opening the engine that runs the QFWP's circuit, which the station's ``circuit`` entry names."""

from mesoq.instruments.station.circuit_settings import CircuitSettings
from mesoq.instruments.station.file import StationPath, find_station, naming, read_station
from mesoq.instruments.station.schema import checked
from mesoq.simulators.engine import Engine


def open_engine(station: StationPath = None) -> Engine:
    """The engine that the station names, or the built-in one if it has no ``circuit``."""
    path = find_station(station)
    with naming(path):
        content = read_station(path)
        if "circuit" not in content.entries:
            return CircuitSettings().build()
        entry = content.entry("circuit")
        if entry.type == "mesoq.instruments.Circuit":  # spared the second that QCoDeS takes
            return checked(CircuitSettings, entry.arguments, "circuit").build()

    from mesoq.instruments.station.circuit_entry import Circuit
    from mesoq.instruments.station.loading import load_entry

    with load_entry(path, "circuit", Circuit) as circuit:
        return circuit.engine
