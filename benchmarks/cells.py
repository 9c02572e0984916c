"""The cells of the benchmark matrix: a row, an interface, and what to run at each size.

Sizes are odd on purpose. A command's cell is its arguments; any other cell is a function that
sets up, and returns the call to time.
"""

import json
import os
from functools import partial
from pathlib import Path

import numpy as np

SIZES = {"small": 0.1, "usual": 1, "tenfold": 10}


def scaled(usual, size):
    return round(usual * SIZES[size]) | 1


def recordings(count, seconds=0.0):
    """A folder of demo clips at many speeds, each padded with faint noise."""
    import soundfile

    from mesoq.reservoir.recordings import DEMO

    folder, rng = Path(f"clips-{count}-{seconds}"), np.random.default_rng(0)
    if not folder.exists():
        folder.mkdir()
        sources = sorted(DEMO.iterdir())
        for n, source in enumerate(np.linspace(0, len(sources) - 1, count).astype(int)):
            word = soundfile.read(sources[source])[0]
            word = np.interp(np.arange(0, len(word), rng.uniform(0.8, 1.2)), range(len(word)), word)
            signal = np.pad(30 * word, (int(8000 * seconds), 0))
            signal += rng.normal(0, 1e-3, len(signal))
            soundfile.write(folder / f"{sources[source].name[0]}_s{n % 7}_{n}.wav", signal, 8000)
    return folder


def series(points):
    path, noise = Path(f"series-{points}.csv"), np.random.default_rng(0).normal(0, 0.1, points)
    np.savetxt(path, np.sin(0.21 * np.arange(points)) ** 3 + noise, header="x", comments="")
    return path


def station(name, entry, kind, **init):
    entries = {entry: {"type": f"mesoq.instruments.{kind}", "init": init}}
    Path(name).write_text(json.dumps({"instruments": entries}), encoding="utf-8")
    return name


def wire_station(modes=27, impurities=13, gates=5):
    gate = {"range_V": [-1, 1], "operating_point_V": 0, "swing_V": 0.4}
    wire = {"modes": modes, "impurities": impurities, "mean_free_path": 41, "seed": 3}
    gate_entries = {f"g{n}": gate for n in range(gates)}
    return station(
        "odd.yaml", "conductor", "ScatteringConductor",
        sample="odd", cooldown="none", wire=wire, noise_e2_h=0.002, gates=gate_entries,
    )  # fmt: skip


# row -> (procedure, its settings at a size)
PROCEDURES = {
    "digits": ("digits", lambda s: {"data": recordings(scaled(1200, s))}),
    "digits, long clips": ("digits", lambda s: {"data": recordings(131, scaled(50, s) / 10)}),
    "digits, pixels, every": (
        "digits",
        lambda s: {"data": recordings(scaled(1200, s)), "encoding": "pixels", "sampling": "every"},
    ),
    "narma": ("narma", lambda s: {"steps": scaled(30_000, s), "order": 10}),
    "capacity": ("capacity", lambda s: {"steps": scaled(20_000, s)}),
    "sweep": ("sweep", lambda s: {"gates": "g1,g4", "points": round(scaled(90_000, s) ** 0.5)}),
    "scan": ("scan", lambda s: {"task": "narma", "samples": round(SIZES[s] * 2)}),
    "characterize": ("characterize", lambda s: {}),
    "forecast, conductor": (
        "forecast",
        lambda s: {"model": "conductor", "data": series(scaled(9000, s))},
    ),
    "forecast, QFWP": ("forecast", lambda s: {"data": series(scaled(1500, s)), "qubits": 7}),
    "grid": (
        "grid",
        lambda s: {
            "data": series(1501), "variant": "old", "qubits": "5", "window": "9", "epochs": 50,
            "recipe": "paper", "seeds": f"1-{scaled(5, s)}", "workers": 1,
        },
    ),
}  # fmt: skip


def command(row, size):
    name, settings = PROCEDURES[row]
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings(size).items()]
    return ["run", name, *flags, "--station", wire_station()]


def in_python(row, size):
    from mesoq.procedures.catalog import procedure_class
    from mesoq.procedures.runner import run_procedure

    name, settings = PROCEDURES[row]
    return partial(run_procedure, procedure_class(name)(**settings(size)), wire_station())


def patterns(count):
    return np.random.default_rng(0).uniform(-0.4, 0.4, (count, 5))


def wire(size, usual=200_000, **shape):
    from mesoq.simulators import Wire

    return partial(
        Wire(gates=5, mean_free_path=41, **shape).conductance, patterns(scaled(usual, size))
    )


def backend(size, use):
    from mesoq.instruments import open_conductor

    conductor = open_conductor(wire_station())
    if use == "batch":
        return partial(conductor.measure, patterns(scaled(200_000, size)))
    volts = patterns(scaled(1000, size))
    if use == "single":
        return lambda: [conductor.measure(one[None]) for one in volts]
    return lambda: [(conductor.gates[0](one[0]), conductor.conductance()) for one in volts]


def pipeline(size):
    from sklearn.pipeline import make_pipeline

    from mesoq.instruments import open_conductor
    from mesoq.reservoir.transformers import Cochlea, Reservoir

    steps = make_pipeline(Cochlea(), Reservoir(open_conductor(wire_station())))
    return partial(steps.fit_transform, sorted(recordings(scaled(1200, size)).iterdir()))


def predictions(size):
    from mesoq.procedures.runner import run_procedure
    from mesoq.procedures.transport.digits import Digits

    if not Path("model").exists():
        run_procedure(Digits(), out="model")
    return ["predict", "model", *sorted(recordings(scaled(1200, size)).iterdir())]


def predicting(size):
    from mesoq.procedures.prediction import predict

    _, folder, *files = predictions(size)
    return partial(predict, folder, files)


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


def circuit(size, usual, station_name=None):
    from mesoq.instruments import find_station
    from mesoq.instruments.circuit import open_engine

    engine = open_engine(station_name and find_station(None).with_name(station_name))
    rng, rows = np.random.default_rng(0), scaled(usual, size)
    return partial(engine.gradients, rng.random(rows), rng.random((rows, 5, 7)), np.ones((rows, 4)))


def module(size):
    import torch

    from mesoq.reservoir.qfwp import QFWP

    model, windows = QFWP(qubits=7), torch.rand(scaled(50, size), 31)
    return lambda: [model(windows).sum().backward() for _ in range(200)]


COMMANDS = {(row, "command line"): partial(command, row) for row in PROCEDURES}
COMMANDS["predict", "command line"] = predictions
CALLS = {(row, "Python"): partial(in_python, row) for row in PROCEDURES} | {
    ("digits", "window"): partial(in_window, "digits"),
    ("sweep", "window"): partial(in_window, "sweep"),
    ("predict", "Python"): predicting,
    ("wire", "Python"): partial(wire, modes=27, impurities=13),
    ("wire, very long", "Python"): partial(wire, usual=300, modes=11, impurities=4001),
    ("wire, dephased", "Python"): partial(wire, usual=100, coherence_length=77),
    ("simulator, batch", "Python"): partial(backend, use="batch"),
    ("simulator, one at a time", "Python"): partial(backend, use="single"),
    ("simulator, one at a time", "QCoDeS"): partial(backend, use="parameters"),
    ("ear and reservoir", "scikit-learn"): pipeline,
    ("built-in engine", "Python"): partial(circuit, usual=20_000),
    ("built-in engine", "torch"): module,
    ("CUDA-Q engine", "Python"): partial(circuit, usual=3, station_name="cudaq-cpu.yaml"),
}
