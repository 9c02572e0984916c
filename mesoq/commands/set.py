"""``mesoq set``: ramp one gate."""

from pathlib import Path

import click

from mesoq import instruments
from mesoq.commands.options import station_option

NO_HARDWARE = "This station is no rack, so no real gate has moved. Name one with --station."


# Without ignore_unknown_options, -0.5 would be taken for a flag.
@click.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("gate")
@click.argument("volts", type=float)
@station_option
def command(gate: str, volts: float, station: Path | None) -> None:
    """Ramp GATE to VOLTS at the sample, within its limits, and leave it there."""
    path = instruments.find_station(station)
    click.echo(f"Station: {path}")
    with instruments.open_conductor(path) as conductor:
        conductor.ramp({gate: volts})
        stands = f"{gate} is at {conductor.parameters[gate].get():.6g} V."
        click.echo(stands if conductor.moves_hardware else NO_HARDWARE)
        conductor.stay()
