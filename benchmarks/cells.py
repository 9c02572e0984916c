"""The cells of the benchmark matrix: a row, an interface, and what to run at a size.

A command's cell gives its arguments. Any other cell sets up, and returns the call to time.
A size of 1 is a usual input, and the counts are such that a tenth of it is whole and mostly odd.
"""

import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import rack
from benchmarks.commands import timed_process
from benchmarks.inputs import (
    StopsAfterOneChunk,
    dot_station,
    map_station,
    patterns,
    recordings,
    regression,
    scaled,
    sequences,
    sequences_file,
    series,
    station,
    stored_run,
    table,
    wire_station,
)
from benchmarks.yardstick import Cost
from mesoq import instruments

RACK = {"gates": 5, "time-constant": 0.003, "slew": 2, "max-step": 0.005}
RACK_INTERFACES = "Python", "QCoDeS", "command line"
SMALL_TASK = {"nodes": 101, "max_patterns": 999}  # so that a row shows its own feature's cost
WHOLE_SAMPLE = {"active_gates": 4, "channels": "terminal1,terminal2", "max_patterns": 1500}
TRAINED = {"encoding": "trained", "readings": 7}
_windows = []


def side(usual, size):
    """Of a square map."""
    return round(scaled(usual, size) ** 0.5)


def speech(size, **settings):
    return {"data": recordings(scaled(1210, size)), **settings}


def rows(size, usual=13_010, **settings):
    """Even a tenth trains on over 1,000 rows. Fewer are validated and tested several times over."""
    data = table(scaled(usual, size))
    return {"data": data, "inputs": "a,b,c,d,e,f,g", "target": "y", **settings}


def steps(size, usual, **settings):
    return {"data": series(scaled(usual, size)), **settings}


def square(size, gates="g1,g4", **settings):
    return {"gates": gates, "points": side(90_000, size), **settings}


def fields(count):
    return f"field=0:{(count - 1) / 10}:{count}"


def seeds(count):
    return {"seeds": count, "workers": 1} if count > 1 else {}


def finished(row, size):
    name, settings = PROCEDURES[row]
    return stored_run(f"{row}-{size}", name, settings(size))


# row -> (procedure, its settings at a size); without a station among them, the wire's
PROCEDURES = {
    "digits": ("digits", speech),
    "digits, long clips": (
        "digits", lambda s: {"data": recordings(131, scaled(50, s) / 10), **SMALL_TASK},
    ),
    "digits, pixels, every": ("digits", partial(speech, encoding="pixels", sampling="every")),
    "digits, trained": ("digits", partial(speech, split="takes", **TRAINED)),
    "recalibrate": ("recalibrate", lambda s: {"model": finished("learn, test file", s)}),
    "learn": ("learn", partial(rows, usual=11_010)),
    "learn, groups": ("learn", partial(rows, usual=3010, groups="subject", **SMALL_TASK)),
    "learn, test file": (
        "learn", lambda s: rows(s, test=table(scaled(2010, s), seed=1), **SMALL_TASK),
    ),
    "learn, sequences": (
        "learn",
        lambda s: {
            "data": sequences_file(scaled(610, s)), "sequence": "shot", "target": "kind",
            **SMALL_TASK,
        },
    ),
    "learn, seeds": ("learn", lambda s: rows(0.1, **seeds(scaled(10, s)), **SMALL_TASK)),
    "learn, gates and channels": (
        "learn",
        lambda s: rows(s, 3010, station=wire_station(terminals=3), **TRAINED, **WHOLE_SAMPLE),
    ),
    "learn, dot": ("learn", lambda s: rows(s, station=dot_station(), **SMALL_TASK)),
    "learn, measured map": (
        "learn", lambda s: rows(0.1, station=map_station(side(90_000, s)), **SMALL_TASK),
    ),
    "narma": ("narma", lambda s: {"steps": scaled(30_010, s), "order": 10}),
    "capacity": ("capacity", lambda s: {"steps": scaled(20_010, s)}),
    "sweep": ("sweep", square),
    "sweep, gates together": ("sweep", partial(square, gates="g0+g1,g2+g3+g4")),
    "sweep, terminals": ("sweep", lambda s: square(s, station=wire_station(terminals=3))),
    "sweep, dot": ("sweep", lambda s: square(s, station=dot_station())),
    "sweep, over the field": ("sweep", lambda s: {"over": fields(scaled(10, s))}),
    "pinchoff": ("pinchoff", lambda s: {"step": 1 / scaled(310, s)}),
    "scan": ("scan", lambda s: {"task": "narma", "samples": 1, "voltages": scaled(30, s)}),
    "characterize": ("characterize", lambda s: {"patterns": scaled(330, s)}),
    "characterize, dot": (
        "characterize", lambda s: {"rest_readings": scaled(12_010, s), "station": dot_station()},
    ),
    "forecast, conductor": ("forecast", partial(steps, usual=9010, model="conductor", window=15)),
    "forecast, conductor, chosen window": (
        "forecast", partial(steps, usual=11_010, model="conductor", **SMALL_TASK),
    ),
    "forecast, three columns": (
        "forecast",
        lambda s: {
            "model": "conductor", "data": f"lorenz:points={scaled(3010, s)}", "horizon": 11,
            "window": 5, **SMALL_TASK,
        },
    ),
    "forecast, QFWP": ("forecast", partial(steps, usual=1510, qubits=7, window=15)),
    "forecast, QFWP, chosen window": (
        "forecast", partial(steps, usual=11_010, qubits=5, layers=3, epochs=9),
    ),
    "score": ("score", lambda s: {"model": finished("forecast, QFWP", s)}),
    "grid": (
        "grid",
        lambda s: {
            "data": series(1501), "variant": "old", "qubits": "5", "window": "9", "epochs": 15,
            "recipe": "paper", "seeds": f"1-{scaled(10, s)}", "workers": 1,
        },
    ),
    "reproduce": (
        "reproduce",
        lambda s: {"paper": "transport", "quick": True, "data": recordings(scaled(1210, s))},
    ),
}  # fmt: skip


