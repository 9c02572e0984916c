"""The notice board of an open rack: shared memory that tells other processes how it stands.

The process that opened the rack (the owner) and its watcher write the board, and anyone may read
it. Requests to them go in a second file, which anyone may write. Both are mapped into memory, so
that the guard never waits for a disk. This module imports nothing heavy: the watcher starts on it.
"""

import json
import math
import mmap
import os
import secrets
import struct
import sys
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple, Self

import psutil

# The same folder for every user and shell, which the usual temporary folder is not.
FOLDER = Path(os.environ["PROGRAMDATA"] if sys.platform == "win32" else "/tmp")
STALLED_S = 2.0  # an owner whose threads have not run for this long counts as suspended
_PREFIX = "mesoq-rack-1-"  # the number is that of the layout
_NUMBERS, _TEXTS, _TEXT_BYTES = 16, 6, 8192
_DOUBLE = struct.Struct("d")
_KEPT_S = 30 * 86400  # how long a report waits for somebody to read it


class Leave(IntEnum):
    """What the gates need if the owner goes now."""

    NOTHING = 0
    WATCH = 1
    PARK = 2


class Duty(IntEnum):
    """What the watcher is doing."""

    STARTING = 0
    READY = 1
    WATCHING = 2  # it has the rack, and the owner must not write
    RETURNED = 3  # it has let go, and the owner has yet to learn what it did
    UNABLE = 4


class Output(NamedTuple):
    """A gate's last read-back, a write not yet read back (or NaN), and until when that may land."""

    known: float
    pending: float
    expires: float  # seconds since 1970


class _Number:
    """A number at a fixed place in the shared memory."""

    def __init__(self, place: int) -> None:
        self._offset = 8 * place

    def __get__(self, shared: "_Shared", kind: type) -> float:
        try:
            return float(_DOUBLE.unpack_from(shared.memory, self._offset)[0])
        except (ValueError, TypeError):
            return 0.0

    def __set__(self, shared: "_Shared", value: float) -> None:
        shared.put(self._offset, value)


