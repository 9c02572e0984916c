"""A procedure that is repeated along an axis, for several seeds or both, as one run.

Each repeat is a *part*: an ordinary run in a folder of its own, inside the whole run's folder.
"""

import re
import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from mesoq.errors import InputError
from mesoq.procedures import folder as layout
from mesoq.procedures.context import Run, Runnable, Work
from mesoq.procedures.jobs import Pool, dask_pool, process_pool, run_jobs
from mesoq.procedures.outcome import Outcome, Plan, duration
from mesoq.procedures.over import Over
from mesoq.procedures.parts import LOSSES, Part, PartJob
from mesoq.procedures.seeds import across_seeds
from mesoq.simulators.compiled import thread_count

_PARTS_FOR_A_PROCESS = 3  # with fewer, starting it takes longer than it saves
_LASTING_AXES = ("field", "temperature")  # no exit policy brings these back


def repeated(procedure: Runnable) -> Work:
    """The procedure itself, or its repeats if it asks for any."""
    return Repeats(procedure) if procedure.over or procedure.seed_count > 1 else procedure


class Repeats:
    """Runs each seed at each value of the axis, and joins their results."""

    def __init__(self, procedure: Runnable) -> None:
        self._procedure = procedure
        self._seeds = range(procedure.seed, procedure.seed + procedure.seed_count)
        self._over: Over | None = None

    def prepare(self, run: Run) -> Plan:
        """Check the procedure and the axis, and add the repeats to the procedure's plan."""
        procedure = self._procedure
        type(procedure)(**self._settings(self._seeds[-1])).checked_settings()
        plan = procedure.prepare(run)
        if procedure.over:
            if run.opened_conductor is None:
                raise InputError("--over does nothing here, since this run measures no conductor")
            self._over = Over.parse(procedure.over, run.conductor)
            plan = self._checked_at_ends(self._over, run, plan)
        if len(self._seeds) > 1:
            plan = self._for_each_seed(run, plan)
        self._digest = plan.inputs_digest
        self._pool = self._opened_pool(run, plan)
        return _along(self._over, run, plan) if self._over else plan

    def compute(self, run: Run) -> Outcome:
        """Finish each part, and join their results."""
        places = self._places()
        parts = [part for place in places for part in place]
        if self._pool:
            unbegun = [part for part in parts if not (run.folder / part.name).exists()]
            self._hand_out(run, unbegun, self._pool)
        waiting = [part for part in parts if not layout.is_finished(run.folder / part.name)]
        self._finish_in_turn(run, waiting)

        points = [_joined([run.folder / part.name for part in place]) for place in places]
        if self._over:
            outcome = self._over.outcome(points, [place[0].name for place in places])
        else:
            (outcome,) = points
            for model in (run.folder / parts[0].name).glob("model.*"):  # for `mesoq predict`
                shutil.copy(model, run.folder)
        names = [part.name for part in parts]
        chosen = layout.read_result(run.folder / names[0]).get("chosen", {})
        split = {"split": chosen["split"]} if "split" in chosen else {}  # it holds for all parts
        return replace(outcome, details={**outcome.details, "parts": names}, chosen=split)

    def _settings(self, seed: int) -> dict[str, Any]:
        """Those of a run that repeats nothing."""
        declared = self._procedure.checked_settings()
        repeating = ("over", "seeds", "workers", "scheduler")
        return {name: declared[name] for name in declared if name not in repeating} | {"seed": seed}

    def _checked_at_ends(self, over: Over, run: Run, plan: Plan) -> Plan:
        """A gate's operating point must leave room for the procedure at both ends."""
        if over.axis not in run.conductor.axes:
            run.callback(setattr, run.conductor, "operating_point", run.conductor.operating_point)
            for value in (over.values[-1], over.values[0]):
                over.move(run.conductor, value)
                plan = self._procedure.prepare(run)
        return plan

    def _for_each_seed(self, run: Run, plan: Plan) -> Plan:
        seconds = plan.seconds + (len(self._seeds) - 1) * plan.further_seed_seconds
        line = f"All this for the seeds {self._seeds[0]} to {self._seeds[-1]}."
        if run.is_measuring_real_sample:
            line += f" They share the calibration and the table: about {duration(seconds)} in all."
        return replace(plan, lines=[*plan.lines, line], seconds=seconds)

    def _opened_pool(self, run: Run, plan: Plan) -> Pool | None:
        """Workers for a task's parts, where each can have a simulator of its own and that pays."""
        settings = self._procedure.checked_settings()
        workers, scheduler = settings.get("workers", 1), settings.get("scheduler")
        if run.is_measuring_real_sample or run.is_lent or plan.ask_first:
            if scheduler or workers > 1:
                raise InputError("--workers and --scheduler need a simulator's station file")
            return None
        if scheduler:
            return run.enter_context(dask_pool(scheduler, run.say))
        parts = sum(map(len, self._places()))
        processes = min(workers, parts) or min(thread_count(), parts // _PARTS_FOR_A_PROCESS)
        return run.enter_context(process_pool(processes)) if processes > 1 else None

    def _hand_out(self, run: Run, parts: list[Part], pool: Pool) -> None:
        station = run.station, run.station.read_bytes()
        jobs = [PartJob(part, run.folder, *station, Path.cwd(), self._digest) for part in parts]
        with run.progress("repeating", len(jobs)) as advance:
            run_jobs(jobs, pool, advance)

    def _places(self) -> list[list[Part]]:
        """For each value of the axis, a part for each seed."""
        over, kind = self._over, type(self._procedure)
        values = over.values if over else [0.0]
        places: list[list[Part]] = []
        for number, value in enumerate(values, 1):
            place = [f"{over.axis}-{number:0{len(str(len(values)))}}"] if over else []
            names = ["-".join([*place, f"seed-{seed}"]) for seed in self._seeds]
            first_seed = names[0] if len(names) > 1 else None
            parts: list[Part] = []
            for seed, name in zip(self._seeds, names if first_seed else place, strict=True):
                draws = not (places or parts) or not self._procedure.has_seeds
                parts.append(Part(name, kind, self._settings(seed), over, value, draws, first_seed))
            places.append(parts)
        return places

    def _finish_in_turn(self, run: Run, parts: list[Part]) -> None:
        value = None
        for part in parts:
            if part.over and part.value != value:
                value = part.value
                run.say(f"Setting {part.over.axis} to {value:.4g} {part.over.unit}.")
                part.over.move(run.conductor, value)
            if len(self._seeds) > 1:
                run.say(f"Seed {part.settings['seed']}.")
            # Each part may use the readings of a recording, though none may use one twice.
            with getattr(run.opened_conductor, "rewinding", nullcontext)():
                part.finish_within(run, is_last=part is parts[-1])


def _along(over: Over, run: Run, plan: Plan) -> Plan:
    """The plan for all values, from that for one."""
    seconds = len(over.values) * plan.seconds
    if over.axis in run.conductor.axes:
        seconds += over.travel_seconds(run.conductor)
    line = (
        f"All this {len(over.values)} times, with {over.axis} from {over.values[0]:g} to "
        f"{over.values[-1]:g} {over.unit}: about {duration(seconds)} in all."
    )
    if over.axis in _LASTING_AXES:
        line += f" Afterwards {over.axis} is left there."
    # To one value's plan, the axis stands still.
    still, moving = rf"\b{over.axis} stays at", f"{over.axis} starts from"
    lines = [re.sub(still, moving, earlier) for earlier in plan.lines]
    return replace(plan, lines=[*lines, line], seconds=seconds)


def _joined(folders: list[Path]) -> Outcome:
    """The outcome at one value of the axis, from the stored run of each seed."""
    results = [layout.read_result(folder) for folder in folders]
    if len(results) > 1:
        return _judged(across_seeds(results), folders)
    return Outcome(*(results[0][key] for key in ("summary", "metrics", "controls", "details")))


def _judged(means: Outcome, folders: list[Path]) -> Outcome:
    """With the verdict across the seeds, where the task gives one."""
    from mesoq.procedures.verdict import judged
    from mesoq.reservoir.comparison import Losses

    if not (folders[0] / LOSSES).exists():
        return means
    runs = []
    for folder in folders:
        try:
            with np.load(folder / LOSSES, allow_pickle=False) as arrays:
                runs.append(Losses.from_arrays(arrays))
        except (OSError, ValueError, EOFError, BadZipFile) as error:
            raise InputError(f"the run in {folder} is damaged: {LOSSES}: {error}") from None
    return judged(means, runs)
