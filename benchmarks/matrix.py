"""Every feature through every interface, against its yardstick.

python -m benchmarks.matrix [WORD...]     only the rows or interfaces that hold one of the words

Each cell runs in a process of its own, on one core. Its yardstick is the time inside compiled
kernels, BLAS and LAPACK during the same call, plus writing as many bytes as it stored. A command's
yardstick is that of the same work from Python. Racks have theirs in benchmarks.rack.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import chdir, redirect_stdout
from functools import reduce
from pathlib import Path

from benchmarks.cells import CALLS, COMMANDS, SIZES
from benchmarks.commands import timed_process

# Beside Numba's kernels: functions that are one or two calls of a numerical library.
LIBRARY_CALLS = {
    "mesoq.reservoir.cholesky": ["_lapack"],
    "mesoq.reservoir.network": ["minimize"],
    "mesoq.reservoir.recognition": ["_guesses"],
    "mesoq.reservoir.ridge": ["_Dual.__init__", "_Primal._moments", "Linear.__call__"],
    "soundfile": ["SoundFile.__init__", "SoundFile.read"],
    "cudaq": ["observe"],
}


class Stopwatch:
    """Adds up the time in the outermost calls of the functions that it wraps."""

    def __init__(self):
        self.seconds, self.running = 0.0, False

    def wrap(self, owner, name):
        function = getattr(owner, name)

        def timed(*arguments, **options):
            if self.running:
                return function(*arguments, **options)
            self.running, start = True, time.perf_counter()
            try:
                return function(*arguments, **options)
            finally:
                self.seconds += time.perf_counter() - start
                self.running = False

        setattr(owner, name, timed)


def stopwatches():
    from numba.core.dispatcher import Dispatcher

    kernels, figures = Stopwatch(), Stopwatch()
    modules = [module for name, module in sys.modules.items() if name.startswith("mesoq")]
    for module in modules:
        for name, value in list(vars(module).items()):
            # One that Python has called in the warm-up, and not a helper of other kernels.
            if isinstance(value, Dispatcher) and value.signatures:
                kernels.wrap(module, name)
    for module in LIBRARY_CALLS.keys() & sys.modules.keys():
        for *path, name in (dotted.split(".") for dotted in LIBRARY_CALLS[module]):
            kernels.wrap(reduce(getattr, path, sys.modules[module]), name)
    if "mesoq.procedures.report" in sys.modules:
        figures.wrap(sys.modules["mesoq.procedures.report"], "write_report")
    return kernels, figures


def raw_writing():
    """The time to write as many bytes as the runs hold, which are then removed."""
    content = bytes(sum(path.stat().st_size for path in Path("runs").rglob("*")))
    shutil.rmtree("runs", ignore_errors=True)
    start = time.perf_counter()
    if content:
        with Path("raw").open("wb") as file:
            file.write(content)
            os.fsync(file.fileno())
    return time.perf_counter() - start


def measure_here(row, interface, size):
    CALLS[row, interface]("small")()
    raw_writing()
    call = CALLS[row, interface](size)
    kernels, figures = stopwatches()
    start = time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    found = [seconds, kernels.seconds + raw_writing(), figures.seconds]
    Path("cell.json").write_text(json.dumps(found))


def line(*fields):
    print("| " + " | ".join(fields) + " |", flush=True)


def main(words):
    line("row", "interface", "size", "seconds", "yardstick", "ratio", "report", "MB")
    line(*["---"] * 8)
    yardsticks = {}
    for row, interface in sorted(CALLS | COMMANDS, key=lambda cell: (cell[0], cell in COMMANDS)):
        if words and not any(word in f"{row} {interface}" for word in words):
            continue
        for size in SIZES if row != "characterize" else ["usual"]:
            report = ""
            if (row, interface) in CALLS:
                _, peak = timed_process("-m", "benchmarks.matrix", "--cell", row, interface, size)
                seconds, yardstick, drawing = json.loads(Path("cell.json").read_text())
                yardsticks.setdefault((row, size), yardstick)
                report = f"{drawing:.2f}" * (drawing > 0)
            else:
                with redirect_stdout(None):
                    arguments = COMMANDS[row, interface](size)
                seconds, peak = timed_process("-m", "mesoq", *arguments)
                yardstick = yardsticks.get((row, size), float("nan"))
            numbers = f"{seconds:.3g}", f"{yardstick:.3g}", f"{seconds / yardstick:.1f}"
            line(row, interface, size, *numbers, report, f"{peak:.0f}")
    numpy = min(timed_process("-c", "import numpy")[0] for _ in range(5))
    for arguments in (["--help"], ["init", "--help"], ["check"], ["set", "g1", "0.1"], ["park"]):
        seconds, _ = min(timed_process("-m", "mesoq", *arguments) for _ in range(3))
        print(f"mesoq {' '.join(arguments)}: {seconds:.2f} s, {seconds / numpy:.1f} NumPy imports")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--cell"]:
        measure_here(*sys.argv[2:])
    else:
        root = str(Path(__file__).parents[1].resolve())
        os.environ |= {"NUMBA_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "PYTHONPATH": root}
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            main(sys.argv[1:])
