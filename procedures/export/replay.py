"""A finished task, done again from its exported readings alone."""

import math
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mesoq.errors import InputError
from mesoq.procedures import scores
from mesoq.procedures.catalog import procedure_class
from mesoq.procedures.context import Run
from mesoq.procedures.export.items import ItemLog
from mesoq.procedures.monitor import Monitor

_ROUNDING = 1e-3  # of a score, between processors


def replayed(
    folder: Path, result: Mapping[str, Any], station: Path, monitor: Monitor, log: ItemLog
) -> dict[str, Any]:
    """The items' variables on the replaying station, unless it gives another score."""
    procedure = procedure_class(result["procedure"])(**result["parameters"])
    procedure.checked_settings()
    procedure.is_one_of_seeds = True  # no verdict is needed, and so no further draws
    began_in = Path(result["working_directory"])  # paths among the parameters start there
    with (
        TemporaryDirectory() as scratch,
        chdir(began_in if began_in.is_dir() else "."),
        Run(procedure, station, monitor) as run,
    ):
        if procedure.prepare(run).inputs_digest != result.get("inputs_digest"):
            raise InputError(f"the input data have changed since the run in {folder}")
        run.folder = Path(scratch)
        run.witness = log
        outcome = procedure.compute(run)
        units = run.conductor.channels
    key = scores.headline(result["metrics"])
    if key and not math.isclose(outcome.metrics[key], result["metrics"][key], rel_tol=_ROUNDING):
        raise InputError(
            f"the run in {folder} is damaged: its readings give {scores.label(key)} "
            f"{scores.shown(outcome.metrics[key], key)}, and its result states "
            f"{scores.shown(result['metrics'][key], key)}"
        )
    return log.variables(result["details"], units) if hasattr(log, "study") else {}
