"""One process to a rack or a run. The system holds each lock, so a crash leaves none behind."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from mesoq.errors import InputError
from mesoq.instruments.guard.board import FOLDER, find_boards

_borrowers: list[object] = []


class InUse(InputError):
    """Another process or conductor holds the lock."""


@contextmanager
def claim(resource: str) -> Iterator[None]:
    """Hold an instrument's lock, or refuse with the name of whoever holds it."""
    if _borrowers:
        yield
        return
    digest = hashlib.sha256(resource.encode()).hexdigest()[:24]
    busy = f"{resource} is in use by another mesoq process or conductor; stop that one first"
    path, process = FOLDER / f"mesoq-{digest}.lock", os.getpid()
    with exclusive(path, busy):
        try:
            yield
        finally:
            # Removed while it is held: filelock gives nobody a lock on a file that has gone.
            # On Windows filelock removes it, and a forked child never held it.
            if sys.platform != "win32" and os.getpid() == process:
                with suppress(OSError):  # another user's, left by a crash
                    path.unlink()


def who_holds(resources: list[str]) -> str:
    """The refusal for a rack that an open conductor or a watcher has; empty if none says so."""
    boards = find_boards(resources)
    holders = [board for board in boards if board.owner()] or boards
    refusal = ""
    if holders and (holder := holders[-1].holder()):
        resource = next(name for name in resources if name in holders[-1].about["resources"])
        refusal = (
            f"{resource} is in use by another mesoq process or conductor: {holder}; "
            f"`mesoq status --station {holders[-1].about['station'] or 'FILE'}` shows it, "
            "and `mesoq park` stops it"
        )
    for board in boards:
        board.close()
    return refusal


@contextmanager
def borrowing() -> Iterator[None]:
    """Open instruments without their locks, which a suspended owner still holds."""
    _borrowers.append(None)
    try:
        yield
    finally:
        _borrowers.pop()


@contextmanager
def exclusive(path: Path, busy: str) -> Iterator[None]:
    """Hold the lock at ``path``, or refuse with ``busy`` if another holds it."""
    lock = FileLock(path, timeout=0, mode=0o666, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise InUse(busy) from None
    except OSError as error:
        raise InputError(f"cannot write the lock {path}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()
