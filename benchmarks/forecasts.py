"""Forecasts far ahead with the defaults, beside ReservoirPy; cooldowns, intervals and white noise.

python -m benchmarks.forecasts [targets] [systems] [choosing] [network] [cooldown] [intervals]
                               [noise] [growth]

The echo-state network has as many units as our readout has weights. Its settings and its penalty
are chosen by closed loops on the end of the training part, with a smaller network.
"""

import contextlib
import io
import json
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
from reservoirpy.nodes import Reservoir
from scipy.integrate import odeint

from benchmarks.commands import data_folder
from mesoq.procedures.forecasting.conductor import ConductorLearner
from mesoq.procedures.forecasting.forecast import Forecast
from mesoq.procedures.prediction import predict
from mesoq.procedures.runner import run_procedure
from mesoq.reservoir.series import load_series
from mesoq.reservoir.temporal.forecaster import horizon_starts, valid_steps
from mesoq.reservoir.temporal.windowed import WindowedSeries

SEEDS = range(5)
NETWORKS = list(product((0.3, 0.9, 1.2), (0.1, 0.5), (0.3, 1.0)))  # radius, input gain, leak
PENALTIES = (1e-10, 1e-8, 1e-6)
# name -> the flow, a start, and the time between two points
FLOWS = {
    "roessler": (lambda x, y, z: (-y - z, x + 0.2 * y, 0.2 + z * (x - 5.7)), (1, 1, 0), 0.1),
    "chen": (
        lambda x, y, z: (35 * (y - x), 28 * y - 7 * x - x * z, x * y - 3 * z),
        (-9, 0, 37),
        0.01,
    ),
    "thomas": (lambda *xyz: np.sin(np.roll(xyz, -1)) - 0.18 * np.array(xyz), (0.1, 0, 0), 0.3),
    "halvorsen": (
        lambda *xyz: 2.6 * np.array(xyz) - 4 * sum(xyz) - np.roll(xyz, -1) ** 2,
        (-5, 0, 0),
        0.02,
    ),
}


def system(name, seed, points=10_000):
    """The options that give a chaotic system with all its columns, from a start of this seed."""
    if name not in FLOWS:
        return {"data": f"{name}:seed={seed}:points={points}", "seed": seed}
    flow, start, step = FLOWS[name]
    start = np.random.default_rng(seed).normal(start, 0.01)
    times = step * np.arange(1000 + points)
    values = odeint(lambda state, _: flow(*state), start, times, rtol=1e-9, atol=1e-10)
    return {"data": values[1000:], "column": "0,1,2", "seed": seed}


def forecast(steps=0, **settings):
    """A run's result on the shipped station, with its CPU time and its next ``steps`` values."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        out = Path(folder, "out")
        if isinstance(settings["data"], np.ndarray):
            np.save(path := Path(folder, "series.npy"), settings["data"])
            settings["data"] = path
        start = time.process_time()
        run_procedure(Forecast(**settings), None, out)
        result = json.loads((out / "result.json").read_bytes())
        result["cpu"] = time.process_time() - start
        return result | {"ahead": steps and predict(out, [settings["data"]], steps=steps)[0]}


def network_losses(data, horizon, units, settings, penalties, seed=0):
    """For each penalty, the normalised squared errors (starts, steps) of closed loops."""
    (radius, gain, leak), rng = settings, np.random.default_rng(seed)
    values = data.scaled
    network = Reservoir(
        units,
        sr=radius,
        lr=leak,
        Win=gain * rng.uniform(-1, 1, (units, data.columns)),
        bias=rng.uniform(-1, 1, units),
        rc_connectivity=10 / units,
        seed=seed,
    )
    states = np.insert(network.run(values), 0, 1, axis=1)
    seen, wanted = states[200 : data.split - 1], values[201 : data.split]
    starts, gram = horizon_starts(data, horizon, 50), seen.T @ seen
    for penalty in penalties:
        weights = np.linalg.solve(gram + penalty * np.eye(units + 1), seen.T @ wanted)
        state, losses = states[starts - 1, 1:], []
        for step in range(horizon):
            output = weights[0] + state @ weights[1:]
            losses.append(np.mean((output - values[starts + step]) ** 2 / data.variance, axis=1))
            drive = (network.W @ state.T).T + output @ network.Win.T + network.bias
            state = (1 - leak) * state + leak * np.tanh(drive)
        yield np.transpose(losses)


def tuned_network(name, horizon, units, cost):
    every = [WindowedSeries.of(load_series(f"{name}:seed={seed}"), 16) for seed in SEEDS]
    tried = {
        (settings, penalty): cost(losses)
        for settings in NETWORKS
        for penalty, losses in zip(
            PENALTIES,
            network_losses(every[0].earlier(), horizon, 300, settings, PENALTIES),
            strict=True,
        )
    }
    settings, penalty = min(tried, key=tried.get)
    return [
        abs(cost(*network_losses(data, horizon, units, settings, [penalty], seed)))
        for seed, data in zip(SEEDS, every, strict=True)
    ]


def scored(**settings):
    """A run without the fits through other masks, which bear on its verdict and on no score."""
    with mock.patch.object(ConductorLearner, "with_luck", lambda _, run, losses: losses):
        return forecast(**settings)


def show(name, key, results):
    rows = [{"model": result["metrics"], **result["controls"]} for result in results]
    found = {name: np.array([row[name][key] for row in rows], float) for name in rows[0]}
    means = (f"{name} {scores.mean():.3g}" for name, scores in found.items())
    each = " ".join(f"{score:.3g}" for score in found["model"])
    cover = np.mean([result["details"]["interval_cover"] for result in results])
    print(f"{name}, {key}: {'; '.join(means)}; seeds {each}; intervals {cover:.0%}", flush=True)


def targets():
    """The conductor with its defaults."""
    for name, key, horizon in (
        ("lorenz", "valid_lyapunov_times", 400),
        ("roessler", "horizon_nrmse", 50),
        ("mackey-glass", "horizon_nrmse", 84),
    ):
        runs = [scored(model="conductor", horizon=horizon, **system(name, n)) for n in SEEDS]
        show(name, key, runs)


def systems(seeds=SEEDS, models=("qfwp", "conductor")):
    """Both models against the linear control, 50 steps ahead on 4,000 points."""
    for model, name in product(models, [*FLOWS, "lorenz", "mackey-glass"]):
        runs = [scored(model=model, horizon=50, **system(name, n, 4000)) for n in seeds]
        show(f"{model}, {name}", "horizon_nrmse", runs)


def choosing():
    """A run's CPU time, over that of the same run with the window and the target that it chose."""
    for model, name in product(("qfwp", "conductor"), ("mackey-glass", "roessler")):
        settings = {"model": model, "horizon": 50, **system(name, 0, 4000)}
        free = forecast(**settings)
        fixed = forecast(**settings, **{key: free["chosen"][key] for key in ("window", "learn")})
        print(f"{model}, {name}: {free['cpu']:.1f} s against {fixed['cpu']:.1f} s", flush=True)