def command(row, size):
    name, settings = PROCEDURES[row]
    words = [name] if name == "reproduce" else ["run", name]
    for key, value in ({"station": wire_station()} | settings(size)).items():
        flag = "--" + key.replace("_", "-")
        words.append(flag if value is True else f"{flag}={value}")
    return words


def in_python(row, size):
    from mesoq.procedures.catalog import procedure_class
    from mesoq.procedures.runner import run_procedure

    name, settings = PROCEDURES[row]
    options = {"station": wire_station()} | settings(size)
    path = options.pop("station")
    return partial(run_procedure, procedure_class(name)(**options), path)


def in_window(row, size):
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    from mesoq.window.application import application

    qt, (procedure, path) = application(), in_python(row, size).args
    from mesoq.window.main import Window

    window = Window(Path(path), procedure.name)
    _windows.append(window)
    window.show()
    window.manager.finished.connect(lambda _: qt.exit())
    window.manager.failed.connect(lambda _: qt.exit(1))

    def run():
        window.queue(procedure)
        if window.message.text() or qt.exec():
            raise RuntimeError(window.message.text())

    return run


def close_everything():
    """What a cell has opened."""
    while _windows:
        _windows.pop().close()
    if "qcodes" in sys.modules:
        sys.modules["qcodes"].instrument.Instrument.close_all()


def without_start(arguments, size):
    """A command that only forwards to Python, called in this process."""
    from mesoq.cli import command_group

    words = [str(word) for word in arguments(size)]
    return partial(command_group().main, words, standalone_mode=False)


def prediction(size):
    model = stored_run("recogniser", "digits", speech(0.1, **SMALL_TASK))
    return ["predict", model, *sorted(speech(size)["data"].iterdir())]


def resumption(size):
    settings = {"gates": "g1,g4", "points": side(900_000, size)}
    stopped = stored_run(f"stopped-{size}", "sweep", settings, StopsAfterOneChunk())
    return ["resume", shutil.copytree(stopped, "runs/stopped")]


def export(size):
    run = stored_run(f"exported-{size}", "learn", rows(size, **SMALL_TASK))
    return ["export", run, "--out", "runs/paper"]


