"""The record of what the guard saw and did, and its way to the screen and to listeners."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from mesoq.instruments.guard.threads import Worker

log = logging.getLogger(__name__)
FLUSH_S = 2.0


@dataclass(frozen=True)
class Event:
    """One thing that happened: when, in seconds since 1970; a word for its kind; a sentence."""

    time: float
    kind: str
    message: str

    def as_json(self) -> dict[str, str]:
        """The event as ``result.json`` holds it, with the local time in ISO 8601."""
        when = datetime.fromtimestamp(self.time).astimezone().isoformat(timespec="milliseconds")
        return {"time": when, "kind": self.kind, "message": self.message}


class EventLog:
    """Keeps events. The screen and the listeners each get them on a thread of their own."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.listeners: list[Callable[[Event], None]] = []
        self._workers: dict[str, Worker] = {}
        self._starting = threading.Lock()

    def record(self, kind: str, message: str, when: float | None = None) -> None:
        """Keep an event and queue it for the listeners."""
        event = Event(time.time() if when is None else when, str(kind), str(message))
        self.events.append(event)
        for listener in list(self.listeners):
            self._worker("listeners").submit(partial(listener, event))

    def say(self, message: str) -> None:
        """Queue a line for the screen."""
        self._worker("screen").submit(partial(log.warning, "%s", message))

    def tell(self, kind: str, message: str, when: float | None = None) -> None:
        """Record an event, and show it."""
        self.record(kind, message, when)
        self.say(message)

    def start(self) -> None:
        """Start the threads now, for events that come while the process exits."""
        self._worker("listeners")
        self._worker("screen")

    def flush(self) -> None:
        """Give the screen and the listeners a moment to catch up."""
        for worker in list(self._workers.values()):
            worker.wait(FLUSH_S)

    def close(self) -> None:
        """Flush, and end the threads."""
        self.flush()
        while self._workers:
            self._workers.popitem()[1].stop()

    def _worker(self, name: str) -> Worker:
        with self._starting:
            if name not in self._workers:
                self._workers[name] = Worker(name)
            return self._workers[name]
