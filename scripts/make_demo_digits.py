"""Synthesise the packaged demo set with espeak-ng: python scripts/make_demo_digits.py"""

import subprocess
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import soundfile

from mesoq.reservoir.recordings import DEMO
from mesoq.reservoir.speech.audio import read_recording
from mesoq.reservoir.speech.ear import RATE_HZ

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
VOICES = {
    "us": "en-us+m3",
    "gb": "en-gb+f2",
    "scotland": "en-gb-scotland+m1",
    "rp": "en-gb-x-rp+f4",
}
TAKES = 8
PEAK = 0.01  # quiet, so that FLAC needs few bits


def main() -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        spoken = Path(scratch, "word.wav")
        for (digit, word), (speaker, voice), take in product(
            enumerate(WORDS), VOICES.items(), range(TAKES)
        ):
            pace, pitch = rng.integers(140, 230), rng.integers(25, 75)
            text = word + rng.choice([".", "?", "!", ","])
            options = ["-v", voice, "-s", str(pace), "-p", str(pitch), "-z", "-w", str(spoken)]
            subprocess.run(["espeak-ng", *options, text], check=True)
            signal = read_recording(spoken)
            loud = np.flatnonzero(np.abs(signal) > 0.02)
            signal = np.pad(signal[loud[0] : loud[-1]], rng.integers(0, 400, 2))
            signal += rng.normal(0, rng.uniform(0.001, 0.008), len(signal))
            path = DEMO / f"{digit}_espeak-{speaker}_{take}.flac"
            soundfile.write(path, PEAK * signal, RATE_HZ, "PCM_16", compression_level=1)


if __name__ == "__main__":
    main()
