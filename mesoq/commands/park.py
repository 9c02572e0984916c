"""``mesoq park``: ramp every gate to its parking voltage."""

from pathlib import Path

import click

from mesoq import instruments
from mesoq.commands.options import station_option
from mesoq.commands.set import NO_HARDWARE


@click.command("park")
@station_option
def command(station: Path | None) -> None:
    """Ramp every gate to its park_V, even if an interlock has tripped or a lock-in is down."""
    path = instruments.find_station(station)
    click.echo(f"Station: {path}")
    with instruments.open_conductor(path, tolerant=True) as conductor:
        conductor.park()
        stand = (f"{gate.name} is at {gate():.6g} V." for gate in conductor.gates)
        click.echo("\n".join(stand) if conductor.moves_hardware else NO_HARDWARE)
