"""A procedure that is repeated along an axis, for several seeds or both, as one run.

Each repeat is a *part*: a run in a folder of its own, inside the whole run's folder.
"""

import shutil
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path

from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.procedures import folder as layout
from mesoq.procedures.context import Run, Runnable, Work
from mesoq.procedures.jobs import Pool, dask_pool, process_pool, run_jobs
from mesoq.procedures.outcome import Outcome, Plan, duration
from mesoq.procedures.over import Over
from mesoq.procedures.parts import Part, PartJob
from mesoq.procedures.seeds import joined
from mesoq.simulators.compiled import thread_count

# With fewer, starting it takes longer than it saves. The values of an axis do not count, since
# within one process they share the slowest controls.
_SEEDS_FOR_A_PROCESS = 3
_REPEATING = ("over", "seeds", "workers", "scheduler")  # the options that no part has


def repeated(procedure: Runnable) -> Work:
    """The procedure itself, or its repeats if it asks for any."""
    return Repeats(procedure) if procedure.over or procedure.seed_count > 1 else procedure


class Repeats:
    """Runs each seed at each value of the axis, and joins their results."""

    def __init__(self, procedure: Runnable) -> None:
        self._procedure = procedure
        self._settings = procedure.checked_settings()
        self._seeds = range(procedure.seed, procedure.seed + procedure.seed_count)
        self._over: Over | None = None

    def prepare(self, run: Run) -> Plan:
        """Check the procedure and the axis, and add the repeats to the procedure's plan."""
        procedure = self._procedure
        seeds = self._seeds
        type(procedure)(**self._settings_of(seeds[-1])).checked_settings()
        plan = procedure.prepare(run)
        if procedure.over:
            if run.opened_conductor is None:
                raise InputError("--over does nothing here, since this run measures no conductor")
            self._over = over = Over.parse(procedure.over, run.conductor)
            # A gate's operating point must leave room for the procedure at both ends.
            if over.axis not in run.conductor.axes:
                run.callback(setattr, run.conductor, "operating_point", run.rest)
                for value in (over.values[-1], over.values[0]):
                    over.move(run.conductor, value)
                    plan = procedure.prepare(run)
        if len(seeds) > 1:
            seconds = plan.seconds + (len(seeds) - 1) * plan.further_seed_seconds
            line = f"All this for the seeds {seeds[0]} to {seeds[-1]}."
            if run.is_measuring_real_sample:
                line += (
                    f" They share the calibration and the table: about {duration(seconds)} in all."
                )
            plan = replace(plan, lines=[*plan.lines, line], seconds=seconds)
        self._digest = plan.inputs_digest
        self._places = self._parts_at_each_value(run)
        self._parts = list(chain(*self._places))
        self._pool = self._opened_pool(run, plan)
        return self._over.plan(plan, run.conductor) if self._over else plan

    def compute(self, run: Run) -> Outcome:
        """Finish each part, and join their results."""
        if self._pool:
            self._hand_out(run, self._pool)
        self._finish_in_turn(run)
        first = run.folder / self._parts[0].name
        points = [joined([run.folder / part.name for part in place]) for place in self._places]
        if self._over:
            outcome = self._over.outcome(points, [place[0].name for place in self._places])
        else:
            (outcome,) = points
            for model in first.glob("model.*"):  # for `mesoq predict`
                shutil.copy(model, run.folder)
        split = layout.read_result(first).get("chosen", {}).get("split")  # it holds for all parts
        return outcome.extended(
            details={"parts": [part.name for part in self._parts]},
            chosen={"split": split} if split else {},
        )

    def _settings_of(self, seed: int) -> Json:
        settings = self._settings | {"seed": seed}
        return {name: value for name, value in settings.items() if name not in _REPEATING}

    def _parts_at_each_value(self, run: Run) -> list[list[Part]]:
        """Beside the time that a real sample takes, drawing at each value costs nothing."""
        over = self._over
        seeds = self._seeds
        kind = type(self._procedure)
        values = over.values if over else [0.0]
        draws_each = kind.draws_each_value or run.is_measuring_real_sample
        places = []
        for number, value in enumerate(values, 1):
            names = place = [f"{over.axis}-{number:0{len(str(len(values)))}}"] if over else []
            first_seed = None
            if len(seeds) > 1:
                names = ["-".join([*place, f"seed-{seed}"]) for seed in seeds]
                first_seed = names[0]
            parts = []
            for seed, name in zip(seeds, names, strict=True):
                draws = seed == seeds[0] and (number == 1 or draws_each)
                settings = self._settings_of(seed)
                parts.append(Part(name, kind, settings, over, value, draws, first_seed))
            places.append(parts)
        return places

    def _opened_pool(self, run: Run, plan: Plan) -> Pool | None:
        """Workers for a task's parts, where each can have a simulator of its own and that pays."""
        workers = self._settings.get("workers", 1)
        scheduler = self._settings.get("scheduler")
        if run.is_measuring_real_sample or run.is_lent or plan.ask_first:
            if scheduler or workers > 1:
                raise InputError("--workers and --scheduler need a simulator's station file")
            return None
        if scheduler:
            return run.enter_context(dask_pool(scheduler, run.say))
        paying = min(thread_count(), len(self._seeds) // _SEEDS_FOR_A_PROCESS)
        processes = min(workers, len(self._parts)) or paying
        return run.enter_context(process_pool(processes)) if processes > 1 else None

    def _hand_out(self, run: Run, pool: Pool) -> None:
        """Those parts that have not begun."""
        shared = run.folder, run.station, run.station.read_bytes(), Path.cwd(), self._digest
        jobs = [PartJob(p, *shared) for p in self._parts if not (run.folder / p.name).exists()]
        with run.progress("repeating", len(jobs)) as advance:
            run_jobs(jobs, pool, advance)

    def _finish_in_turn(self, run: Run) -> None:
        waiting = [part for part in self._parts if not layout.is_finished(run.folder / part.name)]
        value = None
        for part in waiting:
            if part.over and part.value != value:
                value = part.value
                run.say(f"Setting {part.over.axis} to {value:.4g} {part.over.unit}.")
                part.over.move(run.conductor, value)
            if part.first_seed:
                run.say(f"Seed {part.settings['seed']}.")
            # Each part may use the readings of a recording, though none may use one twice.
            with getattr(run.opened_conductor, "rewinding", nullcontext)():
                part.finish_within(run, is_last=part is waiting[-1])
