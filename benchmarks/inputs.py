"""Made-up inputs for the benchmark matrix, in the working folder. Sizes are odd on purpose."""

import json
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from mesoq.errors import Aborted
from mesoq.procedures.monitor import Monitor

SIZES = {"small": 0.1, "usual": 1, "tenfold": 10}


def scaled(usual, size):
    return round(usual * SIZES[size]) | 1


def recordings(count, seconds=0.0):
    """A folder of demo clips at many speeds and in many rooms, each padded with faint noise."""
    import soundfile

    from mesoq.reservoir.recordings import DEMO

    folder, rng = Path(f"clips-{count}-{seconds}"), np.random.default_rng(0)
    if not folder.exists():
        folder.mkdir()
        sources = sorted(DEMO.iterdir())
        for n, source in enumerate(np.linspace(0, len(sources) - 1, count).astype(int)):
            word = soundfile.read(sources[source])[0]
            word = np.interp(np.arange(0, len(word), rng.uniform(0.8, 1.2)), range(len(word)), word)
            word = np.convolve(word, rng.normal(0, 0.4, 12))  # or some would count as copies
            signal = np.pad(20 * word, (int(8000 * seconds), 0))
            signal += rng.normal(0, 1e-3, len(signal))
            name = f"{sources[source].name[0]}_s{n // 50}_{n % 50}.wav"  # a tenth are test takes
            soundfile.write(folder / name, signal, 8000)
    return folder


def series(points):
    path, noise = Path(f"series-{points}.csv"), np.random.default_rng(0).normal(0, 0.1, points)
    np.savetxt(path, np.sin(0.21 * np.arange(points)) ** 3 + noise, header="x", comments="")
    return path


def table(rows):
    """Seven inputs and a target, with a few values missing."""
    path, rng = Path(f"table-{rows}.csv"), np.random.default_rng(0)
    inputs = rng.normal(size=(rows, 7))
    values = np.column_stack([inputs, np.sin(inputs[:, 0] * inputs[:, 1]) + inputs[:, 2]])
    values[50::997, 3] = np.nan
    np.savetxt(path, values, delimiter=",", header="a,b,c,d,e,f,g,y", comments="")
    return path


def station(name, entry, kind, **init):
    entries = {entry: {"type": f"mesoq.instruments.{kind}", "init": init}}
    Path(name).write_text(json.dumps({"instruments": entries}), encoding="utf-8")
    return name


def wire_station():
    gate = {"range_V": [-1, 1], "operating_point_V": 0, "swing_V": 0.4}
    wire = {"modes": 27, "impurities": 13, "mean_free_path": 41, "seed": 3}
    gate_entries = {f"g{n}": gate for n in range(5)}
    return station(
        "odd.yaml", "conductor", "ScatteringConductor",
        sample="odd", cooldown="none", wire=wire, noise_e2_h=0.002, gates=gate_entries,
    )  # fmt: skip


def patterns(count, reach=0.4):
    return np.random.default_rng(0).uniform(-reach, reach, (count, 5))


class StopsAfterOneChunk(Monitor):
    measured = False

    @contextmanager
    def progress(self, label, total):
        yield lambda steps: setattr(self, "measured", steps > 0)

    def should_stop(self):
        return self.measured


def stored_run(folder, name, settings, monitor=None):
    """An earlier run, for whatever starts from one."""
    from mesoq.procedures.catalog import procedure_class
    from mesoq.procedures.runner import run_procedure

    if not Path(folder).exists():
        with suppress(Aborted):
            procedure = procedure_class(name)(**settings)
            run_procedure(procedure, wire_station(), folder, monitor=monitor)
    return folder
