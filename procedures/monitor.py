"""How a run speaks to its user. The window subclasses this."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mesoq.errors import Aborted

if TYPE_CHECKING:
    from mesoq.typing import Floats

Advance = Callable[[int], None]
_FIRST_LOG_S = 2.0
_LONGEST_SILENCE_S = 60.0
_MARK_S = 0.5
_MARKS = 120


@dataclass
class Progress:
    """How far one piece of work has come. As text, it also tells the time that is left."""

    label: str
    total: int
    done: int = 0
    # The pace is taken over the last minute, since a resumed run replays its first part at once.
    marks: list[tuple[float, int]] = field(default_factory=list)

    def advance(self, steps: int) -> None:
        """Count further steps as done."""
        self.done += steps
        now = time.monotonic()
        if not self.marks or now - self.marks[-1][0] > _MARK_S:
            self.marks = [*self.marks[-_MARKS:], (now, self.done)]

    def seconds_left(self) -> float | None:
        """At the present pace; None while that is unknown."""
        marks = self.marks if len(self.marks) < 4 else self.marks[1:]
        if len(marks) < 2 or marks[-1][1] <= marks[0][1]:
            return None
        (then, before) = marks[0]
        (now, done) = marks[-1]
        return max(0, self.total - self.done) * (now - then) / (done - before)

    def __str__(self) -> str:
        seconds = self.seconds_left()
        left = f", {timedelta(seconds=round(seconds))} left" if seconds else ""
        return f"{self.label}: {self.done:,} of {self.total:,}{left}"


class Monitor:
    """The terminal: text on standard output, and progress bars on standard error."""

    aside = False  # also for a subclass with a constructor of its own

    def __init__(self, aside: bool = False) -> None:
        """With ``aside`` the text goes to standard error too, and leaves the output to results."""
        self.aside = aside

    def say(self, line: str) -> None:
        """Show one line."""
        click.echo(line, err=self.aside)

    def ask(self, question: str) -> bool:
        """Ask for a yes or a no. No answer is a no."""
        try:
            return click.confirm(question, err=self.aside)
        except click.Abort:
            self.say("")
            return False

    def confirm(self, question: str) -> None:
        """Ask, and raise ``Aborted`` unless the answer is yes."""
        if not self.ask(question):
            raise Aborted("not confirmed, so nothing was done; --yes starts without asking")

    def should_stop(self) -> bool:
        """Whether the user wants the run to stop. A terminal says so by a signal instead."""
        return False

    def began(self, folder: Path) -> None:
        """Hear that the run has its folder, and is about to start."""

    def plot(self, quantity: str, values: "Floats") -> None:
        """Take further points of a training curve, which a terminal does not draw."""

    def progress(self, label: str, total: int) -> AbstractContextManager[Advance]:
        """Show a bar on a terminal, and else log a line now and then."""
        is_seen = sys.stderr.isatty() and (self.aside or sys.stdout.isatty())
        return self._bar(label, total) if is_seen else nullcontext(self._log(label, total))

    @contextmanager
    def _bar(self, label: str, total: int) -> Iterator[Advance]:
        from rich import progress
        from rich.console import Console

        with progress.Progress(
            progress.TextColumn("{task.description:<28}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=Console(stderr=True),
        ) as bars:
            task = bars.add_task(label, total=total)
            yield lambda steps: bars.advance(task, steps)

    def _log(self, label: str, total: int) -> Advance:
        state = Progress(label, total)
        began = time.monotonic()
        due = began + _FIRST_LOG_S

        def advance(steps: int) -> None:
            nonlocal due
            state.advance(steps)
            now = time.monotonic()
            ends = steps > 0 and state.done >= total
            if now >= due or (ends and now >= began + _FIRST_LOG_S):
                due = now + min(now - began, _LONGEST_SILENCE_S)
                self.say(f"{time.strftime('%H:%M:%S')} {state}")

        return advance
