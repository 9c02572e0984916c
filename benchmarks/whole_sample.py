"""Trained masks on many gates and channels: python -m benchmarks.whole_sample [PART ...]

scores   8 patterns a clip on four gates and three terminals, on FSDD, over five seeds
gates    the error against the rack time, for 2, 4 and 8 gates: docs/figures/whole-sample.png
dot      20 applied runs on the dot with a fluctuator of 2 mV
rack     in real time, for half an hour: 300 test clips on the virtual rack, then one new clip
listed   the same with a trigger cable
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.commands import data_folder
from mesoq.instruments import open_conductor, read_stages
from mesoq.instruments.cryostat import VirtualCryostat
from mesoq.instruments.station.file import PACKAGED
from mesoq.procedures.transport.planning import task_plan
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.readout.ridge import Split
from mesoq.reservoir.recordings import find_recordings
from mesoq.reservoir.speech.cochleagram import cochleagrams
from mesoq.reservoir.speech.splits import make_splits
from mesoq.reservoir.task import Settings, Task
from mesoq.reservoir.trained.method import TrainedMasks

NOISE = 0.01
REAL = {"time_constant": 0.03, "slew": 0.1, "max_step": 0.002, "noise": NOISE, "drains": 3}
TERMINALS = ("terminal1", "terminal2")  # the third is the conductance less these
UNTOUCHED = ("theo", "yweweler")  # the speakers who took no part in choosing any setting


@cache
def fsdd():
    clips = find_recordings(data_folder() / "fsdd").clips
    labels = np.array([int(clip.label) for clip in clips])
    return clips, cochleagrams([clip.path for clip in clips]), labels


@contextmanager
def simulated(name, *changes):
    """A station that comes with mesoq, with some of its text replaced."""
    text = (PACKAGED / name).read_text(encoding="utf-8")
    for old, new in changes:
        assert old in text, old
        text = text.replace(old, new, 1)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(text, encoding="utf-8")
        with open_conductor(Path(folder, name)) as conductor:
            yield conductor


def wire(gates=4):
    gate = "        g{}: {{range_V: [-1, 1], operating_point_V: 0, swing_V: 0.4}}\n"
    return simulated(
        "simulator.yaml",
        ("noise_e2_h: 0.002", f"noise_e2_h: {NOISE}"),
        ("modes: 30", "modes: 30\n        terminals: 3"),
        (gate.format(4), "".join(map(gate.format, range(4, gates + 1)))),
    )


def calibrated(conductor, choice, measure=None):
    conductor.reseed(choice.seed)
    return CalibratedDevice.prepare(Probe.of(conductor, measure), choice)


def accuracies(device, task, readings, names=("device",)):
    """Each responder's accuracy on each split, and the device's details."""
    method = TrainedMasks(Settings(device.choice, device.probe.gates, readings=readings))
    fits = method.fit(task, {name: device.responder(name) for name in names})
    truth = task.targets[task.tested]
    shares = {n: (f.test == truth).reshape(len(task.splits), -1).mean(1) for n, f in fits.items()}
    return shares, fits["device"].details


def plan_of(conductor, task, choice, readings):
    demand = TrainedMasks(Settings(choice, 8, readings=readings)).demand(task)
    uses = demand.applied_readings()
    return task_plan(conductor, choice, uses, [], block=demand.block, closer_lines=demand.lines)


def scores(seeds=range(5), splits=("takes", "speakers"), names=("device", "no_device", "digital")):
    clips, images, labels = fsdd()
    for split in splits:
        task, found = Task(images, labels, make_splits(clips, split, 0)[0]), []
        for seed in seeds:
            choice = PatternChoice("trained", seed=seed, active_gates=4, channels=TERMINALS)
            with wire() as conductor:
                shares, details = accuracies(calibrated(conductor, choice), task, 8, names)
            found.append(shares)
            said = ", ".join(f"{name} {share.mean():.2%}" for name, share in shares.items())
            error = details["table_error_e2_h"]
            print(f"{split}, seed {seed}: {said}; {shares['device']}; {error:.4f}", flush=True)
        print(split, {name: f"{np.mean([one[name] for one in found]):.2%}" for name in names})


def gates():
    """The errors are of two unseen speakers, and the times of 300 test clips."""
    import matplotlib.figure

    clips, images, labels = fsdd()
    unseen = np.flatnonzero([clip.speaker in UNTOUCHED for clip in clips])
    task = Task(images, labels, [Split(unseen, [])])
    timed = Task(images, labels, make_splits(clips, "takes", 0)[0])
    figure = matplotlib.figure.Figure((5, 3.4), layout="constrained")
    axes, budgets = figure.subplots(), (4, 8, 16)
    for (colour, count), channels in product(enumerate((2, 4, 8)), ((), TERMINALS)):
        choice = PatternChoice("trained", active_gates=count, channels=channels)
        with wire(8) as conductor:
            device = calibrated(conductor, choice)
            found = [accuracies(device, task, n)[0]["device"] for n in budgets]
        with (
            tempfile.TemporaryDirectory() as folder,
            VirtualCryostat(gates=8, **REAL) as cryostat,
            open_conductor(cryostat.write_station(Path(folder, "station.yaml"))) as rack,
        ):
            minutes = [plan_of(rack, timed, choice, n).seconds / 60 for n in budgets]
        errors = 100 * (1 - np.ravel(found))
        label = f"{count} gates, {'3 channels' if channels else '1 channel'}"
        print(label, np.round(minutes), np.round(errors, 1), flush=True)
        axes.plot(minutes, errors, "o-" if channels else "s--", color=f"C{colour}", label=label)
    axes.set(xlabel="Rack time for 300 test clips (min)", ylabel="Errors, unseen speakers (%)")
    axes.set(xlim=0, ylim=0, title="4, 8 and 16 patterns a clip")
    figure.legend(loc="outside lower center", ncols=3, fontsize="x-small")
    figure.savefig(Path(__file__).parents[1] / "docs/figures/whole-sample.png", dpi=150)


def dot(seeds=range(20)):
    """The quadrants of a square, with 16 readings for each of 300 test rows."""
    rows = np.random.default_rng(0).uniform(-1, 1, (700, 2))
    task = Task(rows, (rows.prod(axis=1) > 0) * 1, [Split(np.arange(400, 700), [np.arange(80)])])
    for seed in seeds:
        many = {"active_gates": 4, "channels": ["hall"]} if seed % 2 else {}
        choice, taken = PatternChoice("trained", seed=seed, **many), []
        changes = ("fluctuator_V: 0.001", "fluctuator_V: 0.002"), ("seed: 0 ", f"seed: {seed} ")
        with simulated("dot.yaml", *changes) as conductor:

            def measure(stage, volts, conductor=conductor, taken=taken, **options):
                taken.append(len(volts))
                return Probe.of(conductor).measure(stage, volts, **options)

            said = plan_of(conductor, task, choice, 16).lines[-1]
            planned = int(re.search(r"for (\S+) readings", said)[1].replace(",", ""))
            shares, details = accuracies(calibrated(conductor, choice, measure), task, 16)
        print(
            f"seed {seed}, {choice.active_gates} gates: {shares['device'][0]:.1%} with "
            f"{sum(taken) / planned:.2f} times the planned readings; slow noise "
            f"{1e3 * details['slow_noise_V']:.2f} mV; {details['items_applied_again']} items again",
            flush=True,
        )


def rack(trigger_cable=False):
    run = ["run", "digits", "--data", data_folder() / "fsdd", "--split", "takes"]
    run += ["--encoding", "trained", "--readings", 8, "--active-gates", 4]
    run += ["--channels", ",".join(TERMINALS)]
    with (
        tempfile.TemporaryDirectory() as name,
        VirtualCryostat(trigger_cable=trigger_cable, **REAL) as cryostat,
    ):
        folder = Path(name)
        cryostat.write_station(folder / "station.yaml")

        def timed(*arguments):
            command, began = (
                [sys.executable, "-P", "-m", "mesoq", *map(str, arguments)],
                time.time(),
            )
            subprocess.run(command, cwd=folder, check=True)
            return time.time() - began

        print(f"The whole experiment: {timed(*run, '--yes', '--out', 'run'):.0f} s")
        print(json.loads((folder / "run" / "result.json").read_bytes())["details"]["channels"])
        for stage, stored in read_stages(folder / "run" / "readings.db").items():
            print(f"  {stage}: {np.ptp(stored.readings.time):.0f} s")
        clip = data_folder() / "fsdd" / "7_theo_0.wav"
        print(f"One new clip: {timed('predict', 'run', clip, '--yes'):.1f} s")


def listed():
    rack(trigger_cable=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scores, gates, dot, rack, listed)}
    for name in sys.argv[1:] or ["scores", "gates", "dot"]:
        parts[name]()
