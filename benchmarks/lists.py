"""Hardware-timed lists against stepping from the computer: python -m benchmarks.lists

A virtual rack in real time, at a time constant of 1 ms, 10 V/s and 10 ms a reply. Four minutes.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mesoq.instruments import open_conductor
from mesoq.instruments.cryostat.log import breaches, read_log

SLEW, STEP, TAU, LATENCY = 10.0, 0.01, 0.001, 0.01
SETTLING = 10.045  # time constants, for 1% through four poles
LISTED, STEPPED = 2000, 20  # patterns; stepping is slow, and takes the same time for each


@contextmanager
def rack(*flags):
    """The open conductor of a cryostat that runs in a process of its own, as instruments do."""
    with tempfile.TemporaryDirectory() as name:
        station, log = Path(name, "station.yaml"), Path(name, "sample.log")
        pace = ["--slew", SLEW, "--max-step", STEP, "--time-constant", TAU, "--latency", LATENCY]
        flags = [
            "--write-station",
            station,
            "--log",
            log,
            "--reference-interval",
            600,
            *pace,
            *flags,
        ]
        command = [sys.executable, "-P", "-m", "mesoq", "cryostat", *map(str, flags)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                while not station.exists():
                    assert process.poll() is None
                    time.sleep(0.1)
                with open_conductor(station) as conductor:
                    conductor.measure([conductor.operating_point])  # the first checks of the rack
                    yield conductor
            finally:
                process.terminate()
        assert breaches(read_log(log), (-1, 1), STEP, SLEW) == []


def floor(volts):
    """The slowest gate's ramp to each pattern, and the lock-in's settling there."""
    ramps = np.abs(np.diff(volts, axis=0, prepend=0)).max(axis=1).sum() / SLEW
    return ramps + len(volts) * SETTLING * TAU


def timed(conductor, volts):
    estimate = conductor.estimate(volts)
    began = time.perf_counter()
    conductance = conductor.measure(volts)
    return conductance, time.perf_counter() - began, estimate


def compare(lockin):
    volts = np.random.default_rng(0).uniform(-0.1, 0.1, (LISTED, 4))
    with rack("--lockin", lockin, "--trigger-cable") as conductor:
        listed, seconds, estimate = timed(conductor, volts)
    with rack("--lockin", lockin) as conductor:
        stepped, slow, _ = timed(conductor, volts[:STEPPED])
    print(
        f"{lockin}: {1e3 * seconds / LISTED:.1f} ms a pattern by list, "
        f"{1e3 * slow / STEPPED:.0f} ms by stepping: {slow / STEPPED / (seconds / LISTED):.0f} "
        f"times faster; {seconds / floor(volts) - 1:.1%} over ramps and settling; "
        f"estimate {estimate / seconds - 1:+.1%}; "
        f"RMS difference {np.sqrt(np.mean((listed[:STEPPED] - stepped) ** 2)):.4f} e^2/h",
        flush=True,
    )


if __name__ == "__main__":
    for model in sys.argv[1:] or ("sr860", "sr830"):
        compare(model)
