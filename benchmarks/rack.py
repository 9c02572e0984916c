"""A virtual rack in real time: against the physical floor, and against a plain QCoDeS loop.

python -m benchmarks.rack            eight gates, paths and the simulator: under two minutes
python -m benchmarks.rack --short    digits with 256 patterns at 30 ms and 100 mV/s: 8 minutes
python -m benchmarks.rack --whole    default digits at that pace: 50 minutes
python -m benchmarks.rack --scores   default digits on FSDD, on both racks: 6 minutes
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import numpy as np
import qcodes

from benchmarks.commands import data_folder
from benchmarks.timing import best_of
from mesoq.instruments import Journal, open_conductor, read_stages
from mesoq.instruments.cryostat.log import breaches, read_log
from mesoq.instruments.guard.ordering import short_path
from mesoq.instruments.station.file import PACKAGED

MESOQ = [sys.executable, "-P", "-m", "mesoq"]
SLEW, STEP, TAU = 0.1, 0.002, 0.03
SETTLING = 10.045  # time constants, for 1% through four poles
REAL = ["--time-constant", TAU, "--slew", SLEW, "--max-step", STEP, "--reference-interval", 600]


@contextmanager
def cryostat(*flags):
    """In a process of its own, as instruments are."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = ["--write-station", folder / "station.yaml", "--log", folder / "sample.log"]
        command = [*MESOQ, "cryostat", *map(str, [*files, *flags])]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while not (folder / "station.yaml").exists():
                assert process.poll() is None
                time.sleep(0.1)
            try:
                yield folder
            finally:
                process.terminate()


def mesoq(folder, *arguments):
    return subprocess.check_output([*MESOQ, *map(str, arguments)], cwd=folder, text=True)


def accuracy(folder):
    return json.loads((folder / "run" / "result.json").read_bytes())["metrics"]["test_accuracy"]


def floor(volts, slew=SLEW, tau=TAU):
    """The slowest gate's ramp to each pattern, and the lock-in's settling there."""
    ramps = np.abs(np.diff(volts, axis=0, prepend=0)).max(axis=1).sum() / slew
    return ramps + len(volts) * SETTLING * tau


def against_the_floor(rack, *flags):
    with cryostat("--rack", rack, "--noise", 0.03, *REAL) as folder:
        plan = mesoq(folder, "run", "digits", "--dry-run", *flags)
        predicted = float(re.search(r"Time: about ([\d.]+) s", plan)[1])
        began = time.time()
        mesoq(folder, "run", "digits", "--yes", "--out", "run", *flags)
        command = time.time() - began
        stages = read_stages(folder / "run" / "readings.db").values()
        seen = read_log(folder / "sample.log")
        spent = max(stage.readings.time[-1] for stage in stages) - seen[0].time
        volts = np.vstack([stage.volts for stage in stages])
    print(
        f"digits on {rack}: {len(volts):,} readings in {spent:.0f} s, "
        f"{spent / floor(volts):.3f} of the floor; the whole command {command:.0f} s; "
        f"the dry run said {predicted:.0f} s "
        f"({predicted / spent - 1:+.1%}); {len(breaches(seen, (-1, 1), STEP, SLEW))} breaches in "
        f"{len(seen):,} steps"
    )


def plain_loop(folder, volts):
    """What a lab writes today: step and inter_delay on each gate, a sleep, and a data set."""
    station = qcodes.Station(config_file=str(folder / "station.yaml"))
    with redirect_stdout(None):
        names = ("dac", "lockin", "probes")
        dac, *lockins = (station.load_instrument(name, update_snapshot=False) for name in names)
        gates = [dac.channel(n + 1).dc_constant_V for n in range(volts.shape[1])]
        for gate in gates:
            gate.step, gate.inter_delay = STEP, STEP / SLEW
        database = qcodes.dataset.connect(folder / "plain.db")
        measurement = qcodes.Measurement(qcodes.new_experiment("plain", "wire", conn=database))
        measurement.register_custom_parameter("signal")
        with measurement.run() as saver:
            began = time.perf_counter()
            for pattern in volts:
                for gate, value in zip(gates, pattern, strict=True):
                    gate(value)
                time.sleep(SETTLING * TAU)
                current, voltage = (lockin.get_values("X", "Y")[0] for lockin in lockins)
                saver.add_result(("signal", current / voltage))
            seconds = time.perf_counter() - began
    for gate in gates:
        gate(0)
    station.close_all_registered_instruments()
    return seconds


