"""What a run tells the window. The run's thread only takes notes; the window reads them in turn."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mesoq.procedures.monitor import Advance, Monitor, Progress
from mesoq.typing import Floats


class WindowMonitor(Monitor):
    """Keeps a run's lines, progress, training curves and question for the window to show."""

    def __init__(self, stopped: Callable[[], bool]) -> None:
        self.lines: list[str] = []
        self.stages: list[Progress] = []
        self.curves: dict[str, Floats] = {}
        self.folder: Path | None = None
        self.question: str | None = None
        self._stopped = stopped
        self._agreed = False

    def say(self, line: str) -> None:
        """Keep a line."""
        self.lines.append(line)

    def began(self, folder: Path) -> None:
        """Keep the run's folder."""
        self.folder = folder

    def should_stop(self) -> bool:
        """Whether Abort has been pressed."""
        return self._stopped()

    def ask(self, question: str) -> bool:
        """Wait until the window has called ``answer``."""
        self._agreed = False
        self.question = question
        while self.question and not self._stopped():
            time.sleep(0.05)
        self.question = None
        return self._agreed and not self._stopped()

    def answer(self, agreed: bool) -> None:
        """Give the user's answer to the run that waits for it."""
        self._agreed = agreed
        self.question = None

    def plot(self, quantity: str, values: Floats) -> None:
        """Lengthen a training curve."""
        self.curves = self.curves | {quantity: np.append(self.curves.get(quantity, []), values)}

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Advance]:
        """Keep the progress of a piece of work while it lasts."""
        stage = Progress(label, total)
        self.stages.append(stage)
        try:
            yield stage.advance
        finally:
            self.stages.pop()