def listing(size):
    """Runs of two cooldowns, each with a seed and a score of its own."""
    many, rng = Path(f"many-{size}"), np.random.default_rng(0)
    one = stored_run("listed", "learn", rows(0.1, **SMALL_TASK))
    result = json.loads(Path(one, "result.json").read_bytes())
    scores = result["metrics"]
    for seed in range(scaled(310, size)):
        result["seed"] = result["parameters"]["seed"] = seed
        result["backend"]["cooldown"] = "AB"[seed % 2]
        result["metrics"] = {key: score * rng.uniform(0.9, 1) for key, score in scores.items()}
        (many / str(seed)).mkdir(parents=True, exist_ok=True)
        (many / str(seed) / "result.json").write_text(json.dumps(result), encoding="utf-8")
    return ["runs", many]


def comparison(size):
    return [*listing(size), "--compare", "odd/A", "odd/B"]


def wire(size, usual, method="conductance", conditions=(), **shape):
    from mesoq.simulators import Wire

    answer = getattr(Wire(gates=5, mean_free_path=41, **shape), method)
    return partial(answer, patterns(scaled(usual, size)), **dict(conditions))


def at_once(conductor, volts):
    conductor.measure_channels(volts, list(conductor.channels))


def one_by_one(conductor, volts):
    for pattern in volts:
        conductor.measure(pattern[None])


def by_parameters(conductor, volts):
    for value in volts[:, 0]:
        conductor.gates[0](value)
        conductor.conductance()
        for channel in conductor.channels:
            conductor.parameters[channel]()


def simulator(size, use, usual, write_station=wire_station):
    conductor = instruments.open_conductor(write_station())
    shares = patterns(scaled(usual, size), 0.9)[:, : len(conductor.gates)]
    return partial(use, conductor, conductor.operating_point + shares * conductor.swing)


def opening_a_map(size):
    return partial(instruments.open_conductor, map_station(side(250_000, size)))


def recording(size):
    folder = stored_run(f"recorded-{size}", "sweep", square(size, passes=2))
    path = station("replay.yaml", "conductor", "RecordedConductor", run=folder)
    volts = instruments.read_stages(Path(folder, "readings.db"))["sweep"].volts
    return lambda: instruments.open_conductor(path).measure(volts)


def pipeline(size):
    from sklearn.pipeline import make_pipeline

    from mesoq.reservoir.transformers import Cochlea, Reservoir

    both = make_pipeline(Cochlea(), Reservoir(instruments.open_conductor(wire_station())))
    return partial(both.fit_transform, sorted(speech(size)["data"].iterdir()))


def regressor(size, weighted=False, terminals=1, **settings):
    from mesoq.reservoir import ConductorRegressor

    inputs, targets = regression(scaled(3010, size))
    weights = np.random.default_rng(1).exponential(size=len(inputs)) if weighted else None
    model = ConductorRegressor(instruments.open_conductor(wire_station(terminals)), **settings)
    return lambda: model.fit(inputs, targets, sample_weight=weights).predict(inputs)


def classifier(inputs, classes):
    from mesoq.reservoir import ConductorClassifier

    model = ConductorClassifier(instruments.open_conductor(wire_station()))
    return lambda: model.fit(inputs, classes).predict_proba(inputs)


def probabilities(size):
    inputs, targets = regression(scaled(3010, size))
    return classifier(inputs, np.digitize(targets, [-0.5, 0.5]))


def layer(size, terminals=1, **settings):
    import torch

    from mesoq.reservoir import ConductorLayer

    conductance = ConductorLayer(instruments.open_conductor(wire_station(terminals)), **settings)
    volts = torch.zeros(scaled(5010, size), len(conductance.centre_V), requires_grad=True)
    return lambda: [conductance(volts).sum().backward() for _ in range(20)]


def circuit(size, usual, **settings):
    engine = instruments.open_engine(station("circuit.yaml", "circuit", "Circuit", **settings))
    rng, count = np.random.default_rng(0), scaled(usual, size)
    x, theta = rng.random(count), rng.random((count, 5, 7))
    return partial(engine.gradients, x, theta, np.ones((count, 4)))


def module(size):
    import torch

    from mesoq.reservoir.qfwp import QFWP

    model, windows = QFWP(qubits=7), torch.rand(scaled(50, size), 31)
    return lambda: [model(windows).sum().backward() for _ in range(100)]


def stream(size, use):
    import torch

    from mesoq.reservoir.qfwp import RecurrentQFWP

    return partial(use, RecurrentQFWP(qubits=7), torch.rand(3, scaled(3010, size)))


