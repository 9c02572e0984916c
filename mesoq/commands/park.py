"""``mesoq park``: stop whatever has the rack, and ramp every gate to its parking voltage."""

from pathlib import Path

import click

from mesoq import instruments
from mesoq.commands.options import station_option
from mesoq.commands.set import NO_HARDWARE


@click.command("park")
@station_option
def command(station: Path | None) -> None:
    """Ramp every gate to its park_V, even if an interlock has tripped or a lock-in is down.

    A run that has the rack is stopped first. A magnet is halted where it stands, and a heater
    keeps its setpoint.
    """
    path = instruments.find_station(station)
    gates = instruments.request_park(path)  # before any output, which a paused terminal would hold
    click.echo(f"Station: {path}")
    stand = (f"{name} is at {volts:.6g} V." for name, volts in gates.items())
    click.echo("\n".join(stand) or NO_HARDWARE)
