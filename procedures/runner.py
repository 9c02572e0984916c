"""The one way to start a run, for the command line, the window and Python alike."""

import json
import os
import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from mesoq import __version__, instruments
from mesoq.errors import Aborted, FaultError, InputError, MesoqError
from mesoq.instruments.notifications import check_addresses, notify
from mesoq.instruments.station.file import PACKAGED
from mesoq.procedures import folder as layout
from mesoq.procedures.catalog import procedure_class
from mesoq.procedures.context import Run, Runnable, Work
from mesoq.procedures.folder import PathLike
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.over import Over
from mesoq.procedures.record import RunRecord, now

Station: TypeAlias = "PathLike | instruments.ConductorBackend | None"
_AFTERWARDS = {
    "park": "are parked",
    "watch": "stay live, under the watcher",
    "hold": "stay live, and nobody watches them",
    "lent": "go back to where they stand now, or to their operating point if parked or fixed",
}
_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "qcodes", "pymeasure")


def run_procedure(
    procedure: Runnable,
    station: Station = None,
    out: PathLike | None = None,
    *,
    dry_run: bool = False,
    yes: bool = False,
    monitor: Monitor | None = None,
) -> Path | None:
    """Check, plan, ask if hardware will move, run and report. Returns the run folder.

    ``station`` is a station file, or an open conductor. That stays open, and afterwards each gate
    stands where it stood before, or at its operating point if it was parked or is fixed.
    """
    monitor = monitor or Monitor()
    settings = procedure.checked_settings()
    procedure.refuse_idle_options()
    check_addresses()
    wanted = None if out is None else Path(out)
    layout.check_unused(wanted)
    lent = _lent(station)
    path = _file_behind(lent) if lent else instruments.find_station(station).resolve()
    with instruments.catching_signals(), Run(procedure, path, monitor, lent) as run:
        work = _work(procedure, settings)
        plan = _plan(work, run)
        if dry_run:
            run.say("Dry run: nothing was measured or written.")
            return None
        _ask(plan, yes, monitor)
        result = _first_result(procedure, settings, plan, run)
        run.folder = layout.claim(wanted, procedure.name)
        try:
            with layout.sole_writer(run.folder):
                _carry_out_and_tell(work, plan, run, result)
        except InputError:
            # Bad input that shows only after a calibration leaves nothing of value behind,
            # unless that was measured on hardware.
            if run.opened_conductor and not plan.ask_first:
                shutil.rmtree(run.folder, ignore_errors=True)
            raise
    return run.folder


def resume_run(
    folder: PathLike,
    station: Station = None,
    *,
    yes: bool = False,
    monitor: Monitor | None = None,
) -> Path:
    """Finish an interrupted run, on the station file that it used unless another is given."""
    monitor = monitor or Monitor()
    folder = Path(folder).resolve()
    result = layout.read_result(folder)
    if result["status"] == "finished":
        monitor.say(f"The run in {folder} has finished already.")
        return folder
    kind = procedure_class(result["procedure"])
    # The first format also stored options that a procedure ignored.
    known = kind.declared() if result["format"] == 1 else result["parameters"]
    procedure = kind(**{name: own for name, own in result["parameters"].items() if name in known})
    work = _work(procedure, procedure.checked_settings())
    check_addresses()
    lent = _lent(station)
    with ExitStack() as stack:
        stack.enter_context(instruments.catching_signals())
        stack.enter_context(layout.sole_writer(folder))
        path = _file_behind(lent) if lent else layout.station_of(folder, result, station)
        # Paths among the parameters are relative to where the run began.
        if Path(result["working_directory"]).is_dir():
            stack.enter_context(chdir(result["working_directory"] or "."))
        run = stack.enter_context(Run(procedure, path, monitor, lent, result["format"]))
        if result.get("backend"):
            instruments.require_same_station(result["backend"], run.conductor)
        plan = _plan(work, run)
        run.folder = folder
        result = _resumed_result(result, plan, folder)
        if (folder / layout.READINGS).exists():
            run.say(
                f"{run.journal.stored:,} readings are stored already; only the rest takes time."
            )
        _ask(plan, yes, monitor)
        _carry_out_and_tell(work, plan, run, result)
    return folder


