"""``mesoq gui``."""

from pathlib import Path

import click

from mesoq import instruments
from mesoq.commands.options import station_option
from mesoq.errors import InputError
from mesoq.procedures.catalog import PROCEDURES


@click.command("gui")
@click.argument(
    "procedure", type=click.Choice(list(PROCEDURES)), default="digits", metavar="[PROCEDURE]"
)
@station_option
@click.option(
    "--follow",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A run folder to show as it grows. A run on the station's rack is shown anyway.",
)
def command(procedure: str, station: Path | None, follow: Path | None) -> None:
    """Open the live window, with a form for every procedure and one queue for them all."""
    path = instruments.find_station(station).resolve()
    try:
        import PySide6.QtWidgets  # noqa: F401
    except ModuleNotFoundError:
        raise InputError('the window needs Qt; in the clone, run pip install ".[gui]"') from None
    except ImportError as error:
        raise InputError(f"Qt lacks a library of this system: {error}") from None
    from mesoq.window.application import show_window

    click.echo(f"Station: {path}")
    show_window(path, procedure, follow)
