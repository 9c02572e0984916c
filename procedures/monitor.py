"""How a run speaks to its user. The window subclasses this."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

if TYPE_CHECKING:
    from mesoq.simulators.compiled import Floats

Advance = Callable[[int], None]


class Monitor:
    """The terminal: text on standard output, and progress bars on standard error."""

    def say(self, line: str) -> None:
        click.echo(line)

    def ask(self, question: str) -> bool:
        try:
            return click.confirm(question)
        except click.Abort:
            click.echo()
            return False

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
