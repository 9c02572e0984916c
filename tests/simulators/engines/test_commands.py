"""The same commands on every engine: only the station's circuit entry changes."""

import json

import numpy as np
import pandas as pd
import pytest
import qcodes

from mesoq.errors import Aborted, FaultError, InputError
from mesoq.instruments.station.circuit import open_engine
from mesoq.instruments.station.file import PACKAGED
from mesoq.procedures.catalog import procedure_class
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.runner import resume_run, run_procedure
from mesoq.simulators.circuit import ExactEngine
from mesoq.simulators.engines.cudaq_runtime import library
from tests.simulators.engines.gpu import has_gpu, needs_gpu

SHORT = {
    "data": "jaynes-cummings:points=44:duration=4",
    "qubits": 4,
    "layers": 2,
    "window": 4,
    "epochs": 2,
}


def result(folder):
    return json.loads((folder / "result.json").read_bytes())


def run(name, station, out, monitor=None, **settings):
    return run_procedure(procedure_class(name)(**settings), station, out, monitor=monitor)


def station_with(folder, init):
    path = folder / "engine.yaml"
    entry = f"{{type: mesoq.instruments.Circuit, init: {{{init}}}}}"
    path.write_text(f"instruments:\n  circuit: {entry}\n", encoding="utf-8")
    return path


class User(Monitor):
    def __init__(self, agrees):
        self.agrees, self.heard = agrees, []

    def say(self, line):
        self.heard.append(line)

    def ask(self, question):
        self.heard.append(question)
        return self.agrees


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return run("forecast", PACKAGED / "simulator.yaml", tmp_path_factory.mktemp("trained"), **SHORT)


@pytest.fixture
def circuits_run(monkeypatch):
    """Counts what reaches CUDA-Q, which fails once ``[1]`` circuits have run."""
    count = [0, np.inf]
    for name, place in (("observe", 2), ("sample", 1)):

        def counting(*arguments, real=getattr(library(), name), place=place, **options):  # noqa: B008
            if count[0] >= count[1]:
                raise RuntimeError("the job was lost")
            count[0] += len(arguments[place])
            return real(*arguments, **options)

        monkeypatch.setattr(library(), name, counting)
    return count


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("cudaq-cpu", "qpp-cpu"),
        pytest.param("cudaq-gpu", "nvidia", marks=pytest.mark.gpu),
        pytest.param("torch-gpu", "cuda", marks=pytest.mark.gpu),
    ],
)
def test_a_forecast_ends_at_the_default_engines_score(mesoq, tmp_path, trained, name, target):
    engine, machine = name.split("-")
    if machine == "gpu":
        needs_gpu(engine)
    flags = [part for key, value in SHORT.items() for part in (f"--{key}", value)]
    # CUDA-Q would take this folder's name for its own flag.
    done = mesoq(
        "run", "forecast", *flags, "--station", PACKAGED / f"{name}.yaml", "--out", "on-target"
    )
    assert (done.returncode, done.stderr) == (0, "")
    found, wanted = result(tmp_path / "on-target"), result(trained)
    assert found["metrics"]["test_mse"] == pytest.approx(wanted["metrics"]["test_mse"], rel=1e-6)
    named = [found["engine"][key] for key in ("engine", "target", "precision", "shots")]
    assert (named, wanted["engine"]["engine"]) == ([engine, target, "fp64", None], "mesoq")


def test_a_run_that_fails_halfway_goes_on_from_its_checkpoint(tmp_path, trained, circuits_run):
    user, circuits_run[1] = User(True), 500
    with pytest.raises(FaultError, match="qpp-cpu: the job was lost"):
        run("forecast", PACKAGED / "cudaq-cpu.yaml", tmp_path, user, **SHORT)
    assert result(tmp_path)["status"] == "failed"
    planned = next(line for line in user.heard if "circuits" in line).split()[2]
    with pytest.raises(InputError, match="began on the engine"):
        resume_run(tmp_path, PACKAGED / "simulator.yaml")
    circuits_run[1] = np.inf
    resume_run(tmp_path)
    assert 1000 < circuits_run[0] < int(planned.replace(",", "")) + 300
    wanted = result(trained)["metrics"]["test_mse"]
    assert result(tmp_path)["metrics"]["test_mse"] == pytest.approx(wanted, rel=1e-6)


