"""Trained masks, with every test item applied: python -m benchmarks.trained [PART ...]

takes      FSDD's test takes with 64 readings a clip, five seeds, at two noises
speakers   each of FSDD's speakers unseen in turn, with 256
laser      the Santa Fe laser with 32 readings a step
jumps      the test takes again, on a wire whose gates jump by 20 mV twice on the way
"""

import sys
from dataclasses import replace

import numpy as np

from benchmarks.commands import data_folder, mesoq
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.recordings import find_recordings
from mesoq.reservoir.speech.cochleagram import cochleagrams
from mesoq.reservoir.speech.splits import make_splits
from mesoq.reservoir.task import Settings, Task
from mesoq.reservoir.trained.method import TrainedMasks
from mesoq.simulators import Wire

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

        choice = PatternChoice("trained")
        device = CalibratedDevice.prepare(replace(still, measure=measure), choice)
        fit = TrainedMasks(Settings(choice, 4)).fit(task, {"device": device.responder()})["device"]
        accuracy = np.mean(fit.test == labels[task.tested])
        print(f"{len(jumped)} jumps, {len(fit.details['sample_changes'])} noticed: {accuracy:.2%}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (takes, speakers, laser, jumps)}
    for name in sys.argv[1:] or parts:
        parts[name]()
