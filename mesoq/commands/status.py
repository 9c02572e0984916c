"""``mesoq status``: who has the rack, and how it stands."""

from pathlib import Path

import click

from mesoq import instruments
from mesoq.commands.options import station_option


@click.command("status")
@station_option
def command(station: Path | None) -> None:
    """Show who has the rack, its gates, axes and interlocks, and the run's progress.

    It shows what the holder last read, and asks no instrument.
    """
    from mesoq.instruments.watcher.remote import station_meant, stations_in_use

    path = station_meant(station)
    click.echo(f"Station: {path}")
    found = instruments.rack_status(path)
    for status in found:
        if status.station not in ("", str(path)):
            click.echo(f"\nOn the same instruments, from {status.station}:")
        for line in status.lines():
            click.echo(line)
    if not found:
        click.echo("No process and no watcher has this rack. Nothing to show.")
        click.echo("Gates that were released may still be live: `mesoq check` reads them.")
    if others := stations_in_use(station):
        click.echo(f"Other stations are open on this computer: {', '.join(others)}")
