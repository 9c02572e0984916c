"""What a run tells the window. The run's thread only takes notes; the window reads them in turn."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

import numpy as np

from mesoq.procedures.monitor import Advance, Monitor
from mesoq.typing import Floats
from mesoq.window.envelope import Envelope


@dataclass
class Stage:
    label: str
    total: int
    done: int = 0
    # The pace is taken over the last minute, since a resumed run replays its first part at once.
    marks: list[tuple[float, int]] = field(default_factory=list)

    def advance(self, steps: int) -> None:
        self.done += steps
        now = time.monotonic()
        if not self.marks or now - self.marks[-1][0] > 0.5:
            self.marks = [*self.marks[-120:], (now, self.done)]

    def seconds_left(self) -> float | None:
        marks = self.marks if len(self.marks) < 4 else self.marks[1:]
        if len(marks) < 2 or marks[-1][1] <= marks[0][1]:
            return None
        (then, before), (now, done) = marks[0], marks[-1]
        return max(0, self.total - self.done) * (now - then) / (done - before)

    def __str__(self) -> str:
        seconds = self.seconds_left()
        left = "" if seconds is None else f", {timedelta(seconds=round(seconds))} left"
        return f"{self.label}: {self.done:,} of {self.total:,}{left}"


class WindowMonitor(Monitor):
    def __init__(self, stopped: Callable[[], bool]) -> None:
        self.lines: list[str] = []
        self.stages: list[Stage] = []
        self.folder: Path | None = None
        self.question: str | None = None
        self._stopped = stopped
        self._curves: dict[str, Envelope] = {}
        self._curves_lock = threading.Lock()
        self._answered, self._agreed = threading.Event(), False

    def say(self, line: str) -> None:
        self.lines.append(line)

    def began(self, folder: Path) -> None:
        self.folder = folder

    def should_stop(self) -> bool:
        return self._stopped()

    def ask(self, question: str) -> bool:
        self._answered.clear()
        self.question = question
        while not self._answered.wait(0.05) and not self._stopped():
            pass
        self.question = None
        return self._answered.is_set() and self._agreed and not self._stopped()

    def answer(self, agreed: bool) -> None:
        self.question, self._agreed = None, agreed
        self._answered.set()

    def plot(self, quantity: str, values: Floats) -> None:
        with self._curves_lock:
            if quantity not in self._curves:
                self._curves[quantity] = Envelope()
            self._curves[quantity].extend(np.ravel(values))

    def counts(self) -> dict[str, int]:
        with self._curves_lock:
            return {quantity: curve.count for quantity, curve in self._curves.items()}

    def points(self, quantity: str) -> tuple[Floats, Floats]:
        with self._curves_lock:
            return self._curves[quantity].points()

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Advance]:
        stage = Stage(label, total)
        self.stages.append(stage)
        try:
            yield stage.advance
        finally:
            self.stages.pop()
