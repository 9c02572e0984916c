"""Running the real command, and what that costs."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from mesoq.instruments import find_station

ONE_CORE = dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_MB: float
    result: dict


def data_folder():
    if "MESOQ_DATA" not in os.environ:
        sys.exit("Set MESOQ_DATA to the folder that holds fsdd/ and series/.")
    return Path(os.environ["MESOQ_DATA"]).resolve()


def timed_process(*arguments, cwd=None):
    """Wall time and peak resident memory of a Python process."""
    command = [sys.executable, "-P", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as said:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL, stderr=said)
        while True:
            try:
                status = process.wait(0.01)
                break
            except psutil.TimeoutExpired:
                peak = max(peak, process.memory_info().rss)
        if status:
            said.seek(0)
            sys.exit(f"{said.read()}{arguments[:6]} ended with status {status}")
    return time.perf_counter() - start, peak / 1e6


def mesoq(*arguments, noise=None):
    """One run on the shipped station, or on that station with another noise."""
    with tempfile.TemporaryDirectory() as folder:
        text = find_station(None).read_text(encoding="utf-8")
        if noise is not None:
            text = text.replace("noise_e2_h: 0.002", f"noise_e2_h: {noise}")
        Path(folder, "station.yaml").write_text(text, encoding="utf-8")
        cost = timed_process("-m", "mesoq", *arguments, "--out", "out", cwd=folder)
        return Cost(*cost, json.loads(Path(folder, "out", "result.json").read_bytes()))
