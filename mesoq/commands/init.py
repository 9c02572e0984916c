"""``mesoq init``: start a station file."""

from importlib.resources import files
from pathlib import Path

import click

from mesoq.errors import InputError

_TEMPLATES = Path(str(files("mesoq.stations")))


@click.command("init")
@click.argument("file", type=click.Path(path_type=Path), default="station.yaml")
@click.option(
    "--template",
    type=click.Choice(sorted(path.stem for path in _TEMPLATES.glob("*.yaml"))),
    default="simulator",
    show_default=True,
    help="The commented file to start from.",
)
def command(file: Path, template: str) -> None:
    """Write a commented station file to FILE (station.yaml). It never replaces one."""
    content = (_TEMPLATES / f"{template}.yaml").read_bytes()
    try:
        with file.open("xb") as target:
            target.write(content)
    except FileExistsError:
        raise InputError(f"{file} exists already; name another file") from None
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from None
    click.echo(f"Wrote {file} from the template {template}.")
    if b"LabConductor" in content:
        click.echo("Its addresses and limits are examples. Enter your own, then run `mesoq check`.")
    elif template == "simulator":
        click.echo("For a sample as awkward as a real one, use --template dot.")
        click.echo("For a rack, use --template qdac2-sr860, gs200-sr830 or qdac2-dmm.")
