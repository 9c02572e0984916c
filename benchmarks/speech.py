"""The ear and the whole speech run against the lyon package: python -m benchmarks.speech"""

import tempfile
import time
from pathlib import Path

import soundfile
from lyon.calc import LyonCalc

from benchmarks.commands import data_folder, mesoq, timed_process
from benchmarks.timing import best_of
from mesoq.reservoir.speech.ear import passive_ear

if __name__ == "__main__":
    folder = data_folder() / "fsdd"
    paths = sorted(folder.glob("*.wav"))
    signals, peer = [soundfile.read(path)[0] for path in paths], LyonCalc()
    start = time.perf_counter()
    for signal in signals:
        peer.lyon_passive_ear(signal, 8000, len(signal) // 40, 8, 0.25)
    theirs = time.perf_counter() - start
    (ours,) = best_of(2, lambda: [passive_ear(signal, len(signal) // 40) for signal in signals])
    print(f"The ear on one core: {ours:.2f} s, lyon {theirs:.1f} s: {theirs / ours:.1f} times")

    mesoq("run", "digits")  # compiles the kernels
    for split in ("takes", "folds"):
        runs = [mesoq("run", "digits", "--data", folder, "--split", split) for _ in range(2)]
        whole = min(runs, key=lambda run: run.seconds)
        print(
            f"{len(paths):,} clips from the command to the report, --split {split}: "
            f"{whole.seconds:.1f} s, {whole.seconds / theirs:.2f} of lyon's time, "
            f"in {whole.peak_MB:.0f} MB"
        )
    with tempfile.TemporaryDirectory() as scratch:
        tenth = Path(scratch, "tenth.csv")
        rows = [f"{path},{path.name[0]}" for path in paths[::10]]
        tenth.write_text("\n".join(["file,label", *rows]), encoding="utf-8")
        small = mesoq("run", "digits", "--data", tenth)
        print(f"Ten times the clips take {whole.seconds / small.seconds:.1f} times as long")
        timed_process(
            "-m", "mesoq", "run", "digits", "--data", folder, "--out", "model", cwd=scratch
        )
        seconds, _ = timed_process("-m", "mesoq", "predict", "model", *paths[::3], cwd=scratch)
        print(
            f"Predicting 1,000: {seconds:.1f} s, {3 * seconds / whole.seconds:.2f} of their share"
        )
