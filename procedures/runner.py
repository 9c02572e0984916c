"""The one way to start a run, for the command line, the window and Python alike."""

import platform
import shutil
from contextlib import ExitStack, chdir, suppress
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mesoq import __version__, instruments
from mesoq.errors import Aborted, FaultError, InputError
from mesoq.procedures import folder as layout
from mesoq.procedures.base import Experiment
from mesoq.procedures.catalog import procedure_class
from mesoq.procedures.context import Run
from mesoq.procedures.folder import PathLike
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.outcome import Plan

_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "qcodes", "pymeasure")


def run_procedure(
    procedure: Experiment,
    station: PathLike | None = None,
    out: PathLike | None = None,
    *,
    dry_run: bool = False,
    yes: bool = False,
    monitor: Monitor | None = None,
) -> Path | None:
    """Check, plan, ask if hardware will move, run and report. Returns the run folder."""
    monitor = monitor or Monitor()
    settings = procedure.checked_settings()
    procedure.refuse_idle_options()
    wanted = None if out is None else Path(out)
    if wanted is not None:
        layout.check_unused(wanted)
    with (
        instruments.catching_signals(),
        Run(procedure, instruments.find_station(station).resolve(), monitor, resumed=False) as run,
    ):
        plan = _plan(procedure, run)
        if dry_run:
            run.say("Dry run: nothing was measured or written.")
            return None
        _ask(plan, yes, monitor)
        result = {
            "format": layout.FORMAT,
            "procedure": procedure.name,
            "status": "running",
            "started": _now(),
            "parameters": settings,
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
        }
        run.folder = layout.claim(wanted, procedure.name)
        try:
            with layout.sole_writer(run.folder):
                _carry_out(procedure, run, result)
        except InputError:
            # Bad input that shows only after a calibration leaves nothing of value behind,
            # unless that was measured on hardware.
            if run.opened_conductor and not plan.ask_first:
                run.close()
                shutil.rmtree(run.folder, ignore_errors=True)
            raise
    return run.folder


def resume_run(
    folder: PathLike,
    station: PathLike | None = None,
    *,
    yes: bool = False,
    monitor: Monitor | None = None,
) -> Path:
    """Finish an interrupted run, on the station file that it used unless another is named."""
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
    procedure.checked_settings()
    with ExitStack() as stack:
        stack.enter_context(instruments.catching_signals())
        stack.enter_context(layout.sole_writer(folder))
        found = layout.station_of(folder, result, station)
        # Paths among the parameters are relative to where the run began.
        if Path(result.get("working_directory", "")).is_dir():
            stack.enter_context(chdir(result.get("working_directory") or "."))
        run = stack.enter_context(Run(procedure, found, monitor, resumed=True))
        if result.get("backend"):
            instruments.require_same_station(result["backend"], run.conductor)
        plan = _plan(procedure, run)
        if plan.inputs_digest != result.get("inputs_digest"):
            raise InputError(f"the input data have changed since the run in {folder} began")
        run.folder = folder
        journal = run.journal if (folder / layout.READINGS).exists() else None
        if journal is not None:
            run.say(f"{journal.stored:,} readings are stored already; only the rest takes time.")
        _ask(plan, yes, monitor)
        if journal is not None:
            journal.verify_sample()
        result.pop("error", None)
        _carry_out(procedure, run, result | {"resumed": [*result.get("resumed", []), _now()]})
    return folder


def _plan(procedure: Experiment, run: Run) -> Plan:
    run.say(f"Station: {run.station}")
    plan = procedure.prepare(run)
    for line in plan.lines:
        run.say(line)
    return plan


def _ask(plan: Plan, yes: bool, monitor: Monitor) -> None:
    if plan.ask_first and not yes:
        monitor.confirm("This uses real hardware. Start?")


def _carry_out(procedure: Experiment, run: Run, result: dict[str, Any]) -> None:
    path = run.folder / layout.RESULT
    run.began(run.folder)
    try:
        layout.write_json(path, result | {"status": "running"})
        if not run.resumed:
            shutil.copyfile(run.station, run.folder / layout.STATION_COPY)
        outcome = run.with_repeats(procedure.compute(run))
        result = result | {
            "status": "finished",
            "finished": _now(),
            "summary": outcome.summary,
            "metrics": outcome.metrics,
            "controls": outcome.controls,
            "details": outcome.details,
        }
        if outcome.engine is not None:
            result["engine"] = outcome.engine
        from mesoq.procedures.report import write_report

        write_report(run.folder, result, outcome)
        layout.write_json(path, result)
    except BaseException as error:
        status = "aborted" if isinstance(error, Aborted | KeyboardInterrupt) else "failed"
        with suppress(OSError):  # a full disk must not hide the first error
            layout.write_json(path, result | {"status": status, "error": str(error) or status})
        if not isinstance(error, InputError):
            run.say(f"Status: {status}. To go on: mesoq resume {run.folder}")
        if isinstance(error, OSError):
            raise FaultError(f"the run in {run.folder} could not go on: {error}") from error
        raise
    for line in outcome.summary:
        run.say(line)
    run.say(f"Report: {run.folder / layout.REPORT}")


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")
