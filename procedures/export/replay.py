"""A finished task, done again from its exported readings alone."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mesoq.errors import InputError
from mesoq.procedures import scores
from mesoq.procedures.export.items import ItemLog
from mesoq.procedures.folder import Result
from mesoq.procedures.lifetime import reopened, require_same_inputs
from mesoq.procedures.monitor import Monitor

_ROUNDING = 1e-3  # of a score, between processors


def replayed(
    folder: Path, result: Result, station: Path, monitor: Monitor, log: ItemLog
) -> dict[str, Any]:
    """The items' variables on the replaying station, unless it gives another score."""
    with TemporaryDirectory() as scratch, reopened(result, station, monitor) as run:
        require_same_inputs(result, run.procedure.prepare(run), folder)
        run.is_one_of_seeds = True  # no verdict is needed, and so no further draws
        run.folder = Path(scratch)
        run.witness = log
        outcome = run.procedure.compute(run)
        units = run.conductor.channels
    key = scores.headline(result["metrics"])
    if key and not math.isclose(outcome.metrics[key], result["metrics"][key], rel_tol=_ROUNDING):
        raise InputError(
            f"the run in {folder} is damaged: its readings give {scores.label(key)} "
            f"{scores.shown(outcome.metrics[key], key)}, and its result states "
            f"{scores.shown(result['metrics'][key], key)}"
        )
    return log.variables(result["details"], units) if hasattr(log, "study") else {}
