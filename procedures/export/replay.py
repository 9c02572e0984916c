"""A finished task, done again from its exported readings alone."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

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
    masks = folder.resolve() / "masks"
    with TemporaryDirectory() as scratch, reopened(result, station, monitor) as run:
        require_same_inputs(result, run.procedure.prepare(run), folder)
        run.is_one_of_seeds = True  # no verdict is needed, and so no further draws
        run.folder = Path(scratch)
        if masks.is_dir():  # training elsewhere could ask for patterns that were never applied
            shutil.copytree(masks, run.folder / masks.name)
        run.witness = log
        outcome = run.procedure.compute(run)
        units = run.conductor.channels
    for name, words in differing_scores(result, [[vars(outcome)]]):
        if name == "device":
            cause = "is damaged, or from a mesoq that learnt differently"
            raise InputError(f"the run in {folder} {cause}: its readings give {words}")
        # A control rests on no reading, and another processor or library may fit it otherwise.
        monitor.say(f"Mind that the replay gives {words}.")
    return log.variables(outcome.details, units) if hasattr(log, "study") else {}


def differing_scores(
    result: Result, places: Sequence[Sequence[Result]]
) -> Iterator[tuple[str, str]]:
    """Each fit whose score is not the mean of these runs at each value of an axis, with words."""
    key = scores.headline(places[0][0]["metrics"])
    if key is None:
        return
    for name in _by_fit(places[0][0]):
        runs = [[_by_fit(run)[name].get(key) for run in place] for place in places]
        found = np.array(runs, float).mean(axis=1)
        stated = _by_fit(result)[name].get(key)
        if not np.allclose(found, np.array(stated, float), _ROUNDING, 0, equal_nan=True):
            ours = f"{name} {scores.shown(found, key)} for {key}"
            yield name, f"{ours}, and its result states {scores.shown(stated, key)}"


def _by_fit(result: Result) -> Mapping[str, Any]:
    return {"device": result["metrics"], **result["controls"]}
