"""What a call cannot avoid: its time inside kernels, and its raw reading and writing. For Linux."""

import os
import re
import sys
from contextlib import ExitStack
from functools import cache, reduce
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import psutil
from numba.core.dispatcher import Dispatcher

# Beside Numba's kernels: functions that are little more than calls of a numerical library.
LIBRARY_CALLS = {
    "mesoq.reservoir.readout.softmax": ["minimize"],
    "mesoq.reservoir.trained.training": ["Trainer.networks"],
    "mesoq.reservoir.trained.layer": ["torch.Tensor.backward"],
    "mesoq.reservoir.readout.ridge": ["_Problem.dual", "_Problem.primal", "Linear.__call__"],
    "mesoq.simulators.engines.torch_engine": ["readings", "torch.autograd.grad"],
    "mesoq.reservoir.software": ["best_model"],
    "soundfile": ["SoundFile.__init__", "SoundFile.read"],
    "cudaq": ["observe"],
}
DRAWING_CALLS = {"mesoq.procedures.report": ["draw_figures"]}


class Cost(NamedTuple):
    seconds: float
    yardstick: float
    figures: float
    peak_MB: float


class Stopwatch:
    """Adds up the time in the outermost calls of the functions that it wraps."""

    def __init__(self, clock):
        self.clock, self.seconds, self.running = clock, 0.0, False

    def wrapping(self, owner, name):
        function = getattr(owner, name)

        def timed(*arguments, **options):
            if self.running:
                return function(*arguments, **options)
            self.running, start = True, self.clock()
            try:
                return function(*arguments, **options)
            finally:
                self.seconds += self.clock() - start
                self.running = False

        return patch.object(owner, name, timed)


def against_yardstick(call, clock):
    """What the call costs. Only what was loaded before it counts in its yardstick."""
    kernels, figures = Stopwatch(clock), Stopwatch(clock)
    with ExitStack() as wrapped:
        for owner, name in [*_kernels(), *_named(LIBRARY_CALLS)]:
            wrapped.enter_context(kernels.wrapping(owner, name))
        for owner, name in _named(DRAWING_CALLS):
            wrapped.enter_context(figures.wrapping(owner, name))
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
        memory, read, start = _peak_MB(), _bytes_read(), clock()
        call()
        seconds = clock() - start
    raw_io = _raw_io(_bytes_read() - read, clock)
    yardstick = kernels.seconds + raw_io if kernels.seconds else 0  # plain NumPy has none
    return Cost(seconds, yardstick, figures.seconds, max(0, _peak_MB() - memory))


def loaded():
    """How many modules and kernels the process holds. A call that adds to them ran cold."""
    return len(sys.modules), sum(len(getattr(*kernel).signatures) for kernel in _kernels())


def _kernels():
    """Those that Python has called. Their helpers have no signature once they are cached."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("mesoq")]
    return [
        (module, name)
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, Dispatcher) and value.signatures
    ]


def _named(calls):
    for module in calls.keys() & sys.modules.keys():
        for dotted in calls[module]:
            *path, name = dotted.split(".")
            if hasattr(owner := _find(module, *path), name):
                yield owner, name
            else:
                _tell_once(f"The yardstick lacks {module}.{dotted}, which is gone.")


def _find(module, *path):
    return reduce(lambda owner, name: getattr(owner, name, None), path, sys.modules[module])


@cache
def _tell_once(text):
    print(text, file=sys.__stderr__)


def _peak_MB():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def _bytes_read():
    return psutil.Process().io_counters().read_chars


def _raw_io(read, clock):
    """The time to write as many bytes as the runs hold, and to read so many from the cache."""
    written = sum(path.stat().st_size for path in Path("runs").rglob("*"))
    block = bytes(2**20)
    with Path("raw").open("w+b", buffering=0) as file:
        file.write(block)
        start = clock()
        for left in range(written, 0, -len(block)):
            file.write(block[:left])
        if written:
            os.fsync(file.fileno())
        for left in range(read, 0, -len(block)):
            os.pread(file.fileno(), min(left, len(block)), 0)
        return clock() - start
