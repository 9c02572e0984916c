"""The cells of the benchmark matrix: a row, an interface, and what to run at each size.

A command's cell gives its arguments. Any other cell sets up, and returns the call to time.
"""

import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.inputs import (
    SIZES,
    StopsAfterOneChunk,
    patterns,
    recordings,
    scaled,
    series,
    station,
    stored_run,
    table,
    wire_station,
)
from mesoq import instruments


def trained(row, size):
    name, settings = PROCEDURES[row]
    return stored_run(f"{name}-{size}", name, settings(size))


# row -> (procedure, its settings at a size)
PROCEDURES = {
    "digits": ("digits", lambda s: {"data": recordings(scaled(1200, s))}),
    "digits, long clips": ("digits", lambda s: {"data": recordings(131, scaled(50, s) / 10)}),
    "digits, pixels, every": (
        "digits",
        lambda s: {"data": recordings(scaled(1200, s)), "encoding": "pixels", "sampling": "every"},
    ),
    "digits, trained": (
        "digits",
        lambda s: {
            "data": recordings(scaled(1200, s)), "encoding": "trained", "readings": 33,
            "split": "takes",
        },
    ),
    "learn": ("learn", lambda s: {"data": table(scaled(3000, s)), "target": "y"}),
    "pinchoff": ("pinchoff", lambda s: {"step": 1 / scaled(300, s)}),
    "sweep, over the field": ("sweep", lambda s: {"over": f"field=0:1:{scaled(5, s) + 1}"}),
    "forecast, three columns": (
        "forecast",
        lambda s: {"model": "conductor", "data": f"lorenz:points={scaled(3000, s)}", "horizon": 11},
    ),
    "recalibrate": ("recalibrate", lambda s: {"model": trained("digits", s)}),
    "narma": ("narma", lambda s: {"steps": scaled(30_000, s), "order": 10}),
    "capacity": ("capacity", lambda s: {"steps": scaled(20_000, s)}),
    "sweep": ("sweep", lambda s: {"gates": "g1,g4", "points": round(scaled(90_000, s) ** 0.5)}),
    "scan": ("scan", lambda s: {"task": "narma", "samples": round(SIZES[s] * 2)}),
    "characterize": ("characterize", lambda s: {"patterns": max(scaled(130, s), 33)}),
    "forecast, conductor": (
        "forecast",
        lambda s: {"model": "conductor", "data": series(scaled(9000, s))},
    ),
    "forecast, QFWP": ("forecast", lambda s: {"data": series(scaled(1500, s)), "qubits": 7}),
    "score": ("score", lambda s: {"model": trained("forecast, QFWP", s)}),
    "grid": (
        "grid",
        lambda s: {
            "data": series(1501), "variant": "old", "qubits": "5", "window": "9", "epochs": 50,
            "recipe": "paper", "seeds": f"1-{scaled(5, s)}", "workers": 1,
        },
    ),
    "reproduce": ("reproduce", lambda s: {"paper": "transport", "quick": s == "small"}),
}  # fmt: skip
FIXED_SIZE = {"reproduce"}  # nothing in it can be made ten times as large


def command(row, size):
    name, settings = PROCEDURES[row]
    flags = [
        f"--{key}" if value is True else f"--{key}={value}"
        for key, value in settings(size).items()
        if value is not False
    ]
    return [*["run"] * (name != "reproduce"), name, *flags, "--station", wire_station()]


def in_python(row, size):
    from mesoq.procedures.catalog import procedure_class
    from mesoq.procedures.runner import run_procedure

    name, settings = PROCEDURES[row]
    return partial(run_procedure, procedure_class(name)(**settings(size)), wire_station())


def in_window(row, size):
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    from mesoq.window.application import application

    qt, (procedure, path) = application(), in_python(row, size).args
    from mesoq.window.main import Window

    window = Window(Path(path), procedure.name)
    window.show()
    window.manager.finished.connect(lambda _: qt.exit())
    window.manager.failed.connect(lambda _: os._exit(1))
    return lambda: (window.queue(procedure), qt.exec())


def predictions(size):
    files = sorted(recordings(scaled(1200, size)).iterdir())
    return ["predict", trained("digits", "small"), *files]


def predicting(size):
    from mesoq.procedures.prediction import predict

    _, folder, *files = predictions(size)
    return partial(predict, folder, files)


def resumption(size):
    settings = {"gates": "g1,g4", "points": round(scaled(900_000, size) ** 0.5)}
    stopped = stored_run(f"stopped-{size}", "sweep", settings, StopsAfterOneChunk())
    return ["resume", shutil.copytree(stopped, "runs/stopped")]


def resuming(size):
    from mesoq.procedures.runner import resume_run

    return partial(resume_run, resumption(size)[1])


