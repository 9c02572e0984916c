"""``mesoq resume DIR``."""

from pathlib import Path

import click

from mesoq.commands.options import stored_station_option, yes_option


@click.command("resume")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@stored_station_option
@yes_option
def command(folder: Path, station: Path | None, yes: bool) -> None:
    """Finish an interrupted run. What it left unchecked is checked against the sample."""
    from mesoq.procedures.runner import resume_run

    resume_run(folder, station, yes=yes)
