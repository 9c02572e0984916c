"""Short commands, report included, against importing the libraries that each of them loads.

python -m benchmarks.short_commands
"""

import subprocess
import sys
import tempfile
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
    "status",
    "runs model",
]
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


def main():
    data = series(201)
    python("-m", "mesoq", *f"run forecast --data {data} --epochs 2 --out model".split())
    print("| mesoq ... | seconds | importing its libraries | ratio |\n|---|---|---|---|")
    for command in COMMANDS:
        words = command.format(series=data).split()
        python("-c", NOTES_ITS_IMPORTS, *words)
        calls = partial(python, "-m", "mesoq", *words), partial(python, "-c", IMPORTS_THEM)
        whole, importing = best_of(3, *calls)
        print(f"| {' '.join(words)} | {whole:.2f} | {importing:.2f} | {whole / importing:.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(Path(scratch)):
        main()