def test_a_stored_model_is_scored_with_shots_and_noise(tmp_path, trained):
    exact = result(trained)["metrics"]["test_mse"]
    same = result(run("score", PACKAGED / "cudaq-cpu.yaml", tmp_path / "a", model=trained))
    assert same["metrics"]["test_mse"] == pytest.approx(exact, rel=1e-9)
    noisy = result(run("score", PACKAGED / "cudaq-noise.yaml", tmp_path / "b", model=trained))
    assert noisy["controls"]["exact"]["test_mse"] == pytest.approx(exact, rel=1e-9)
    assert 1e-4 < abs(noisy["metrics"]["test_mse"] / exact - 1) < 0.5
    assert noisy["controls"].keys() == {"exact", "mean", "persistence", "linear", "digital"}
    assert (noisy["engine"]["shots"], noisy["details"]["trained_on"]["engine"]) == (1000, "mesoq")
    with pytest.raises(InputError, match="is not the series that"):
        run("score", PACKAGED / "cudaq-cpu.yaml", tmp_path / "c", model=trained, data="transmon")


def test_a_processor_is_counted_asked_for_and_never_paid_twice(tmp_path, trained, circuits_run):
    station, user, out = PACKAGED / "cudaq-emulated.yaml", User(False), tmp_path / "out"
    with pytest.raises(Aborted):
        run("forecast", station, out, user, **SHORT)
    with pytest.raises(Aborted):
        run("score", station, out, user, model=trained, targets=3)
    assert sum(" circuits and " in line and " shots" in line for line in user.heard) == 2
    assert "3 circuits and 3,000 shots" in user.heard
    assert circuits_run[0] == 0 and not out.exists()
    circuits_run[1] = 2
    with pytest.raises(FaultError):
        run("score", station, out, User(True), model=trained, targets=3)
    circuits_run[1] = np.inf
    resume_run(out, yes=True)
    assert circuits_run[0] == 3 and result(out)["engine"]["target"] == "ionq"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_grid_command_in_torch(mesoq, tmp_path, device):
    if device == "cuda":
        needs_gpu("torch")
    grid = SHORT | {"window": "3,4", "epochs": 3, "workers": 1}
    flags = [part for key, value in grid.items() for part in (f"--{key}", value)]
    station = station_with(tmp_path, f"engine: torch, device: {device}")
    done = mesoq("run", "grid", *flags, "--station", station, "--out", "torch")
    assert (done.returncode, done.stderr) == (0, "")
    run("grid", PACKAGED / "simulator.yaml", tmp_path / "compiled", **grid)
    found, wanted = (pd.read_csv(tmp_path / name / "runs.csv") for name in ("torch", "compiled"))
    pd.testing.assert_frame_equal(found, wanted, rtol=1e-6)


@pytest.mark.parametrize(
    ("init", "cause"),
    [
        ("engine: qiskit", "circuit.engine must be 'mesoq', 'cudaq' or 'torch'"),
        ("engine: cudaq, shots: 0", "circuit.shots must be greater than 0"),
        ("engine: cudaq, target: qpp", "does not exist"),
        ("engine: cudaq, shot: 10", "did you mean shots"),
        ("engine: cudaq, noise: {two_qubit: 0.1}", "ignores a noise model"),
        ("engine: cudaq, noise: {readout: 2}", "circuit.noise.readout must be less than or equal"),
        ("shots: 100", "shots is a key of engine: cudaq, not of mesoq"),
        ("engine: cudaq, precision: fp32", "precision is a key of engine: torch"),
        ("engine: torch, device: gpu", "cpu, cuda or cuda:N"),
        ("engine: torch, device: 'cuda:99'", "needs an NVIDIA GPU"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, init, cause):
    with pytest.raises(InputError, match=f"engine.yaml: .*{cause}"):
        open_engine(station_with(tmp_path, init))


def test_a_station_without_a_circuit_has_the_built_in_engine():
    assert isinstance(open_engine(PACKAGED / "recorded.yaml"), ExactEngine)


@pytest.mark.filterwarnings("error")
def test_plain_qcodes_loads_the_entry():
    station = qcodes.Station(
        config_file=str(PACKAGED / "cudaq-noise.yaml"), default=False, use_monitor=False
    )
    with station.load_instrument("circuit") as circuit:
        assert circuit.snapshot()["metadata"]["shots"] == circuit.engine.describe().shots == 1000


def test_check_says_which_stations_run_here(mesoq):
    done = mesoq("check", "--station", PACKAGED / "cudaq-emulated.yaml")
    assert done.returncode == 0 and "Circuit: cudaq on ionq" in done.stdout
    runs = dict.fromkeys(["cudaq-cpu", "cudaq-emulated", "cudaq-noise"], True)
    for name, can in (
        runs | {"cudaq-gpu": has_gpu("cudaq"), "torch-gpu": has_gpu("torch")}
    ).items():
        assert f"{name}.yaml: {'can run here' if can else 'cannot run: '}" in done.stdout
