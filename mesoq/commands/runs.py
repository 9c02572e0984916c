"""``mesoq runs``: list the runs in a folder, or set chosen ones side by side."""

from pathlib import Path

import click

from mesoq.errors import InputError
from mesoq.procedures.listing import HEADER, Rows, list_runs, side_by_side


@click.command("runs")
@click.argument("folders", metavar="[DIR]...", nargs=-1, type=click.Path(path_type=Path))
def command(folders: tuple[Path, ...]) -> None:
    """List the runs in a folder (by default, runs) with their sample, status and score.

    Name two or more run folders to set them side by side.
    """
    if len(folders) > 1:
        rows, unread = side_by_side(folders)
    else:
        root = folders[0] if folders else Path("runs")
        if folders and not root.is_dir():
            raise InputError(f"there is no folder {root}")
        rows, unread = list_runs(root)
        rows = [HEADER, *rows] if rows else [[f"There are no runs in {root}."]] * (not unread)
    for line in [*_in_columns(rows), *(f"Skipped: {_printable(line)}" for line in unread)]:
        click.echo(line)


def _in_columns(rows: Rows) -> list[str]:
    cells = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _printable(text: str) -> str:
    """A terminal would obey the control characters in a name."""
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)
