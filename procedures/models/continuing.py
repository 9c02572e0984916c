"""A new file, read as the run that trained a forecaster read its own."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.series import TableFormat, load_series
from mesoq.reservoir.temporal.framing import Framing
from mesoq.typing import Floats


def values_to_continue(
    file: str | Path,
    origin: Mapping[str, Any],
    framing: Framing,
    column: str | None,
    cell: str | None,
    say: Callable[[str], object],
) -> Floats:
    """The file's last stretch. ``origin`` holds the training run's parameters and details."""
    settings, details = origin["parameters"], origin["details"]
    if column is None:  # names, since a new file may hold its columns in another order
        column = details.get("columns") or settings.get("column")
    try:
        series = load_series(str(file), column, cell, TableFormat.for_new_file(file, settings))
    except InputError as error:
        hint = "; --column names the columns that stand for the model's" * (
            "no column" in str(error)
        )
        raise InputError(f"{error}{hint}") from None
    step = details.get("step_seconds")
    if step and (own := series.step_seconds) and not 0.8 < own / step < 1.25:
        raise InputError(f"{file} has a step of {own:.4g} s, and the model learnt {step:.4g} s")
    if series.values[0].size != framing.columns:
        raise InputError(
            f"{file}: the model learnt {details.get('quantity') or 'one column'}, and this gives "
            f"{series.quantity}; name as many with --column"
        )
    if not column and series.quantity != details.get("quantity", series.quantity):
        say(f"{file}: continuing {series.quantity}, and the model learnt {details['quantity']}.")
    for note in series.notes:
        say(f"{file}: {note}")
    values = np.asarray(series.values[series.starts[-1] :])
    if len(values) < framing.window and len(series.starts) > 1:
        raise InputError(
            f"{file}: only {len(values):,} values follow its last gap, and the model needs "
            f"{framing.window:,}; wait for more, or cut the file at the gap"
        )
    return values
