"""How a run speaks to its user. The window subclasses this."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from mesoq.errors import Aborted

if TYPE_CHECKING:
    from mesoq.typing import Floats

Advance = Callable[[int], None]


class Monitor:
    """The terminal: text on standard output, and progress bars on standard error."""

    aside = False

    def __init__(self, aside: bool = False) -> None:
        """With ``aside`` the text goes to standard error too, and leaves the output to results."""
        self.aside = aside

    def say(self, line: str) -> None:
        click.echo(line, err=self.aside)

    def ask(self, question: str) -> bool:
        try:
            return click.confirm(question, err=self.aside)
        except click.Abort:
            self.say("")
            return False

    def confirm(self, question: str) -> None:
        if not self.ask(question):
            raise Aborted("not confirmed, so nothing was done; --yes starts without asking")

    def should_stop(self) -> bool:
        """A terminal stops a run by a signal instead."""
        return False

    def began(self, folder: Path) -> None:
        """The run has its folder, and is about to start."""

    def plot(self, quantity: str, values: "Floats") -> None:
        """Further points for a live plot, which a terminal does not have."""

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Advance]:
        console = Console(stderr=True)
        with Progress(
            TextColumn("{task.description:<28}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            console=console,
            disable=not console.is_terminal,
        ) as bars:
            task = bars.add_task(label, total=total)
            yield lambda steps: bars.advance(task, steps)
