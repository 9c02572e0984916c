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
    from mesoq.instruments.station.file import PACKAGED
    from mesoq.instruments.watcher.remote import stations_in_use

    path = instruments.find_station(station)
    click.echo(f"Station: {path}")
    found = instruments.rack_status(path)
    for line in (line for status in found for line in status.lines()):
        click.echo(line)
    if not any(status.holder for status in found):
        click.echo("No process and no watcher has this rack." + " Nothing to show." * (not found))
        if station is None and path.parent == PACKAGED and (others := stations_in_use()):
            click.echo(f"Other stations are open on this computer: {', '.join(others)}")
