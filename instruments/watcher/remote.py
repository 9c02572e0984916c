"""A rack from another terminal: who has it, parking it, and releasing it.

All three work from the record of live gates. The station file only says which rack is meant, and
its path is enough for that.
"""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from mesoq.errors import FaultError, InputError
from mesoq.instruments.guard.board import (
    Board,
    damage_report,
    find_boards,
    is_record_of,
    remove_record,
    requests_of,
)
from mesoq.instruments.guard.earlier import EarlierRack, earlier_racks
from mesoq.instruments.guard.events import Event, EventLog
from mesoq.instruments.guard.launcher import Launcher
from mesoq.instruments.guard.lifecycle import UNPARKED, Gates, Presence
from mesoq.instruments.guard.lock import is_locked
from mesoq.instruments.guard.threads import wait_for
from mesoq.instruments.station.file import PACKAGED, StationPath, find_station

Standing = tuple[dict[str, float], dict[str, tuple[float, str]]]  # gates and axes, as in a status
_POLL_S = 0.02
_ANSWER_S = 60.0  # for a keeper to begin parking, or to end
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RackStatus:
    """What the keeper of a rack last posted. Nothing in it was asked of an instrument."""

    holder: str = ""  # empty if nobody has the rack, and only ``notes`` are left
    station: str = ""
    run: str = ""
    progress: str = ""
    gates: dict[str, float] = field(default_factory=dict)  # V; NaN for one that has not been read
    axes: dict[str, tuple[float, str]] = field(default_factory=dict)  # value and unit
    interlocks: dict[str, tuple[float, str, float]] = field(default_factory=dict)  # and age in s
    events: list[Event] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, rack: Board | EarlierRack) -> "RackStatus":
        """Read a rack's record."""
        if isinstance(rack, EarlierRack):
            return cls(rack.holder(), rack.about["station"])
        work = rack.experiment.notes
        axes = rack.keeper.values()
        gates = {name: axes.pop(name)[0] for name in rack.about["gates"]}
        notes = [news] if (news := rack.news()) else []
        if rack.experiment.is_taken and rack.watcher.is_taken:
            duty = "reads the interlocks" if rack.keeper is rack.watcher else "stands by"
            notes.append(f"A watcher (process {rack.watcher.pid}) {duty}.")
        if rack.keeper.word.gates in UNPARKED and rack.holder():
            notes.append("The gates are being parked.")
        return cls(
            rack.holder(),
            rack.about["station"],
            work.get("run", ""),
            work.get("progress", "") if rack.experiment.pid == rack.about["pid"] else "",
            gates,
            axes,
            rack.keeper.interlocks(),
            rack.events()[-10:],
            notes,
        )

    def lines(self) -> list[str]:
        """The status as ``mesoq status`` prints it."""
        if not self.holder:
            return self.notes
        lines = [f"In use by {self.holder}."]
        work = {"Run": self.run, "Progress": self.progress}
        lines += [f"{title}: {text}" for title, text in work.items() if text]
        lines += [f"Gate {name}: {_spelt(volts, 'V')}" for name, volts in self.gates.items()]
        lines += [f"Axis {name}: {_spelt(*reading)}" for name, reading in self.axes.items()]
        for name, (value, unit, age) in self.interlocks.items():
            when = "" if math.isnan(age) else f", {age:.1f} s ago"
            shown = "cannot be read" if when and math.isnan(value) else _spelt(value, unit)
            lines.append(f"Interlock {name}: {shown}{when}")
        for event in self.events:
            lines.append(f"{time.strftime('%H:%M:%S', time.localtime(event.time))} {event.message}")
        return lines + self.notes


def station_meant(station: StationPath) -> Path:
    """As ``find_station``, but a file that has gone still names the rack that it opened."""
    path = Path(station or "station.yaml").resolve()
    is_on_record = any(rack.about["station"] == str(path) for rack in _all_racks())
    return path if is_on_record else find_station(station)


def stations_in_use(station: StationPath) -> list[str]:
    """Where no station is named or in sight: those of the racks that are open or live."""
    if station or station_meant(station).parent != PACKAGED:
        return []
    racks = [rack for rack in _all_racks() if rack.is_live or rack.holder()]
    return sorted({rack.about["station"] for rack in racks} - {""})


def rack_status(station: StationPath = None) -> list[RackStatus]:
    """How the station's rack stands, with any other sample on its instruments; else empty."""
    found = list(map(RackStatus.of, _racks_of(station, with_neighbours=True)))
    found += [RackStatus(notes=[damage_report(record)]) for record in find_boards()[1]]
    return sorted(found, key=lambda status: not status.holder)


def request_park(station: StationPath = None) -> dict[str, float]:
    """Stop whoever has the rack, park it, and return where its gates stand.

    It works from any process or thread, and also when nobody has the rack. A station that is no
    rack gives an empty result.
    """
    return park_rack(station, read_axes=False)[0]


def park_rack(station: StationPath, read_axes: bool) -> Standing:
    """``request_park``, which also gives the further axes. One that was not read is NaN."""
    path = station_meant(station)
    gates: dict[str, float] = {}
    axes: dict[str, tuple[float, str]] = {}
    failure = None
    for rack in _racks_of(path):
        try:
            if isinstance(rack, EarlierRack):
                gates |= rack.park()
            elif (rack.is_live or not failure) and _park(rack):
                status = RackStatus.of(rack)
                gates |= status.gates
                axes |= status.axes
        except FaultError as error:  # a rack that has gone holds up no other
            failure = error
    for record in _damaged_records(path):
        with suppress(OSError, ValueError):  # its keeper may still listen
            requests_of(record).park += 1
    if failure:
        raise failure
    if gates and {*gates, *axes}.issuperset(_wiring(path)[1]):
        return gates, axes
    return _open_and_park(path, read_axes)


