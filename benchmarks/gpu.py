"""What a GPU gains: a grid in torch against the compiled trainer, and CUDA-Q's GPU targets.

python -m benchmarks.gpu          skips whatever finds no GPU
python -m benchmarks.gpu cpu      runs the grid's code on torch's CPU device
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks import engines
from mesoq.errors import InputError
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.recipes import recipe_for
from mesoq.reservoir.qfwp.together import advance_together
from mesoq.reservoir.qfwp.training import Task, Training, train
from mesoq.reservoir.series import load_series
from mesoq.simulators.engines.torch_engine import TorchEngine


def grid(device, seeds, points):
    """One epoch of the paper's recipe, with its evaluation."""
    engine = TorchEngine(device)
    task = Task(load_series(f"transmon:points={points}").values / 2, 32, points * 4 // 5)
    cells = [
        (Architecture(qubits, 5, variant), recipe_for("paper", 1), task, seed)
        for variant in ("bounded-old", "bounded-full")
        for qubits in range(4, 15, 2)
        for seed in range(seeds)
    ]
    for cell in cells[::seeds]:
        train(*cell)
    advance_together([Training(*cells[0], engine)], engine)
    trainings = [Training(*cell, engine) for cell in cells]
    start = time.perf_counter()
    advance_together(trainings, engine)
    middle = time.perf_counter()
    with ThreadPoolExecutor(2) as pool:
        alone = list(pool.map(lambda cell: train(*cell).test_mse, cells))
    ours, compiled = middle - start, time.perf_counter() - middle
    error = np.abs(np.array([training.result().test_mse for training in trainings]) / alone - 1)
    print(
        f"{len(cells)} cells, {points} points: torch on {device} {ours:.2f} s, the compiled "
        f"trainer on two threads {compiled:.2f} s; speed-up {compiled / ours:.3g}; "
        f"test MSEs differ by {np.median(error):.0e} (median, relative)"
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
        lambda: grid("cuda", 32, 3000),
        lambda: grid("cuda", 128, 3000),
        lambda: engines.main("nvidia"),
        dynamics,
    ]
    for part in [lambda: grid("cpu", 20, 150)] if sys.argv[1:] == ["cpu"] else parts:
        try:
            part()
        except InputError as reason:
            print(f"Skipped: {reason}")
