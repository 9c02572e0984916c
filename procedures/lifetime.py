"""One run in its folder, from its first ``result.json`` to its last, however it ends."""

import json
import platform
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mesoq import __version__
from mesoq.errors import Aborted, InputError, MesoqError
from mesoq.files import replacing
from mesoq.instruments.station.editing import with_gates_changed
from mesoq.procedures import folder as layout
from mesoq.procedures.catalog import procedure_class
from mesoq.procedures.context import Run, Work
from mesoq.procedures.migrations import migrated_parameters
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.record import RunRecord, now
from mesoq.procedures.report import write_files
from mesoq.reservoir.arrays import save_arrays

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend

_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "qcodes", "pymeasure")


@cache
def _versions() -> dict[str, str]:
    libraries = {library: version(library) for library in _LIBRARIES}
    return {"mesoq": __version__, "python": platform.python_version(), **libraries}


def first_result(run: Run, plan: Plan) -> dict[str, Any]:
    """The ``result.json`` of a run that is about to start."""
    procedure = run.procedure
    return {
        "format": layout.FORMAT,
        "procedure": procedure.name,
        "status": "running",
        "started": now(),
        "parameters": procedure.checked_settings(),
        "idle_parameters": list(procedure.idle_options()),
        "seed": procedure.seed,
        "station": str(run.station),
        "working_directory": str(Path.cwd()),
        "uses_hardware": plan.ask_first,
        "inputs_digest": plan.inputs_digest,
        "versions": _versions(),
        "backend": run.described,
        "tuning": run.tuning,
        "metrics": {},
        "controls": {},
        "events": [],
    }


@contextmanager
def reopened(
    stored: layout.Result, station: Path, monitor: Monitor, lent: "ConductorBackend | None" = None
) -> Iterator[Run]:
    """A stored run's procedure on this station, in the directory where its paths start."""
    kind = procedure_class(stored["procedure"])
    procedure = kind(**migrated_parameters(stored, kind.declared()))
    procedure.checked_settings()
    began_in = Path(stored["working_directory"])
    with (
        chdir(began_in if began_in.is_dir() else "."),
        Run(procedure, station, monitor, lent, stored["format"]) as run,
    ):
        yield run


def require_same_inputs(stored: layout.Result, plan: Plan, folder: Path) -> None:
    """Refuse a plan that has read other data than the stored run did."""
    if plan.inputs_digest != stored.get("inputs_digest"):
        raise InputError(f"the input data have changed since the run in {folder} began")


def resumed_result(stored: dict[str, Any], plan: Plan, folder: Path) -> dict[str, Any]:
    """The stored ``result.json`` of a run that goes on, unless its inputs have changed."""
    require_same_inputs(stored, plan, folder)
    kept = {key: value for key, value in stored.items() if key != "error"}
    return kept | {"status": "running", "resumed": [*stored["resumed"], now()]}


def carry_out(work: Work, run: Run, result: dict[str, Any]) -> Outcome:
    """Do the work, close what the run opened, and leave a result and a report however it ends."""
    record = RunRecord(run.folder, result)
    try:
        with _recording(run, record):
            record.write()
            if not (run.folder / layout.STATION_COPY).exists():
                _copy_station(run, record)
            outcome = work.compute(run)
            run.last_reading_taken()
            outcome = _judged(run.with_readings_told(outcome), run)
        outcome = outcome.extended(summary=[*record.changed_settings(), *record.alarms()])
        write_files(run.folder, outcome, run.draws_figures)
        if run.is_part:
            record.finish_part(outcome, outcome.figures if run.draws_figures else ())
        else:
            record.finish(outcome)
    except BaseException as error:
        with suppress(Exception):  # a full disk or a half-done import must not hide the cause
            record.stop(*ending(error))
        raise
    return outcome


def _judged(outcome: Outcome, run: Run) -> Outcome:
    """With its verdict, if it has losses. One of several seeds leaves those to the whole run."""
    if outcome.losses is None:
        return outcome
    from mesoq.procedures.verdict import judged  # slow to import

    if not run.is_one_of_seeds:
        return judged(outcome, [outcome.losses])
    save_arrays(run.folder / layout.LOSSES, outcome.losses.arrays())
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
            record.note_start(conductor.conditions())
            try:
                yield
            except BaseException:
                if not run.is_lent:
                    conductor.finish()  # nothing may wait for the record
                raise
            finally:
                with suppress(MesoqError):
                    record.note_end(conductor.conditions())
    finally:
        listeners.remove(record.hear)
        record.add_events([event.as_json() for event in events[earlier:]])


def _copy_station(run: Run, record: RunRecord) -> None:
    """The station as the run used it, with its tuning."""
    copy = run.folder / layout.STATION_COPY
    if run.is_lent and not run.conductor.station.path:
        kind = type(run.conductor)
        entry = {
            "type": f"{kind.__module__}.{kind.__qualname__}",
            "init": run.conductor.settings.model_dump(mode="json", exclude_unset=True),
        }
        content = json.dumps({"instruments": {"conductor": entry}}, indent=2).encode()
        record.write(station=str(copy))
    else:
        content = run.station.read_bytes()
    if run.tuning:
        with suppress(InputError):  # a recording's gates are not in its file
            content = with_gates_changed(content, run.tuning)
    with replacing(copy) as draft:
        draft.write_bytes(content)


def ending(error: BaseException) -> tuple[str, str]:
    """The status of a run that this error ended, and the cause in words."""
    if isinstance(error, Aborted | KeyboardInterrupt):
        return "aborted", str(error) or "interrupted"
    if isinstance(error, MemoryError):
        return "failed", "the computer ran out of memory"
    return "failed", str(error) or type(error).__name__