def _lent(station: Station) -> "instruments.ConductorBackend | None":
    if station is None or isinstance(station, str | os.PathLike):
        return None
    if not isinstance(station, instruments.ConductorBackend):
        kind = type(station).__name__
        raise InputError(f"a run needs a station file or an open conductor, not a {kind}")
    station.ramp({})  # moves nothing, but refuses one that is closed
    return station


def _file_behind(conductor: "instruments.ConductorBackend") -> Path:
    """A conductor that was made without a file gets the built-in circuit engine."""
    return conductor.station.path or PACKAGED / "simulator.yaml"


def _work(procedure: Runnable, settings: dict[str, Any]) -> Work:
    if not procedure.over:
        return procedure

    def run_point(whole: Run, folder: Path, after_last_reading: Callable[[], None]) -> Outcome:
        own = settings | {"over": ""}
        return _run_point(type(procedure)(**own), own, whole, folder, after_last_reading)

    return Over(procedure, procedure.over, run_point)


def _run_point(
    procedure: Runnable,
    settings: dict[str, Any],
    whole: Run,
    folder: Path,
    after_last_reading: Callable[[], None],
) -> Outcome:
    """Begin or finish one value of ``--over``, as an ordinary run in a folder of its own."""
    stored = layout.read_result(folder) if (folder / layout.RESULT).exists() else None
    begun = stored["format"] if stored else None
    with Run(procedure, whole.station, whole.monitor, whole.conductor, begun) as run:
        run.folder, run.after_last_reading = folder, after_last_reading
        plan = procedure.prepare(run)
        folder.mkdir(exist_ok=True)
        with layout.sole_writer(folder):
            if stored:
                return _carry_out(procedure, run, _resumed_result(stored, plan, folder))
            return _carry_out(procedure, run, _first_result(procedure, settings, plan, run))


def _plan(work: Work, run: Run) -> Plan:
    has_file = not run.is_lent or run.conductor.station.path
    run.say(f"Station: {run.station if has_file else 'the open conductor'}")
    plan = work.prepare(run)
    for line in plan.lines:
        run.say(line)
    if (conductor := run.opened_conductor) and conductor.moves_hardware:
        policy = "lent" if run.is_lent else conductor.settings.on_exit
        run.say(f"Afterwards the gates {_AFTERWARDS[policy]}.")
    return plan


def _ask(plan: Plan, yes: bool, monitor: Monitor) -> None:
    if plan.ask_first and not yes:
        monitor.confirm("This uses real hardware. Start?")


def _first_result(
    procedure: Runnable, settings: dict[str, Any], plan: Plan, run: Run
) -> dict[str, Any]:
    return {
        "format": layout.FORMAT,
        "procedure": procedure.name,
        "status": "running",
        "started": now(),
        "parameters": settings,
        "idle_parameters": list(procedure.idle_options()),
        "seed": procedure.seed,
        "station": str(run.station),
        "working_directory": str(Path.cwd()),
        "uses_hardware": plan.ask_first,
        "inputs_digest": plan.inputs_digest,
        "versions": {"mesoq": __version__, "python": platform.python_version()}
        | {library: version(library) for library in _LIBRARIES},
        "backend": run.opened_conductor and run.opened_conductor.describe(),
        "metrics": {},
        "controls": {},
        "events": [],
    }


def _resumed_result(stored: dict[str, Any], plan: Plan, folder: Path) -> dict[str, Any]:
    if plan.inputs_digest != stored.get("inputs_digest"):
        raise InputError(f"the input data have changed since the run in {folder} began")
    kept = {key: value for key, value in stored.items() if key != "error"}
    return kept | {"status": "running", "resumed": [*stored["resumed"], now()]}


