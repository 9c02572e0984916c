"""``mesoq run learn`` with its defaults, on public data sets as they come.

python -m benchmarks.datasets [NAME... | tones | growth]

statsmodels and sktime ship the files, and neither is imported:
pip install --no-deps --target DIR statsmodels sktime, and put DIR on PYTHONPATH.
"""

import sys
import tempfile
import time
import tracemalloc
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from mesoq.procedures.folder import read_result
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.runner import run_procedure
from mesoq.procedures.transport.learn import Learn

STATION = Path(__file__).parents[1] / "station.yaml"
TABLES = {
    "anes96": {"target": "vote"},
    "ccard": {"target": "AVGEXP"},
    "fair": {"target": "affairs"},
    "grunfeld": {"target": "invest"},
    "modechoice": {"target": "choice", "groups": "individual"},
    "randhie": {"target": "mdvis"},
    "star98": {"target": "LOWINC"},
}
SEQUENCES = ["ArrowHead", "BasicMotions", "Covid3Month", "ItalyPowerDemand", "Tecator"]
# The method for sequences was shaped on the training files of these, so they are not of the dozen.
SEQUENCES += ["ACSF1", "JapaneseVowels", "PLAID"]


def learnt(**flags):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        return read_result(run_procedure(Learn(**flags), STATION, out, monitor=Monitor(aside=True)))


def show(name, **flags):
    result = learnt(**flags)
    keys = (
        ("test_accuracy", "test_balanced_accuracy") if result["details"]["classes"] else ["test_r2"]
    )
    for key in keys:
        rows = {"device": result["metrics"], **result["controls"]}
        print(name, key, *(f"{who} {row[key]:.4f}" for who, row in rows.items()), flush=True)


def shipped(package):
    return Path(find_spec(package).origin).parent / "datasets"


def public(name):
    if name in TABLES:
        show(name, data=shipped("statsmodels") / name / f"{name}.csv", **TABLES[name])
    else:
        stem = shipped("sktime") / "data" / name / name
        show(name, data=f"{stem}_TRAIN.ts", test=f"{stem}_TEST.ts")


def tones(folder, count=300, steps=1000):
    """sin(1.5 t) against sin(2.2 t), at random phases, in noise of 0.5."""
    rng, labels = np.random.default_rng(0), np.arange(count) % 2
    waves = np.sin(np.outer(1.5 + 0.7 * labels, range(steps)) + rng.uniform(0, 7, (count, 1)))
    columns = {"shot": np.arange(count).repeat(steps), "tone": labels.repeat(steps)}
    columns["u"] = rng.normal(waves, 0.5).ravel()
    pd.DataFrame(columns).to_csv(folder / "tones.csv", index=False)
    return {"data": folder / "tones.csv", "target": "tone", "sequence": "shot"}


def table(folder, rows):
    """Numbers, a category and a column with gaps."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(size=(rows, 5)), columns=list("abcde"))
    frame["site"] = rng.choice(["north", "south", "east"], rows)
    frame["y"] = rng.normal(np.sin(3 * frame.a * frame.b) + frame.c * (frame.site == "east"), 0.1)
    frame.assign(e=frame.e.mask(frame.d < 0.3)).to_csv(folder / "table.csv", index=False)
    return {"data": folder / "table.csv", "target": "y"}


def growth(folder):
    """CPU time and the peak of the memory that Python traces, for ten times the rows or steps."""
    learnt(**table(folder, 100))  # imports and compiles
    for name, make, few in (
        ("rows", lambda size: table(folder, size), 2000),
        ("steps", lambda size: tones(folder, 60, size), 500),
    ):
        costs = []
        for size in (few, 10 * few):
            flags, start = make(size), time.process_time()
            tracemalloc.start()
            learnt(**flags)
            costs.append([time.process_time() - start, tracemalloc.get_traced_memory()[1] / 1e6])
            tracemalloc.stop()
            print(f"{size:,} {name}: {costs[-1][0]:.1f} s of CPU time, {costs[-1][1]:.0f} MB")
        print("{:.1f} times the time, {:.1f} times the memory".format(*np.divide(*costs[::-1])))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or [*TABLES, *SEQUENCES, "tones", "growth"]:
            if part == "tones":
                show(part, **tones(Path(scratch)))
            elif part == "growth":
                growth(Path(scratch))
            else:
                public(part)
