"""The generators against QuTiP, and the readers against pandas told the exact format.

python -m benchmarks.series
"""

import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import qutip

from benchmarks.timing import best_of
from mesoq.reservoir.series import load_many, load_series
from mesoq.simulators.dynamics import JaynesCummings, Transmon, times, trace


def generator(model):
    system = model.system()
    h, state, observable = map(qutip.Qobj, (system.hamiltonian, system.state, system.observable))
    losses = [] if system.collapse is None else [qutip.Qobj(system.collapse).to("csr")]
    options = {"atol": 1e-11, "rtol": 1e-10}

    def peer():
        return qutip.mesolve(
            h.to("csr"), state, times(model), losses, e_ops=[observable], options=options
        )

    ours, theirs = best_of(5, lambda: trace(model), peer)
    error = np.abs(trace(model) - peer().expect[0]).max()
    print(
        f"{type(model).__name__}: {1e3 * ours:.1f} ms, "
        f"QuTiP {1e3 * theirs:.0f} ms, apart {error:.0e}"
    )


def table(folder, rows):
    path = folder / "table.csv"
    dates = pd.date_range("2020", periods=rows, freq="min")
    pd.DataFrame({"date": dates, "x": np.random.default_rng(0).normal(size=rows)}).to_csv(
        path, index=False
    )
    ours, theirs = best_of(
        3, lambda: load_series(path), lambda: pd.read_csv(path, parse_dates=["date"])
    )
    print(f"{rows:,} dated rows: {ours:.3f} s, pandas {theirs:.3f} s")


def milan(folder, days=2, cells=6000):
    """Made-up days in the publisher's layout, each as large as a real one."""
    random, folder = np.random.default_rng(0), folder / "milan"
    folder.mkdir()
    activity = ["\t".join(map(repr, row)) for row in random.random((144 * 3, 5)).tolist()]
    for day in range(days):
        stamps = 1383260400000 + 600_000 * (144 * day + np.arange(144 * 3) // 3)
        lines = [
            f"\t{t}\t{n % 3}\t{a}\n" for n, (t, a) in enumerate(zip(stamps, activity, strict=True))
        ]
        with (folder / f"2013-11-0{day + 1}.txt").open("w", encoding="utf-8") as file:
            file.writelines(str(cell).join(["", *lines]) for cell in range(cells))
    size = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
    process = psutil.Process()
    before = peak = process.memory_info().rss
    reader = threading.Thread(target=load_many, args=(folder, "sms", range(100)))
    start = time.perf_counter()
    reader.start()
    while reader.is_alive():
        peak = max(peak, process.memory_info().rss)
        reader.join(0.01)
    ours = time.perf_counter() - start
    (theirs,) = best_of(
        1,
        lambda: [
            len(pd.read_csv(f, sep="\t", header=None, usecols=range(5))) for f in folder.iterdir()
        ],
    )
    print(
        f"Milan, 100 cells from {size:.0f} MB: {size / ours:.0f} MB/s "
        f"in {(peak - before) / 1e6:.0f} MB of memory; pandas parses {size / theirs:.0f} MB/s"
    )


if __name__ == "__main__":
    generator(JaynesCummings())
    generator(Transmon())
    with tempfile.TemporaryDirectory() as name:
        milan(Path(name))
        table(Path(name), 10_000)
        table(Path(name), 1_000_000)
