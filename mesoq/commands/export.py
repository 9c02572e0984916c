"""``mesoq export``: what a paper needs of a finished run."""

from pathlib import Path

import click


@click.command("export")
@click.argument("run", type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), help="A new folder.")
def command(run: Path, out: Path) -> None:
    """Write a run's methods paragraph, figures and data set, without addresses or paths.

    A task is replayed from the exported readings, and so needs its input data once more.
    """
    from mesoq.procedures.export.bundle import export_run

    export_run(run, out)
    click.echo(f"Exported. Begin with {out / 'methods.md'}.")
