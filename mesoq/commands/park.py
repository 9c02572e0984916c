"""``mesoq park``: stop whatever has the rack, and ramp every gate to its parking voltage."""

import math
from pathlib import Path

import click

from mesoq.commands.options import station_option
from mesoq.commands.set import NO_HARDWARE
from mesoq.errors import InputError


@click.command("park")
@station_option
def command(station: Path | None) -> None:
    """Ramp every gate to its park_V, even if an interlock has tripped or a lock-in is down.

    A run that has the rack is stopped first. A bias is parked like a gate. A magnet or a heater
    that the run was moving is halted where it stands; neither is brought to zero.
    """
    from mesoq.instruments.watcher.remote import park_rack, station_meant, stations_in_use

    path = station_meant(station)
    if others := stations_in_use(station):
        raise InputError(f"there is no station.yaml here; give --station {' or '.join(others)}")
    gates, axes = park_rack(path, read_axes=True)  # before any output, which Ctrl-S would hold up
    click.echo(f"Station: {path}")
    if not gates:
        click.echo(NO_HARDWARE)
    for name, (value, unit) in ({gate: (v, "V") for gate, v in gates.items()} | axes).items():
        where = "was not read" if math.isnan(value) else f"is at {value:.6g} {unit}"
        click.echo(f"{name} {where}.")
