"""NARMA and the Santa Fe laser beside a tuned ReservoirPy network: python -m benchmarks.echo_state

The network has as many units as our last readout has weights. Its settings are chosen on the
end of the training part, with a smaller network, and its penalty as ours is.
"""

from itertools import product

import numpy as np
from reservoirpy.nodes import Reservoir

from benchmarks.commands import data_folder, mesoq
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.readout.ridge import fit_in_time
from mesoq.reservoir.series import load_series
from mesoq.reservoir.temporal.narma import draw_narma
from mesoq.reservoir.temporal.scaling import scaled

SETTINGS = list(product((0.5, 0.8, 0.95, 1.1), (0.02, 0.1, 0.4, 1.2), (0.2, 1.0)))
SEEDS = range(3)


def network_mse(inputs, targets, split, units, settings, seed):
    radius, gain, bias = settings
    rng = np.random.default_rng(seed)
    network = Reservoir(
        units,
        sr=radius,
        Win=gain * rng.uniform(-1, 1, (units, 1)),
        bias=bias * rng.uniform(-1, 1, units),
        rc_connectivity=10 / units,
        seed=seed,
    )
    states = network.run(((inputs - inputs[:split].mean()) / inputs[:split].std())[:, None])
    readout = fit_in_time(states[100:split], targets[100:split], 10.0 ** np.arange(-10, 1))
    return np.mean((readout(states[split:])[:, 0] - targets[split:]) ** 2)


def tuned_settings(inputs, targets, split):
    stop = min(split, 10_000)
    return min(
        SETTINGS,
        key=lambda own: network_mse(inputs[:stop], targets[:stop], stop * 4 // 5, 500, own, 0),
    )


def show(name, key, costs, theirs, settings):
    results = [cost.result for cost in costs]
    ours = {"device": [own["metrics"][key] for own in results]}
    ours |= {n: [own["controls"][n][key] for own in results] for n in ("no_device", "digital")}
    found = ", ".join(
        f"{n} {np.mean(own):.3g}" for n, own in (ours | {"ReservoirPy": theirs}).items()
    )
    print(f"{name}, {key}: {found}; worst device {max(ours['device']):.3g}; {settings}", flush=True)


if __name__ == "__main__":
    for order in (2, 10):
        costs = [mesoq("run", "narma", "--order", order, "--seed", seed) for seed in SEEDS]
        drawn = [draw_narma(order, 40_000, PatternChoice(seed=seed).rng("narma")) for seed in SEEDS]
        settings = tuned_settings(drawn[0].inputs, drawn[0].targets, 20_000)
        units = costs[0].result["details"]["nodes"]
        theirs = [
            network_mse(own.inputs, own.targets, 20_000, units, settings, seed) ** 0.5
            / own.targets[own.test].std()
            for seed, own in zip(SEEDS, drawn, strict=True)
        ]
        show(f"NARMA{order}", "test_nrmse", costs, theirs, settings)
        noisy = mesoq("run", "narma", "--order", order, noise=0.03).result["metrics"]["test_nrmse"]
        print(f"  at a noise of 0.03 e^2/h: {noisy:.3g}")

    path = data_folder() / "series" / "santafe_laser.npy"
    data = scaled(load_series(str(path)), 16)
    command = ("run", "forecast", "--model", "conductor", "--data", path)
    costs = [mesoq(*command, "--seed", seed) for seed in SEEDS]
    task = data.values[:-1], data.values[1:], data.split - 1
    settings, units = tuned_settings(*task), costs[0].result["details"]["nodes"]
    theirs = [network_mse(*task, units, settings, seed) for seed in SEEDS]
    show("Santa Fe laser", "test_mse", costs, theirs, settings)

    usual, tenfold = (mesoq("run", "narma", "--steps", steps) for steps in (20_000, 200_000))
    print(f"Ten times the steps take {tenfold.seconds / usual.seconds:.1f} times as long")
