"""A rack from another terminal: who has it, parking it, and dismissing its watcher."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from mesoq.errors import FaultError, InputError
from mesoq.instruments.guard.board import Board, Duty, find_boards, wires_of
from mesoq.instruments.guard.events import Event
from mesoq.instruments.station.file import find_station

StationPath = str | os.PathLike[str] | None
Standing = tuple[dict[str, float], dict[str, tuple[float, str]]]  # gates and axes, as in a status
_ANSWER_S = 30.0  # for a holder to begin parking


@dataclass(frozen=True)
class RackStatus:
    """What the holder of a rack last posted. Nothing in it was asked of an instrument."""

    holder: str  # empty if nobody has the rack, and only ``notes`` are left
    station: str
    run: str
    progress: str
    gates: dict[str, float]  # V; NaN for one that has not been read
    axes: dict[str, tuple[float, str]]  # value and unit
    interlocks: dict[str, tuple[float, str, float]]  # value, unit, and age in seconds
    events: list[Event]
    notes: list[str]

    @classmethod
    def of(cls, board: Board) -> "RackStatus":
        """Read a board."""
        about, work, owner = board.about, board.work, board.owner()
        known = {name: output.known for name, output in board.outputs().items()}
        gates = {name: known.pop(name) for name in about["gates"]}
        units = about["outputs"] | about["axes"]
        notes = [board.news()]
        if owner and (watcher := board.watcher()):
            duty = "reads the interlocks" if board.duty == Duty.WATCHING else "stands by"
            notes.append(f"A watcher (process {watcher.pid}) {duty}.")
        if board.parking and board.holder():
            notes.append("The gates are being parked.")
        events = sorted(board.owner_events + board.watcher_events, key=lambda event: event["time"])
        return cls(
            board.holder(),
            about["station"],
            work.get("run", ""),
            work.get("progress", "") if owner else "",
            gates,
            {name: (value, units[name]) for name, value in (known | board.axes()).items()},
            {
                name: (value, about["interlocks"][name], time.time() - when)
                for name, (value, when) in board.interlocks().items()
            },
            list(dict.fromkeys(Event(**event) for event in events))[-10:],
            [note for note in notes if note],
        )

    def lines(self) -> list[str]:
        """The status as ``mesoq status`` prints it."""
        if not self.holder:
            return self.notes
        lines = [f"In use by {self.holder}."]
        lines += [f"Run: {self.run}"] * bool(self.run)
        lines += [f"Progress: {self.progress}"] * bool(self.progress)
        lines += [f"Gate {name}: {_spelt(volts, 'V')}" for name, volts in self.gates.items()]
        lines += [f"Axis {name}: {_spelt(*reading)}" for name, reading in self.axes.items()]
        for name, (value, unit, age) in self.interlocks.items():
            when = "" if math.isnan(age) else f", {age:.1f} s ago"
            shown = "cannot be read" if when and math.isnan(value) else _spelt(value, unit)
            lines.append(f"Interlock {name}: {shown}{when}")
        for event in self.events:
            lines.append(f"{time.strftime('%H:%M:%S', time.localtime(event.time))} {event.message}")
        return lines + self.notes


def rack_status(station: StationPath = None) -> list[RackStatus]:
    """How the station's rack stands; empty if nobody has it and nothing is left to report."""
    with _boards(find_station(station), same_file=True) as boards:
        # Whoever holds the rack now comes before the notes that earlier processes have left.
        return sorted(map(RackStatus.of, boards), key=lambda status: not status.holder)


def stations_in_use() -> list[str]:
    """The station files of all racks that are in use on this computer."""
    boards = find_boards()
    stations = [board.about["station"] for board in boards if board.holder()]
    for board in boards:
        board.close()
    return [station for station in dict.fromkeys(stations) if station]


def request_park(station: StationPath = None) -> dict[str, float]:
    """Stop whoever has the rack, park it, and return where its gates stand.

    It works from any process or thread, and also when nobody has the rack. A station that is no
    rack gives an empty result.
    """
    return park_rack(station, read_axes=False)[0]


