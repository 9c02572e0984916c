"""Locks, and the lasting folder that holds them. The system ends a lock with its process."""

import hashlib
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout, lock_descriptor

from mesoq.errors import InputError

FOLDER_VARIABLE = "MESOQ_STATE_DIR"
# One for every account, and neither cleaned with the temporary folder nor at a restart.
_USUAL_FOLDER = Path(os.environ["PROGRAMDATA"] if sys.platform == "win32" else "/var/tmp", "mesoq")
_locks: "weakref.WeakSet[Lock]" = weakref.WeakSet()


class InUse(InputError):
    """Another process or conductor holds the lock."""


def lasting_folder() -> Path:
    """Where this computer keeps the record of live gates."""
    folder = Path(os.environ.get(FOLDER_VARIABLE) or _USUAL_FOLDER).absolute()
    with suppress(OSError):  # it is there already, or whoever writes to it says why not
        folder.mkdir(parents=True)
        folder.chmod(0o777)  # not sticky, so that any account can clear up after a crash
    return folder


def digest(text: str) -> str:
    """A short name for a text."""
    return hashlib.sha256(text.encode()).hexdigest()[:24]


class Lock:
    """The lock of a file that exists, whoever owns it. A forked child holds none of it."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        self.close = weakref.finalize(self, os.close, self._descriptor)
        self.close.atexit = False  # the gates are handed over later still
        _locks.add(self)

    def acquire(self) -> bool:
        """Take the lock until ``close``, unless it is held."""
        return lock_descriptor(self._descriptor, blocking=False)


def _drop_in_child() -> None:
    for lock in list(_locks):
        lock.close()


def is_locked(path: Path) -> bool:
    """Whether any process holds a file's lock. If the file has gone, one may."""
    try:
        return not Lock(path).acquire()
    except OSError:
        return True


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_drop_in_child)


@contextmanager
def claim(resource: str) -> Iterator[None]:
    """Hold an instrument's lock, or refuse."""
    busy = f"{resource} is in use by another mesoq process or conductor; stop that one first"
    path = lasting_folder() / f"{digest(resource)}.lock"
    process = os.getpid()
    with exclusive(path, busy):
        try:
            yield
        finally:
            # Removed while it is held: filelock gives nobody a lock on a file that has gone.
            # On Windows filelock removes it, and a forked child never held it.
            if sys.platform != "win32" and os.getpid() == process:
                with suppress(OSError):
                    path.unlink()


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
