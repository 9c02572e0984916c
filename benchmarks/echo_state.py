"""NARMA beside a tuned ReservoirPy network: python -m benchmarks.echo_state [ORDER ...]

The network has as many units as our readout has weights. Its settings are chosen on the end of
the training part, with a smaller network. Our masks are fitted to the task, and its are random.
"""

import sys
from itertools import product

import numpy as np
from reservoirpy.nodes import Reservoir

from benchmarks.studies import SEEDS, show, study
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.readout.ridge import fit_in_time
from mesoq.reservoir.temporal.narma import draw_narma

SETTINGS = list(product((0.5, 0.8, 0.95, 1.1), (0.02, 0.1, 0.4, 1.2), (0.2, 1.0)))


def network(units, settings, seed, connectivity=None):
    radius, gain, bias = settings
    rng = np.random.default_rng(seed)
    return Reservoir(
        units,
        sr=radius,
        Win=gain * rng.uniform(-1, 1, (units, 1)),
        bias=bias * rng.uniform(-1, 1, units),
        rc_connectivity=connectivity or 10 / units,
        seed=seed,
    )


def standardised(inputs, split):
    return ((inputs - inputs[:split].mean()) / inputs[:split].std())[:, None]


def network_mse(inputs, targets, split, units, settings, seed):
    states = network(units, settings, seed).run(standardised(inputs, split))
    readout = fit_in_time(states[100:split], targets[100:split], 10.0 ** np.arange(-10, 1))
    return np.mean((readout(states[split:])[:, 0] - targets[split:]) ** 2)


def tuned_settings(inputs, targets, split):
    stop = min(split, 10_000)
    return min(
        SETTINGS,
        key=lambda own: network_mse(inputs[:stop], targets[:stop], stop * 4 // 5, 500, own, 0),
    )


def narma(order, seed):
    return draw_narma(order, 40_000, PatternChoice(seed=seed).rng("narma"))


if __name__ == "__main__":
    for order in map(int, sys.argv[1:] or (10, 2)):
        first, scores = narma(order, 0), []
        settings = tuned_settings(first.inputs, first.targets, 20_000)
        for seed in SEEDS:
            series = narma(order, seed)
            found = study(series.task(40), seed)
            units = found.fits["device"].details["nodes"]
            theirs = network_mse(series.inputs, series.targets, 20_000, units, settings, seed)
            scores.append({name: own["test_nrmse"] for name, own in found.scores().items()})
            scores[-1]["ReservoirPy"] = theirs**0.5 / series.targets[series.test].std()
        show(f"NARMA{order}, resampled, test NRMSE; ReservoirPy at {settings}", scores, ".3g")