def against_qcodes(count=16, reach=0.05):
    volts = np.random.default_rng(0).uniform(-reach, reach, (count, 8))
    with cryostat("--gates", 8, *REAL) as folder:
        plain = plain_loop(folder, volts)
        for label in ("in the same order", "along a short path"):
            with open_conductor(folder / "station.yaml") as conductor:
                if label == "along a short path":
                    volts = volts[conductor.short_path(volts, np.random.default_rng(0))]
                predicted = conductor.estimate(volts)
                with Journal(folder / "readings.db", conductor) as journal:
                    began = time.perf_counter()
                    journal.measure(label, volts)
                    ours = time.perf_counter() - began
            print(
                f"8 gates, {count} random patterns within {reach} V, {label}: {ours:.1f} s, "
                f"{ours / floor(volts):.3f} of the floor, estimate {predicted / ours - 1:+.1%}; "
                f"plain QCoDeS {plain:.1f} s, {plain / ours:.1f} times as long"
            )


def without_a_rack():
    rng = np.random.default_rng(0)
    grid = np.indices((64, 64)).reshape(2, -1).T * 1.0
    short_path(grid[:99], rng)
    for name, points in {
        "a 64 x 64 grid": grid,
        "100,000 random patterns of 2 gates": rng.random((100_000, 2)),
        "100,000 random patterns of 8 gates": rng.random((100_000, 8)),
    }.items():
        began = time.process_time()
        order = short_path(points, rng)
        seconds = time.process_time() - began
        short, shuffled = (
            np.abs(np.diff(points[path], axis=0)).max(axis=1).mean()
            for path in (order, rng.permutation(order))
        )
        print(f"path through {name}: {seconds:.2f} s, {shuffled / short:.1f} times less ramping")
    volts = rng.uniform(-0.4, 0.4, (1_000_000, 4))
    with (
        open_conductor(PACKAGED / "simulator.yaml") as conductor,
        tempfile.TemporaryDirectory() as folder,
        Journal(Path(folder) / "readings.db", conductor) as journal,
    ):
        wire, guarded, stored = best_of(
            3,
            lambda: conductor.wire.conductance(volts),
            lambda: conductor.measure(volts),
            lambda: journal.measure(str(time.time()), volts),
            clock=time.process_time,
        )
    print(
        f"a million simulated readings: the wire {wire:.2f} s, measure {guarded / wire:.2f} times "
        f"that, stored {stored / wire:.2f} times"
    )


def on_both_racks():
    """At the virtual cryostat's own quick pace, beside the simulator."""
    task = ["run", "digits", "--data", data_folder() / "fsdd", "--split", "takes", "--yes"]
    for rack in (None, "qdac2", "gs200"):
        with cryostat("--rack", rack or "qdac2") as folder:
            station = [] if rack else ["--station", PACKAGED / "simulator.yaml"]
            mesoq(folder, *task, "--out", "run", *station)
            broken = breaches(read_log(folder / "sample.log"), (-1, 1), 0.01, 10)
            print(f"{rack or 'simulator'}: accuracy {accuracy(folder):.4f}, {len(broken)} breaches")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--whole"]:
            against_the_floor("qdac2")
        case ["--short"]:
            against_the_floor("gs200", "--max-patterns", 256)
        case ["--scores"]:
            on_both_racks()
        case _:
            without_a_rack()
            against_qcodes()
