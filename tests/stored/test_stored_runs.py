"""What a released version stored must keep opening, resuming and predicting."""

import tarfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import xarray

from mesoq.instruments import read_stages
from mesoq.instruments.station.file import PACKAGED
from mesoq.procedures.catalog import PROCEDURES, procedure_class
from mesoq.procedures.export.bundle import export_run
from mesoq.procedures.folder import FORMAT, read_result
from mesoq.procedures.models.stored import StoredModel
from mesoq.procedures.prediction import predict
from mesoq.procedures.runner import resume_run, run_procedure
from tests.figures import watch_figures
from tests.stored.archive import KINDS, SINCE_FORMAT_2


@pytest.fixture(params=range(1, FORMAT + 1), autouse=True)
def unpacked(request, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"format-{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def of_format(number):
    return pytest.mark.parametrize("unpacked", [number], indirect=True)


@of_format(FORMAT)
def test_every_procedure_has_a_stored_run():
    stored = {read_result(folder)["procedure"] for folder in Path("finished").iterdir()}
    # The first stores only what a grid does; the second needs a rack, and stores as pinchoff does.
    assert stored == PROCEDURES.keys() - {"reproduce", "leakage"}


@pytest.mark.parametrize(
    ("unpacked", "kind"),
    [(1, kind) for kind in KINDS]
    + [(2, kind) for kind in KINDS | SINCE_FORMAT_2]
    + [(3, kind) for kind in ("pixels", "learn", "trained")],
    indirect=["unpacked"],
)
def test_an_aborted_run_resumes_to_its_finished_twin(kind, monkeypatch):
    faults = watch_figures(monkeypatch)
    folder, twin = Path("aborted", kind), Path("finished", kind)
    before = read_stages(folder / "readings.db") if (folder / "readings.db").exists() else {}
    found, expected = read_result(resume_run(folder)), read_result(twin)
    assert found["status"] == "finished" and not faults
    is_older = expected["format"] < 3
    if is_older and kind in (
        "narma",
        "trained",
    ):  # its method has changed, so its twin starts today
        name, settings = (KINDS | SINCE_FORMAT_2)[kind]
        twin_today = procedure_class(name)(**settings)
        expected = read_result(run_procedure(twin_today, PACKAGED / "simulator.yaml"))
    numbers = {
        key: value for key, value in expected["metrics"].items() if isinstance(value, int | float)
    }
    numbers = numbers or expected["metrics"]  # lists, in a run along an axis
    assert numbers
    for key, value in numbers.items():
        if kind == "conductor" and "mse" in key:  # its method has changed too
            assert found["metrics"][key] < value, key
        else:
            assert found["metrics"][key] == pytest.approx(value, 0.05, 1e-5), key
    for name, stage in before.items():
        assert np.array_equal(
            stage.conductance, read_stages(twin / "readings.db")[name].conductance
        )


@pytest.mark.parametrize("unpacked", [1, 2], indirect=True)
def test_a_released_run_is_exported_with_no_claim_that_only_a_later_one_earns():
    for kind in KINDS:
        export_run(Path("finished", kind), Path("paper", kind))
    stages = read_stages(Path("finished/conductor/readings.db")).values()
    with xarray.open_dataset("paper/conductor/readings.nc") as readings:
        assert np.array_equal(readings.conductance, np.hstack([s.conductance for s in stages]))
    methods = Path("paper/conductor/methods.md").read_text(encoding="utf-8")
    assert "and the luck of the masks" not in methods and "--qubits" not in methods
    assert "| --nodes | 30 |" in methods
    assert "| --seeds | 0-1 |" in Path("paper/grid/methods.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("kind", ["masked", "pixels", "recalibrate"])
def test_a_stored_recogniser_predicts(kind):
    clips = sorted(Path("clips").iterdir())
    assert predict(Path("finished", kind), clips) == [clip.name[0] for clip in clips]


@pytest.mark.parametrize("kind", ["qfwp", "conductor"])
def test_a_stored_forecaster_predicts(kind):
    ahead = np.array(predict(Path("finished", kind), ["wave.npy"], steps=3))
    assert ahead == pytest.approx(np.load(f"{kind}-ahead.npy"), abs=1e-6)
    assert ahead[0, 0] == pytest.approx(20 + np.sin(0.3 * 200), abs=0.1)


@pytest.mark.parametrize("unpacked", [2, 3], indirect=True)
@pytest.mark.parametrize("kind", ["learn", "trained"])
def test_a_stored_model_of_a_table_predicts(kind):
    answers = np.array(predict(Path("finished", kind), ["table.csv"]))
    assert answers == pytest.approx(np.load(f"{kind}-answers.npy"), abs=1e-4)


@pytest.mark.parametrize("unpacked", [1, 2], indirect=True)
@pytest.mark.parametrize("kind", ["masked", "pixels", "conductor"])
def test_a_stored_model_is_fitted_again_as_it_was_at_first(kind):
    old = StoredModel.load(Path("finished", kind))
    files = ["wave.npy"] if kind == "conductor" else sorted(Path("clips").iterdir())
    expected = predict(Path("finished", kind), files)
    answers = predict(Path("finished", kind), files, recalibrate=True, out="again")
    new = StoredModel.load("again")
    assert (new.settings, type(new.model)) == (old.settings, type(old.model))
    if kind == "conductor":
        assert np.ravel(answers) == pytest.approx(np.ravel(expected), abs=0.1)
    else:
        assert answers == expected
        for name, value in asdict(old.model.encoding).items():
            assert getattr(new.model.encoding, name) == pytest.approx(value)
