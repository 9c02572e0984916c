"""Threads that keep one stalled instrument, screen or disk from stalling the rest.

Python's ``Event`` and ``Future`` take their locks in Python code. Ctrl-C can strike in there and
leave a lock held for good, which would stop a link or the interlocks. ``Bell`` and ``Job`` do the
same work, and no interrupt can make them block another thread.
"""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Generic, TypeVar

from mesoq.errors import FaultError

Value = TypeVar("Value")
Callback = Callable[[], object]  # whatever is called later, without arguments
_POLL_S = 0.003
log = logging.getLogger(__name__)


def start_thread(name: str, work: Callback) -> threading.Thread:
    """Start a thread that does not keep the process alive, even if its driver hangs."""
    thread = threading.Thread(target=work, name=f"mesoq {name}", daemon=True)
    thread.start()
    return thread


def wait_for(condition: Callable[[], object], seconds: float = math.inf) -> bool:
    """Whether a condition, which another thread or process brings about, holds within this time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_S)
    return True


class Bell:
    """Wakes a thread that waits for it, or else ends the next wait at once."""

    def __init__(self) -> None:
        # Not a `SimpleQueue`: in Python 3.11 its `get` may wait for ever once its time has run out.
        self._silent = threading.Lock()
        self._silent.acquire()

    def ring(self) -> None:
        """Wake the thread."""
        with suppress(RuntimeError):  # it has rung already
            self._silent.release()

    def wait(self, seconds: float) -> None:
        """Sleep until the bell rings, or for this long."""
        self._silent.acquire(timeout=seconds)


class Job(Generic[Value]):
    """Work that one thread does, once, and that others may wait for."""

    def __init__(self, work: Callable[[], Value]) -> None:
        self._work = work
        self.done = False
        self.error: BaseException | None = None
        self._value: Value
        self._taken = threading.Lock()
        self._unfinished = threading.Lock()
        self._unfinished.acquire()
        self._afterwards: Job[None] | None = None

    def run(self) -> None:
        """Do the work, unless it was cancelled."""
        if self._taken.acquire(blocking=False):
            try:
                self._value = self._work()
            except BaseException as error:
                self.error = error
            self._finish()

    def cancel(self, why: str = "the question was withdrawn") -> bool:
        """Fail a job that has not begun. Returns whether it had not."""
        if not self._taken.acquire(blocking=False):
            return False
        self.error = FaultError(why)
        self._finish()
        return True

    def wait(self, seconds: float) -> bool:
        """Whether the job is done within this time."""
        if not self.done and self._unfinished.acquire(timeout=max(seconds, 0)):
            self._unfinished.release()
        return self.done

    def result(self) -> Value:
        """The value of a job that is done, or its exception."""
        if self.error is not None:
            raise self.error
        return self._value

    def then(self, action: Callback) -> None:
        """Do one thing once the job is done, which may be now."""
        self._afterwards = Job(lambda: _logging_failure(action))
        if self.done:
            self._afterwards.run()

    def _finish(self) -> None:
        self.done = True
        self._unfinished.release()
        if self._afterwards:
            self._afterwards.run()


class Worker:
    """A thread that does jobs in order.

    It starts beforehand, since Python may refuse a new thread while the process exits.
    """

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[Callback | None] = SimpleQueue()
        self._thread = start_thread(name, self._work)

    def submit(self, job: Callback) -> None:
        """Queue a job, and return at once."""
        self._jobs.put(job)

    def wait(self, seconds: float) -> None:
        """Wait at most this long for the jobs queued so far."""
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            done = threading.Event()
            self._jobs.put(done.set)
            done.wait(seconds)

    def stop(self) -> None:
        """End the thread once its jobs are done."""
        self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            _logging_failure(job)


def _logging_failure(work: Callback) -> None:
    try:
        work()
    except Exception as error:
        log.warning("%s failed: %s", threading.current_thread().name, error)
