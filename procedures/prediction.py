"""A stored model, applied to new files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mesoq import instruments
from mesoq.errors import InputError
from mesoq.procedures.folder import PathLike, read_result, station_of
from mesoq.procedures.models.conductor import StoredSample
from mesoq.procedures.models.files import model_kind
from mesoq.procedures.models.loading import conductor_model
from mesoq.procedures.models.recogniser import Recogniser
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.transport.planning import Batch, conductor_plan, sampling_batch
from mesoq.procedures.transport.recalibrate import Recalibrate, origin_of
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import MAX_READINGS
from mesoq.reservoir.speech.cochleagram import cochleagrams
from mesoq.typing import Floats


def predict(
    folder: PathLike,
    files: Sequence[PathLike],
    station: PathLike | None = None,
    *,
    steps: int = 1,
    column: str | None = None,
    cell: str | None = None,
    recalibrate: bool = False,
    out: PathLike | None = None,
    yes: bool = False,
    monitor: Monitor | None = None,
) -> Sequence[str | Floats]:
    """For each file its label, or the next ``steps`` values of its series in its own units."""
    folder, monitor = Path(folder), monitor or Monitor()
    result = read_result(folder)
    if result["status"] != "finished":
        raise InputError(f"the run in {folder} has not finished; to go on: mesoq resume {folder}")
    kind = model_kind(folder)
    found = station_of(folder, result, station)
    monitor.say(f"Station: {found}")
    if not files:
        raise InputError("no file was given")
    if baseline := result.get("controls", {}).get("persistence"):
        own = result["metrics"].get("test_mse")
        if own is None or own > baseline["test_mse"]:
            monitor.say("On its test data, this model did worse than repeating the last value.")
    inputs: Any
    if kind == "recogniser":
        with monitor.progress("cochleagrams", len(files)) as advance:
            inputs = cochleagrams([Path(file) for file in files], advance)
    else:
        origin = origin_of(result)
        column = origin["parameters"].get("column") if column is None else column
        step = origin["details"].get("step_seconds")
        inputs = [_values(file, column, cell, step) for file in files]
    if kind == "qfwp":
        if recalibrate:
            raise InputError("--recalibrate is for models trained through a conductor")
        return _by_programmer(folder, inputs, steps, found, yes, monitor)

    model: Any = conductor_model(folder)
    if not isinstance(model, Recogniser):
        for values in inputs:
            model.scale.with_room(values, model.window, steps)
    uses = model.stored.applied * model.stored.readings_per_item * len(files) * steps
    if uses > MAX_READINGS:
        raise InputError(f"this would take {uses:,} readings, and the limit is {MAX_READINGS:,}")
    if recalibrate:
        from mesoq.procedures.runner import run_procedure

        fresh = run_procedure(Recalibrate(model=folder), found, out, yes=yes, monitor=monitor)
        assert fresh is not None
        model, result, yes = conductor_model(fresh), read_result(fresh), yes or not uses
    with _checked_sample(
        model.stored.sample, result.get("backend") or {}, found, uses, yes, monitor
    ) as probe:
        if isinstance(model, Recogniser):
            return model.labels(inputs, probe)
        return [model.continued(values, steps, probe) for values in inputs]


def _values(file: PathLike, column: str | None, cell: str | None, step: float | None) -> Floats:
    from mesoq.reservoir.series import load_series

    series = load_series(str(file), column, cell)
    if step and (own := series.step_seconds) and not 0.8 < own / step < 1.25:
        raise InputError(f"{file} has a step of {own:.4g} s, and the model learnt {step:.4g} s")
    return series.values


@contextmanager
def _checked_sample(
    sample: StoredSample,
    then: Mapping[str, Any],
    station: Path,
    uses: int,
    yes: bool,
    monitor: Monitor,
) -> Iterator[Probe]:
    if not sample.responds:
        raise InputError("this model was trained on a dead device, so it could only guess")
    with instruments.open_conductor(station) as conductor:
        now = conductor.describe()
        for key in ("sample", "gates"):
            if then.get(key) != now[key]:
                raise InputError(
                    f"the model belongs to the {key} {then.get(key)!r}, and the station has "
                    f"{now[key]!r}; --recalibrate fits it to that"
                )
        probe = sample.probe(conductor)
        references = probe.widened(sample.reference_volts)
        if conductor.moves_hardware:
            checks = Batch(references)
            work = [sampling_batch(conductor, probe.widened(sample.volts), 0, uses)] if uses else []
            for line in conductor_plan(conductor, [checks, *work], []).lines:
                monitor.say(line)
            if not yes:
                monitor.confirm("This moves the gates, first to check the sample. Start?")
        try:
            instruments.require_same_sample(conductor, references, sample.reference_e2_h)
        except InputError as error:
            raise InputError(f"{error}; --recalibrate measures the patterns again") from None
        yield probe


def _by_programmer(
    folder: Path, series: list[Floats], steps: int, station: Path, yes: bool, monitor: Monitor
) -> list[Floats]:
    from mesoq.instruments.station.circuit import open_engine
    from mesoq.procedures.forecasting.stored import Forecaster

    model, engine = Forecaster.load(folder), open_engine(station)
    if engine.describe().processor and not yes:
        monitor.confirm(
            f"This runs {len(series) * steps:,} forecasts on a quantum processor. Start?"
        )
    return [model.continued(values, steps, engine) for values in series]
