"""What a call cannot avoid: its time inside kernels, and its raw reading and writing."""

import os
import shutil
import sys
import time
from functools import cache, reduce
from pathlib import Path

import psutil

# Beside Numba's kernels: functions that are little more than calls of a numerical library.
LIBRARY_CALLS = {
    "mesoq.reservoir.readout.softmax": ["minimize"],
    "mesoq.reservoir.trained.training": ["Trainer.networks"],
    "mesoq.reservoir.trained.layer": ["look_up", "torch.Tensor.backward"],
    "mesoq.reservoir.readout.ridge": [
        "_solve",
        "inv",
        "_Problem.dual",
        "_moments",
        "Linear.__call__",
    ],
    "mesoq.simulators.engines.torch_engine": ["readings", "torch.autograd.grad"],
    "mesoq.reservoir.software": ["best_model"],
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


def against_yardstick(call):
    """Seconds for the call, for its yardstick, and for its report. Warm the kernels up first."""
    kernels, report = _stopwatches()
    kernels.seconds = report.seconds = 0.0
    read, start = _bytes_read(), time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    return seconds, kernels.seconds + _raw_io(_bytes_read() - read), report.seconds


@cache
def _stopwatches():
    from numba.core.dispatcher import Dispatcher

    kernels, report = Stopwatch(), Stopwatch()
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
        report.wrap(sys.modules["mesoq.procedures.report"], "write_report")
    return kernels, report


def _bytes_read():
    return psutil.Process().io_counters().read_chars


def _raw_io(read):
    """The time to write as many bytes as the runs hold, and to read so many from the cache."""
    written = sum(path.stat().st_size for path in Path("runs").rglob("*"))
    shutil.rmtree("runs", ignore_errors=True)
    block = bytes(2**20)
    with Path("raw").open("w+b", buffering=0) as file:
        file.write(block)
        start = time.perf_counter()
        for left in range(written, 0, -len(block)):
            file.write(block[:left])
        if written:
            os.fsync(file.fileno())
        for left in range(read, 0, -len(block)):
            os.pread(file.fileno(), min(left, len(block)), 0)
        return time.perf_counter() - start
