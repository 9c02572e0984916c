"""What a GPU gains: a grid in torch against the compiled trainer, and CUDA-Q's GPU targets.

python -m benchmarks.gpu          skips whatever finds no GPU
python -m benchmarks.gpu cpu      runs the grid's code on torch's CPU device
"""

import sys
import time
from functools import partial

import numpy as np
from joblib import Parallel, delayed

from benchmarks import engines
from benchmarks.commands import mesoq
from mesoq.errors import InputError
from mesoq.instruments.station.file import PACKAGED
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.recipes import recipe_for
from mesoq.reservoir.qfwp.together import train_together
from mesoq.reservoir.qfwp.training import Task, Training, train
from mesoq.reservoir.series import load_series
from mesoq.simulators.compiled import thread_count
from mesoq.simulators.engines.torch_engine import TorchEngine

VARIANTS, QUBITS = ("bounded-old", "bounded-full"), range(4, 15, 2)


def grid(device, seeds, epochs, recipe="paper", windows=(32,), points=3000, precision="fp64"):
    """Twelve architectures for each seed and window, with each epoch's evaluation."""
    engine = TorchEngine(device, precision)
    values = load_series(f"transmon:points={points}").values / 2
    cells = [
        (Architecture(qubits, 5, variant), recipe_for(recipe, epochs), task, seed)
        for task in [Task(values, window, points * 4 // 5) for window in windows]
        for variant in VARIANTS
        for qubits in QUBITS
        for seed in range(seeds)
    ]
    first = [(model, recipe_for(recipe, 1), task, 0) for model, _, task, _ in cells[::seeds]]
    list(train_together([Training(*cell, engine) for cell in first], engine))
    with Parallel(2) as pool:
        pool(delayed(train)(*cell) for cell in first * 2)
        start = time.perf_counter()
        alone = pool(delayed(train)(*cell) for cell in cells)
    middle = time.perf_counter()
    together = dict(train_together([Training(*cell, engine) for cell in cells], engine))
    ours, compiled = time.perf_counter() - middle, middle - start
    errors = [abs(together[n].test_mse / own.test_mse - 1) for n, own in enumerate(alone)]
    print(
        f"{len(cells)} cells, {recipe}, {epochs} epochs, windows {windows}, {points} points: torch "
        f"on {device} in {precision} {ours:.2f} s, the compiled trainer on two cores "
        f"{compiled:.2f} s; speed-up {compiled / ours:.3g}; "
        f"test MSEs differ by {np.median(errors):.0e} (median, relative)"
    )


def command(seeds, epochs):
    """From start-up to the report, with the digital controls, on all the machine's cores."""
    TorchEngine("cuda")
    lists = {"variant": VARIANTS, "qubits": QUBITS, "seeds": range(seeds), "window": [32]}
    flags = [f"--{name}={','.join(map(str, values))}" for name, values in lists.items()]
    flags += ["--data=transmon", "--recipe=paper", f"--epochs={epochs}"]
    for station in ("torch-gpu", "simulator"):
        cost = mesoq("run", "grid", *flags, f"--station={PACKAGED / station}.yaml")
        print(
            f"mesoq run grid, {12 * seeds} cells, {epochs} epochs, {thread_count()} cores, "
            f"{station}.yaml: {cost.seconds:.1f} s"
        )


def dynamics():
    for name in ("jaynes-cummings", "transmon"):
        start = time.perf_counter()
        values = load_series(f"{name}:solver=cudaq-gpu").values
        seconds, error = (
            time.perf_counter() - start,
            np.abs(values - load_series(name).values).max(),
        )
        print(f"{name} on the dynamics target: {seconds:.1f} s, off the exact trace by {error:.0e}")


if __name__ == "__main__":
    parts = [
        partial(grid, "cuda", 32, 10),
        partial(grid, "cuda", 80, 5),
        partial(grid, "cuda", 80, 5, precision="fp32"),
        partial(grid, "cuda", 5, 10, windows=(4, 8, 16, 32, 64)),
        partial(grid, "cuda", 20, 40, "tuned"),
        partial(command, 32, 50),
        partial(engines.main, "nvidia"),
        dynamics,
    ]
    for part in [partial(grid, "cpu", 20, 1, points=150)] if sys.argv[1:] == ["cpu"] else parts:
        try:
            part()
        except InputError as reason:
            print(f"Skipped: {reason}")
