"""The one way to start a run, for the command line, the window and Python alike."""

import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from mesoq import instruments
from mesoq.errors import Aborted, FaultError, InputError
from mesoq.instruments.notifications import check_addresses, notify
from mesoq.instruments.station.file import PACKAGED
from mesoq.instruments.tuning import SAME_V
from mesoq.procedures import conditions
from mesoq.procedures import folder as layout
from mesoq.procedures.context import Run, Runnable, Work
from mesoq.procedures.folder import PathLike
from mesoq.procedures.lifetime import carry_out, ending, first_result, reopened, resumed_result
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.outcome import Plan
from mesoq.procedures.record import RunRecord
from mesoq.procedures.repeats import repeated

Station: TypeAlias = "PathLike | instruments.ConductorBackend | None"
_CURRENT_TRIP = re.compile(r"tripped: \S+ [pnµum]?A is outside")
_AFTERWARDS = {
    "park": "are parked",
    "watch": "stay live, under the watcher",
    "hold": "stay live, and nobody watches them",
    "lent": "go back to where they stand now, or to their operating point if parked",
}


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
    stands where it stood before, or at its operating point if it was parked.
    """
    monitor = monitor or Monitor()
    procedure.checked_settings()
    procedure.refuse_idle_options()
    check_addresses()
    wanted = None if out is None else Path(out)
    layout.check_unused(wanted)
    lent = _lent(station)
    path = _file_behind(lent) if lent else instruments.find_station(station).resolve()
    with instruments.catching_signals(), Run(procedure, path, monitor, lent) as run:
        if lent:
            run.keep_hand_tuning()
        work = repeated(procedure)
        plan = _plan(work, run)
        if dry_run:
            run.say("Dry run: nothing was measured or written.")
            return None
        _ask(plan, yes, monitor)
        result = first_result(run, plan)
        try:
            with layout.claim(wanted, result) as run.folder:
                _carry_out_and_tell(work, plan, run, result)
        except InputError:
            # Bad input that shows only after a calibration leaves nothing of value behind,
            # unless that was measured on hardware.
            if hasattr(run, "folder") and run.opened_conductor and not plan.ask_first:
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
    check_addresses()
    lent = _lent(station)
    path = _file_behind(lent) if lent else layout.station_of(folder, result, station)
    with (
        instruments.catching_signals(),
        layout.sole_writer(folder),
        reopened(result, path, monitor, lent) as run,
    ):
        work = repeated(run.procedure)
        if result.get("backend"):
            conditions.take_up_tuning(run, result)
            instruments.require_same_station(result["backend"], run.conductor)
        plan = _plan(work, run, result)
        run.folder = folder
        result = resumed_result(result, plan, folder)
        if (folder / layout.READINGS).exists():
            run.say(
                f"{run.journal.stored:,} readings are stored already; only the rest takes time."
            )
        if leak := _leak_in(result):
            run.say(f"ALARM, earlier in this run: {leak} A resume goes to the same voltages.")
            # Not even with `yes`, or a script would drive the gate into its leak again and again.
            if not monitor.ask("Was that no leak of the sample, and is it mended?"):
                raise Aborted(
                    "not confirmed, so nothing was done; after a leak, --yes is no answer"
                )
        _ask(plan, yes, monitor)
        _carry_out_and_tell(work, plan, run, result)
    return folder


def _leak_in(result: layout.Result) -> str | None:
    """The last trip of an interlock on a current, in its event's words."""
    trips = [event["message"] for event in result["events"] if event["kind"] == "trip"]
    return next(filter(_CURRENT_TRIP.search, reversed(trips)), None)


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


def _plan(work: Work, run: Run, resumed: dict[str, Any] | None = None) -> Plan:
    has_file = not run.is_lent or run.conductor.station.path
    run.say(f"Station: {run.station if has_file else 'the open conductor'}")
    plan = work.prepare(run)
    if resumed and resumed.get("backend"):
        conditions.require_same_conditions(run, resumed)
    if tuned := [f"{gate} at {keys['operating_point_V']:g} V" for gate, keys in run.tuning.items()]:
        run.say(
            f"Tuned otherwise than the station file says: {', '.join(tuned)}. The run keeps that."
        )
    for line in plan.lines:
        run.say(line)
    if (conductor := run.opened_conductor) and conductor.moves_hardware:
        policy = "lent" if run.is_lent else conductor.settings.on_exit
        run.say(f"Afterwards the gates {_AFTERWARDS[policy]}.")
    return plan


