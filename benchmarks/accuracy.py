"""Resampled accuracy on FSDD with the defaults: python -m benchmarks.accuracy [NOISE [SEEDS]]"""

import sys
from collections import Counter

import numpy as np

from benchmarks.commands import data_folder
from benchmarks.studies import SEEDS, show, study
from mesoq.reservoir.comparison import compare
from mesoq.reservoir.recordings import find_recordings
from mesoq.reservoir.speech.cochleagram import cochleagrams
from mesoq.reservoir.speech.splits import make_splits
from mesoq.reservoir.task import Task

if __name__ == "__main__":
    noise = float(sys.argv[1]) if len(sys.argv) > 1 else 0.002
    clips = find_recordings(data_folder() / "fsdd").clips
    images = cochleagrams([clip.path for clip in clips])
    labels = np.array([int(clip.label) for clip in clips])
    speakers = np.unique([clip.speaker for clip in clips], return_inverse=True)[1]
    # As in the paper: five speakers, ten digits, ten takes.
    papers = np.flatnonzero(
        [clip.path.match("*_?.wav") and clip.speaker != "yweweler" for clip in clips]
    )
    everything = np.arange(len(clips))
    for split, encoding, kept in (
        ("speakers", "masked", everything),
        ("takes", "masked", everything),
        ("folds", "pixels", papers),
    ):
        scores, beats = [], Counter()
        for seed in range(int(sys.argv[2])) if len(sys.argv) > 2 else SEEDS:
            splits, _ = make_splits([clips[n] for n in kept], split, seed)
            groups = speakers if split == "speakers" else None
            found = study(
                Task(images[kept], labels[kept], splits, groups=groups), seed, noise, encoding
            )
            scores.append({name: row["test_accuracy"] for name, row in found.scores().items()})
            gains = compare([found.losses()])
            beats.update(name for name, gain in gains.items() if gain.better)
        show(f"{encoding}, {split}, {len(kept):,} clips, noise {noise} e^2/h", scores, ".2%")
        print(f"  seeds on which the device is better than: {dict(beats)}", flush=True)
