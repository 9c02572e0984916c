"""The station, the guarded backends behind it, and the record of their readings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mesoq.instruments.backend import ConductorBackend as ConductorBackend
    from mesoq.instruments.circuit import open_engine as open_engine
    from mesoq.instruments.circuit_entry import Circuit as Circuit
    from mesoq.instruments.computed import ComputedConductor as ComputedConductor
    from mesoq.instruments.database import read_stages as read_stages
    from mesoq.instruments.hardware import HardwareConductor as HardwareConductor
    from mesoq.instruments.interlocks import Interlock as Interlock
    from mesoq.instruments.journal import Journal as Journal
    from mesoq.instruments.rack.conductor import LabConductor as LabConductor
    from mesoq.instruments.readings import Reading as Reading
    from mesoq.instruments.readings import Readings as Readings
    from mesoq.instruments.readings import Spoiled as Spoiled
    from mesoq.instruments.recorded import RecordedConductor as RecordedConductor
    from mesoq.instruments.sameness import require_same_sample as require_same_sample
    from mesoq.instruments.sameness import require_same_station as require_same_station
    from mesoq.instruments.scattering import ScatteringConductor as ScatteringConductor
    from mesoq.instruments.schema import Strict as Strict
    from mesoq.instruments.signals import catching_signals as catching_signals
    from mesoq.instruments.station import StationEntry as StationEntry
    from mesoq.instruments.station import check_entry as check_entry
    from mesoq.instruments.station import load_entry as load_entry
    from mesoq.instruments.station import open_conductor as open_conductor
    from mesoq.instruments.station_file import find_station as find_station

# QCoDeS takes a second to import, so each name is loaded when it is first used.
_HOMES = {
    "Circuit": "circuit_entry",
    "ComputedConductor": "computed",
    "ConductorBackend": "backend",
    "HardwareConductor": "hardware",
    "Interlock": "interlocks",
    "Journal": "journal",
    "LabConductor": "rack.conductor",
    "Reading": "readings",
    "Readings": "readings",
    "RecordedConductor": "recorded",
    "ScatteringConductor": "scattering",
    "Spoiled": "readings",
    "StationEntry": "station",
    "Strict": "schema",
    "catching_signals": "signals",
    "check_entry": "station",
    "find_station": "station_file",
    "load_entry": "station",
    "open_conductor": "station",
    "open_engine": "circuit",
    "read_stages": "database",
    "require_same_sample": "sameness",
    "require_same_station": "sameness",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"mesoq.instruments has no {name}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
