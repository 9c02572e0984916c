"""Whether the window keeps answering through a map of 500 by 500 points.

python -m benchmarks.window

A timer asks to fire every 10 ms, and each wait is recorded: a click would wait no longer.
"""

import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PySide6.QtCore import Qt, QTimer

from mesoq.instruments.station.file import PACKAGED
from mesoq.procedures.catalog import procedure_class
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.runner import run_procedure
from mesoq.window.application import application

STATION, MAP = PACKAGED / "simulator.yaml", {"gates": "g1,g2", "points": 500}


class Silent(Monitor):
    def say(self, line):
        pass


def is_drawn(window):
    image = window.view.image.image
    return not window.manager.is_running() and image is not None and np.isfinite(image).all()


def main(folder):
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    sweep = procedure_class("sweep")
    run_procedure(sweep(**MAP | {"points": 5}), STATION, folder / "warm", monitor=Silent())
    start = time.perf_counter()
    run_procedure(sweep(**MAP), STATION, folder / "bare", monitor=Silent())
    bare = time.perf_counter() - start

    qt = application()
    from mesoq.window.main import Window

    window, ticks = Window(STATION, "sweep"), []
    window.show()
    qt.processEvents()
    timer = QTimer(interval=10, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
    timer.start()
    timer.timeout.connect(lambda: is_drawn(window) and qt.exit())
    window.manager.failed.connect(lambda _: qt.exit())
    window.controls.out.setText(str(folder / "window"))
    ticks.append(time.perf_counter())
    window.queue(sweep(**MAP))
    qt.exec()

    waits = 1e3 * np.diff([*ticks, time.perf_counter()])
    status = json.loads((folder / "window/result.json").read_bytes())["status"]
    print(f"The map has {status}: {waits.sum() / 1e3:.1f} s, without a window {bare:.1f} s")
    median, high = np.percentile(waits, [50, 99])
    print(f"Waits: median {median:.0f} ms, 99% under {high:.0f} ms, longest {waits.max():.0f} ms")
    print(f"Memory: {psutil.Process().memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
