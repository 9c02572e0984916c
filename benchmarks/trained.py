"""Trained masks, with every test item applied: python -m benchmarks.trained [PART ...]

takes      FSDD's test takes with 64 readings a clip, five seeds, at two noises
speakers   each of FSDD's speakers unseen in turn, with 256
laser      the Santa Fe laser with 32 readings a step
rack       the virtual rack in real time: the estimate for 300 clips, and 40 of them with two jumps
"""

import json
import re
import sys
import time

import numpy as np

from benchmarks.commands import data_folder, mesoq
from benchmarks.rack import REAL, cryostat
from benchmarks.rack import mesoq as in_folder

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
    scores("Unseen speakers", "test_accuracy", {0.002: 2, 0.03: 1}, *digits("speakers", 256))


def laser():
    path = data_folder() / "series" / "santafe_laser.npy"
    command = "forecast", "--model", "conductor", "--data", path, *TRAINED, 32
    scores("Santa Fe laser", "test_mse", {0.002: 3, 0.03: 1}, *command)


def rack(*flags):
    """Take 0 of four speakers is the test. ``flags`` go to the cryostat."""
    paths = sorted((data_folder() / "fsdd").glob("*.wav"))
    facts = [(path, *path.stem.split("_")) for path in paths]
    rows = [
        f"{path},{digit},{take}"
        for path, digit, speaker, take in facts
        if int(take) >= 5 or (take == "0" and speaker < "t")
    ]
    few = "run", "digits", "--data", "few.csv", "--split", "takes", *TRAINED, 64
    with cryostat("--noise", 0.03, *REAL, *flags) as folder:
        (folder / "few.csv").write_text("\n".join(["file,label,take", *rows]), encoding="utf-8")
        for clips, command in ((300, ("run", *digits("takes", 64))), (40, few)):
            plan = in_folder(folder, *command, "--dry-run")
            print(f"{clips} clips:", re.search(r"Time: .*", plan)[0], flush=True)
        began = time.perf_counter()
        in_folder(folder, *few, "--yes", "--out", "run")
        result = json.loads((folder / "run" / "result.json").read_bytes())
        print(
            f"40 clips took {time.perf_counter() - began:.0f} s, with "
            f"{result['metrics']['test_errors']} errors and the changes "
            f"{result['details']['sample_changes']}"
        )
        began = time.perf_counter()
        answer = in_folder(folder, "predict", "run", paths[1], "--yes")
        print(f"One new clip took {time.perf_counter() - began:.0f} s: {answer}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (takes, speakers, laser, rack)}
    for name in sys.argv[1:] or ["takes", "speakers", "laser"]:
        parts[name]()
