"""Synthesise the packaged demo set with espeak-ng: python scripts/make_demo_digits.py

Four voices say each digit eight times. Thirty more say each digit once, in a room of their own, so
a test clip of theirs is a word that the model has never heard in that voice. Every other one of
them is a test take, and so wholly unseen under ``--split takes``.
"""

import subprocess
import tempfile
from itertools import cycle, product
from pathlib import Path

import numpy as np
import soundfile

from mesoq.reservoir.recordings import DEMO
from mesoq.reservoir.speech.audio import read_recording
from mesoq.reservoir.speech.ear import RATE_HZ
from mesoq.typing import Floats

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
FIRST_VOICES = {
    "us": "en-us+m3",
    "gb": "en-gb+f2",
    "scotland": "en-gb-scotland+m1",
    "rp": "en-gb-x-rp+f4",
}
TAKES = 8
ACCENTS = ["us", "gb-x-gbclan", "029", "gb-x-gbcwmd", "gb-scotland", "us-nyc", "gb-x-rp"]
VARIANTS = (
    "m2 f1 m4 f3 m5 f5 m6 klatt m7 klatt2 m8 klatt3 croak whisper grandma grandpa aunty whisperf "
    "Alicia Andy Annie belinda boris caleb david edward iven linda steph travis"
)
PEAK = 0.01  # quiet, so that FLAC needs few bits


def spoken(word: str, voice: str, rng: np.random.Generator, scratch: Path) -> Floats:
    """A word at a random pace and pitch, with a little silence around it."""
    pace, pitch = rng.integers(140, 230), rng.integers(25, 75)
    text = word + rng.choice([".", "?", "!", ","])
    options = ["-v", voice, "-s", str(pace), "-p", str(pitch), "-z", "-w", str(scratch)]
    subprocess.run(["espeak-ng", *options, text], check=True)
    signal = read_recording(scratch)
    loud = np.flatnonzero(np.abs(signal) > 0.02)
    return np.pad(signal[loud[0] : loud[-1]], rng.integers(0, 400, 2))


def save(name: str, signal: Floats, hiss: float, rng: np.random.Generator) -> None:
    """Store a clip, with white noise of this RMS."""
    noisy = signal + rng.normal(0, hiss, len(signal))
    soundfile.write(DEMO / f"{name}.flac", PEAK * noisy, RATE_HZ, "PCM_16", compression_level=1)


def main(scratch: Path) -> None:
    """Write every clip."""
    rng = np.random.default_rng(0)
    for (digit, word), (speaker, voice), take in product(
        enumerate(WORDS), FIRST_VOICES.items(), range(TAKES)
    ):
        signal = spoken(word, voice, rng, scratch)
        save(f"{digit}_espeak-{speaker}_{take}", signal, rng.uniform(0.001, 0.008), rng)
    for number, (variant, accent) in enumerate(zip(VARIANTS.split(), cycle(ACCENTS)), 1):
        echoes = rng.normal(0, rng.uniform(0.02, 0.12), 800) * np.exp(-np.arange(800) / 200)
        room, hiss = np.append(1, echoes), rng.uniform(0.003, 0.03)
        for digit, word in enumerate(WORDS):
            dry = spoken(word, f"en-{accent}+{variant}", rng, scratch)
            heard = np.convolve(dry, room)[: len(dry)]
            name = f"{digit}_espeak-v{number:02}_{0 if number % 2 else 5}"
            save(name, heard / abs(heard).max(), hiss, rng)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "word.wav"))
