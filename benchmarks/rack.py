"""Virtual racks in real time: flying against stepping, lists, the floor and a plain QCoDeS loop.

python -m benchmarks.rack                  eight gates, paths, storing and replaying: two minutes
python -m benchmarks.rack digits [FLAG..]  default digits on both racks: five minutes each
python -m benchmarks.rack map              a 101 x 101 map, flown, on both racks: five minutes each
python -m benchmarks.rack lists            a list against the computer, at 10 ms a reply: a minute
python -m benchmarks.rack stepping         1,000 stepped patterns against their floor: six minutes
python -m benchmarks.rack latency          the dry run with 16 gates at 20 ms a reply: two minutes
python -m benchmarks.rack pinch-off        a flown map that ends in pinch-off: five minutes
python -m benchmarks.rack busy [N [RUNS [AT ONCE]]]  a calm sample beside N busy processes

Further flags go to `mesoq cryostat`, such as --filter-error 0.1 or --line-time-constant 0.03.
`digits --fsdd` takes FSDD's recordings in place of the demo's.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path

import numpy as np
import psutil
import qcodes

from benchmarks.commands import data_folder
from benchmarks.timing import best_of
from mesoq.batches import SCATTERED, InOrder, Tabulated
from mesoq.instruments import Journal, open_conductor, read_stages
from mesoq.instruments.acquisition.ordering import short_path
from mesoq.instruments.cryostat.log import breaches, read_log
from mesoq.instruments.station.file import PACKAGED
from mesoq.simulators import Wire

MESOQ = [sys.executable, "-P", "-m", "mesoq"]
SLEW, STEP, TAU = 0.1, 0.002, 0.03
SETTLING = 10.045  # time constants, for 1% through four poles
REAL = ["--time-constant", TAU, "--slew", SLEW, "--max-step", STEP, "--noise", 0.03]
REAL += ["--reference-interval", 600]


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


def timed_command(folder, *arguments):
    """The seconds that the dry run said, that the rack took, and that the whole command took."""
    plan = mesoq(folder, *arguments, "--dry-run")
    predicted = float(re.search(r"Time: about ([\d.]+) s", plan)[1])
    began = time.time()
    mesoq(folder, *arguments, "--yes", "--out", "run")
    command = time.time() - began
    stages = read_stages(folder / "run" / "readings.db")
    parts = [part for stage in stages.values() for part in (stage.readings, *stage.parts.values())]
    seen = read_log(folder / "sample.log")
    spent = max(part.time.max() for part in parts if len(part)) - seen[0].time
    events = json.loads((folder / "run" / "result.json").read_bytes())["events"]
    line = (
        f"the whole command {command:.0f} s, the rack {spent:.0f} s, the dry run said "
        f"{predicted:.0f} s ({predicted / spent - 1:+.1%}); "
        f"{len(breaches(seen, (-1, 1), STEP, SLEW))} breaches in {len(seen):,} steps; "
        f"events: {', '.join(event['kind'] for event in events)}"
    )
    return stages, spent, line


def error(stage):
    """The RMS distance from the true conductance."""
    return np.sqrt(np.mean((stage.conductance - Wire(gates=4).conductance(stage.volts)) ** 2))


def on_racks(flags):
    return (
        [flags] if "--rack" in flags else [("--rack", name, *flags) for name in ("qdac2", "gs200")]
    )


def digits(*flags):
    task = ["run", "digits"]
    if "--fsdd" in flags:
        task += ["--data", data_folder() / "fsdd", "--split", "takes"]
        flags = [flag for flag in flags if flag != "--fsdd"]
    for options in on_racks(flags):
        with cryostat(*REAL, *options) as folder:
            stages, _, line = timed_command(folder, *task)
            score, table = accuracy(folder), stages["table"]
        print(
            f"digits, {' '.join(options)}: {line}; a pass is off by {error(table):.4f}, the noise "
            f"found is {table.flight.noise:.4f}, the delay {table.flight.delay_s:.4f} s; "
            f"accuracy {score:.4f}"
        )
    with tempfile.TemporaryDirectory() as name:
        station = (PACKAGED / "simulator.yaml").read_text(encoding="utf-8")
        noisy = re.sub(r"noise_e2_h: [\d.]+", "noise_e2_h: 0.03", station)
        Path(name, "station.yaml").write_text(noisy, encoding="utf-8")
        mesoq(name, *task, "--out", "run")
        print(f"digits on the simulator, at the same noise: accuracy {accuracy(Path(name)):.4f}")


def calm_run(seed):
    """The kinds of event in a small run on the tutorial's rack: a calibration, and a table."""
    task = "run", "narma", "--steps", 400, "--nodes", 8, "--max-patterns", 196, "--passes", 2
    with cryostat("--seed", seed, "--fixed-gates", 2, "--timeout", 30) as folder:
        mesoq(folder, *task, "--yes", "--out", "run")
        events = json.loads((folder / "run" / "result.json").read_bytes())["events"]
    return {event["kind"] for event in events}