def wire(size, usual=200_000, conditions=(), **shape):
    from mesoq.simulators import Wire

    simulated = Wire(gates=5, mean_free_path=41, **shape)
    return partial(simulated.conductance, patterns(scaled(usual, size)), **dict(conditions))


def one_by_one(conductor, volts):
    for pattern in volts:
        conductor.measure(pattern[None])


def by_parameters(conductor, volts):
    for value in volts[:, 0]:
        conductor.gates[0](value)
        conductor.conductance()


def simulator(size, use, usual=1000):
    return partial(use, instruments.open_conductor(wire_station()), patterns(scaled(usual, size)))


def recording(size):
    settings = PROCEDURES["sweep"][1](size) | {"passes": 2}
    folder = stored_run(f"recorded-{size}", "sweep", settings)
    path = station("replay.yaml", "conductor", "RecordedConductor", run=folder)
    volts = instruments.read_stages(Path(folder, "readings.db"))["sweep"].volts

    def replay():
        with instruments.open_conductor(path) as conductor:
            conductor.measure(volts)

    return replay


def pipeline(size):
    from sklearn.pipeline import make_pipeline

    from mesoq.reservoir.transformers import Cochlea, Reservoir

    steps = make_pipeline(Cochlea(), Reservoir(instruments.open_conductor(wire_station())))
    return partial(steps.fit_transform, sorted(recordings(scaled(1200, size)).iterdir()))


def estimator(size):
    from mesoq.reservoir import ConductorRegressor

    rows = np.random.default_rng(0).normal(size=(scaled(3000, size), 7))
    model = ConductorRegressor(instruments.open_conductor(wire_station()))
    return lambda: model.fit(rows, np.sin(rows[:, 0] * rows[:, 1])).predict(rows)


def layer(size):
    import torch

    from mesoq.reservoir import ConductorLayer

    conductance = ConductorLayer(instruments.open_conductor(wire_station()))
    volts = torch.zeros(scaled(5000, size), 2, requires_grad=True)
    return lambda: [conductance(volts).sum().backward() for _ in range(100)]


def listing(size):
    from mesoq.procedures.listing import listed, read_runs, run_folders

    one, many = Path(trained("sweep", "small")), Path(f"many-{size}")
    for number in range(scaled(300, size)):
        (many / str(number)).mkdir(parents=True, exist_ok=True)
        shutil.copy(one / "result.json", many / str(number))
    return lambda: listed(read_runs(run_folders(many))[0], many)


def circuit(size, usual, **settings):
    engine = instruments.open_engine(station("circuit.yaml", "circuit", "Circuit", **settings))
    rng, rows = np.random.default_rng(0), scaled(usual, size)
    return partial(engine.gradients, rng.random(rows), rng.random((rows, 5, 7)), np.ones((rows, 4)))


def module(size):
    import torch

    from mesoq.reservoir.qfwp import QFWP

    model, windows = QFWP(qubits=7), torch.rand(scaled(50, size), 31)
    return lambda: [model(windows).sum().backward() for _ in range(200)]


COMMANDS = {(row, "command line"): partial(command, row) for row in PROCEDURES} | {
    ("predict", "command line"): predictions,
    ("resume", "command line"): resumption,
}
CALLS = {(row, "Python"): partial(in_python, row) for row in PROCEDURES} | {
    **{(row, "window"): partial(in_window, row) for row in ("digits", "sweep", "forecast, QFWP")},
    ("predict", "Python"): predicting,
    ("resume", "Python"): resuming,
    ("wire", "Python"): partial(wire, modes=27, impurities=13),
    ("wire, very long", "Python"): partial(wire, usual=300, modes=11, impurities=4001),
    ("wire, dephased", "Python"): partial(wire, usual=100, coherence_length=77),
    ("wire, in a field", "Python"): partial(wire, usual=50_000, conditions={"field_T": 0.3}),
    ("wire, warm", "Python"): partial(wire, usual=2000, conditions={"temperature_K": 1.3}),
    ("regressor", "scikit-learn"): estimator,
    ("conductor layer", "torch"): layer,
    ("runs", "Python"): listing,
    ("simulator", "Python"): partial(simulator, use=lambda c, v: c.measure(v), usual=200_000),
    ("simulator, one at a time", "Python"): partial(simulator, use=one_by_one),
    ("simulator, one at a time", "QCoDeS"): partial(simulator, use=by_parameters),
    ("recording", "Python"): recording,
    ("ear and reservoir", "scikit-learn"): pipeline,
    ("built-in engine", "Python"): partial(circuit, usual=20_000),
    ("built-in engine", "torch"): module,
    ("torch engine", "Python"): partial(circuit, usual=300, engine="torch", device="cpu"),
    ("CUDA-Q engine", "Python"): partial(circuit, usual=3, engine="cudaq", target="qpp-cpu"),
}
