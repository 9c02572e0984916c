"""Forecasts far ahead beside ReservoirPy, cooldowns, intervals and white noise.

python -m benchmarks.forecasts [chaos] [quiet] [cooldown] [intervals] [noise] [growth]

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

import numpy as np
from reservoirpy.nodes import Reservoir

from benchmarks.commands import data_folder
from mesoq.instruments import find_station
from mesoq.procedures.forecasting.forecast import Forecast
from mesoq.procedures.prediction import predict
from mesoq.procedures.runner import run_procedure
from mesoq.reservoir.series import load_series
from mesoq.reservoir.temporal.forecaster import horizon_starts, valid_steps
from mesoq.reservoir.temporal.windowed import WindowedSeries

SEEDS = range(3)
NETWORKS = list(product((0.3, 0.9, 1.2), (0.1, 0.5), (0.3, 1.0)))  # radius, input gain, leak
PENALTIES = (1e-10, 1e-8, 1e-6)
LORENZ = {"horizon": 800, "window": 1, "learn": "residuals"}


def forecast(noise=0.002, steps=0, **settings):
    """A run's result on the shipped station, with its CPU time and its next ``steps`` values."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        station, out = Path(folder, "station.yaml"), Path(folder, "out")
        text = find_station(None).read_text(encoding="utf-8")
        station.write_text(text.replace("h: 0.002", f"h: {noise}"), encoding="utf-8")
        if isinstance(settings["data"], np.ndarray):
            np.save(path := Path(folder, "series.npy"), settings["data"])
            settings["data"] = path
        start = time.process_time()
        run_procedure(Forecast(**settings), station, out)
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


def show(name, key, results, **others):
    found = {"conductor": [own["metrics"][key] for own in results]}
    for control in ("no_device", "digital", "software"):
        found[control] = [own["controls"][control][key] for own in results]
    shown = (f"{n} " + " ".join(f"{x:.3g}" for x in own) for n, own in (found | others).items())
    cover = np.mean([own["details"]["interval_cover"] for own in results])
    print(f"{name}, {key}: {'; '.join(shown)}; intervals hold {cover:.0%}", flush=True)


def chaos():
    lyapunov = load_series("lorenz:points=2").lyapunov_steps
    for name, key, options, cost in (
        ("mackey-glass", "horizon_nrmse", {"horizon": 84}, lambda x: x[:, -1].mean() ** 0.5),
        ("lorenz", "valid_lyapunov_times", LORENZ, lambda x: -valid_steps(x) / lyapunov),
    ):
        runs = [
            forecast(data=f"{name}:seed={n}", seed=n, model="conductor", **options) for n in SEEDS
        ]
        theirs = tuned_network(name, options["horizon"], runs[0]["details"]["nodes"], cost)
        show(name, key, runs, ReservoirPy=theirs)


def quiet():
    """What more averaging buys on Lorenz's system."""
    result = forecast(0.0002, data="lorenz", model="conductor", nodes=3000, **LORENZ)
    show("lorenz, a tenth of the noise and 3,000 nodes", "valid_lyapunov_times", [result])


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
        covers = [own["details"]["interval_cover"] for own in runs]
        for own in runs:
            every = {model: own["metrics"], **own["controls"]}
            shown = "; ".join(f"{name} {found['test_mse']:.3g}" for name, found in every.items())
            print(f"{own['details']['series']}, test MSE: {shown}")
        each = ", ".join(f"{cover:.0%}" for cover in covers)
        print(f"Intervals of 1 to 12 steps, {model}: {np.mean(covers):.1%} ({each})", flush=True)


def noise():
    for model in ("qfwp", "conductor"):
        every = (np.random.default_rng(seed).normal(size=600) for seed in range(20))
        claims = sum(forecast(data=own, model=model)["details"]["skill"] for own in every)
        print(f"White noise, {model}: skill is claimed for {claims} series of 20", flush=True)


def growth():
    for options in ({"epochs": 40}, {"model": "conductor", "nodes": 600}):
        small, large = (
            forecast(data=f"mackey-glass:points={n}", **options) for n in (5000, 50_000)
        )
        print(f"Ten times the points, {options}: {large['cpu'] / small['cpu']:.1f} times the CPU")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (chaos, quiet, cooldown, intervals, noise, growth)}
    for name in sys.argv[1:] or parts:
        parts[name]()