def busy(processes=None, runs=10, at_once=10, first=0):
    """Calm runs through the command, by default all at once and at five times the load."""
    processes = 5 * os.cpu_count() if processes is None else int(processes)
    began, loads = time.time(), []
    with ExitStack() as stack, ThreadPoolExecutor(int(at_once)) as pool:
        for _ in range(processes):
            spinning = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            stack.enter_context(spinning)
            stack.callback(spinning.kill)
        running = [pool.submit(calm_run, int(first) + n) for n in range(int(runs))]
        while wait(running, timeout=5).not_done:
            loads.append(psutil.getloadavg()[0])
    events = Counter(kind for run in running for kind in run.result())
    print(
        f"beside {processes} busy processes, at a load of {np.mean(loads):.0f} (at most "
        f"{max(loads):.0f}), {runs} runs took {time.time() - began:.0f} s; "
        f"so many had events: {dict(events)}"
    )
    sys.exit(bool(events.keys() & {"jump", "drift", "noise"}))


def pinch_off():
    """A flown map that ends in pinch-off, through the command, against the true conductance."""
    rack = "--pinch-off", -0.6, "--time-constant", 0.01, "--slew", 2, "--timeout", 30
    sweep = "run", "sweep", "--gates", "g1,g2", "--start", 0, "--stop", -0.8, "--points", 41
    with cryostat(*rack) as folder:
        mesoq(folder, *sweep, "--fly", "--yes", "--out", "run")
        stage = read_stages(folder / "run" / "readings.db")["sweep"]
        events = json.loads((folder / "run" / "result.json").read_bytes())["events"]
    errors = stage.conductance - Wire(gates=4, pinch_off=-0.6).conductance(stage.volts)
    print(f"off by {errors.std():.3f} e^2/h RMS, and {abs(errors).max():.3f} at worst")
    print(*(event["message"] for event in events), sep="\n")


def flown_map(*flags):
    sweep = ["run", "sweep", "--gates", "g1,g2", "--start", -0.135, "--stop", 0.135]
    for options in on_racks(flags):
        with cryostat(*REAL, *options) as folder:
            stages, spent, line = timed_command(folder, *sweep, "--fly")
        stepping = floor(stages["sweep"].volts)
        print(
            f"101 x 101, {' '.join(options)}: {line}; off by {error(stages['sweep']):.4f}; "
            f"stepping's floor is {stepping:.0f} s, {stepping / spent:.1f} times as long"
        )


def timed_batch(conductor, volts, how=SCATTERED):
    """The seconds that it took, and by what share the estimate was off."""
    conductor.measure(volts[:1])
    predicted, began = conductor.estimate(volts, how), time.perf_counter()
    conductor.measure(volts, how)
    seconds = time.perf_counter() - began
    return seconds, predicted / seconds - 1


