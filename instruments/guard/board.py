"""The board of a rack: a file in the lasting folder, mapped into memory by all who use it.

Each conductor that is opened makes one. From its first write the board is a *charge*, which
outlasts the process. A board has two seats, each written only by the process that holds the seat's
lock, and a text that never changes. Terminals write to a second file, of requests. A third, which
only its account may read, says how to open the rack. The watcher starts on this module, so it
imports nothing heavy.
"""

import json
import math
import mmap
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from ctypes import Structure, c_bool, c_char, c_double, c_int64, sizeof
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import psutil

from mesoq.errors import InputError
from mesoq.files import Json, replacing
from mesoq.instruments.guard.events import Event
from mesoq.instruments.guard.lifecycle import ON_DUTY, Duty, Gates, Presence, Word
from mesoq.instruments.guard.lock import Lock, digest, is_locked, lasting_folder
from mesoq.instruments.guard.threads import wait_for

STALLED_S = 0.3  # of silence; it leaves the watcher time to park within a second
MOST_VALUES = 1024  # of gates and axes, and of interlocks
_SUFFIX = ".board2"  # the number is that of the layout
_LATE_S = 0.1  # a process that is silent for this long is looked at more closely
_LAST_WRITE_S = 2.0  # for a process that was woken to see its write through
_LIST_START_S = 0.05  # for it to start a list that it has announced
_REPORT_KEPT_S = 30 * 86400
_ALARMS = ("trip", "stopped", "could_not_park")
_NO_LINKS = getattr(os, "O_NOFOLLOW", 0)
_DISMISSED = 0x6D65736F71454E44  # which no damage is likely to write
_NEW_S = 60.0  # a younger board may be waiting for its owner to sit down


class Output(NamedTuple):
    """A gate's last read-back, a write not yet read back (or NaN), and until when that may land."""

    known: float
    pending: float
    expires: float  # by `time.monotonic`, which all processes share and nobody sets

    @property
    def is_on_its_way(self) -> bool:
        """Whether the write may still land."""
        return not math.isnan(self.pending) and self.expires > time.monotonic()


class Requests(Structure):
    """What any process may ask of a board's keeper."""

    _fields_ = (
        ("park", c_int64),  # how often parking has been asked for
        ("dismissal", c_int64),
        ("retired", c_int64),  # the number of a watcher for which a new one has started
    )

    @property
    def dismissed(self) -> bool:
        """Whether the charge has ended, and its report has been shown."""
        return bool(self.dismissal == _DISMISSED)

    def dismiss(self) -> None:
        """End the charge for both seats."""
        self.dismissal = _DISMISSED


