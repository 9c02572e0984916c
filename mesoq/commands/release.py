"""``mesoq release``: dismiss the watcher."""

from pathlib import Path

import click

from mesoq import instruments
from mesoq.commands.options import station_option


@click.command("release")
@station_option
def command(station: Path | None) -> None:
    """Dismiss the watcher, so that it lets go of the instruments. The gates stay where they are."""
    from mesoq.instruments.watcher.remote import station_meant

    path = station_meant(station)
    click.echo(f"Station: {path}")
    lines = instruments.release_watcher(path)
    click.echo("\n".join(lines) or "No watcher has this rack. Nothing to release.")
