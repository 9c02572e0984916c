"""``mesoq predict DIR FILE...``: a stored model's answers, one to a line."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from mesoq.commands.options import stored_station_option, yes_option


@click.command("predict")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--steps", default=1, show_default=True, help="How far to continue a series.")
@click.option("--column", help="Of a series file. Without it: those that the run used.")
@click.option("--cell", help="Of Milan's files.")
@click.option("--recalibrate", is_flag=True, help="Measure the patterns again and refit first.")
@click.option("--out", type=click.Path(path_type=Path), help="The recalibration's run folder.")
@stored_station_option
@yes_option
def command(folder: Path, files: tuple[str, ...], **options: Any) -> None:
    """Recognise recordings, continue series or answer a table's rows, with a run's model.

    Each line starts with the file's path, and has tabs between its fields. A recording gets its
    label. Each step of a series gets its value and the ends of its 90% interval, for each column.
    Each row of a table gets its label, or its value of each target. A whole sequence gets its
    name, and then those.
    """
    from mesoq.procedures.monitor import Monitor
    from mesoq.procedures.prediction import predict

    monitor = Monitor(aside=True)
    answers = predict(folder, files, intervals=True, named=True, monitor=monitor, **options)
    for file, answer in zip(files, answers, strict=True):
        click.echo("\n".join(f"{file}\t{fields}" for fields in _lines(answer)))


def _lines(answer: Any) -> Iterator[str]:
    import numpy as np

    if isinstance(answer, tuple):  # a model of format 1 has no intervals
        answer = answer[0] if np.isnan(answer[1]).all() else np.stack(answer, axis=-1)
    rows = np.atleast_1d(answer)
    for row in rows.reshape(len(rows), -1).tolist():
        # A label is the user's own text, and must not break its line.
        yield "\t".join(
            " ".join(cell.split()) if isinstance(cell, str) else f"{cell:.10g}" for cell in row
        )