class Seat(Structure):
    """What the experiment, or the watcher, posts on a board."""

    _fields_ = (
        ("packed_word", c_int64),
        ("pid", c_int64),
        ("beat", c_double),
        ("answered", c_int64),  # the last request to park that was carried out
        ("playing", c_bool),  # a source may be playing a list
        ("is_reaching", c_bool),  # the rack answered its last survey
        ("output_rows", c_double * 3 * MOST_VALUES),  # the gates, the stepped axes, the others
        ("interlock_rows", c_double * 2 * MOST_VALUES),  # a value and its time
        ("packed_notes", c_char * 65536),
    )
    about: Json
    playing: bool
    interlock_rows: Any
    lock_path: Path
    _lock: Lock | None = None

    @property
    def word(self) -> Word:
        """Where the seat stands in the life cycle."""
        duty, gates, bit, *copy = self.packed_word.to_bytes(6)
        if copy != [duty, gates, bit]:
            raise ValueError("the word is damaged")
        return Word(Duty(duty), Gates(gates), bool(bit))

    def post(self, word: Word) -> None:
        """Post a word, in one write, with a copy that shows damage."""
        self.packed_word = int.from_bytes(2 * bytes(word))

    @property
    def notes(self) -> Json:
        """Who sits here, the work, the latest events, and why parking failed."""
        for _ in range(10):
            with suppress(ValueError):  # caught in the middle of a change
                return dict(json.loads(self.packed_notes or "{}"))
        return {}

    def note(self, **changes: object) -> None:
        """Change some of the notes."""
        self.packed_notes = json.dumps(self.notes | changes).encode()

    def sit_down(self) -> bool:
        """Take the seat, unless another process has it."""
        with suppress(FileNotFoundError):  # a board that could not be written has no rival
            self._lock = Lock(self.lock_path)
            if not self._lock.acquire():
                return False
        self.beat = time.monotonic()
        self.pid = os.getpid()
        return True

    def stand_up(self) -> None:
        """Leave the seat."""
        self.pid = 0
        self._lock = None

    @property
    def is_taken(self) -> bool:
        """Whether a living process sits here. The lock alone may be that of another who asks."""
        return bool(self.pid and is_locked(self.lock_path) and psutil.pid_exists(self.pid))

    def presence(self) -> Presence:
        """How the seat's process is doing."""
        if not self.is_taken:
            return Presence.GONE
        silent_s = time.monotonic() - self.beat
        is_in_doubt = silent_s > _LATE_S or self.word.duty is Duty.READY
        if silent_s > STALLED_S or (is_in_doubt and self.is_suspended()):
            return Presence.STALLED
        return Presence.AWAKE

    def is_suspended(self) -> bool:
        """Whether the process is stopped, as by Ctrl-Z."""
        return bool(process_status(self.pid) == psutil.STATUS_STOPPED)

    def wake(self) -> bool:
        """Resume a stalled process. Returns whether the system showed it as suspended."""
        was_suspended = False
        if self.presence() is Presence.STALLED:
            was_suspended = self.is_suspended()  # Wine never does
            with suppress(psutil.Error):
                psutil.Process(self.pid).resume()
        return was_suspended

    def let_finish_writing(self) -> None:
        """Wake a process that was suspended in the middle of a write, until that is read back.

        It would otherwise send the write on waking, wherever the gate stands by then. The caller
        has taken the turn already, so the process starts no other.
        """
        if (self.is_writing() or self.playing) and self.is_suspended() and self.wake():
            time.sleep(_LIST_START_S if self.playing else 0)
            wait_for(lambda: not self.is_writing(), _LAST_WRITE_S)
            with suppress(psutil.Error):
                psutil.Process(self.pid).suspend()

    def copy(self, other: "Seat") -> None:
        """Show what the other seat knows of the rack."""
        self.playing = other.playing
        self.interlock_rows = other.interlock_rows
        is_at_work = other.is_taken and other.word.duty in ON_DUTY
        for gate, output in enumerate(other.outputs().values()):
            may_yet_send = is_at_work and output.is_on_its_way
            self.show_output(gate, output._replace(expires=math.inf) if may_yet_send else output)

    def is_writing(self) -> bool:
        """Whether a write has not been read back."""
        return any(not math.isnan(output.pending) for output in self.outputs().values())

    def show_output(self, gate: int, output: Output) -> None:
        """Post the state of a gate or a stepped axis."""
        self.output_rows[gate] = output

    def show_axis(self, name: str, value: float) -> None:
        """Post the latest value of an axis that ramps by itself."""
        self.output_rows[list(self.about["outputs"]).index(name)][0] = value

    def show_interlock(self, number: int, value: float) -> None:
        """Post an interlock's latest value."""
        self.interlock_rows[number] = value, time.monotonic()

    def outputs(self) -> dict[str, Output]:
        """The state of each gate and axis."""
        rows = zip(self.about["outputs"], self.output_rows, strict=False)
        return {name: Output(*row) for name, row in rows}

    def values(self) -> dict[str, tuple[float, str]]:
        """Where each gate and axis was last seen, and its unit."""
        rows = zip(self.about["outputs"].items(), self.output_rows, strict=False)
        return {name: (row[0], unit) for (name, unit), row in rows}

    def interlocks(self) -> dict[str, tuple[float, str, float]]:
        """Each interlock's latest value, its unit, and its age in seconds."""
        rows = zip(self.about["interlocks"].items(), self.interlock_rows, strict=False)
        return {
            name: (value, unit, time.monotonic() - when) for (name, unit), (value, when) in rows
        }

    def events(self) -> list[Event]:
        """The latest events."""
        return [Event(*event) for event in self.notes.get("events", [])]