def along_a_path(conductor, count, reach, gates):
    rng, volts = np.random.default_rng(0), np.zeros((count, len(conductor.gates)))
    volts[:, :gates] = rng.uniform(-reach, reach, (count, gates))
    return volts[conductor.short_path(volts, rng)]


def lists(*flags):
    quick = ["--time-constant", 0.001, "--slew", 10, "--latency", 0.01, *flags]
    each = {}
    for name, count, cable in (("the computer", 100, []), ("a list", 3000, ["--trigger-cable"])):
        with cryostat(*quick, *cable) as folder, open_conductor(folder / "station.yaml") as rack:
            volts = along_a_path(rack, 3000, 0.135, 2)[:count]
            seconds, off = timed_batch(rack, volts, InOrder())
        each[name] = seconds / count
        print(
            f"stepping by {name}: {1e3 * each[name]:.1f} ms a pattern, "
            f"{seconds / floor(volts, 10, 0.001):.2f} of the floor, estimate {off:+.1%}"
        )
    print(f"a list is {each['the computer'] / each['a list']:.1f} times faster")


def stepping(*flags):
    with cryostat(*REAL, *flags) as folder, open_conductor(folder / "station.yaml") as rack:
        volts = along_a_path(rack, 3721, 0.135, 2)[:1000]
        seconds, off = timed_batch(rack, volts)
    ratio = seconds / floor(volts - volts[0])
    print(
        f"1,000 stepped patterns with their checks: {ratio:.3f} of the floor, estimate {off:+.1%}"
    )


def latency(*flags):
    slow = ["--gates", 16, "--latency", 0.02, *flags]
    with cryostat(*REAL, *slow) as folder, open_conductor(folder / "station.yaml") as rack:
        line = np.zeros((65, 16))
        line[:, 0] = np.linspace(-0.1, 0.1, 65)
        for name, volts, how in (
            ("8 patterns on all gates", along_a_path(rack, 8, 0.003, 16), SCATTERED),
            ("20 patterns on two gates", along_a_path(rack, 20, 0.01, 2), SCATTERED),
            ("a flown calibration", np.vstack([line, line[::-1]]), Tabulated(2)),
        ):
            seconds, off = timed_batch(rack, volts, how)
            print(f"16 gates at 20 ms a reply, {name}: {seconds:.1f} s, estimate {off:+.1%}")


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


def replaying():
    rng = np.random.default_rng(0)
    for count in (10_000, 100_000, 1_000_000):
        volts = np.tile(rng.uniform(-0.4, 0.4, (count // 2, 4)), (2, 1))
        with tempfile.TemporaryDirectory() as name:
            with (
                open_conductor(PACKAGED / "simulator.yaml") as conductor,
                Journal(Path(name, "readings.db"), conductor) as journal,
            ):
                journal.measure("table", volts)
            station = Path(name, "replay.yaml")
            entry = "{type: mesoq.instruments.RecordedConductor, init: {run: .}}"
            station.write_text(f"instruments: {{conductor: {entry}}}", encoding="utf-8")
            began = time.process_time()
            with open_conductor(station) as replay:
                opened = time.process_time()
                for pattern in volts[:200]:
                    replay.measure(pattern[None])
                singly = time.process_time()
                replay.measure(volts[200:])
                ended = time.process_time()
        print(
            f"replaying {count:,} readings: opening {opened - began:.3f} s, all of them "
            f"{ended - singly:.3f} s, one alone {(singly - opened) / 200 * 1e6:.0f} us"
        )


if __name__ == "__main__":
    parts = {"digits": digits, "map": flown_map, "lists": lists, "busy": busy}
    parts |= {
        "stepping": stepping,
        "latency": latency,
        "pinch-off": pinch_off,
        "replaying": replaying,
    }
    if sys.argv[1:]:
        parts[sys.argv[1]](*sys.argv[2:])
    else:
        without_a_rack()
        replaying()
        against_qcodes()
