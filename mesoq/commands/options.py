"""Options that several commands share."""

from pathlib import Path

import click

station_option = click.option(
    "--station",
    type=click.Path(path_type=Path),
    help="The station file. Without it: ./station.yaml, else the packaged simulator.",
)
yes_option = click.option("--yes", is_flag=True, help="Do not ask before using real hardware.")
stored_station_option = click.option(
    "--station",
    type=click.Path(path_type=Path),
    help="The station file. Without it: the one that the run used.",
)
