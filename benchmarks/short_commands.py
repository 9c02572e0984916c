"""Short commands, report included, against importing the libraries that each of them loads.

python -m benchmarks.short_commands [cpu]

Then ten values of --over against one. With `cpu`, the times are those of all processes' work.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import partial
from pathlib import Path

from benchmarks.inputs import series
from benchmarks.timing import best_of

COMMANDS = [
    "run sweep",
    "run characterize",
    "run pinchoff",
    "run capacity --steps 2000",
    "run score --model model",
    "run digits --dry-run",
    "predict model {series}",
    "check",
    "set g1 0.1",
    "runs model",
]
REPEATED = ["run sweep", "run characterize"]
ROUNDS = 2
NOTES_ITS_IMPORTS = """
import atexit, pathlib, sys
def note():
    names = [name for name, module in sys.modules.items() if getattr(module, "__file__", None)]
    names = [name for name in names if not name.startswith(("mesoq", "_"))]
    pathlib.Path("imported.txt").write_text(" ".join(names))
atexit.register(note)
from mesoq.cli import main
main()
"""
IMPORTS_THEM = """
import contextlib, importlib, pathlib
for name in pathlib.Path("imported.txt").read_text().split():
    with contextlib.suppress(ImportError):  # an alias that its library sets up
        importlib.import_module(name)
"""


def python(*arguments):
    subprocess.run([sys.executable, "-P", *arguments], check=True, capture_output=True)


def mesoq(command):
    return partial(python, "-m", "mesoq", *command.split())


def childrens_work():
    return os.times().children_user + os.times().children_system


def row(command, ours, other, clock):
    seconds, others = best_of(ROUNDS, ours, other, clock=clock)
    print(f"| {command} | {seconds:.2f} | {others:.2f} | {seconds / others:.2f} |", flush=True)


def main(clock):
    data = series(201)
    mesoq(f"run forecast --data {data} --epochs 2 --window 4 --out model")()
    print("| mesoq ... | seconds | importing its libraries | ratio |\n|---|---|---|---|")
    for command in COMMANDS:
        whole = command.format(series=data)
        python("-c", NOTES_ITS_IMPORTS, *whole.split())
        row(command, mesoq(whole), partial(python, "-c", IMPORTS_THEM), clock)
    print("\n| mesoq ... | ten values of --over | one value | ratio |\n|---|---|---|---|")
    for command in REPEATED:
        over = f"{command} --over field=0:"
        row(command, mesoq(f"{over}0.5:10"), mesoq(f"{over}0:1"), clock)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(Path(scratch)):
        main(childrens_work if "cpu" in sys.argv else time.perf_counter)
