"""Trained masks, with every test item applied: python -m benchmarks.trained [PART ...]

takes      FSDD's test takes with 64 readings a clip, five seeds, at two noises
speakers   each of FSDD's speakers unseen in turn, with 256
laser      the Santa Fe laser with 32 readings a step
jumps      the test takes again, on a wire whose gates jump by 20 mV twice on the way
rack       in real time, for 45 minutes: 32 clips with two charge jumps, beside the dry run's times
"""

import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.commands import data_folder, mesoq
from mesoq.instruments import read_stages
from mesoq.instruments.cryostat import VirtualCryostat
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.recordings import find_recordings
from mesoq.reservoir.speech.cochleagram import cochleagrams
from mesoq.reservoir.speech.splits import make_splits
from mesoq.reservoir.task import Task
from mesoq.reservoir.trained.method import TrainedMasks
from mesoq.simulators import Wire

REAL = {"time_constant": 0.03, "slew": 0.1, "max_step": 0.002, "reference_interval": 600}
TRAINED = ("--encoding", "trained", "--readings")


def scores(title, key, seeds, *command):
    """Each model's mean over so many seeds, for each noise in e^2/h."""
    for noise, count in seeds.items():
        costs = [mesoq("run", *command, "--seed", seed, noise=noise) for seed in range(count)]
        found = [{"device": c.result["metrics"]} | c.result["controls"] for c in costs]
        print(f"{title}, noise {noise}: {costs[0].seconds:.0f} s, {costs[0].peak_MB:.0f} MB")
        for name in found[0]:
            values = [own[name][key] for own in found]
            print(f"  {name}: {np.mean(values):.4g} ({', '.join(f'{v:.4g}' for v in values)})")
        print("  beats:", [cost.result["details"]["beats"] for cost in costs])
        if by_split := costs[0].result["details"].get("test_accuracy_by_split"):
            print("  by split, seed 0:", np.round(by_split, 3), flush=True)


def digits(split, readings):
    return "digits", "--data", data_folder() / "fsdd", "--split", split, *TRAINED, readings


def takes():
    scores("Test takes", "test_accuracy", {0.002: 5, 0.03: 5}, *digits("takes", 64))


def speakers():
    scores("Unseen speakers", "test_accuracy", {0.002: 1, 0.03: 1}, *digits("speakers", 256))


def laser():
    path = data_folder() / "series" / "santafe_laser.npy"
    command = "forecast", "--model", "conductor", "--data", path, *TRAINED, 32
    scores("Santa Fe laser", "test_mse", {0.002: 3, 0.03: 1}, *command)


def jumps():
    clips = find_recordings(data_folder() / "fsdd").clips
    labels = np.array([int(clip.label) for clip in clips])
    images = cochleagrams([clip.path for clip in clips])
    task = Task(images, labels, make_splits(clips, "takes", 0)[0])
    for stages in ((), ("block 6", "block 13, table 2")):
        still, jumped = Probe.simulated(Wire(), 0.4, 0.03, 0), []

        def measure(stage, volts, how=None, still=still, jumped=jumped, stages=stages):
            jumped += [stage] * stage.endswith(stages)
            return still.measure(stage, volts + 0.02 * len(jumped))

        device = CalibratedDevice.prepare(replace(still, measure=measure), PatternChoice())
        only = {"device": device.responders()["device"]}
        fit = TrainedMasks(64).fit(task, only, lambda count: None)["device"]
        accuracy = np.mean(fit.test == labels[task.tested])
        print(f"{len(jumped)} jumps, {len(fit.details['sample_changes'])} noticed: {accuracy:.2%}")


def rack():
    """Each training take trains, and 32 of the test takes are applied."""
    paths = sorted((data_folder() / "fsdd").glob("*.wav"))
    tests = [path for path in paths if path.stem.endswith("_0")][::-1]
    kept = [path for path in paths if int(path.stem.split("_")[2]) >= 5] + tests[::2] + tests[1:5:2]
    rows = [f"{path},{path.name[0]},{path.stem.split('_')[2]}" for path in kept]
    few = "run", "digits", "--data", "few.csv", "--split", "takes", *TRAINED, 64
    with tempfile.TemporaryDirectory() as name, VirtualCryostat(noise=0.03, **REAL) as cryostat:
        folder, due = Path(name), ["block 1", "block 2, table 2"]
        cryostat.write_station(folder / "station.yaml")
        (folder / "few.csv").write_text("\n".join(["file,label,take", *rows]), encoding="utf-8")

        def said(*arguments):
            """What a command prints. Each jump falls a minute into its block."""
            command, lines = [sys.executable, "-P", "-m", "mesoq", *map(str, arguments)], []
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            with subprocess.Popen(command, cwd=folder, **pipes) as process:
                for line in process.stdout:
                    lines.append(line)
                    if due and due[0] in line:
                        due.pop(0)
                        threading.Timer(60, cryostat.sample.jump, [0.005]).start()
            assert not process.returncode, "".join(lines[-20:])
            return "".join(lines)

        for clips, command in ((300, ("run", *digits("takes", 64))), (32, few)):
            print(
                clips, "clips:", re.search("Time: .*", said(*command, "--dry-run"))[0], flush=True
            )
        began = time.perf_counter()
        said(*few, "--yes", "--out", "run")
        result = json.loads((folder / "run" / "result.json").read_bytes())
        print(f"32 clips with two jumps: {time.perf_counter() - began:.0f} s")
        print(*result["summary"], sep="\n")
        for stage, own in read_stages(folder / "run" / "readings.db").items():
            print(f"  {stage}: {np.ptp(own.readings.time):.0f} s")
        began = time.perf_counter()
        answer = said("predict", "run", tests[7], "--yes")
        print(f"One new clip: {time.perf_counter() - began:.0f} s\n{answer}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (takes, speakers, laser, jumps, rack)}
    for name in sys.argv[1:] or ["takes", "speakers", "laser", "jumps"]:
        parts[name]()
