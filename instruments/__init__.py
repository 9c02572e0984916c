"""The station, the guarded backends behind it, and the record of their readings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mesoq.instruments.backend import ConductorBackend as ConductorBackend
    from mesoq.instruments.backends.dot import DotConductor as DotConductor
    from mesoq.instruments.backends.hardware import HardwareConductor as HardwareConductor
    from mesoq.instruments.backends.mapped import MappedConductor as MappedConductor
    from mesoq.instruments.backends.recorded import RecordedConductor as RecordedConductor
    from mesoq.instruments.backends.simulated import ComputedConductor as ComputedConductor
    from mesoq.instruments.backends.simulated import ScatteringConductor as ScatteringConductor
    from mesoq.instruments.guard.axes import Axis as Axis
    from mesoq.instruments.guard.axes import Mover as Mover
    from mesoq.instruments.guard.axes import Stepped as Stepped
    from mesoq.instruments.guard.events import Event as Event
    from mesoq.instruments.guard.interlocks import Interlock as Interlock
    from mesoq.instruments.guard.signals import catching_signals as catching_signals
    from mesoq.instruments.opening import open_conductor as open_conductor
    from mesoq.instruments.rack.conductor import LabConductor as LabConductor
    from mesoq.instruments.readings import Reading as Reading
    from mesoq.instruments.readings import Readings as Readings
    from mesoq.instruments.readings import Spoiled as Spoiled
    from mesoq.instruments.sameness import require_same_sample as require_same_sample
    from mesoq.instruments.sameness import require_same_station as require_same_station
    from mesoq.instruments.station.circuit import open_engine as open_engine
    from mesoq.instruments.station.circuit_entry import Circuit as Circuit
    from mesoq.instruments.station.file import find_station as find_station
    from mesoq.instruments.station.loading import StationEntry as StationEntry
    from mesoq.instruments.station.loading import check_entry as check_entry
    from mesoq.instruments.station.loading import load_entry as load_entry
    from mesoq.instruments.station.schema import Strict as Strict
    from mesoq.instruments.storage.database import read_stages as read_stages
    from mesoq.instruments.storage.journal import Journal as Journal
    from mesoq.instruments.watcher.remote import RackStatus as RackStatus
    from mesoq.instruments.watcher.remote import rack_status as rack_status
    from mesoq.instruments.watcher.remote import release_watcher as release_watcher
    from mesoq.instruments.watcher.remote import request_park as request_park

# QCoDeS takes a second to import, so each name is loaded when it is first used.
_HOMES = {
    "Axis": "guard.axes",
    "Circuit": "station.circuit_entry",
    "ComputedConductor": "backends.simulated",
    "ConductorBackend": "backend",
    "DotConductor": "backends.dot",
    "Event": "guard.events",
    "HardwareConductor": "backends.hardware",
    "Interlock": "guard.interlocks",
    "Journal": "storage.journal",
    "LabConductor": "rack.conductor",
    "MappedConductor": "backends.mapped",
    "Mover": "guard.axes",
    "RackStatus": "watcher.remote",
    "Reading": "readings",
    "Readings": "readings",
    "RecordedConductor": "backends.recorded",
    "ScatteringConductor": "backends.simulated",
    "Spoiled": "readings",
    "StationEntry": "station.loading",
    "Stepped": "guard.axes",
    "Strict": "station.schema",
    "catching_signals": "guard.signals",
    "check_entry": "station.loading",
    "find_station": "station.file",
    "load_entry": "station.loading",
    "open_conductor": "opening",
    "open_engine": "station.circuit",
    "rack_status": "watcher.remote",
    "read_stages": "storage.database",
    "release_watcher": "watcher.remote",
    "request_park": "watcher.remote",
    "require_same_sample": "sameness",
    "require_same_station": "sameness",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"mesoq.instruments has no {name}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