def _carry_out_and_tell(work: Work, plan: Plan, run: Run, result: dict[str, Any]) -> None:
    """Carry a whole run out, and tell the user and the lab how it ended."""
    run.monitor.began(run.folder)
    conductor = run.opened_conductor
    if conductor is not None:
        conductor.announce(run=run.folder, recorder=RunRecord.WATCHERS_RECORDER)
    if run.is_lent:
        run.callback(run.conductor.announce, run="", progress="", recorder="")
        run.after_last_reading = _way_back(run.conductor)
    report = f"Report: {run.folder / layout.REPORT}"
    try:
        outcome = _carry_out(work, run, result)
    except BaseException as error:
        status, cause = _ending(error)
        if not isinstance(error, InputError):
            with suppress(OSError):  # the terminal may be gone
                run.say(f"Status: {status}. To go on: mesoq resume {run.folder}")
        notify(f"{result['procedure']} {status}", f"{cause}\n{report}")
        if isinstance(error, OSError | MemoryError):
            raise FaultError(f"the run in {run.folder} could not go on: {cause}") from error
        raise
    notify(f"{result['procedure']} finished", "\n".join([*outcome.summary, report]))
    for line in [*outcome.summary, report]:
        if line not in plan.lines:  # a note on the data belongs to the plan and to the report
            run.say(line)


def _way_back(conductor: "instruments.ConductorBackend") -> Callable[[], None]:
    """What leaves a lent conductor tuned as it was found."""
    limits, found = conductor.limits, conductor.position()
    untuned = limits.fixed | np.isclose(found, limits.park, rtol=0, atol=1e-4)
    tuned = np.where(untuned, conductor.operating_point, found.clip(limits.low, limits.high))
    targets = dict(zip(limits.names, tuned.tolist(), strict=True))

    def go_back() -> None:
        if conductor.moves_hardware and not np.array_equal(conductor.position(), found):
            conductor.ramp(targets)

    return go_back


def _carry_out(work: Work, run: Run, result: dict[str, Any]) -> Outcome:
    """Do the work, close what the run opened, and leave a result and a report however it ends."""
    record = RunRecord(run.folder, result)
    try:
        with _recording(run, record):
            record.write()
            if not run.resumed:
                _copy_station(run, record)
            outcome = work.compute(run)
            run.last_reading_taken()
            outcome = run.with_repeats(outcome)
        outcome = replace(outcome, summary=[*outcome.summary, *record.alarms()])
        record.finish(outcome)
    except BaseException as error:
        with suppress(OSError, MemoryError, MesoqError):  # a full disk must not hide the cause
            record.stop(*_ending(error))
        raise
    return outcome


@contextmanager
def _recording(run: Run, record: RunRecord) -> Iterator[None]:
    """Keep the rack's events and conditions, up to and including the closing of the run."""
    conductor = run.opened_conductor
    if conductor is None:
        with run:
            yield
        return
    events, listeners = conductor.events, conductor.listeners
    earlier = len(events) if run.is_lent else 0
    listeners.append(record.hear)
    try:
        with run:
            record.note_conditions("start", conductor.conditions())
            try:
                yield
            except BaseException:
                if not run.is_lent:
                    conductor.finish()  # nothing may wait for the record
                raise
            finally:
                with suppress(MesoqError):
                    record.note_conditions("end", conductor.conditions())
    finally:
        listeners.remove(record.hear)
        record.add_events([event.as_json() for event in events[earlier:]])


def _copy_station(run: Run, record: RunRecord) -> None:
    copy = run.folder / layout.STATION_COPY
    if not run.is_lent or run.conductor.station.path:
        shutil.copyfile(run.station, copy)
        return
    kind = type(run.conductor)
    entry = {
        "type": f"{kind.__module__}.{kind.__qualname__}",
        "init": run.conductor.settings.model_dump(mode="json", exclude_unset=True),
    }
    copy.write_text(json.dumps({"instruments": {"conductor": entry}}, indent=2), encoding="utf-8")
    record.write(station=str(copy))


def _ending(error: BaseException) -> tuple[str, str]:
    """The status of a run that this error ended, and the cause in words."""
    if isinstance(error, Aborted | KeyboardInterrupt):
        return "aborted", str(error) or "interrupted"
    if isinstance(error, MemoryError):
        return "failed", "the computer ran out of memory"
    return "failed", str(error) or type(error).__name__