def _ask(plan: Plan, yes: bool, monitor: Monitor) -> None:
    if plan.ask_first and not yes:
        monitor.confirm("This uses real hardware. Start?")


def _carry_out_and_tell(work: Work, plan: Plan, run: Run, result: dict[str, Any]) -> None:
    """Carry a whole run out, and tell the user and the lab how it ended."""
    run.monitor.began(run.folder)
    conductor = run.opened_conductor
    if conductor is not None:
        conductor.announce(run=run.folder, recorder=RunRecord.WATCHERS_RECORDER)
        run.after_last_reading = _way_back(run)
    if run.is_lent:
        run.callback(run.conductor.announce, run="", progress="", recorder="")
    report = f"Report: {run.folder / layout.REPORT}"
    ways_back = _ways_back_by_hand(run)
    events = conductor.events if conductor else []
    earlier = len(events)
    try:
        outcome = carry_out(work, run, result)
    except BaseException as error:
        status, cause = ending(error)
        if status != "aborted" or any(event.kind == "parked" for event in events[earlier:]):
            ways_back.clear()  # the gates may be parked, or unfit to be set
        if plan.ask_first or not isinstance(error, InputError):
            with suppress(OSError):  # the terminal may be gone
                for line in [*ways_back, f"Status: {status}. {_advice(run, error)}"]:
                    run.say(line)
        notify(f"{result['procedure']} {status}", f"{cause}\n{report}")
        if isinstance(error, OSError | MemoryError):
            raise FaultError(f"the run in {run.folder} could not go on: {cause}") from error
        raise
    notify(f"{result['procedure']} finished", "\n".join([*outcome.summary, report]))
    for line in [*outcome.summary, report]:
        if line not in plan.lines:  # a note on the data belongs to the plan and to the report
            run.say(line)


def _advice(run: Run, error: BaseException) -> str:
    """What to do about a run that this error has ended."""
    if _CURRENT_TRIP.search(str(error)):
        return "A gate leaked. Narrow its range_V, and start a new run."
    if isinstance(error, InputError):
        return f"What it measured is in {run.folder}"
    if run.is_lent:
        return f"To go on: resume_run({str(run.folder)!r}, conductor)"
    return f"To go on: mesoq resume {run.folder}"


def _ways_back_by_hand(run: Run) -> list[str]:
    """For each fixed gate that a run, if it is aborted, leaves live within its sweep."""
    rack = run.opened_conductor
    if not (rack and rack.moves_hardware) or rack.settings.on_exit == "park":
        return []
    way = "conductor.{}({:g})" if run.is_lent else "mesoq set {} {:g}"
    return [
        f"Gate {gate} stays where the sweep left it. To go back: {way.format(gate, rest)}"
        for gate, is_fixed, rest in zip(rack.limits.names, rack.limits.fixed, run.rest, strict=True)
        if is_fixed and gate in run.swept
    ]


def _way_back(run: Run) -> Callable[[], None]:
    """What leaves a lent conductor tuned as it was found, and any other by its exit policy.

    A fixed gate that stayed at the end of a sweep would pass for tuned by hand.
    """
    conductor = run.conductor
    exit_policy = run.after_last_reading
    limits = conductor.limits
    parks = conductor.moves_hardware and conductor.settings.on_exit == "park"
    returns = np.full(len(limits.names), run.is_lent)
    if not parks:
        returns |= limits.fixed & np.isin(limits.names, list(run.swept))
    if not returns.any():
        return exit_policy
    found = conductor.position().clip(limits.low, limits.high)
    was_parked = abs(found - limits.park) <= SAME_V
    targets = np.where(limits.fixed | was_parked, run.rest, found)

    def go_back() -> None:
        may_stay = np.where(was_parked, limits.park, targets)
        moved = np.flatnonzero(returns & (abs(conductor.position() - may_stay) > SAME_V))
        conductor.ramp({limits.names[gate]: targets[gate] for gate in moved})
        if not run.is_lent:
            exit_policy()

    return go_back
