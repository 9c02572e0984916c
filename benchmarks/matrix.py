"""Every feature through every interface, against its yardstick.

python -m benchmarks.matrix [WORD...]     only the rows or interfaces that hold one of the words

Each cell runs in a process of its own on one core, and each core takes a row at a time. A command's
yardstick is that of the same work from Python, and a rack's is its physical floor.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from benchmarks import rack
from benchmarks.cells import CALLS, COMMANDS, FIXED_SIZE, by_parameters
from benchmarks.commands import ONE_CORE, timed_process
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


def in_child(job, *arguments):
    """What one of the next two functions returns in a process of its own, and its peak memory."""
    _, peak = timed_process("-m", "benchmarks.matrix", "--child", job.__name__, *arguments)
    return json.loads(Path("child.json").read_bytes()), peak


def prepare(row, interface, size):
    """Make a cell's input files, which must not count in its memory. Gives a command's words."""
    shutil.rmtree("runs", ignore_errors=True)
    if (row, interface) in COMMANDS:
        return [str(argument) for argument in COMMANDS[row, interface](size)]
    CALLS[row, interface](size)
    return []


def time_call(row, interface, size, station=None):
    if row == "rack":
        with instruments.open_conductor(station) as conductor:
            volts, start = patterns(scaled(60, size), 0.02), time.perf_counter()
            if interface == "QCoDeS":
                volts[:, 1:] = 0
                by_parameters(conductor, volts)
            else:
                conductor.measure(volts)
            return time.perf_counter() - start, rack_floor(volts), 0
    shutil.rmtree("runs", ignore_errors=True)
    CALLS[row, interface]("small")()
    shutil.rmtree("runs", ignore_errors=True)
    rounds = []
    while len(rounds) < 5 and sum(own[0] for own in rounds) < 1.5:  # a short timing is noisy
        rounds.append(against_yardstick(CALLS[row, interface](size)))
    return min(rounds)


def rack_floor(volts):
    return rack.floor(volts, RACK["slew"], RACK["time-constant"])


def on_rack(interface, size):
    with rack.cryostat(*(f"--{flag}={value}" for flag, value in RACK.items())) as folder:
        if interface != "command line":
            times, peak = in_child(time_call, "rack", interface, size, folder / "station.yaml")
            return Cell(*times, peak)
        sweep = "run", "sweep", "--points", scaled(60, size), "--out", "run", "--yes"
        seconds, peak = timed_process("-m", "mesoq", *sweep, cwd=folder)
        volts = instruments.read_stages(folder / "run/readings.db")["sweep"].volts
        return Cell(seconds, rack_floor(volts), 0, peak)


@cache
def measured(row, interface, size):
    if row == "rack":
        return on_rack(interface, size)
    words, _ = in_child(prepare, row, interface, size)
    if not words:
        times, peak = in_child(time_call, row, interface, size)
        return Cell(*times, peak)
    seconds, peak = timed_process("-m", "mesoq", *words)
    return measured(row, "Python", size)._replace(seconds=seconds, peak_MB=peak)


def line(*fields):
    return "| " + " | ".join(fields) + " |"


def cell_line(row, interface):
    cells = [measured(row, interface, size) for size in [*SIZES][: 3 - (row in FIXED_SIZE)]]
    _, usual, *tenfold = cells
    ratios = [cell.seconds / cell.yardstick for cell in cells]
    return line(
        row,
        interface,
        f"{usual.seconds:.3g}",
        f"{usual.report:.1f}" * (usual.report > 0),
        *(f"{ratio:,.{int(ratio < 10)}f}" for ratio in ratios),
        *([f"{tenfold[0].seconds / usual.seconds:.1f}"] if tenfold else ["", ""]),
        " → ".join(f"{cell.peak_MB:,.0f}" for cell in cells[1:]),
    )


def row_lines(scratch, cells):
    """A worker keeps its folder from row to row, since rows share their inputs."""
    (folder := Path(scratch, str(os.getpid()))).mkdir(exist_ok=True)
    with chdir(folder):
        return "\n".join(cell_line(*cell) for cell in cells)


def table(words):
    print(line("row", "interface", "usual, s", "its report, s", *SIZES, "growth", "MB"))
    print(line(*["---"] * 9), flush=True)
    cells = sorted([*CALLS, *COMMANDS, *RACK_CELLS], key=lambda cell: cell[0].lower())
    chosen = [cell for cell in cells if any(word in " ".join(cell) for word in words or [""])]
    rows = [list(own) for _, own in groupby(chosen, key=itemgetter(0))]
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor() as pool:
        for lines in pool.map(partial(row_lines, scratch), rows):
            print(lines, flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        answer = globals()[sys.argv[2]](*sys.argv[3:])
        Path("child.json").write_text(json.dumps(answer), encoding="utf-8")
    else:
        os.environ |= ONE_CORE | {"PYTHONPATH": str(Path(__file__).parents[1].resolve())}
        table(sys.argv[1:])
