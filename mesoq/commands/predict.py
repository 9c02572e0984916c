"""``mesoq predict DIR FILE...``"""

from pathlib import Path
from typing import Any

import click

from mesoq.commands.options import stored_station_option, yes_option


@click.command("predict")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--steps", default=1, show_default=True, help="How far to continue a series.")
@click.option("--column", help="Of a series file. Without it: the one that the run used.")
@click.option("--cell", help="Of Milan's files.")
@click.option("--recalibrate", is_flag=True, help="Measure the patterns again and refit first.")
@click.option("--out", type=click.Path(path_type=Path), help="The recalibration's run folder.")
@stored_station_option
@yes_option
def command(folder: Path, files: tuple[str, ...], **options: Any) -> None:
    """Recognise recordings, or continue series, with the model in a run folder.

    Each line of the output is a path, a tab, and a label or the next value.
    """
    from mesoq.procedures.monitor import Monitor
    from mesoq.procedures.prediction import predict

    answers = predict(folder, files, monitor=Monitor(aside=True), **options)
    for file, answer in zip(files, answers, strict=True):
        for text in [answer] if isinstance(answer, str) else [f"{value:.10g}" for value in answer]:
            click.echo(f"{file}\t{text}")
