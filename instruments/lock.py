"""One process to a rack. The operating system holds the lock, so a crash leaves none behind."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mesoq.errors import InputError

# The same folder for every user and shell, which the usual temporary folder is not.
_FOLDER = Path(os.environ["PROGRAMDATA"] if sys.platform == "win32" else "/tmp")


@contextmanager
def claim(resource: str) -> Iterator[None]:
    digest = hashlib.sha256(resource.encode()).hexdigest()[:24]
    path = _FOLDER / f"mesoq-{digest}.lock"
    lock = FileLock(path, timeout=0, mode=0o666, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{resource} is in use by another mesoq process or conductor") from None
    except OSError as error:
        raise InputError(f"cannot lock {resource} through {path}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()