class _Text:
    """A piece of JSON at a fixed place. A list that is too long loses its first items."""

    def __init__(self, place: int, empty: str) -> None:
        self._start, self._empty = 8 * _NUMBERS + place * _TEXT_BYTES, empty

    def __get__(self, shared: "_Shared", kind: type) -> Any:
        for _ in range(10):
            with suppress(ValueError):  # caught in the middle of a change
                content = shared.memory[self._start : self._start + _TEXT_BYTES]
                return json.loads(content.rstrip(b"\0") or self._empty)
        return json.loads(self._empty)

    def __set__(self, shared: "_Shared", value: Any) -> None:
        while len(content := json.dumps(value).encode()) > _TEXT_BYTES:
            value = value[len(value) // 4 + 1 :] if isinstance(value, list | str) else {}
        with suppress(ValueError):
            shared.memory[self._start : self._start + _TEXT_BYTES] = content.ljust(
                _TEXT_BYTES, b"\0"
            )


class _Shared:
    """Mapped memory. Once closed, it reads as zeros and takes no writes."""

    def __init__(self, memory: mmap.mmap) -> None:
        self.memory = memory

    def get(self, offset: int, count: int) -> tuple[float, ...]:
        """Read numbers."""
        try:
            return struct.unpack(f"{count}d", self.memory[offset : offset + 8 * count])
        except ValueError:
            return (0.0,) * count

    def put(self, offset: int, *values: float) -> None:
        """Write numbers, in one copy."""
        try:
            self.memory[offset : offset + 8 * len(values)] = struct.pack("d" * len(values), *values)
        except ValueError:
            return


class Requests(_Shared):
    """What other processes ask of the owner and the watcher."""

    wanted = _Number(0)  # when a process last asked for the rack
    park = _Number(1)  # when parking was last asked for, which also names the request
    release = _Number(2)
    seen = _Number(3)  # the report has been shown
    borrower = _Number(4)  # a process that parks for a suspended owner which has no watcher
    hurry = _Number(5)  # the watcher is needed, and must not put off its imports


class Board(_Shared):
    """One opened rack. ``about`` holds what never changes: names, units and the owner."""

    beat = _Number(0)
    left = _Number(1)  # the owner has let go of the rack
    leave = _Number(2)
    parking = _Number(3)
    playing = _Number(4)  # a source may be playing a list
    duty = _Number(5)
    watcher_pid = _Number(6)
    watcher_born = _Number(7)
    answered = _Number(8)  # the last request to park that was carried out
    tried = _Number(9)  # the watcher has tried to park
    yielded = _Number(10)  # the watcher has found the rack taken, or wanted
    work = _Text(0, "{}")  # the run, its progress, and who records its events
    owner_events = _Text(1, "[]")
    watcher_events = _Text(2, "[]")
    report = _Text(3, '""')  # what the next command must be told
    answer = _Text(4, '""')  # why the last request to park failed
    handback = _Text(5, "[]")  # the watcher's events, for an owner that wakes

    def __init__(self, path: Path | None, memory: mmap.mmap, requests: mmap.mmap) -> None:
        super().__init__(memory)
        self.path, self.requests = path, Requests(requests)
        self.about: dict[str, Any] = json.loads(memory[memory.rfind(b"\n") :])
        self._outputs = 8 * _NUMBERS + _TEXTS * _TEXT_BYTES
        self._interlocks = self._outputs + 24 * len(self.about["outputs"])
        self._axes = self._interlocks + 16 * len(self.about["interlocks"])

    @classmethod
    def create(cls, about: dict[str, Any]) -> Self:
        """A new board for this process. If no file can be written, it has no ``path``."""
        process = psutil.Process()
        about = about | {"pid": process.pid, "born": process.create_time(), "since": time.time()}
        values = 3 * len(about["outputs"]) + 2 * len(about["interlocks"]) + 2 * len(about["axes"])
        content = bytes(8 * _NUMBERS + _TEXTS * _TEXT_BYTES) + struct.pack("d", math.nan) * values
        content += b"\n" + json.dumps(about).encode()
        path = FOLDER / f"{_PREFIX}{secrets.token_hex(8)}.board"
        try:
            _write_new(path.with_suffix(".requests"), bytes(8 * _NUMBERS), 0o666)
            _write_new(path, content, 0o644)
            board = cls.open(path, writable=True)
        except OSError:  # a full disk must not keep anybody from parking
            _remove(path)
            memory = mmap.mmap(-1, len(content))
            memory[:] = content
            board = cls(None, memory, mmap.mmap(-1, 8 * _NUMBERS))
        board.beat = time.monotonic()
        return board

    @classmethod
    def open(cls, path: Path, writable: bool = False) -> Self:
        """An existing board."""
        return cls(path, _map(path, writable), _map(path.with_suffix(".requests"), True))

    def close(self, remove: bool = False) -> None:
        """Unmap the board. Files that cannot be removed now go when they are next found."""
        if remove:
            self.requests.seen = 1
        self.memory.close()
        self.requests.memory.close()
        if remove and self.path:
            _remove(self.path)

    def show_output(self, gate: int, output: Output) -> None:
        """Post the state of a gate or a stepped axis."""
        self.put(self._outputs + 24 * gate, *output)

    def show_interlock(self, number: int, value: float) -> None:
        """Post an interlock's latest value."""
        self.put(self._interlocks + 16 * number, value, time.time())

    def show_axis(self, name: str, value: float) -> None:
        """Post the latest value of an axis that ramps by itself."""
        self.put(self._axes + 16 * list(self.about["axes"]).index(name), value, time.time())

    def outputs(self) -> dict[str, Output]:
        """The gates and the stepped axes."""
        names = enumerate(self.about["outputs"])
        return {name: Output(*self.get(self._outputs + 24 * n, 3)) for n, name in names}

    def interlocks(self) -> dict[str, tuple[float, ...]]:
        """Each interlock's latest value, and when it was read."""
        names = enumerate(self.about["interlocks"])
        return {name: self.get(self._interlocks + 16 * n, 2) for n, name in names}

    def axes(self) -> dict[str, float]:
        """The latest value of each axis that ramps by itself."""
        names = enumerate(self.about["axes"])
        return {name: self.get(self._axes + 16 * n, 1)[0] for n, name in names}

    def last_active(self) -> float:
        """When the rack was opened, an interlock read or an event posted, whichever came last."""
        read = [when for _, when in self.interlocks().values() if math.isfinite(when)]
        posted = [event["time"] for event in self.owner_events + self.watcher_events]
        return float(max([self.about["since"], *read, *posted]))

    def spelt(self) -> str:
        """Where the gates were last seen, in words."""
        units = self.about["outputs"]
        known = {name: o.known for name, o in self.outputs().items() if math.isfinite(o.known)}
        return ", ".join(f"{name} at {value:.4g} {units[name]}" for name, value in known.items())

    def has_source_among(self, resources: Collection[str]) -> bool:
        """Whether these resources drive this board's gates, not just share its thermometer."""
        return self.about["resources"][0] in resources

    def owner(self) -> psutil.Process | None:
        """The owner, while it lives and has the rack."""
        if self.left:
            return None
        beating = abs(time.monotonic() - self.beat) < STALLED_S
        return living(self.about["pid"], None if beating else self.about["born"])

    def watcher(self) -> psutil.Process | None:
        """The watcher, if one lives."""
        return living(int(self.watcher_pid), self.watcher_born) if self.watcher_pid else None

    def is_suspended(self, owner: psutil.Process) -> bool:
        """Whether the owner is stopped, or none of its threads gets to run."""
        if time.monotonic() - self.beat > STALLED_S:
            return True
        try:
            stopped = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
            return time.monotonic() - self.beat > 0.1 and owner.status() in stopped
        except psutil.Error:
            return False

    def let_owner_finish_writing(self, owner: psutil.Process) -> None:
        """Wake an owner that was suspended in the middle of a write, until that is read back.

        It would otherwise send the write on waking, wherever the gate stands by then. The
        caller has taken the rack already, so the owner starts no other.
        """

        def writing() -> bool:
            return any(not math.isnan(output.pending) for output in self.outputs().values())

        if writing() or self.playing:
            with suppress(psutil.Error):
                stopped = owner.status() == psutil.STATUS_STOPPED
                if stopped:
                    owner.resume()
                deadline = time.monotonic() + STALLED_S
                time.sleep(0.05 if self.playing else 0)
                while writing() and time.monotonic() < deadline:
                    time.sleep(0.002)
                if stopped:
                    owner.suspend()

    def holder(self) -> str:
        """Who has the rack, in words; empty if nobody has."""
        about, run = self.about, self.work.get("run")
        if owner := self.owner():
            state = ", suspended" if self.is_suspended(owner) else ""
            holder = f"process {about['pid']} ({about['command']}{state}) of {about['user']}"
            return holder + (f", for the run {run}" if run else "")
        if watcher := self.watcher():
            return f"a watcher (process {watcher.pid}), left by `{about['command']}`"
        return ""

    def news(self) -> str:
        """What somebody must be told of a rack that nobody has any more."""
        if self.requests.seen or self.owner() or self.watcher():
            return ""
        if self.report or self.leave == Leave.NOTHING:
            return str(self.report)
        lost = "Its watcher was lost" if self.watcher_pid else "It had no watcher"
        return (
            f"`{self.about['command']}` left the gates live ({self.spelt()}). {lost}, so they are "
            "NOT WATCHED; `mesoq park` parks them."
        )


def wires_of(gates: Mapping[str, object]) -> list[str]:
    """Each gate's name and source, by which two station files are seen to mean the same gate."""
    return [f"{name} {getattr(gate, 'source', '')}" for name, gate in gates.items()]


def living(pid: int, born: float | None) -> psutil.Process | None:
    """The process with this number, unless it has ended or the number has passed to another."""
    try:
        process = psutil.Process(pid)
        if born is not None and abs(process.create_time() - born) > 2:
            return None
        return None if process.status() == psutil.STATUS_ZOMBIE else process
    except psutil.Error:
        return None


def find_boards(resources: Iterable[str] | None = None) -> list[Board]:
    """The boards that have something to tell, oldest first; with ``resources``, those that use any.

    The caller closes them.
    """
    wanted, found = None if resources is None else set(resources), []
    for path in FOLDER.glob(f"{_PREFIX}*.board"):
        try:
            board = Board.open(path)
            forgotten = time.time() - board.last_active() > _KEPT_S
            matters = board.owner() or board.watcher() or (board.news() and not forgotten)
            chosen = wanted is None or wanted.intersection(board.about["resources"])
        except (OSError, ValueError, LookupError, TypeError, struct.error):  # going, or not whole
            continue
        if not matters:
            board.close(remove=True)
        elif chosen:
            found.append(board)
        else:
            board.close()
    return sorted(found, key=lambda board: board.about["since"])


def resources_on_boards() -> set[str]:
    """Each address that an open rack, a watcher or an unread report still refers to."""
    found: set[str] = set()
    for board in find_boards():
        found.update(board.about["resources"])
        board.close()
    return found


def _write_new(path: Path, content: bytes, mode: int) -> None:
    with path.open("xb") as file:
        file.write(content)
    path.chmod(mode)


def _map(path: Path, writable: bool) -> mmap.mmap:
    with path.open("r+b" if writable else "rb") as file:
        access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
        return mmap.mmap(file.fileno(), 0, access=access)


def _remove(path: Path) -> None:
    with suppress(OSError):  # another user's, or still mapped on Windows
        path.unlink(missing_ok=True)
        path.with_suffix(".requests").unlink(missing_ok=True)
