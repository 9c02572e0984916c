"""What a GPU gains: a grid on its kernel against the CPU's trainer, and CUDA-Q's GPU targets.

python -m benchmarks.gpu [training] [command] [cudaq]     skips whatever finds no GPU
"""

import sys
import time
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
from joblib import Parallel, delayed

from benchmarks.commands import mesoq
from mesoq.errors import InputError
from mesoq.instruments.station.file import PACKAGED
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.recipes import recipe_for
from mesoq.reservoir.qfwp.training import Task, Training, train
from mesoq.reservoir.series import load_series
from mesoq.simulators.compiled import thread_count
from mesoq.simulators.engines.torch_engine import TorchEngine

VARIANTS, QUBITS = ("bounded-old", "bounded-full"), range(4, 15, 2)


def training(seeds, epochs, recipe="paper", windows=(32,), points=3000, precision="fp64"):
    """Twelve architectures for each seed and window, with setting up and each epoch's test.

    Both sides have loaded their kernels, and have met each architecture once.
    """
    TorchEngine("cuda")
    from mesoq.reservoir.qfwp.gpu.trainer import train_together

    def on_gpu(runs):
        return dict(train_together([Training(*run) for run in runs], precision=precision))

    values = load_series(f"transmon:points={points}").values / 2
    runs = [
        (Architecture(qubits, 5, variant), recipe_for(recipe, epochs), task, seed)
        for task in [Task(values, window, points * 4 // 5) for window in windows]
        for variant in VARIANTS
        for qubits in QUBITS
        for seed in range(seeds)
    ]
    first = [(model, recipe_for(recipe, 1), task, 0) for model, _, task, _ in runs[::seeds]]
    with Parallel(2) as pool:
        pool(delayed(train)(*run) for run in first * 2)
        start = time.perf_counter()
        alone = pool(delayed(train)(*run) for run in runs)
    cpu = time.perf_counter() - start
    on_gpu(first)
    start = time.perf_counter()
    together = on_gpu(runs)
    gpu = time.perf_counter() - start
    errors = np.array([abs(together[n].test_mse / one.test_mse - 1) for n, one in enumerate(alone)])
    print(
        f"{len(runs)} models, {recipe}, {epochs} epochs, windows {windows}, {points} points: the "
        f"GPU in {precision} {gpu:.2f} s, two cores {cpu:.1f} s; speed-up {cpu / gpu:.3g}; test "
        f"MSEs differ by {np.median(errors):.0e} (median, relative)"
    )
    if precision == "fp64":
        report_outliers(runs, alone, errors)


def report_outliers(runs, alone, errors):
    """Tell chaos from a fault: how far does the CPU itself move if the series' last bit changes?"""
    apart = np.flatnonzero(errors > 1e-9)
    nudged = Parallel(-1)(
        delayed(train)(model, recipe, replace(task, series=np.nextafter(task.series, 2)), seed)
        for model, recipe, task, seed in (runs[n] for n in apart)
    )
    moved = np.array(
        [abs(one.test_mse / alone[n].test_mse - 1) for n, one in zip(apart, nudged, strict=True)]
    )
    variants = Counter(runs[n][0].variant for n in apart)
    print(f"  {len(runs) - len(apart)} agree to 1e-9. The others: {dict(variants)}")
    if len(apart):
        print(
            f"  Those differ by {np.median(errors[apart]):.0e} (median); with the series' last bit "
            f"changed, the CPU moves by {np.median(moved):.0e}, and {moved.min():.0e} at least"
        )


def command(seeds, epochs, recipe="paper"):
    """From start-up to the report, with the digital controls, against all the machine's cores."""
    TorchEngine("cuda")
    lists = {"variant": VARIANTS, "qubits": QUBITS, "window": [32]}
    flags = [f"--{name}={','.join(map(str, values))}" for name, values in lists.items()]
    seconds = []
    for station in ("torch-gpu", "simulator"):
        grid = ["run", "grid", *flags, "--data=transmon", f"--recipe={recipe}"]
        grid.append(f"--station={PACKAGED / station}.yaml")
        mesoq(*grid, "--epochs=1", "--qubits=4")  # so that no kernel is left to compile
        seconds.append(mesoq(*grid, f"--seeds=1-{seeds}", f"--epochs={epochs}").seconds)
    print(
        f"mesoq run grid, {12 * seeds} runs, {recipe}, {epochs} epochs: GPU {seconds[0]:.1f} s, "
        f"{thread_count()} cores {seconds[1]:.1f} s; speed-up {seconds[1] / seconds[0]:.3g}"
    )


def circuits():
    from benchmarks import engines

    engines.main("nvidia")


def dynamics():
    for name in ("jaynes-cummings", "transmon"):
        start = time.perf_counter()
        values = load_series(f"{name}:solver=cudaq-gpu").values
        seconds, error = (
            time.perf_counter() - start,
            np.abs(values - load_series(name).values).max(),
        )
        print(f"{name} on the dynamics target: {seconds:.1f} s, off the exact trace by {error:.0e}")


PARTS = {
    "training": [
        partial(training, 80, 15),
        partial(training, 80, 5),
        partial(training, 20, 40, "tuned"),
    ],
    "command": [partial(command, 32, 50)],
    "cudaq": [circuits, dynamics],
}

if __name__ == "__main__":
    for part in [part for name in sys.argv[1:] or PARTS for part in PARTS[name]]:
        try:
            part()
        except InputError as reason:
            print(f"Skipped: {reason}")