def release_watcher(station: StationPath = None) -> list[str]:
    """End the watch over the station's gates, and leave them. Returns what to tell the user."""
    lines = []
    for record in _damaged_records(station):
        if is_locked(record):
            raise InputError(f"a program still has the rack, so {record} stays; end that first")
        with suppress(OSError, ValueError):  # its watcher may still listen
            requests_of(record).dismiss()
        remove_record(record)
        lines.append(f"The damaged record {record} is removed. Its gates may still be live.")
    return lines + list(map(_release, _racks_of(station)))


def _release(board: Board | EarlierRack) -> str:
    if isinstance(board, EarlierRack):
        return board.release()
    if board.experiment.is_taken and board.experiment.pid == board.about["pid"]:
        return f"The rack is in use by {board.holder()}, which keeps its own watch."
    wait_for(lambda: not (board.keeper.word.gates is Gates.PARKING and board.holder()))
    line = board.news() or (
        f"The watcher (process {board.watcher.pid}) is dismissed. The gates are not watched any "
        f"more: {board.spelt()}."
    )
    _dismiss(board)
    return line


def _park(board: Board) -> bool:
    """Have the board's keeper park, and say whether it has. A charge without one gets a watcher."""
    if news := board.news():
        log.warning("Before this: %s", news)
    launcher = Launcher(EventLog())
    was_live = board.is_live
    board.requests.park = asked = board.requests.park + 1
    deadline = time.monotonic() + _ANSWER_S
    while board.answered < asked:
        if board.experiment.is_taken:
            if not board.watcher.is_taken:
                board.experiment.wake()
        elif board.is_live and launcher.may_come(board):
            launcher.provide([board], has_written=False)
        elif not board.watcher.is_taken:
            break
        if board.keeper.word.gates is Gates.PARKING and board.keeper.presence() is Presence.AWAKE:
            deadline = time.monotonic() + _ANSWER_S
        elif time.monotonic() > deadline:
            raise FaultError(f"COULD NOT PARK: no answer from {board.holder()}")
        time.sleep(_POLL_S)
    is_answered: bool = board.answered >= asked
    if is_answered and board.keeper.word.gates is Gates.STUCK:
        raise FaultError(board.keeper.notes.get("failure"))
    if not (board.is_live or board.experiment.is_taken):
        _dismiss(board)
    return is_answered or (was_live and board.keeper.word.gates is Gates.IDLE)


def _dismiss(board: Board) -> None:
    board.requests.dismiss()
    if not wait_for(lambda: not board.watcher.is_taken, _ANSWER_S):
        raise FaultError(f"{board.holder()} does not end")


def _open_and_park(path: Path, read_axes: bool) -> Standing:
    from mesoq.instruments.opening import open_conductor

    with open_conductor(path, tolerant=True) as conductor:
        conductor.park()
        if not conductor.moves_hardware:
            return {}, {}
        gates = dict(zip(conductor.limits.names, conductor.position().tolist(), strict=True))
        axes = {name: (math.nan, axis.unit) for name, axis in conductor.axes.items()}
        for name, (_, unit) in axes.items() if read_axes else ():
            with suppress(FaultError, InputError):  # the gates are parked all the same
                axes[name] = conductor.parameters[name](), unit
        return gates, axes


def _damaged_records(station: StationPath) -> list[Path]:
    damaged = find_boards()[1]
    return [path for path in damaged if is_record_of(path, _wiring(station_meant(station))[0])]


def _all_racks() -> list[Board | EarlierRack]:
    """Charges first, so that a conductor that only looks parks none under its own limits."""
    racks: list[Board | EarlierRack] = [*find_boards()[0], *earlier_racks()]
    return sorted(racks, key=lambda rack: (not rack.is_live, -rack.about["since"]))


def _racks_of(station: StationPath, with_neighbours: bool = False) -> Iterator[Board | EarlierRack]:
    """Those that were opened from this path, with their wires; then those that its file names.

    The path comes first, since reading the file takes a second or two of imports.
    """
    path = station_meant(station)
    racks = _all_racks()
    wires = set().union(*(rack.wires for rack in racks if rack.about["station"] == str(path)))
    yield from [rack for rack in racks if rack.wires & wires]
    if others := [rack for rack in racks if not rack.wires & wires]:
        resources, named = _wiring(path, may_be_broken=bool(wires))
        wires = {*named.values(), *resources}  # an earlier mesoq knew gates by their source
        yield from [
            r for r in others if r.wires & wires or (with_neighbours and r.resources & resources)
        ]


def _wiring(path: Path, may_be_broken: bool = True) -> tuple[set[str], dict[str, str]]:
    """What the station would lock, and its gates' wires, found without opening any instrument.

    A file that has been broken since its rack was opened names nothing.
    """
    try:
        return _read_wiring(path, find_station(path).stat().st_mtime_ns)
    except InputError:
        if not may_be_broken:
            raise
        return set(), {}


@lru_cache(maxsize=16)
def _read_wiring(path: Path, version: int) -> tuple[set[str], dict[str, str]]:
    from mesoq.instruments.backends.hardware import HardwareConductor
    from mesoq.instruments.station.file import read_station
    from mesoq.instruments.station.loading import check_entry

    station = read_station(path)
    if "conductor" in station.entries:
        kind, settings = check_entry(path, "conductor")
        if issubclass(kind, HardwareConductor):
            return kind.wiring_of(station, settings)
    return set(), {}


def _spelt(value: float, unit: str) -> str:
    return "not read yet" if math.isnan(value) else f"{value:.6g} {unit}".strip()