def network():
    """ReservoirPy, with as many units as the conductor has nodes."""
    lyapunov = load_series("lorenz:points=2").lyapunov_steps
    for name, horizon, cost in (
        ("mackey-glass", 84, lambda losses: losses[:, -1].mean() ** 0.5),
        ("lorenz", 800, lambda losses: -valid_steps(losses) / lyapunov),
    ):
        print(f"ReservoirPy, {name}: {np.mean(tuned_network(name, horizon, 1200, cost)):.3g}")


def cooldown():
    for floor, model in product((4, 0.01), ("qfwp", "conductor")):
        kelvin = floor + 296 * np.exp(-np.arange(2200) / 300)
        logged = kelvin[:2000] + np.random.default_rng(0).normal(0, 0.01, 2000)
        end = forecast(data=logged, model=model, steps=200)["ahead"][-1]
        print(f"Cooldown to {floor} K, {model}: {end:.3f} K for {kelvin[-1]:.3f} K", flush=True)


def intervals():
    folder = data_folder()
    milan = folder / "milan/internet_10min_25cells_30days.csv.gz"
    public = [
        {"data": folder / "series/santafe_laser.npy"},
        {"data": folder / "series/airline-passengers.csv"},
        {"data": folder / "series/ETTh1.csv", "column": "OT"},
        {"data": milan, "cell": "4142"},
        {"data": milan, "cell": "4344"},
    ]
    for model in ("qfwp", "conductor"):
        runs = [forecast(model=model, horizon=12, **settings) for settings in public]
        covers = [one["details"]["interval_cover"] for one in runs]
        for one in runs:
            every = {model: one["metrics"], **one["controls"]}
            shown = "; ".join(f"{name} {found['test_mse']:.3g}" for name, found in every.items())
            print(f"{one['details']['series']}, test MSE: {shown}")
        each = ", ".join(f"{cover:.0%}" for cover in covers)
        print(f"Intervals of 1 to 12 steps, {model}: {np.mean(covers):.1%} ({each})", flush=True)


def noise():
    for model in ("qfwp", "conductor"):
        every = (np.random.default_rng(seed).normal(size=600) for seed in range(20))
        claims = sum(forecast(data=one, model=model)["details"]["skill"] for one in every)
        print(f"White noise, {model}: skill is claimed for {claims} series of 20", flush=True)


def growth():
    for options in ({"epochs": 40}, {"model": "conductor", "nodes": 600}):
        small, large = (
            forecast(data=f"mackey-glass:points={n}", **options) for n in (5000, 50_000)
        )
        print(f"Ten times the points, {options}: {large['cpu'] / small['cpu']:.1f} times the CPU")


if __name__ == "__main__":
    every = targets, systems, choosing, network, cooldown, intervals, noise, growth
    parts = {part.__name__: part for part in every}
    for name in sys.argv[1:] or parts:
        parts[name]()
