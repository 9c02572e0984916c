"""``mesoq set``: ramp one gate or axis."""

from pathlib import Path

import click

from mesoq import instruments
from mesoq.commands.options import station_option

NO_HARDWARE = "This station is no rack, so no real gate has moved. Name one with --station."
_NOTICEABLE_S = 2


# Without ignore_unknown_options, -0.5 would be taken for a flag.
@click.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("value", type=float)
@station_option
def command(name: str, value: float, station: Path | None) -> None:
    """Ramp the gate or axis NAME to VALUE, within its limits, and leave it there.

    A gate's value is in volts at the sample; an axis' is in the unit that the station gives it.
    """
    path = instruments.find_station(station)
    click.echo(f"Station: {path}")
    with instruments.open_conductor(path) as conductor:
        seconds = conductor.ramp_seconds({name: value})
        parameter = conductor.parameters[name]
        unit = getattr(parameter, "unit", "")
        if seconds > _NOTICEABLE_S:
            click.echo(f"Ramping {name} to {value:g} {unit}, which takes {seconds:.0f} s.")
        conductor.ramp({name: value})
        conductor.stay()
        stands = f"{name} is at {parameter.get():.6g} {unit}."
        click.echo(stands if conductor.moves_hardware else NO_HARDWARE)
