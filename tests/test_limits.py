"""Past a stated limit the refusal is quick and cheap, here under a cap on memory and CPU time."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

STATION = (Path(__file__).parents[1] / "station.yaml").read_text(encoding="utf-8")
CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from mesoq.cli import main
main()
"""


def long_clip(folder):
    for name in ("0_a_0.flac", "1_a_0.flac"):
        with soundfile.SoundFile(folder / name, "w", 8000, 1) as file:
            for _ in range(30):
                file.write(np.zeros(1_000_000, np.int16))
    return ["digits", "--data", "."]


def long_series(folder):
    np.lib.format.open_memmap(folder / "a.npy", "w+", np.float64, (10**9,))  # sparse on disk
    return ["forecast", "--data", "a.npy"]


def station(text):
    def write(folder):
        (folder / "station.yaml").write_text(text, encoding="utf-8")
        return ["sweep"]

    return write


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (long_clip, "120 s"),
        (long_series, "limit"),
        (lambda folder: ["digits", "--max-patterns", "1000000000"], "65,536"),
        (station(STATION.replace("modes: 30", "modes: 1000000")), "1,000"),
        (station(STATION + "#" * 10**7), "256 kB"),
        (station("instruments: " + "[" * 50_000), "20"),
        (station(ALIASES + STATION), "station.yaml"),
    ],
    ids=["clip", "series", "patterns", "wire", "station size", "nesting", "aliases"],
)
def test_too_large_is_refused_quickly(tmp_path, prepare, cause):
    program = CAPPED if sys.platform != "win32" else CAPPED[CAPPED.index("from mesoq") :]
    command = [sys.executable, "-c", program, "run", *prepare(tmp_path)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert cause in done.stderr
    assert not (tmp_path / "runs").exists()
