"""Made-up inputs for the benchmark matrix, in the working folder. Sizes are odd on purpose."""

import json
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from mesoq.errors import Aborted
from mesoq.procedures.monitor import Monitor


def scaled(usual, size):
    return max(1, round(usual * size))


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


def regression(rows, seed=0):
    """Seven inputs, and a target."""
    inputs = np.random.default_rng(seed).normal(size=(rows, 7))
    return inputs, np.sin(inputs[:, 0] * inputs[:, 1]) + inputs[:, 2]


def table(rows, seed=0):
    """Those as a file, with a few values missing and a subject for about every seven rows."""
    subjects = np.random.default_rng(seed).integers(rows // 7, size=rows)
    values = np.column_stack([*regression(rows, seed), subjects])
    values[50::997, 3] = np.nan
    return csv(f"table-{rows}-{seed}.csv", values, "a,b,c,d,e,f,g,y,subject")


def sequences(count):
    """Of two channels and many lengths, and the class of each, which is its frequency."""
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=count)
    steps = [np.arange(length)[:, None] for length in rng.integers(11, 40, count)]
    waves = [
        np.sin((0.3 + 0.2 * kind) * t + rng.uniform(0, 6, 2))
        for kind, t in zip(classes, steps, strict=True)
    ]
    return [wave + rng.normal(0, 0.3, wave.shape) for wave in waves], classes


def sequences_file(count):
    rows = [
        (shot, *step, kind)
        for shot, (steps, kind) in enumerate(zip(*sequences(count), strict=True))
        for step in steps
    ]
    return csv(f"sequences-{count}.csv", rows, "shot,u,v,kind")


def csv(name, values, header):
    np.savetxt(name, values, "%.7g", delimiter=",", header=header, comments="")
    return Path(name)


def station(name, entry, kind, **init):
    entries = {entry: {"type": f"mesoq.instruments.{kind}", "init": init}}
    Path(name).write_text(json.dumps({"instruments": entries}), encoding="utf-8")
    return name


def wire_station(terminals=1):
    gate = {"range_V": [-1, 1], "operating_point_V": 0, "swing_V": 0.4}
    wire = {"modes": 27, "impurities": 13, "mean_free_path": 41, "seed": 3, "terminals": terminals}
    gate_entries = {f"g{n}": gate for n in range(5)}
    return station(
        f"odd-{terminals}.yaml", "conductor", "ScatteringConductor",
        sample="odd", cooldown="none", wire=wire, noise_e2_h=0.002, gates=gate_entries,
    )  # fmt: skip


def dot_station():
    gate = {"range_V": [-1, 0], "operating_point_V": -0.5, "swing_V": 0.15}
    gate_entries = {f"g{n}": gate for n in range(5)}
    return station(
        "dot.yaml", "conductor", "DotConductor",
        sample="dot", cooldown="none", dot={"seed": 3}, noise_e2_h=0.01, gates=gate_entries,
    )  # fmt: skip


def map_station(side):
    """A noisy map of so many points along each of its two gates."""
    mV = np.stack(np.meshgrid(*[np.linspace(-50, 50, side)] * 2)).reshape(2, -1)
    noise = np.random.default_rng(0).normal(0, 0.01, side**2)
    sensor = 20 + np.sin(mV[0] / 5) * np.cos(mV[1] / 4 + mV[0] / 9) + noise
    path = csv(f"map-{side}.csv", np.column_stack([*mV, sensor]), "P4,P3,sensor")
    return station(
        f"map-{side}.yaml", "conductor", "MappedConductor",
        data=str(path), gates=["P4", "P3"], signal="sensor", scale_V=1e-3, scale_e2_h=1.0,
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