class Board:
    """One opened rack. ``about`` holds what never changes: names, units, wires and limits."""

    def __init__(self, path: Path, memory: mmap.mmap, requests: Requests) -> None:
        self.path = path
        self.flush = memory.flush
        self.about: Json = json.loads(memory[2 * sizeof(Seat) :])
        self.resources = set(self.about["resources"])
        self.wires = set(self.about["wires"].values())
        self.requests = requests
        self.experiment = Seat.from_buffer(memory)
        self.watcher = Seat.from_buffer(memory, sizeof(Seat))
        self.experiment.about = self.watcher.about = self.about
        self.experiment.lock_path, self.watcher.lock_path, _ = record_files(path)

    @classmethod
    def create(cls, about: Json, orders: Json | None) -> Self:
        """A new board. With ``orders``, other processes can open its rack."""
        if max(len(about["outputs"]), len(about["interlocks"])) > MOST_VALUES:
            raise InputError(f"a rack may have at most {MOST_VALUES} axes and interlocks")
        empty = Seat()
        empty.post(Word(Duty.STANDBY, Gates.IDLE, False))
        empty.output_rows[:] = [(math.nan, math.nan, 0.0)] * MOST_VALUES
        empty.interlock_rows[:] = [(math.nan, math.nan)] * MOST_VALUES
        orders_text = json.dumps(orders)
        made = {"pid": os.getpid(), "since": time.time(), "orders": orders and digest(orders_text)}
        text = json.dumps(about | made)
        content = 2 * bytes(empty) + text.encode()
        path = lasting_folder() / f"{digest(about['resources'][0])}-{digest(text)}{_SUFFIX}"
        try:
            _write(path.with_suffix(".requests"), bytes(Requests()), 0o666)
            _write(path.with_suffix(".orders"), orders_text.encode(), 0o600)
            with replacing(path) as draft:
                _write(draft, content, 0o644)
            return cls.open(path)
        except OSError:  # a full disk must not keep anybody from parking
            remove_record(path)
            memory = mmap.mmap(-1, len(content))
            memory[:] = content
            board = cls(path, memory, Requests())
            board.about |= {"orders": None, "why_no_watcher": f"{path} cannot be written"}
            return board

    @classmethod
    def open(cls, path: Path) -> Self:
        """An existing board. Another account's can be read and asked, but never taken on."""
        memory, account = _map(path, os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY)
        if not path.stem.endswith(digest(memory[2 * sizeof(Seat) :].decode())):
            raise ValueError("its checksum is wrong")
        board = cls(path, memory, requests_of(path))
        if hasattr(os, "getuid") and account != os.getuid():  # orders name code to run
            board.about["orders"] = None
        return board

    def orders(self) -> Json:
        """How to open the rack as it stood, whatever has become of the station file."""
        path = self.path.with_suffix(".orders")
        with suppress(OSError, ValueError):
            if digest(text := path.read_text(encoding="utf-8")) == self.about["orders"]:
                return dict(json.loads(text))
        raise InputError(damage_report(path))

    @property
    def keeper(self) -> Seat:
        """The seat that has the turn."""
        is_equal = self.experiment.word.bit == self.watcher.word.bit
        return self.experiment if is_equal else self.watcher

    @property
    def is_live(self) -> bool:
        """Whether the board is a charge."""
        return self.keeper.word.gates is not Gates.IDLE and not self.requests.dismissed

    @property
    def has_retiring_watcher(self) -> bool:
        """Whether its watcher is to make way for a new one, as it can while an experiment keeps."""
        is_named: bool = self.requests.retired == self.watcher.pid
        return is_named and self.watcher.is_taken and self.experiment.is_taken

    @property
    def answered(self) -> int:
        """The last request to park that either seat has carried out."""
        return int(max(self.experiment.answered, self.watcher.answered))

    def events(self) -> list[Event]:
        """The latest events of both seats."""
        return sorted({*self.experiment.events(), *self.watcher.events()}, key=lambda e: e.time)

    def spelt(self) -> str:
        """Where the gates were last seen, in words."""
        seen = ", ".join(
            f"{name} at {value:.4g} {unit}"
            for name, (value, unit) in self.keeper.values().items()
            if name in self.about["park"] and math.isfinite(value)
        )
        return seen or "none could be read"

    def holder(self) -> str:
        """Who has the rack, in words; empty if nobody has."""
        seat = self.experiment
        if seat.is_taken:
            notes = seat.notes
            state = ", suspended" if seat.is_suspended() else ""
            holder = f"process {seat.pid} ({notes.get('command')}{state}) of {notes.get('user')}"
            is_run = notes.get("run") and seat.pid == self.about["pid"]
            return f"{holder}, for the run {notes['run']}" if is_run else holder
        if self.watcher.is_taken:
            return f"a watcher (process {self.watcher.pid}), left by `{self.about['command']}`"
        return ""

    def news(self) -> str:
        """What somebody must be told: a trip or a failure, and live gates that nobody keeps."""
        if self.requests.dismissed or self.experiment.is_taken:
            return ""
        if self.is_live and self.watcher.is_taken:
            return ""
        events = self.events()
        lines = []
        if alarms := [event for event in events if event.kind in _ALARMS]:
            lines = [time.strftime("At %Y-%m-%d %H:%M:%S:", time.localtime(alarms[-1].time))]
            lines += [event.message for event in [*alarms[-2:], events[-1]]]
        if self.is_live:
            lines.append(
                f"`{self.about['command']}` left the gates live ({self.spelt()}). Its watcher was "
                "lost, so they are NOT WATCHED; `mesoq park` parks them."
            )
        return " ".join(dict.fromkeys(lines))

    def matters(self) -> bool:
        """Whether the board is in use, is a charge, or has something to tell."""
        if self.is_live or self.holder():
            return True
        return bool(self.news()) and time.time() - self.events()[-1].time < _REPORT_KEPT_S


