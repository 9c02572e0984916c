"""What a GPU gains: a grid in torch against the compiled trainer, and CUDA-Q's GPU targets.

python -m benchmarks.gpu          skips whatever finds no GPU
python -m benchmarks.gpu cpu      runs the grid's code on torch's CPU device
"""

import sys
import time

import numpy as np
from joblib import Parallel, delayed

from benchmarks import engines
from mesoq.errors import InputError
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.recipes import recipe_for
from mesoq.reservoir.qfwp.together import train_together
from mesoq.reservoir.qfwp.training import Task, Training, train
from mesoq.reservoir.series import load_series
from mesoq.simulators.engines.torch_engine import TorchEngine


def grid(device, seeds, recipe="paper", epochs=4, window=32, points=3000, precision="fp64"):
    """Twelve architectures for each seed, with each epoch's evaluation."""
    engine = TorchEngine(device, precision)
    task = Task(load_series(f"transmon:points={points}").values / 2, window, points * 4 // 5)
    cells = [
        (Architecture(qubits, 5, variant), recipe_for(recipe, epochs), task, seed)
        for variant in ("bounded-old", "bounded-full")
        for qubits in range(4, 15, 2)
        for seed in range(seeds)
    ]
    first = [(model, recipe_for(recipe, 1), task, 0) for model, *_ in cells[::seeds]]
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
        f"{len(cells)} cells, {recipe}, {epochs} epochs, window {window}, {points} points: torch "
        f"on {device} in {precision} {ours:.2f} s, the compiled trainer on two cores "
        f"{compiled:.2f} s; speed-up {compiled / ours:.3g}; "
        f"test MSEs differ by {np.median(errors):.0e} (median, relative)"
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
        lambda: grid("cuda", 32),
        lambda: engines.main("nvidia"),
        dynamics,
    ]
    for part in (
        [lambda: grid("cpu", 20, epochs=1, points=150)] if sys.argv[1:] == ["cpu"] else parts
    ):
        try:
            part()
        except InputError as reason:
            print(f"Skipped: {reason}")
