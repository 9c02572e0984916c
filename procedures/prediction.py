"""A stored model, applied to new recordings, series or tables."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mesoq import instruments
from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.instruments.tuning import SAME_V
from mesoq.procedures.folder import PathLike, Result, read_result, station_of
from mesoq.procedures.models.files import model_kind
from mesoq.procedures.models.stored import ADAPTERS, Questions, Request, StoredModel, origin_of
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.transport.planning import Batch, applied_batch, conductor_plan
from mesoq.reservoir.device.tables import MAX_READINGS

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend

# Readings that are checked against the table show a changed sample as well as the references do,
# if one item takes enough of them. For few items that is the quicker way.
_FEWEST_SELF_CHECKING = 8
_MOST_SELF_CHECKING = 256


def predict(
    folder: PathLike,
    files: Sequence[PathLike],
    station: "PathLike | ConductorBackend | None" = None,
    *,
    steps: int = 1,
    column: str | None = None,
    cell: str | None = None,
    intervals: bool = False,
    named: bool = False,
    recalibrate: bool = False,
    out: PathLike | None = None,
    yes: bool = False,
    monitor: Monitor | None = None,
) -> Sequence[Any]:
    """An answer for each file, by the model in a run folder.

    A recording gets its label. A series gets its next ``steps`` values, or with ``intervals`` a
    ``Forecast`` of them. A table gets an array with a label, or a row of values, for each of its
    rows: "" or NaN where an input is missing. Whole sequences get one each, which with ``named``
    follows the sequence's name. ``station`` may be an open conductor.
    """
    folder = Path(folder)
    monitor = monitor or Monitor()
    result = read_result(folder)
    if result["status"] != "finished":
        raise InputError(f"the run in {folder} has not finished; to go on: mesoq resume {folder}")
    uses_conductor = model_kind(folder) in ADAPTERS
    if station is None or isinstance(station, str | os.PathLike):
        station = station_of(folder, result, station)
        monitor.say(f"Station: {station}")
    if isinstance(files, str | os.PathLike):
        raise InputError(f"the files must come in a list, as in [{str(files)!r}]")
    if not files:
        raise InputError("no file was given")
    if out is not None and not recalibrate:
        raise InputError("--out names the folder of a recalibration, so it needs --recalibrate")
    request = Request(origin_of(result), monitor, steps, column, cell, intervals, named)
    _warn_of_no_skill(result, request)
    if not uses_conductor:
        if recalibrate or not isinstance(station, Path):
            raise InputError(
                "--recalibrate and a conductor are for models trained through a conductor"
            )
        return _through_circuit(folder, files, request, station, yes)

    stored = StoredModel.load(folder)
    questions = stored.adapter.questions(files, request)
    if recalibrate:
        from mesoq.procedures.runner import run_procedure
        from mesoq.procedures.transport.recalibrate import Recalibrate

        fresh = run_procedure(Recalibrate(model=folder), station, out, yes=yes, monitor=monitor)
        assert fresh is not None
        stored = StoredModel.load(fresh)
        result = read_result(fresh)
    if not stored.sample.responds:
        raise InputError("this model was trained on a dead device, so it could only guess")
    opening: Any = instruments.open_conductor if isinstance(station, Path) else nullcontext
    with instruments.catching_signals(), opening(station) as conductor, conductor.as_tuned():
        _require_same_station(result.get("backend") or {}, conductor.describe())
        _tell_other_tuning(result, conductor, monitor)
        return _through_conductor(stored, questions, conductor, monitor, yes, recalibrate)


def _tell_other_tuning(result: Result, conductor: "ConductorBackend", monitor: Monitor) -> None:
    """Name each fixed gate that will not stand where the model's run had it tuned by hand."""
    for gate, now in zip(conductor.limits.names, conductor.operating_point, strict=True):
        keys = result.get("tuning", {}).get(gate)
        if keys and not keys["swing_V"] and abs(now - (then := keys["operating_point_V"])) > SAME_V:
            monitor.say(
                f"The model was trained with {gate} at {then:g} V, and not {now:g} V. "
                f"To go back: mesoq set {gate} {then:g}"
            )


def _through_circuit(
    folder: Path, files: Sequence[PathLike], request: Request, station: Path, yes: bool
) -> Sequence[Any]:
    from mesoq.instruments.station.circuit import open_engine
    from mesoq.procedures.forecasting.stored import Forecaster

    model = Forecaster.load(folder)
    items, answer = model.adapter.questions(files, request)
    engine = open_engine(station)
    if engine.describe().processor and not yes:
        request.monitor.confirm(f"This runs {items:,} forecasts on a quantum processor. Start?")
    return answer(model.predictor(engine))


def _through_conductor(
    stored: StoredModel,
    questions: Questions,
    conductor: "ConductorBackend",
    monitor: Monitor,
    yes: bool,
    just_calibrated: bool,
) -> Sequence[Any]:
    """The answers, once the sample has answered its references as it did in training."""
    sample = stored.sample
    probe = sample.probe(conductor)
    demand = stored.demand(probe)
    uses = demand.applied_readings(questions.items)
    if uses > MAX_READINGS:
        raise InputError(f"this would take {uses:,} readings, and the limit is {MAX_READINGS:,}")
    references = probe.widened(sample.reference_volts)
    checks_itself = (
        demand.block
        and demand.readings_per_item >= _FEWEST_SELF_CHECKING
        and uses <= _MOST_SELF_CHECKING
    )
    if conductor.moves_hardware:
        batches = [] if checks_itself else [Batch(references)]
        if uses:
            volts = probe.widened(sample.volts)
            batches.append(applied_batch(conductor, volts, uses, demand.block))
            # A few stand-ins would understate how far the gates may go.
            batches.append(Batch(volts[[*volts.argmin(axis=0), *volts.argmax(axis=0)]], 0))
        for line in conductor_plan(conductor, batches, []).lines:
            monitor.say(line)
        if not yes and (uses or not just_calibrated):
            monitor.confirm("This moves the gates, and checks the sample. Start?")
    if not checks_itself:
        try:
            instruments.require_same_sample(conductor, references, sample.reference_e2_h)
        except InputError as error:
            cure = "--recalibrate measures the patterns again"
            if just_calibrated:
                cure = "if it is always so restless, raise references.tolerance_e2_h to that"
            raise InputError(f"{error}; {cure}") from None
    how = "resampled from the model's table" if demand.resampled else "applied to the sample"
    monitor.say(f"Each answer takes {demand.readings_per_item:,} readings, {how}.")
    return questions.answer(stored.predictor(probe))


def _require_same_station(then: Json, now: Json) -> None:
    for key in ("sample", "gates"):
        if then.get(key) != now[key]:
            raise InputError(
                f"the model belongs to the {key} {then.get(key)!r}, and the station has "
                f"{now[key]!r}; --recalibrate fits it to that"
            )


def _warn_of_no_skill(result: Result, request: Request) -> None:
    baseline = result["controls"].get("persistence")
    error = result["metrics"].get("test_mse")
    if baseline and (error is None or error > baseline["test_mse"]):
        request.monitor.say("On its test data, this model did worse than repeating the last value.")
    elif request.origin["details"].get("skill") is False:  # a recalibration does not mend that
        request.monitor.say("On its test data, this model showed no skill.")
