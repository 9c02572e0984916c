"""Threads that keep one stalled instrument, screen or disk from stalling the rest."""

import logging
import threading
from collections.abc import Callable
from queue import SimpleQueue

log = logging.getLogger(__name__)


def start_thread(name: str, work: Callable[[], object]) -> threading.Thread:
    """Start a thread that does not keep the process alive, even if its driver hangs."""
    thread = threading.Thread(target=work, name=f"mesoq {name}", daemon=True)
    thread.start()
    return thread


class Worker:
    """A thread that does jobs in order.

    It starts beforehand, since Python may refuse a new thread while the process exits.
    """

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._thread = start_thread(name, self._work)

    def submit(self, job: Callable[[], object]) -> None:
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
            try:
                job()
            except Exception as error:
                log.warning("%s failed: %s", self._thread.name, error)
