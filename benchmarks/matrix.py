"""Every feature through every interface, on an input and on ten times that input.

python -m benchmarks.matrix --quick     every row, but not through the command line or the window
python -m benchmarks.matrix             through those too
python -m benchmarks.matrix --size 1    on inputs ten times as large, where fixed costs hide less
python -m benchmarks.matrix learn dot   only the rows or interfaces that hold one of these words

Times are processor times on one core, so that a busy machine changes them little. The growth is the
larger input's time over the smaller one's, and should be at most eleven. The yardstick is the time
that the work cannot avoid: that in its kernels, or for a rack its ramps and settling. The memory is
a command's peak, or what a call adds to its process.
"""

import argparse
import io
import os
import shutil
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from benchmarks.cells import CALLS, COMMANDS, RACK, RACK_INTERFACES, close_everything, on_rack
from benchmarks.commands import ONE_CORE, timed_process
from benchmarks.rack import cryostat
from benchmarks.timing import processor_time
from benchmarks.yardstick import Cost, against_yardstick, loaded

MOST_GROWTH = 11
WRAPPERS = "command line", "window"  # they make the same call as Python does
MOST_ROUNDS, ENOUGH_S = 5, 1.0  # a short timing is noisy, so the best of several counts
COLUMNS = "row", "interface", "s", "tenfold, s", "growth", "over yardstick", "figures, s", "MB"


def call_cost(set_up, size, clock):
    """The best of a few rounds, of which none had to import a module or load a kernel."""
    costs = []
    while len(costs) < MOST_ROUNDS and sum(cost.seconds for cost in costs) < ENOUGH_S:
        shutil.rmtree("runs", ignore_errors=True)
        call = set_up(size)
        before = loaded()
        cost = against_yardstick(call, clock)
        if loaded() == before:
            costs.append(cost)
        close_everything()
    return min(costs)


def command_cost(arguments, size, clock):
    shutil.rmtree("runs", ignore_errors=True)
    words = arguments(size)
    start = clock()
    _, peak_MB = timed_process("-m", "mesoq", *words)
    return Cost(clock() - start, 0, 0, peak_MB)


def rack_costs(interface, sizes, clock):
    with cryostat(*(f"--{flag}={value}" for flag, value in RACK.items())) as folder:
        return [on_rack(interface, size, folder, clock) for size in sizes]


def costs_of(row, interface, sizes, clock):
    if row == "rack":
        return rack_costs(interface, sizes, clock)
    if interface == "command line":
        return [command_cost(COMMANDS[row], size, clock) for size in sizes]
    return [call_cost(CALLS[row, interface], size, clock) for size in sizes]


def line(*fields):
    return "| " + " | ".join(fields) + " |"


def measure_row(scratch, sizes, clock, row, interfaces):
    """A line and a growth for each interface. A worker's rows share its folder, and its inputs."""
    folder = Path(scratch, str(os.getpid()))
    folder.mkdir(exist_ok=True)
    lines, yardstick = [], 0
    for interface in interfaces:
        try:
            with chdir(folder), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                small, large = costs_of(row, interface, sizes, clock)
        except (Exception, SystemExit):
            traceback.print_exc()
            lines.append((line(row, interface, "failed"), float("inf")))
            continue
        yardstick = large.yardstick or yardstick  # a command has that of the call before it
        growth = large.seconds / small.seconds
        fields = [
            f"{small.seconds:.3g}",
            f"{large.seconds:.3g}",
            f"**{growth:.1f}**" if growth > MOST_GROWTH else f"{growth:.1f}",
            f"{large.seconds / yardstick:,.1f}" if yardstick else "",
            f"{large.figures:.1f}" if large.figures else "",
            f"{small.peak_MB:,.0f} → {large.peak_MB:,.0f}",
        ]
        lines.append((line(row, interface, *fields), growth))
    return lines


def chosen_rows(words, quick):
    """The interfaces of each row."""
    cells = [
        *CALLS,
        *((row, "command line") for row in COMMANDS),
        *(("rack", interface) for interface in RACK_INTERFACES),
    ]
    rows = {}
    for row, interface in sorted(cells, key=lambda cell: cell[0].lower()):
        wanted = not words or any(word in f"{row} {interface}" for word in words)
        if wanted and not (quick and interface in WRAPPERS):
            rows.setdefault(row, []).append(interface)
    return rows


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("words", nargs="*")
    parser.add_argument("--quick", action="store_true", help="without the commands and the window")
    parser.add_argument("--size", type=float, default=0.1, help="the smaller input; 1 is usual")
    parser.add_argument("--wall", action="store_true", help="the wall clock, for a quiet machine")
    parser.add_argument("--workers", type=int, help="rows at a time; by default one for each core")
    options = parser.parse_args()

    os.environ |= ONE_CORE | {"PYTHONPATH": str(Path(__file__).parents[1].resolve())}
    clock = time.perf_counter if options.wall else processor_time
    rows, growths = chosen_rows(options.words, options.quick), []
    print(line(*COLUMNS), line(*["---"] * len(COLUMNS)), sep="\n", flush=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(options.workers, get_context("spawn")) as pool,
    ):
        measure = partial(measure_row, scratch, (options.size, 10 * options.size), clock)
        for lines in pool.map(measure, rows, rows.values()):
            for text, growth in lines:
                print(text, flush=True)
                growths.append(growth)
    missed = sum(growth > MOST_GROWTH for growth in growths)
    print(f"\n{missed} of {len(growths)} cells failed, or grew more than {MOST_GROWTH} times.")
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