def park_rack(station: StationPath, read_axes: bool) -> Standing:
    """``request_park``, which also gives the further axes. One that was not read is NaN."""
    from mesoq.instruments.guard.lock import borrowing

    path = find_station(station)
    with _boards(path, same_file=False) as boards:
        for board in boards:
            resources, wires = _wiring(path, path.stat().st_mtime_ns)
            # Another sample may share an instrument, and must not be parked for this one.
            ours = board.has_source_among(resources) and wires & set(board.about["wires"])
            if ours and (owner := board.owner()):
                board.requests.park = time.time()
                if board.is_suspended(owner) and not board.watcher():
                    board.requests.borrower = os.getpid()
                    try:
                        board.let_owner_finish_writing(owner)
                        with borrowing():
                            return _open_and_park(path, read_axes)
                    finally:
                        board.requests.borrower = 0
                if _await_answer(board) and wires <= set(board.about["wires"]):
                    status = RackStatus.of(board)
                    return status.gates, status.axes
    return _open_and_park(path, read_axes)


def release_watcher(station: StationPath = None) -> list[str]:
    """Dismiss the rack's watchers, and leave the gates. Returns what to tell the user."""
    lines = []
    with _boards(find_station(station), same_file=True) as boards:
        for board in boards:
            if board.owner():
                lines.append(f"The rack is in use by {board.holder()}, which keeps its own watch.")
                continue
            lines += [board.news()] * bool(board.news())
            board.requests.release = board.requests.seen = 1
            if watcher := board.watcher():
                deadline = time.monotonic() + _ANSWER_S
                while board.watcher() and (board.parking or time.monotonic() < deadline):
                    time.sleep(0.02)
                if board.watcher():
                    raise FaultError(f"the watcher (process {watcher.pid}) does not end")
                lines.append(
                    f"The watcher (process {watcher.pid}) is dismissed. The gates are not "
                    f"watched any more: {board.spelt()}."
                )
    return lines


def _await_answer(board: Board) -> bool:
    """Whether the holder has parked; if it has gone instead, the rack is free."""
    asked, deadline = board.requests.park, time.monotonic() + _ANSWER_S
    while board.answered < asked:
        if not board.owner():
            return board.answered >= asked and not board.answer
        if board.parking:
            deadline = time.monotonic() + _ANSWER_S
        elif time.monotonic() > deadline:
            raise FaultError(f"COULD NOT PARK: no answer from {board.holder()}")
        time.sleep(0.02)
    if board.answer:
        raise FaultError(board.answer)
    return True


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


@contextmanager
def _boards(path: Path, same_file: bool) -> Iterator[list[Board]]:
    """The boards of this station's instruments, or also those opened from the ``same_file``."""
    boards = find_boards()
    try:
        chosen = [board for board in boards if same_file and board.about["station"] == str(path)]
        if len(chosen) < len(boards):
            try:
                resources, _ = _wiring(path, path.stat().st_mtime_ns)
            except InputError:
                if not chosen:
                    raise
                resources = frozenset()
            chosen = [b for b in boards if b in chosen or resources & set(b.about["resources"])]
        yield chosen
    finally:
        for board in boards:
            board.close()


@lru_cache(maxsize=16)
def _wiring(path: Path, version: int) -> tuple[frozenset[str], frozenset[str]]:
    """What the station would lock, and its gates' wires, found without opening any instrument."""
    from mesoq.instruments.backends.hardware import HardwareConductor
    from mesoq.instruments.station.file import read_station
    from mesoq.instruments.station.loading import check_entry

    station = read_station(path)
    if "conductor" not in station.entries:
        return frozenset(), frozenset()
    kind, settings = check_entry(path, "conductor")
    if not issubclass(kind, HardwareConductor):
        return frozenset(), frozenset()
    return frozenset(kind.resources_of(station, settings)), frozenset(wires_of(settings.gates))


def _spelt(value: float, unit: str) -> str:
    return "not read yet" if math.isnan(value) else f"{value:.6g} {unit}".strip()
