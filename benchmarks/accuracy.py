"""Accuracy on FSDD with the defaults, over five seeds: python -m benchmarks.accuracy"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.commands import data_folder, mesoq


def report(name, arguments, noise=None):
    results = [
        mesoq("run", "digits", *arguments, "--seed", seed, "--epochs", 1, noise=noise).result
        for seed in range(5)
    ]
    scores = {"device": [result["metrics"] for result in results]}
    scores |= {key: [own["controls"][key] for own in results] for key in results[0]["controls"]}
    print(f"{name}, noise {noise or 0.002}:", flush=True)
    for key, own in scores.items():
        shares = [one["test_accuracy"] for one in own]
        print(f"  {key:10} {np.mean(shares):.2%} ({min(shares):.2%} to {max(shares):.2%})")


if __name__ == "__main__":
    folder = data_folder() / "fsdd"
    with tempfile.TemporaryDirectory() as scratch:
        # As in the paper: five speakers, ten digits, ten takes.
        paths = [path for path in sorted(folder.glob("*_?.wav")) if "yweweler" not in path.name]
        rows = [f"{path},{path.name[0]}" for path in paths]
        listed = Path(scratch, "500.csv")
        listed.write_text("\n".join(["file,label", *rows]), encoding="utf-8")
        for noise in (None, 0.03):
            report("pixels, 500 clips", ["--data", listed, "--encoding", "pixels"], noise)
            for split in ("takes", "speakers", "folds")[: 2 if noise else 3]:
                report(f"masked, {split}", ["--data", folder, "--split", split], noise)
