"""Opening the conductor that a station file describes."""

import threading
from pathlib import Path
from weakref import WeakValueDictionary

from qcodes.instrument import Instrument

from mesoq.errors import InputError
from mesoq.instruments.backend import ConductorBackend
from mesoq.instruments.station.file import StationPath, find_station, read_station
from mesoq.instruments.station.loading import check_entry, load_entry

# The racks that are open, by their station file and the thread that opened them.
_racks: WeakValueDictionary[tuple[Path | None, int], ConductorBackend] = WeakValueDictionary()


def open_conductor(
    path: StationPath = None, *, tolerant: bool = False, reuse: bool = True
) -> ConductorBackend:
    """Open the station's ``conductor`` and the instruments that it names. Nothing is written.

    If this thread has that file's rack open already, it gets the same conductor again, so that a
    notebook's cell can be run twice. If the file has changed since, a new conductor takes the
    gates over where they stand. With ``reuse=False`` an open rack is refused.

    A ``tolerant`` rack opens despite instruments that fail; it can then only report and park.
    """
    found = find_station(path)
    key = (found, threading.get_ident())
    reuse = reuse and not tolerant
    if reuse and (earlier := _racks.get(key)) and Instrument.is_valid(earlier):
        check_entry(found, "conductor")  # a slip in the file leaves the open one as it is
        if earlier.station == read_station(found):
            return earlier
        _let_go(earlier)
    kind: type[ConductorBackend] = ConductorBackend  # type: ignore[type-abstract]
    conductor = load_entry(found, "conductor", kind, tolerant=tolerant)
    if reuse and conductor.moves_hardware:
        remember(conductor)
    return conductor


def remember(rack: ConductorBackend) -> None:
    """Let ``open_conductor`` find a rack that this thread has opened."""
    _racks[rack.station.path, threading.get_ident()] = rack


def _let_go(rack: ConductorBackend) -> None:
    """Close a rack without moving a gate, if a watcher can look after them meanwhile."""
    if rack.settings.on_exit == "park" and not getattr(rack, "has_watcher", False):
        raise InputError(
            f"{rack.station.path} has changed since this process opened its rack; "
            "close() that conductor first, which parks the gates"
        )
    rack.stay()
    rack.close()
