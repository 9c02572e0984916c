"""One process to a rack or a run. The system holds each lock, so a crash leaves none behind."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mesoq.errors import InputError

# The same folder for every user and shell, which the usual temporary folder is not.
_FOLDER = Path(os.environ["PROGRAMDATA"] if sys.platform == "win32" else "/tmp")


def claim(resource: str) -> AbstractContextManager[None]:
    digest = hashlib.sha256(resource.encode()).hexdigest()[:24]
    busy = f"{resource} is in use by another mesoq process or conductor; stop that one first"
    return exclusive(_FOLDER / f"mesoq-{digest}.lock", busy)


@contextmanager
def exclusive(path: Path, busy: str) -> Iterator[None]:
    """Hold the lock at ``path``, or refuse with ``busy`` if another holds it."""
    lock = FileLock(path, timeout=0, mode=0o666, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(busy) from None
    except OSError as error:
        raise InputError(f"cannot write the lock {path}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()
