"""Store one small run of each kind: python -m tests.stored.archive

Run this once for each new format, and never change an archive that has been released.
"""

import json
import shutil
import tempfile
from contextlib import chdir, suppress
from itertools import count
from pathlib import Path

import numpy as np

from mesoq.errors import Aborted
from mesoq.instruments.station.file import PACKAGED
from mesoq.procedures.catalog import procedure_class
from mesoq.procedures.folder import FORMAT, read_result
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.prediction import predict
from mesoq.procedures.runner import run_procedure
from mesoq.reservoir.recordings import DEMO

SPEECH = {"data": "clips", "split": "speakers", "epochs": 2}
QFWP = {"data": "wave.npy", "window": 4, "qubits": 4, "layers": 2, "epochs": 10}
FEW = {"nodes": 30, "max_patterns": 100}
# name -> (procedure, settings). Those that others use come first.
KINDS = {
    "masked": ("digits", SPEECH | FEW),
    "pixels": ("digits", SPEECH | {"encoding": "pixels", "sampling": "every", "amplitude": 0.01}),
    "qfwp": ("forecast", QFWP),
    "conductor": ("forecast", {"data": "wave.npy", "window": 4, "model": "conductor"} | FEW),
    "narma": ("narma", {"steps": 600} | FEW),
    "capacity": ("capacity", {"steps": 2000, "voltages": 4}),
    "sweep": ("sweep", {"points": 9}),
    "scan": ("scan", {"task": "narma", "voltages": 2, "samples": 0}),
    "characterize": ("characterize", {}),
    "recalibrate": ("recalibrate", {"model": "finished/masked"}),
    "score": ("score", {"model": "finished/qfwp"}),
    "grid": ("grid", QFWP | {"variant": "old", "seeds": "0-1", "workers": 1}),
}
TABLE = {"data": "table.csv", "target": "y", "max_patterns": 100, "split": "holdout"}
SINCE_FORMAT_2 = {
    "learn": ("learn", TABLE | {"nodes": 30}),
    "trained": ("learn", TABLE | {"encoding": "trained", "readings": 4}),
    "pinchoff": ("pinchoff", {"step": 0.05}),
    "over": ("sweep", {"points": 9, "over": "field=0:0.1:2"}),
}


class StopsAtPoll(Monitor):
    def __init__(self, last):
        self.last, self.polls, self.started = last, count(), False

    def began(self, folder):
        self.started = True

    def should_stop(self):
        return self.started and next(self.polls) >= self.last


def store(kind, state, monitor):
    name, settings = (KINDS | SINCE_FORMAT_2)[kind]
    folder = Path(state, kind)
    with suppress(Aborted):
        run_procedure(procedure_class(name)(**settings), "station.yaml", folder, monitor=monitor)
    assert read_result(folder)["status"] == state, kind
    for path in folder.rglob("result.json"):
        result = json.loads(path.read_text("utf-8").replace(str(Path.cwd()), "."))
        result |= {"station": "moved/station.yaml", "working_directory": "."}
        path.write_text(json.dumps(result, indent=2), encoding="utf-8")
    for pattern in ("*.png", "*.pdf", "*.html", "*.csv", ".lock"):  # nothing reads these back
        for path in folder.rglob(pattern):
            path.unlink()


def main(archive):
    Path("clips").mkdir()
    for path in DEMO.glob("[16]_*_[01].flac"):
        shutil.copy(path, "clips")
    np.save("wave.npy", 20 + np.sin(0.3 * np.arange(200)))
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 120))
    np.savetxt("table.csv", np.c_[a, b, a * b], "%.6f", ",", header="a,b,y", comments="")
    shutil.copy(PACKAGED / "simulator.yaml", "station.yaml")
    for kind in KINDS | SINCE_FORMAT_2:
        counting = StopsAtPoll(10**9)
        store(kind, "finished", counting)
        store(kind, "aborted", StopsAtPoll(min(next(counting.polls) // 2, 7)))
    for kind in ("qfwp", "conductor"):
        np.save(f"{kind}-ahead.npy", predict(Path("finished", kind), ["wave.npy"], steps=3))
    for kind in ("learn", "trained"):
        np.save(f"{kind}-answers.npy", predict(Path("finished", kind), ["table.csv"]))
    Path("station.yaml").unlink()
    shutil.make_archive(str(archive), "xztar", owner="root", group="root")


if __name__ == "__main__":
    target = Path(__file__).resolve().with_name(f"format-{FORMAT}")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        main(target)
