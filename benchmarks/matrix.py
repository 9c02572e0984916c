"""Every feature through every interface, against its yardstick.

python -m benchmarks.matrix [WORD...]     only the rows or interfaces that hold one of the words

Each cell runs in a process of its own, on one core. A command's yardstick is that of the same
work from Python, and a rack's is its physical floor.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import chdir
from functools import cache
from pathlib import Path
from typing import NamedTuple

from benchmarks import rack
from benchmarks.cells import CALLS, COMMANDS, FIXED_SIZE, by_parameters
from benchmarks.commands import timed_process
from benchmarks.inputs import SIZES, patterns, scaled
from benchmarks.yardstick import against_yardstick
from mesoq import instruments

RACK_CELLS = [("rack", interface) for interface in ("Python", "QCoDeS", "command line")]
RACK = {"gates": 5, "time-constant": 0.01, "slew": 1, "max-step": 0.005}


class Cell(NamedTuple):
    seconds: float
    yardstick: float
    report: float
    peak_MB: float


def in_child(*arguments):
    _, peak = timed_process("-m", "benchmarks.matrix", "--cell", *arguments)
    return Cell(*json.loads(Path("cell.json").read_bytes()), peak)


def here(row, interface, size, station=None):
    """What a child process does."""
    if row == "rack":
        with instruments.open_conductor(station) as conductor:
            volts, start = patterns(scaled(60, size), 0.02), time.perf_counter()
            if interface == "QCoDeS":
                volts[:, 1:] = 0
                by_parameters(conductor, volts)
            else:
                conductor.measure(volts)
            return time.perf_counter() - start, rack_floor(volts), 0
    if (row, interface) in COMMANDS:
        return [str(argument) for argument in COMMANDS[row, interface](size)]
    CALLS[row, interface]("small")()
    shutil.rmtree("runs", ignore_errors=True)
    return against_yardstick(CALLS[row, interface](size))


def rack_floor(volts):
    return rack.floor(volts, RACK["slew"], RACK["time-constant"])


def on_rack(interface, size):
    with rack.cryostat(*(f"--{flag}={value}" for flag, value in RACK.items())) as folder:
        if interface != "command line":
            return in_child("rack", interface, size, folder / "station.yaml")
        sweep = "run", "sweep", "--points", scaled(60, size), "--out", "run", "--yes"
        seconds, peak = timed_process("-m", "mesoq", *sweep, cwd=folder)
        volts = instruments.read_stages(folder / "run/readings.db")["sweep"].volts
        return Cell(seconds, rack_floor(volts), 0, peak)


@cache
def measured(row, interface, size):
    if row == "rack":
        return on_rack(interface, size)
    # A process of its own makes the inputs, so that their making counts in no cell's memory.
    if (row, "command line") in COMMANDS:
        timed_process("-m", "benchmarks.matrix", "--cell", row, "command line", size)
    if (row, interface) in CALLS:
        shutil.rmtree("runs", ignore_errors=True)
        first = in_child(row, interface, size)
        again = 2 if first.seconds < 0.5 and size != "small" else 0  # one timing would be noisy
        return min([first, *(in_child(row, interface, size) for _ in range(again))])
    seconds, peak = timed_process("-m", "mesoq", *json.loads(Path("cell.json").read_bytes()))
    shutil.rmtree("runs", ignore_errors=True)
    return measured(row, "Python", size)._replace(seconds=seconds, peak_MB=peak)


def line(*fields):
    print("| " + " | ".join(fields) + " |", flush=True)


def table(words):
    line("row", "interface", "usual, s", "its report, s", *SIZES, "growth", "MB")
    line(*["---"] * 9)
    for row, interface in sorted([*CALLS, *COMMANDS, *RACK_CELLS], key=lambda own: own[0].lower()):
        if words and not any(word in f"{row} {interface}" for word in words):
            continue
        cells = [measured(row, interface, size) for size in [*SIZES][: 3 - (row in FIXED_SIZE)]]
        _, usual, *tenfold = cells
        ratios = [cell.seconds / cell.yardstick for cell in cells]
        shown = [f"{ratio:,.{int(ratio < 10)}f}" for ratio in ratios]
        line(
            row,
            interface,
            f"{usual.seconds:.3g}",
            f"{usual.report:.1f}" * (usual.report > 0),
            *shown,
            *([f"{tenfold[0].seconds / usual.seconds:.1f}"] if tenfold else ["", ""]),
            " → ".join(f"{cell.peak_MB:,.0f}" for cell in cells[1:]),
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--cell"]:
        Path("cell.json").write_text(json.dumps(here(*sys.argv[2:])), encoding="utf-8")
    else:
        root = str(Path(__file__).parents[1].resolve())
        os.environ |= {"NUMBA_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "PYTHONPATH": root}
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            table(sys.argv[1:])
