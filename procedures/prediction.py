"""A stored model, applied to new recordings, series or tables."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mesoq import instruments
from mesoq.errors import InputError
from mesoq.procedures.folder import PathLike, read_result, station_of
from mesoq.procedures.models.conductor import StoredModel
from mesoq.procedures.models.files import model_kind
from mesoq.procedures.models.loading import conductor_model, origin_of
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.transport.planning import Batch, conductor_plan
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import MAX_READINGS

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend


@dataclass(frozen=True)
class _Work:
    """New inputs that have been read and checked."""

    items: int
    answer: Callable[[Any, Any], Sequence[Any]]  # from the model, and its probe or engine


def predict(
    folder: PathLike,
    files: Sequence[PathLike],
    station: "PathLike | ConductorBackend | None" = None,
    *,
    steps: int = 1,
    column: str | None = None,
    cell: str | None = None,
    intervals: bool = False,
    recalibrate: bool = False,
    out: PathLike | None = None,
    yes: bool = False,
    monitor: Monitor | None = None,
) -> Sequence[Any]:
    """An answer for each file, by the model in a run folder.

    A recording gets its label. A series gets its next ``steps`` values, or with ``intervals`` a
    ``Forecast`` of them. A table gets an array with a label, or a row of values, for each of its
    rows: "" or NaN where an input is missing. ``station`` may be an open conductor.
    """
    folder, monitor = Path(folder), monitor or Monitor()
    result = read_result(folder)
    if result["status"] != "finished":
        raise InputError(f"the run in {folder} has not finished; to go on: mesoq resume {folder}")
    kind, origin = model_kind(folder), origin_of(result)
    if station is None or isinstance(station, str | os.PathLike):
        station = station_of(folder, result, station)
        monitor.say(f"Station: {station}")
    if isinstance(files, str | os.PathLike):
        raise InputError(f"the files must come in a list, as in [{str(files)!r}]")
    if not files:
        raise InputError("no file was given")
    if out is not None and not recalibrate:
        raise InputError("--out names the folder of a recalibration, so it needs --recalibrate")
    if kind in ("recogniser", "table") and (steps != 1 or column or cell):
        raise InputError("--steps, --column and --cell are for models of a series; leave them out")
    if kind == "qfwp" and (recalibrate or not isinstance(station, Path)):
        raise InputError("--recalibrate and a conductor are for models trained through a conductor")

    model = _programmer(folder) if kind == "qfwp" else conductor_model(folder)
    if kind == "recogniser":
        work = _recordings(files, monitor)
    elif kind == "table":
        work = _tables(files, model, origin, monitor)
    else:
        work = _series(files, model, origin, steps, column, cell, intervals, monitor)
        _warn_of_no_skill(result, origin, monitor)
    if kind == "qfwp":
        from mesoq.instruments.station.circuit import open_engine

        engine = open_engine(Path(str(station)))
        if engine.describe().processor and not yes:
            monitor.confirm(f"This runs {work.items:,} forecasts on a quantum processor. Start?")
        return work.answer(model, engine)

    uses = model.stored.applied * model.stored.readings_per_item * work.items
    if uses > MAX_READINGS:
        raise InputError(f"this would take {uses:,} readings, and the limit is {MAX_READINGS:,}")
    if recalibrate:
        from mesoq.procedures.runner import run_procedure
        from mesoq.procedures.transport.recalibrate import Recalibrate

        fresh = run_procedure(Recalibrate(model=folder), station, out, yes=yes, monitor=monitor)
        assert fresh is not None
        model, result, yes = conductor_model(fresh), read_result(fresh), yes or not uses
    then = result.get("backend") or {}
    with _checked_sample(model.stored, then, station, uses, yes, monitor) as probe:
        return work.answer(model, probe)


def _programmer(folder: Path) -> Any:
    from mesoq.procedures.forecasting.stored import Forecaster

    return Forecaster.load(folder)


def _recordings(files: Sequence[PathLike], monitor: Monitor) -> _Work:
    from mesoq.reservoir.speech.cochleagram import cochleagrams

    with monitor.progress("cochleagrams", len(files)) as advance:
        images = cochleagrams([Path(file) for file in files], advance)
    return _Work(len(files), lambda model, probe: model.labels(images, probe))


def _series(
    files: Sequence[PathLike],
    model: Any,
    origin: Mapping[str, Any],
    steps: int,
    column: str | None,
    cell: str | None,
    intervals: bool,
    monitor: Monitor,
) -> _Work:
    from mesoq.procedures.forecasting.continuing import values_to_continue

    series = [
        values_to_continue(str(file), origin, model.framing, column, cell, monitor.say)
        for file in files
    ]
    for file, values in zip(files, series, strict=True):
        try:
            model.framing.last_window(values, steps)
        except InputError as error:
            raise InputError(f"cannot continue {file}: {error}") from None

    def answer(model: Any, through: Any) -> list[Any]:
        forecasts = [model.forecast(values, steps, through) for values in series]
        return forecasts if intervals else [forecast.values for forecast in forecasts]

    return _Work(len(files) * steps, answer)


def _tables(
    files: Sequence[PathLike], model: Any, origin: Mapping[str, Any], monitor: Monitor
) -> _Work:
    tables = [model.read_rows(file, origin["parameters"]) for file in files]
    for file, table in zip(files, tables, strict=True):
        for note in [*table.notes, *model.extrapolation_notes(table)]:
            monitor.say(f"{file}: {note}")

    def answer(model: Any, probe: Probe) -> list[Any]:
        found = []
        for table in tables:
            own = model.answers(table.inputs, np.array(table.starts), probe)
            nothing = "" if model.classes else np.nan
            found.append(np.full((table.row_count, *own.shape[1:]), nothing, own.dtype))
            found[-1][table.rows] = own
        return found

    return _Work(sum(len(table.inputs) for table in tables), answer)


def _warn_of_no_skill(
    result: Mapping[str, Any], origin: Mapping[str, Any], monitor: Monitor
) -> None:
    baseline, own = result["controls"].get("persistence"), result["metrics"].get("test_mse")
    if baseline and (own is None or own > baseline["test_mse"]):
        monitor.say("On its test data, this model did worse than repeating the last value.")
    elif origin["details"].get("skill") is False:  # a recalibration does not mend that
        monitor.say("On its test data, this model showed no skill.")


@contextmanager
def _checked_sample(
    stored: StoredModel,
    then: Mapping[str, Any],
    station: "PathLike | ConductorBackend",
    uses: int,
    yes: bool,
    monitor: Monitor,
) -> Iterator[Probe]:
    """The model's gates on the station, once its sample has answered as it did ``then``."""
    sample, is_path = stored.sample, isinstance(station, str | os.PathLike)
    if not sample.responds:
        raise InputError("this model was trained on a dead device, so it could only guess")
    opening: Any = instruments.open_conductor if is_path else nullcontext
    with instruments.catching_signals(), opening(station) as conductor:
        now = conductor.describe()
        for key in ("sample", "gates"):
            if then.get(key) != now[key]:
                raise InputError(
                    f"the model belongs to the {key} {then.get(key)!r}, and the station has "
                    f"{now[key]!r}; --recalibrate fits it to that"
                )
        probe = sample.probe(conductor)
        references, volts = probe.widened(sample.reference_volts), probe.widened(sample.volts)
        # Trained masks check their own readings, which for a few items is as quick as references.
        checks_itself = stored.model.applied and stored.readings_per_item >= 32 and uses <= 256
        checks = [] if checks_itself else [Batch(references)]
        if conductor.moves_hardware:
            from mesoq.procedures.transport.task import applied_batch  # PyMeasure is slow to import

            work = [applied_batch(conductor, volts, uses, stored.model.applied)] if uses else []
            for line in conductor_plan(conductor, [*checks, *work], []).lines:
                monitor.say(line)
            if not yes:
                monitor.confirm("This moves the gates, and checks the sample. Start?")
        try:
            if checks:
                instruments.require_same_sample(conductor, references, sample.reference_e2_h)
        except InputError as error:
            raise InputError(f"{error}; --recalibrate measures the patterns again") from None
        how = "applied to the sample" if stored.applied else "resampled from the model's table"
        monitor.say(f"Each answer takes {stored.readings_per_item:,} readings, {how}.")
        yield probe