def on_rack(interface, size, folder, clock):
    """The cost of some readings on the virtual rack in that folder, against its physical floor."""
    count = scaled(210, size)  # even a tenth is enough to be checked for jumps
    peak_MB = 0
    if interface == "command line":
        run, start = folder / f"run-{size}", clock()
        sweep = "run", "sweep", "--points", count, "--out", run, "--yes"
        _, peak_MB = timed_process("-m", "mesoq", *sweep, cwd=folder)
        seconds = clock() - start
        volts = instruments.read_stages(run / "readings.db")["sweep"].volts
    else:
        with instruments.open_conductor(folder / "station.yaml") as conductor:
            volts, start = patterns(count, 0.02), clock()
            if interface == "QCoDeS":
                volts[:, 1:] = 0
                by_parameters(conductor, volts)
            else:
                conductor.measure(volts)
            seconds = clock() - start
    return Cost(seconds, rack.floor(volts, RACK["slew"], RACK["time-constant"]), 0, peak_MB)


OTHER_COMMANDS = {
    "predict": prediction,
    "resume": resumption,
    "export": export,
    "runs": listing,
    "runs, compare": comparison,
}
COMMANDS = {row: partial(command, row) for row in PROCEDURES} | OTHER_COMMANDS
SAMPLES = {
    "wire": wire_station,
    "terminals": partial(wire_station, terminals=3),
    "dot": dot_station,
    "measured map": partial(map_station, 101),
}
CALLS = {
    **{(row, "Python"): partial(in_python, row) for row in PROCEDURES},
    **{(row, "window"): partial(in_window, row) for row in PROCEDURES if row != "reproduce"},
    **{(row, "Python"): partial(without_start, words) for row, words in OTHER_COMMANDS.items()},
    ("wire", "Python"): partial(wire, usual=200_010, modes=27, impurities=13),
    ("wire, very long", "Python"): partial(wire, usual=310, modes=11, impurities=4001),
    ("wire, dephased", "Python"): partial(wire, usual=110, coherence_length=77),
    ("wire, in a field", "Python"): partial(wire, usual=50_010, conditions={"field_T": 0.3}),
    ("wire, warm", "Python"): partial(wire, usual=2010, conditions={"temperature_K": 1.3}),
    ("wire, terminals", "Python"): partial(
        wire, usual=50_010, method="terminal_conductances", terminals=3
    ),
    ("measured map, opening", "Python"): opening_a_map,
    ("recording", "Python"): recording,
    ("ear and reservoir", "scikit-learn"): pipeline,
    ("regressor", "scikit-learn"): regressor,
    ("regressor, sample_weight", "scikit-learn"): partial(regressor, weighted=True),
    ("regressor, gates and channels", "scikit-learn"): partial(
        regressor, terminals=3, **TRAINED, **WHOLE_SAMPLE
    ),
    ("classifier, predict_proba", "scikit-learn"): probabilities,
    ("classifier, sequences", "scikit-learn"): lambda s: classifier(*sequences(scaled(610, s))),
    ("conductor layer", "torch"): layer,
    ("conductor layer, gates and channels", "torch"): partial(layer, terminals=3, **WHOLE_SAMPLE),
    ("built-in engine", "Python"): partial(circuit, usual=20_010),
    ("built-in engine", "torch"): module,
    ("QFWP, trace", "torch"): partial(stream, use=lambda model, inputs: model.trace(inputs)),
    ("QFWP, recurrent", "torch"): partial(
        stream, use=lambda model, inputs: model(inputs)[0].sum().backward()
    ),
    ("torch engine", "Python"): partial(circuit, usual=310, engine="torch", device="cpu"),
    ("CUDA-Q engine", "Python"): partial(circuit, usual=10, engine="cudaq", target="qpp-cpu"),
}
for sample, write in SAMPLES.items():
    opened = partial(simulator, write_station=write)
    CALLS[f"simulator, {sample}", "Python"] = partial(opened, use=at_once, usual=50_010)
    CALLS[f"one at a time, {sample}", "Python"] = partial(opened, use=one_by_one, usual=510)
    CALLS[f"one at a time, {sample}", "QCoDeS"] = partial(opened, use=by_parameters, usual=510)
