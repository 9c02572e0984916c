"""Racks that a process of mesoq's earlier release still has, by the boards that it wrote."""

import json
import mmap
import os
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from mesoq.errors import FaultError
from mesoq.instruments.guard.lock import digest, is_locked
from mesoq.instruments.guard.threads import wait_for

FOLDER = Path(os.environ["PROGRAMDATA"] if sys.platform == "win32" else "/tmp")
# Bytes into its file of requests.
_PARK = 8
_RELEASE = 16
# Places among the 16 numbers with which its board begins.
_HAS_LEFT = 1
_WATCHER = 6
_ANSWERED = 8
# Bytes into the board. Six texts follow the numbers, and the fifth is the answer.
_ANSWER = slice(128 + 4 * 8192, 128 + 5 * 8192)
_OUTPUTS = 128 + 6 * 8192


class EarlierRack:
    """One such board, which is read where it lies."""

    is_live = True

    def __init__(self, path: Path) -> None:
        self._requests = path.with_suffix(".requests")
        with path.open("rb") as file:
            self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.about = json.loads(self._memory[self._memory.rfind(b"\n") :])
        self._numbers = memoryview(self._memory)[:128].cast("d")
        self.resources = set(self.about["resources"])
        self.wires = set(self.about["resources"][:1])

    def holder(self) -> str:
        """Who has the rack, in words; empty if nobody has."""
        lock = FOLDER / f"mesoq-{digest(self.about['resources'][0])}.lock"
        has_left = self._numbers[_HAS_LEFT] or not psutil.pid_exists(self.about["pid"])
        pid = int(self._numbers[_WATCHER]) if has_left else self.about["pid"]
        if pid and psutil.pid_exists(pid) and lock.exists() and is_locked(lock):
            return f"{'a watcher' if has_left else 'a program'} (process {pid}) of an earlier mesoq"
        return ""

    def park(self) -> dict[str, float]:
        """Have it park, and return where the gates stand; or nothing, if it has gone instead."""
        asked = self._ask(_PARK)
        while self._numbers[_ANSWERED] < asked:
            if not self.holder():
                return {}
            time.sleep(0.02)
        if failure := json.loads(self._memory[_ANSWER].rstrip(b"\0")):
            raise FaultError(failure)
        known = struct.unpack_from("d16x" * len(self.about["gates"]), self._memory, _OUTPUTS)
        return dict(zip(self.about["gates"], known, strict=True))

    def release(self) -> str:
        """Dismiss its watcher, and say so."""
        if "watcher" not in (holder := self.holder()):
            return f"The rack is in use by {holder}, which keeps its own watch."
        self._ask(_RELEASE)
        wait_for(lambda: not self.holder())
        return f"The gates stay where they are, and are no longer watched by {holder}."

    def _ask(self, place: int) -> float:
        asked = time.time()
        with self._requests.open("r+b") as requests:
            requests.seek(place)
            requests.write(struct.pack("d", asked))
        return asked


def earlier_racks() -> list[EarlierRack]:
    """Those that a process still has."""
    racks = []
    for path in FOLDER.glob("mesoq-rack-1-*.board"):
        with suppress(OSError, ValueError, LookupError, struct.error):  # going, or not whole
            racks.append(EarlierRack(path))
    return [rack for rack in racks if rack.holder()]