def find_boards() -> tuple[list[Board], list[Path]]:
    """The boards that matter, oldest first, and the records that cannot be read."""
    boards = []
    damaged = []
    for path in lasting_folder().glob(f"*{_SUFFIX}"):
        try:
            board = Board.open(path)
            if board.matters():
                boards.append(board)
            elif board.requests.dismissed or abs(time.time() - board.about["since"]) > _NEW_S:
                del board  # Windows removes no file that is mapped
                remove_record(path)
        except (OSError, ValueError, OverflowError, LookupError, TypeError):
            if path.exists():
                damaged.append(path)
    return sorted(boards, key=lambda board: board.about["since"]), damaged


def linked(boards: Iterable[Board], resources: set[str]) -> list[Board]:
    """The boards that share an instrument with these resources, directly or through each other."""
    boards = list(boards)
    found = [board for board in boards if board.resources & resources]
    wider = resources.union(*(board.resources for board in found))
    return found if wider == resources else linked(boards, wider)


def is_record_of(path: Path, resources: set[str]) -> bool:
    """Whether a board's name, which outlasts any damage, shows its source among these."""
    return path.name.partition("-")[0] in map(digest, resources)


def damage_report(path: Path) -> str:
    """What to say of a record that cannot be read."""
    return (
        f"The record of live gates {path} is damaged, so gates may be live and NOT WATCHED. "
        "`mesoq release` with its station removes it, and `mesoq park` then parks the gates."
    )


def requests_of(path: Path) -> Requests:
    """The requests to a board."""
    return Requests.from_buffer(_map(path.with_suffix(".requests"), os.O_RDWR)[0])


def record_files(path: Path) -> list[Path]:
    """The files of a board."""
    return [path, path.with_suffix(".requests"), path.with_suffix(".orders")]


def remove_record(path: Path) -> None:
    """Remove a board. Files that Windows still has mapped go when they are next found."""
    with suppress(OSError):
        for file in record_files(path):
            file.unlink(missing_ok=True)


def process_status(pid: int) -> object:
    """A process's status in psutil's words. One that has ended counts as a zombie."""
    try:
        return psutil.Process(pid).status()
    except psutil.Error:
        return psutil.STATUS_ZOMBIE


def _write(path: Path, content: bytes, mode: int) -> None:
    """By descriptor, since other accounts can put links into the folder."""
    with open(path, "xb", opener=partial(os.open, mode=mode)) as file:
        if hasattr(os, "fchmod"):
            os.fchmod(file.fileno(), mode)  # whatever the umask
        file.write(content)


def _map(path: Path, flags: int) -> tuple[mmap.mmap, int]:
    """A file's memory, and its account. Writes reach the file only if it is opened for them."""
    with os.fdopen(os.open(path, flags | _NO_LINKS), "rb") as file:
        access = mmap.ACCESS_WRITE if flags == os.O_RDWR else mmap.ACCESS_COPY
        return mmap.mmap(file.fileno(), 0, access=access), os.fstat(file.fileno()).st_uid
