"""``mesoq save-tuning``: write where the gates stand into the station file."""

from pathlib import Path

import click

from mesoq import instruments
from mesoq.commands.options import station_option


@click.command("save-tuning")
@click.argument("gates", nargs=-1)
@station_option
def command(gates: tuple[str, ...], station: Path | None) -> None:
    """Make the voltage of the GATES, or of all live ones, their operating point. No gate moves."""
    path = instruments.find_station(station)
    click.echo(f"Station: {path}")
    with instruments.open_conductor(path, tolerant=True) as conductor:
        filed, changed = conductor.settings.gates, conductor.save_tuning(*gates)
        for gate, volts in changed.items():
            earlier = filed[gate].operating_point_V
            click.echo(f"The operating point of {gate} is now {volts:g} V; it was {earlier:g} V.")
    kept = f"The earlier file is {path}.bak."
    click.echo(kept if changed else "The gates stand at their operating points already.")
